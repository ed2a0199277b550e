"""Decide all that a driver's settings decide: values, branches and short loops."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from keyword import iskeyword
from types import SimpleNamespace
from typing import Any, TypeGuard

from reducer.bundle.excerpt.source import Code, Edit, literal

TASK = "task"
Tasks = Sequence[Mapping[str, Any]]
_MOST_UNROLLED = 8
_UNDECIDED = object()


class SettingsFolder:
    """Lists the outermost pieces of code that the tasks' settings decide."""

    def __init__(self, code: Code, tasks: Tasks) -> None:
        self._code = code
        self._tasks = tasks
        self._shared = True  # The top level and `start` serve all tasks.

    def edits(self) -> Iterator[Edit]:
        yield from self._visit(self._code.tree)

    def _visit(self, node: ast.AST) -> Iterator[Edit]:
        if isinstance(node, (ast.Name, ast.Constant, ast.arguments)):
            return
        if isinstance(node, ast.expr) and (text := self._expression(node)) is not None:
            yield *self._code.span(node), text
            return
        if isinstance(node, ast.Call) and (edit := self._absent_keyword(node) or self._spread_keywords(node)):
            yield edit
            return
        for _, value in ast.iter_fields(node):
            children = [
                child for child in (value if isinstance(value, list) else [value]) if isinstance(child, ast.AST)
            ]
            if children and isinstance(children[0], ast.stmt):
                yield from self._block(node, value)
            elif not isinstance(node, ast.JoinedStr):
                yield from (edit for child in children for edit in self._visit(child))

    def _block(self, parent: ast.AST, body: list[ast.stmt]) -> Iterator[Edit]:
        texts = [self._statement(node, body) for node in body]
        if all(text == "" for text in texts) and not self._is_elif(body[0]):
            texts[0] = " " * body[0].col_offset + "pass\n"
        for node, text in zip(body, texts, strict=True):
            if text is not None:
                yield *self._code.lines_of(node), text
            elif isinstance(node, ast.FunctionDef) and isinstance(parent, ast.Module):
                self._shared = node.name == "start"
                yield from self._visit(node)
                self._shared = True
            else:
                yield from self._visit(node)

    def _statement(self, node: ast.stmt, siblings: list[ast.stmt]) -> str | None:
        code = self._code
        if isinstance(node, ast.Pass) and len(siblings) > 1:
            return ""
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and is_setting(node.value.func):
            return ""
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node is code.tree.body[0]:
            return ""
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return ""
        if isinstance(node, ast.AnnAssign):
            return f"{' ' * node.col_offset}{code.text(node.target)} = {code.text(node.value)}\n" if node.value else ""
        if isinstance(node, (ast.If, ast.For)) and not node.orelse and all(isinstance(n, ast.Pass) for n in node.body):
            return ""
        if isinstance(node, ast.If) and node.body[0].lineno > node.lineno:
            return self._branch(node)
        return self._unrolled(node) if isinstance(node, ast.For) else None

    def _branch(self, node: ast.If) -> str | None:
        taken = False if is_name(node.test, "TYPE_CHECKING") else self._value(node.test, bool)
        if taken is _UNDECIDED:
            return None
        body, column = node.body if taken else node.orelse, node.col_offset
        if not body:
            return ""
        if self._is_elif(body[0]):
            text = self._code.block(body, column)
            return text if self._is_elif(node) else text.replace("elif", "if", 1)
        if self._is_elif(node):
            return f"{' ' * column}else:\n{self._code.block(body, column + 4)}"
        return self._code.block(body, column)

    def _unrolled(self, node: ast.For) -> str | None:
        items = self._value(node.iter, list)
        jumps = any(isinstance(inner, (ast.Break, ast.Continue)) for inner in ast.walk(node))
        if items is _UNDECIDED or len(items) > _MOST_UNROLLED or jumps or node.orelse:
            return None
        targets = node.target.elts if isinstance(node.target, ast.Tuple) else [node.target]
        uses = [inner for statement in node.body for inner in ast.walk(statement) if isinstance(inner, ast.Name)]
        copies = []
        for item in items:
            values = dict(zip(map(ast.unparse, targets), item if len(targets) > 1 else [item], strict=True))
            edits = [(*self._code.span(use), literal(values[use.id])) for use in uses if use.id in values]
            copies.append(self._code.block(node.body, node.col_offset, edits))
        return "".join(copies)

    def _expression(self, node: ast.expr) -> str | None:
        if is_setting(node) and (value := self._value(node)) is not _UNDECIDED:
            return literal(value)
        if isinstance(node, ast.JoinedStr):
            return self._formatted(node)
        if isinstance(node, ast.IfExp) and (taken := self._value(node.test, bool)) is not _UNDECIDED:
            return self._operand(node.body if taken else node.orelse)
        if isinstance(node, ast.BoolOp) and (first := self._value(node.values[0], bool)) is not _UNDECIDED:
            word = " and " if isinstance(node.op, ast.And) else " or "
            if first == isinstance(node.op, ast.And):
                return word.join(map(self._operand, node.values[1:]))
            return self._operand(node.values[0])
        if isinstance(node, ast.Call) and is_name(node.func, "getattr") and len(node.args) == 2:
            name = self._value(node.args[1])
            if isinstance(name, str) and name.isidentifier():
                return f"{self._operand(node.args[0])}.{name}"
        return None

    def _formatted(self, node: ast.JoinedStr) -> str | None:
        """A field that shows a setting becomes text."""
        parts = []
        for part in node.values:
            shows_setting = isinstance(part, ast.FormattedValue) and is_setting(part.value)
            text = self._value(ast.copy_location(ast.JoinedStr([part]), node)) if shows_setting else _UNDECIDED
            parts.append(part if text is _UNDECIDED else ast.Constant(str(text)))
        if parts == node.values:
            return None
        # Adjacent literals, since not every text can stand inside an f-string.
        pieces = [
            literal("".join(str(part.value) for part in group if isinstance(part, ast.Constant)))
            if plain
            else ast.unparse(ast.JoinedStr(list(group)))
            for plain, group in itertools.groupby(parts, lambda part: isinstance(part, ast.Constant))
        ]
        return " ".join(pieces)

    def _operand(self, node: ast.expr) -> str:
        text = self._code.text(node)
        return f"({text})" if "\n" in text or isinstance(node, (ast.BoolOp, ast.IfExp, ast.NamedExpr)) else text

    def _absent_keyword(self, call: ast.Call) -> Edit | None:
        """A keyword argument whose setting is None is left out."""
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        for at in range(max(1, len(call.args)), len(values)):
            if is_setting(values[at]) and self._value(values[at]) is None:
                return self._code.span(values[at - 1])[1], self._code.span(values[at])[1], ""
        return None

    def _spread_keywords(self, call: ast.Call) -> Edit | None:
        """`**task.name`, after other arguments, is written out."""
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        if len(values) < 2 or not call.keywords or call.keywords[-1].arg or not is_setting(values[-1]):
            return None
        entries = self._value(values[-1])
        if entries is _UNDECIDED or not all(key.isidentifier() and not iskeyword(key) for key in entries):
            return None
        text = "".join(f", {key}={literal(value)}" for key, value in entries.items())
        return self._code.span(values[-2])[1], self._code.span(values[-1])[1], text

    def _value(self, node: ast.expr, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        """What an expression of settings and literals gives, if that is the same for every task."""
        if any(isinstance(inner, ast.Name) and inner.id not in (TASK, "range") for inner in ast.walk(node)):
            return _UNDECIDED
        compiled = compile(ast.Expression(node), "driver", "eval")
        try:
            values = [convert(eval(compiled, {TASK: SimpleNamespace(**task)})) for task in self._tasks]
        except AttributeError:  # A setting that only workers have, in a branch that is about to go.
            return _UNDECIDED
        if self._shared:
            return any(values) if convert is bool and not isinstance(node, ast.UnaryOp) else values[0]
        return values[0] if all(value == values[0] for value in values) else _UNDECIDED

    def _is_elif(self, node: ast.stmt) -> bool:
        return isinstance(node, ast.If) and self._code.text(node).startswith("elif")


def is_setting(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and is_name(node.value, TASK)


def is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name
