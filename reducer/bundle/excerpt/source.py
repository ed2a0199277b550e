"""Edit Python source by the positions in its tree, so that comments and layout stay."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Edit = tuple[int, int, str]  # Bytes from and to, and what replaces them.


class Code:
    """Source with its tree. The tree's columns count bytes."""

    def __init__(self, text: str) -> None:
        self.data, self.tree = text.encode(), ast.parse(text)
        self._lines = self.data.splitlines(keepends=True)
        self._starts = [0]
        for line in self._lines:
            self._starts.append(self._starts[-1] + len(line))

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset
        return self._starts[node.lineno - 1] + node.col_offset, self._starts[node.end_lineno - 1] + node.end_col_offset

    def text(self, node: ast.expr | ast.stmt) -> str:
        return self.data[slice(*self.span(node))].decode()

    def lines_of(self, first: ast.stmt, last: ast.stmt | None = None) -> tuple[int, int]:
        """Whole lines, with the comments right above them."""
        top = min([first.lineno, *(node.lineno for node in getattr(first, "decorator_list", ()))]) - 1
        while top and self._lines[top - 1].lstrip().startswith(b"#"):
            top -= 1
        return self._starts[top], self._starts[(last or first).end_lineno or 0]

    def block(self, body: Sequence[ast.stmt], column: int, edits: Sequence[Edit] = ()) -> str:
        """These statements, moved to that column."""
        start, end = self.lines_of(body[0], body[-1])
        text = edited(self.data[start:end].decode(), [(a - start, b - start, new) for a, b, new in edits])
        lines = text.splitlines(keepends=True)
        return "".join(" " * column + line[body[0].col_offset :] if line.strip() else line for line in lines)


def literal(value: Any) -> str:
    """Text from a model or a log enters a script only through this."""
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() and value.isprintable() else repr(str(value))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(literal, value)) + "]"
    return repr(value)


def rewrite(text: str, edits_of: Callable[[Code], Iterator[Edit]]) -> str:
    while (changed := edited(text, list(edits_of(Code(text))))) != text:
        text = changed
    return text


def edited(text: str, edits: Sequence[Edit]) -> str:
    data = text.encode()
    for start, end, new in sorted(edits, reverse=True):
        data = data[:start] + new.encode() + data[end:]
    return data.decode()
