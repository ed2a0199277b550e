"""Numbers that remember the tensor whose size they were computed from, so that a recorded program takes other sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "truediv": "/", "mod": "%", "pow": "**"}


class Size(int):
    origin: Any  # A tensor's name and an axis, or an operator and its two operands.


class Fraction(float):
    origin: Any


def tracked(value: Any, *origin: Any) -> Any:
    if type(value) not in (int, float):
        return value
    found = Size(value) if isinstance(value, int) else Fraction(value)
    found.origin = origin
    return found


def plain(value: Any) -> Any:
    return int.__int__(value) if isinstance(value, Size) else float(value) if isinstance(value, Fraction) else value


def _method(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def compute(self: Any, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        return tracked(getattr(operator, name)(*map(plain, operands)), OPERATORS[name], *operands)

    return compute


for _kind in (Size, Fraction):
    setattr(_kind, "__neg__", lambda self: 0 - self)  # noqa: B010
    for _name in OPERATORS:
        setattr(_kind, f"__{_name}__", _method(_name, is_reflected=False))
        setattr(_kind, f"__r{_name}__", _method(_name, is_reflected=True))
