"""Read a table of numbers, as numpy, pandas and spreadsheets save it."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from reducer.base.errors import ReducerError
from reducer.base.files import decoded

_SEPARATORS = "\t;|, "  # A comma or a space may also stand inside a number, so they come last.
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_MISSING = re.compile(r"n/?a|null|none|-|#[A-Z/0]+[!?]|#N/A", re.IGNORECASE)  # The last two are a spreadsheet's.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LIKE_A_NUMBER = re.compile(r"[-+.(\"]*\d")
_SAMPLED_LINES = 20


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(path: Path, note: Callable[[str], None]) -> list[list[str]]:
    """Return the rows, with each number spelt as Python spells it. `note` hears of what was left out."""
    text = unicodedata.normalize("NFKC", decoded(path.read_bytes())).replace("\N{MINUS SIGN}", "-")
    lines = [(at, line.strip(" ")) for at, line in enumerate(text.split("\n"), 1) if _may_hold_data(line)]
    sample = [(at, line[:4096]) for at, line in lines[-_SAMPLED_LINES:]]
    separator = max(_SEPARATORS, key=lambda each: _fit(_rows(sample, each)))
    rows = _rows(lines, separator)
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0] if rows else 0
    start = next((at for at, row in enumerate(rows) if not _is_heading(row, width)), len(rows))
    if start == len(rows):
        raise ReducerError(f"{path} holds no numbers" + (f"; line {rows[-1].line} has only text" if rows else ""))
    heading, rows = rows[:start], rows[start:]
    if heading:
        note(f"the numbers in {path} start on line {rows[0].line}; what stands above was taken as a heading")
    if heading and not heading[-1].cells[0] and all(row.cells[0] == str(at) for at, row in enumerate(rows)):
        note(f"the first column of {path} has no heading and counts the rows, so it was left out")
        rows, width = [_Row(line, cells[1:]) for line, cells in rows], width - 1
    return _numbers(path, rows, width, separator)


def _may_hold_data(line: str) -> bool:
    line = line.strip()
    is_comment = line.startswith(("#", "```")) and not _MISSING.match(line)
    return bool(line) and not is_comment


def _rows(lines: Sequence[tuple[int, str]], separator: str) -> list[_Row]:
    rows = []
    for at, line in lines:
        line = line.replace("\t", " ") if separator == " " else line
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        except csv.Error:  # With the wrong separator, a long line is one cell beyond the module's limit.
            cells = [line]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(at, cells))
    return rows


def _fit(rows: Sequence[_Row]) -> int:
    """Count the cells that are numbers, in the rows that the separator splits or that need none."""
    numbers = sum(
        _is_number(cell) if len(row.cells) > 1 else bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row.cells
    )
    split = (cell for row in rows if len(row.cells) > 1 for cell in row.cells)
    return numbers - sum(bool(_LIKE_A_NUMBER.match(cell)) and not _is_number(cell) for cell in split)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".", 1)))


def _is_heading(row: _Row, width: int) -> bool:
    """A title, the columns' names, or pandas' numbers for them. A row of data with a bad cell is none."""
    first, *rest = row.cells
    if _is_number(first) or any(map(_MISSING.fullmatch, row.cells)):
        return False
    if not any(map(_is_number, rest)):
        return not _LIKE_A_NUMBER.match(first) or len(row.cells) != width
    return rest == list(map(str, range(len(rest)))) if not first else len(row.cells) != width


def _numbers(path: Path, rows: Sequence[_Row], width: int, separator: str) -> list[list[str]]:
    with_comma = [(row.line, cell) for row in rows for cell in row.cells if "," in cell]
    has_points = any("." in cell and "," not in cell for row in rows for cell in row.cells)
    if with_comma and all(_THOUSANDS.fullmatch(cell) for _, cell in with_comma) and not has_points:
        line, cell = with_comma[0]
        raise ReducerError(
            f"{path}, line {line}: the comma in '{cell}' may mark decimals or thousands; "
            "save the numbers with a decimal point and no separator for thousands"
        )
    table = []
    for line, cells in rows:
        numbers = cells if has_points else [cell.replace(",", ".", 1) for cell in cells]
        if bad := [at for at, number in enumerate(numbers) if not _NUMBER.fullmatch(number)]:
            cell = cells[bad[0]]
            what = f"'{cell[:40]}' is not a plain number, like -1234.5" if cell else "the cell is empty"
            raise ReducerError(f"{path}, line {line}, column {bad[0] + 1}: {what}. Write a missing value as nan")
        if len(cells) != width:
            raise ReducerError(
                f"{path}, line {line}: there are {len(cells)} numbers between {separator!r}, and {width} on other lines"
            )
        table.append(numbers)
    return table
