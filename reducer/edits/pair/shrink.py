"""Crop both sides alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reducer.edits.pair.sides import joined, sides
from reducer.edits.pair.twins import has_same_operators, reads_same_inputs
from reducer.edits.pair.view import Side
from reducer.edits.sizes.shrink import resize
from reducer.edits.sizes.survey import ties_of
from reducer.edits.sizes.ties import AXIS, Number, Sizes
from reducer.graph.facts import Candidate

# Two graphs of these that are equal stay so when cropped. A mean, a Reshape or a fused attention may hide a size.
_BLIND_TO_SIZE = {
    "Add", "Sub", "Mul", "Div", "Neg", "Sum", "Pow", "Sqrt", "Reciprocal", "Abs", "Max", "Min", "Clip", "Relu",
    "LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu", "Exp", "Log", "Where", "Cast",
    "Identity", "Constant", "Dropout", "Transpose", "MatMul", "Gemm", "Conv", "ConvTranspose", "BatchNormalization",
    "Pad", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger",
}  # fmt: skip
_MOST_TRIES = 24


def shared_axes(pair: Candidate) -> list[Number]:
    """Those of the inputs, and of the outputs that have the same shape on both sides."""
    ours, theirs = (ties_of(side).sizes for side in sides(pair))
    axes = []
    for name in (*pair.case.feeds, *pair.case.outputs):
        a, b = ({n: size for n, size in sizes.items() if (n.kind, n.name) == (AXIS, name)} for sizes in (ours, theirs))
        axes += sorted(a) if a == b else []
    return axes


@dataclass(frozen=True)
class ShrinkBoth:
    """As `Shrink`, for a shared axis or for all."""

    number: Number | None
    size: int
    from_end: bool = False

    @classmethod
    def apply(cls, edits: Sequence[ShrinkBoth], base: Candidate) -> Candidate | None:
        edit, both, axes = edits[0], sides(base), shared_axes(base)
        ties = [ties_of(side) for side in both]
        sizes: list[Sizes] = [each.sizes for each in ties]
        for number in [edit.number] if edit.number else axes:
            tries = range(edit.size, sizes[0].get(ties[0].root(number), 0))[:_MOST_TRIES]
            sizes = next(filter(None, (_in_step(base, sizes, axes, number, size) for size in tries)), sizes)
        cropped = []
        for side, each, new in zip(both, ties, sizes, strict=True):
            changed = {n: new[each.root(n)] for n, size in each.sizes.items() if new[each.root(n)] != size}
            cropped.append(resize(side, each, changed, edit.from_end) if changed else side)
        if cropped[0] is base:
            return None
        if not (_stays_true(base) or all(_is_corner(*each, edit.from_end) for each in zip(cropped, both, strict=True))):
            return None
        return joined(cropped[0].case, cropped[1].case, base, altered=True)


def _in_step(pair: Candidate, sizes: list[Sizes], axes: list[Number], number: Number, size: int) -> list[Sizes] | None:
    """Lower one axis, and then on each side those that have followed it on the other."""
    ties, sizes = [ties_of(side) for side in sides(pair)], list(sizes)
    wanted: tuple[Number, int] | None = number, size
    while wanted:
        for at, each in enumerate(ties):
            if sizes[at][each.root(wanted[0])] != wanted[1]:
                smaller = each.shrink(sizes[at], *wanted)
                if not smaller or any(smaller[n] > sizes[at][n] for n in smaller) or smaller == sizes[at]:
                    return None
                sizes[at] = smaller
        now = {axis: {new[each.root(axis)] for each, new in zip(ties, sizes, strict=True)} for axis in axes}
        wanted = next(((axis, min(found)) for axis, found in now.items() if len(found) > 1), None)
    return sizes


def _stays_true(pair: Candidate) -> bool:
    """Whether it does so under any crop."""
    cases = [side.case for side in sides(pair)]
    if not reads_same_inputs(pair.case):
        return False
    if has_same_operators(pair.case):
        cases_ops = {n.op for case in cases for n in case.nodes if n.id not in Side.of(case).computing_ids}
        return cases_ops <= _BLIND_TO_SIZE
    return all(case.ops <= _BLIND_TO_SIZE for case in cases)


def _is_corner(small: Candidate, large: Candidate, from_end: bool) -> bool:
    """Whether the outputs are what they were, as far as they still reach."""
    got, was = (side.facts.values(large.case.outputs) for side in (small, large))
    for name in large.case.outputs:
        if name not in got or name not in was or len(got[name].shape) != len(was[name].shape):
            return False
        a = got[name].array()
        b = was[name].mapped()[tuple(slice(-n, None) if from_end else slice(n) for n in a.shape)]
        if a.shape != b.shape or a.dtype.kind in "OUSc":
            return False
        if not np.allclose(a.astype(np.float64), b.astype(np.float64), 1e-4, 1e-6, equal_nan=True):
            return False
    return True
