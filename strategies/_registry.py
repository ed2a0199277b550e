"""The forms with which a graph can grow, and those that an opset has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import onnx

if TYPE_CHECKING:
    from strategies._builder import Builder

Item = TypeVar("Item")


class Form(NamedTuple):
    ops: tuple[str, ...]  # It makes one of these, or for a motif all that it names.
    build: Callable[[Builder, str], object]
    weight: float
    motif: bool


FORMS: list[Form] = []


def form(ops: str, weight: float = 1.0, motif: bool = False) -> Callable[[Item], Item]:
    def register(build: Any) -> Any:
        groups = [tuple(ops.split())] if motif else [(op,) for op in ops.split()]
        FORMS.extend(Form(group, build, weight, motif) for group in groups)
        return build

    return register


@functools.cache
def schema_at(op: str, opset: int) -> onnx.defs.OpSchema | None:
    schema = onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None
    return None if schema is None or schema.deprecated else schema


@functools.cache
def forms_at(opset: int) -> list[Form]:
    return [f for f in FORMS if all(schema_at(op, opset) for op in f.ops)]
