"""The values that a converted model shares with its original, which an edit must change on both sides or on neither."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from reducer.edits.pair.view import Side, attributes
from reducer.edits.values import data_slots
from reducer.graph.arithmetic import ULP
from reducer.graph.case import Case
from reducer.graph.tensor import Tensor


@dataclass(frozen=True)
class Twins:
    ours: tuple[str, ...]
    theirs: tuple[str, ...]
    equal: bool = True  # If not, they only have the same place and shape.


def same_values(ours: Tensor, theirs: Tensor) -> bool:
    """Or the one is the other, rounded or turned into another type."""
    if ours.shape != theirs.shape:
        return False
    if ours.dtype == theirs.dtype and ours.span and theirs.span:
        return all(a == b for a, b in itertools.zip_longest(ours.span.chunks(), theirs.span.chunks()))
    step = max(ULP.get(ours.dtype, 0), ULP.get(theirs.dtype, 0))
    for a, b in zip(ours.pieces(), theirs.pieces(), strict=True):
        if ours.dtype != theirs.dtype and ours.dtype in ULP and theirs.dtype in ULP:
            # Converters also move what is nearly zero up to the least number that the narrow type holds well.
            alike = np.allclose(a.astype(np.float64), b.astype(np.float64), step, step * 2e-4, equal_nan=True)
        else:
            alike = np.array_equal(a, b, equal_nan=ours.dtype == theirs.dtype and ours.dtype in ULP)
        if not alike:
            return False
    return True


def has_same_operators(case: Case) -> bool:
    assert case.original
    ours, theirs = ([node.op for node in Side.of(side).computing] for side in (case, case.original))
    return ours == theirs


def reads_same_inputs(case: Case) -> bool:
    """If not, one input may have been computed from another, so that they cannot vary freely."""
    assert case.original
    return all((name in case.index.consumers) == (name in case.original.index.consumers) for name in case.free_inputs)


def twins_of(case: Case) -> dict[str, Twins]:
    """By the converted model's names. A weight from which the converter may have computed another is in none."""
    if "twins" not in case.memo:
        inputs = [Twins((name,), (name,)) for name in case.feeds] if reads_same_inputs(case) else []
        case.memo["twins"] = {name: each for each in (*inputs, *_weights(case)) for name in each.ours}
    found: dict[str, Twins] = case.memo["twins"]
    return found


def _weights(case: Case) -> list[Twins]:
    assert case.original
    ours, theirs = ({s.name: s.tensor for s in data_slots(c) if s.name not in c.feeds} for c in (case, case.original))
    found = []
    for name in list(ours):
        if name in ours and (equal := [other for other in theirs if same_values(ours[name], theirs[other])]):
            found.append(Twins(tuple(n for n in ours if same_values(ours[n], theirs[equal[0]])), tuple(equal)))
            ours = {n: tensor for n, tensor in ours.items() if n not in found[-1].ours}
            theirs = {n: tensor for n, tensor in theirs.items() if n not in equal}
    if not has_same_operators(case):
        return [] if ours or theirs else found
    sides = Side.of(case), Side.of(case.original)
    for node, other in zip(*(side.computing for side in sides), strict=True):
        operands = zip(map(sides[0].root, node.proto.input), map(sides[1].root, other.proto.input), strict=False)
        for name, origin in operands if attributes(node) == attributes(other) else ():
            if name in ours and origin in theirs and ours[name].shape == theirs[origin].shape:
                found.append(Twins((name,), (origin,), equal=False))
    # What is left may be a fold of any of the others.
    left = ours.keys() - {name for each in found for name in each.ours}
    return [] if left and "DequantizeLinear" not in case.ops else found
