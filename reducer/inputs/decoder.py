"""Recognise a decoder with a cache of keys and values. Exporters often drop the relations of its dimensions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.graph.case import Case
from reducer.graph.tensor import FLOATS
from reducer.graph.types import element_type

Size = int | str


@dataclass(frozen=True)
class Decoder:
    """Each list holds dimensions that are equal, and `total` is `past` plus `new`."""

    batch: list[Size]
    past: list[Size]
    new: list[Size]
    total: list[Size]


def find_decoder(case: Case, dims: Mapping[str, Sequence[Size]]) -> Decoder | None:
    own = {name: shape for name, shape in dims.items() if shape and not re.search("(?i)encoder|cross", name)}
    caches = {name: axis for name, shape in own.items() if (axis := _cache_axis(case, name, shape))}
    masks = [shape for name, shape in own.items() if "mask" in name.lower() and len(shape) > 1]
    others = {name: shape for name, shape in own.items() if name not in caches and "mask" not in name.lower()}
    tokens = [shape for name, shape in others.items() if len(shape) == (3 if _is_float(case, name) else 2)]
    if not (caches and masks and tokens):
        return None
    positions = [shape[-1] for name, shape in others.items() if re.search("(?i)position|token_type", name)]
    return Decoder(
        batch=[shape[0] for shape in (tokens[0], *masks, *(own[name] for name in caches if len(own[name]) == 4))],
        past=[own[name][axis] for name, axis in caches.items()],
        new=[tokens[0][1], *positions],
        total=[shape[-1] for shape in masks],
    )


def _is_float(case: Case, name: str) -> bool:
    return element_type(case.inputs[name].type) in FLOATS


def _cache_axis(case: Case, name: str, shape: Sequence[Size]) -> int | None:
    """The axis along which this input grows, if it is a cache: by what is appended to it, or else by its name."""
    if len(shape) < 3 or "mask" in name.lower():
        return None
    for node in case.index.consumers.get(name, ()):
        if node.op == "Concat" and node.proto.input[-1] != name and len(shape) > 3:
            axis = next((int(a.i) for a in node.proto.attribute if a.name == "axis"), 0) % len(shape)
            if axis and isinstance(shape[axis], str):
                return axis
    dynamic = [at for at, dim in enumerate(shape) if at and isinstance(dim, str) and "batch" not in dim.lower()]
    if not (dynamic and re.search("(?i)past|cache|kv", name)):
        return None
    return next((at for at in dynamic if re.search("(?i)past|seq|len", str(shape[at]))), dynamic[-1])
