"""Replace values by simple ones, and isolate the elements that cannot be replaced."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from reducer.base.failure import Kind
from reducer.edits.refill import Refill, is_uniform
from reducer.edits.values import GENERATED, Erase, Replace, data_slots, fill_of, original_slots
from reducer.graph.tensor import FLOATS
from reducer.passes.base import Context

_PARTS = 8


def replace(context: Context, style: str) -> Iterator[Replace]:
    """Each value that is still the user's, or still as first generated."""
    case = context.case
    if style == "zeros" and context.failure.kind is Kind.NAN and not context.failure.code:
        return  # Zeros make NaN by themselves, and there is no reference to say so.
    generated = [s for s in data_slots(case) if s.name in case.origins and case.origins[s.name].style == GENERATED]
    for name in dict.fromkeys(slot.name for slot in (*original_slots(case), *generated)):
        yield Replace(name, style, context.seed)


def refill(context: Context) -> Iterator[Refill]:
    slots = (slot for slot in original_slots(context.case) if slot.tensor.dtype in FLOATS and is_uniform(slot.tensor))
    yield from map(Refill, dict.fromkeys(slot.name for slot in slots))


def isolate(context: Context, fill: int) -> Iterator[Erase]:
    """Parts of what is left of each tensor, for as long as a fifth of it goes in a round."""
    case = context.case
    if fill == 0 and context.failure.kind is Kind.NAN and not context.failure.code:
        return
    for slot in original_slots(case):
        if slot.tensor.dtype == TensorProto.STRING or fill_of(case, slot.name) not in (None, fill):
            continue
        left = np.flatnonzero(slot.tensor.array() != fill)
        among = case.origins[slot.name].among if slot.name in case.origins else 2 * left.size
        if 1 < left.size <= max(among * 4 // 5, 2 * _PARTS):
            for part in np.array_split(left, min(_PARTS, left.size)):
                yield Erase(slot.name, int(part[0]), int(part[-1]) + 1, fill, left.size)
