"""Dimensions that exporters name by a formula of others, such as `past + new` or `2*s0 - 1`."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.USub: operator.neg,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": max, "min": min, "floor": math.floor, "ceil": math.ceil, "ceiling": math.ceil,
}  # fmt: skip
_LONGEST = 200


@dataclass(frozen=True)
class Formula:
    tree: ast.expr
    symbols: Mapping[str, str]  # The dimension for each name in the tree.

    @classmethod
    def parse(cls, text: str, others: Collection[str]) -> Formula | None:
        """`others` names the model's other dimensions. None for a plain name, such as `batch-size` or `net/x_0`."""
        if len(text) > _LONGEST or not re.search(r"[-+*/%(]", text):
            return None
        spaced = [name for name in others if re.fullmatch(r"\w+( \w+)+", name) and name in text]
        aliases = {f"_{at}_": name for at, name in enumerate(sorted(spaced, key=len, reverse=True))}
        for alias, name in aliases.items():
            text = text.replace(name, alias)
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
            names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
            formula = cls(tree, {name: aliases.get(name, name) for name in names})
            formula.value({name: 1009 + at for at, name in enumerate(formula.symbols.values())})
        except (SyntaxError, ValueError):
            return None
        joined = re.fullmatch(r"\w+([-/]\w+)+", text) and not any(name in others for name in names)
        return formula if names and not joined else None

    def value(self, sizes: Mapping[str, int]) -> int:
        """Raises `ValueError` where there is none."""
        try:
            return int(self._value(self.tree, sizes) // 1)
        except (ArithmeticError, TypeError, KeyError) as error:
            raise ValueError(error) from None

    def _value(self, node: ast.expr, sizes: Mapping[str, int]) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return sizes[self.symbols[name]]
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](self._value(operand, sizes))
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](self._value(left, sizes), self._value(right, sizes))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return _FUNCTIONS[name.lower()](*(self._value(each, sizes) for each in arguments))
        raise ValueError("not arithmetic")
