"""Pools as gathered windows, one axis after the other, and convolutions in plainer forms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reducer.graph.tensor import Array
from reducer.jobs.workaround.rewrites.writer import END, Rewrite, Writer, require


class _Windows(NamedTuple):
    """Along one axis. Each array has a row for each window."""

    axis: int
    indices: Array  # Where the window reaches beyond the input, another of its own elements.
    inside: Array
    padded: Array  # Inside the input or its padding.


def weighted(w: Writer, x: str, axis: int, rank: int, indices: Array, weights: Array) -> str:
    """Along the axis, each element of the result is a weighted sum of those that its row of `indices` names."""
    spread = w.constant(weights.reshape(*weights.shape, *[1] * (rank - axis - 1)))
    return w.along("ReduceSum", w.op("Mul", w.pick(x, axis, indices), spread), [axis + 1], keepdims=0)


def _steps(w: Writer, name: str, count: int) -> list[int]:
    return list(w.attribute(name) or [1] * count)


def _halves(total: int, extra_at_end: bool) -> tuple[int, int]:
    return (total // 2, total - total // 2) if extra_at_end else (total - total // 2, total // 2)


def _pads(w: Writer, x: str, kernel: Sequence[int]) -> list[tuple[int, int]]:
    """Before and after each spatial axis."""
    mode, count = w.text("auto_pad", "NOTSET"), len(kernel)
    if not mode.startswith("SAME"):
        pads = (mode != "VALID" and w.attribute("pads")) or [0] * 2 * count
        return list(zip(pads[:count], pads[count:], strict=True))
    found = []
    for at, (stride, dilation) in enumerate(
        zip(_steps(w, "strides", count), _steps(w, "dilations", count), strict=True)
    ):
        last = (w.size(x, at + 2) - 1) % stride + 1 if stride > 1 else 1  # Elements from the last window's start on.
        found.append(_halves(max((kernel[at] - 1) * dilation + 1 - last, 0), mode == "SAME_UPPER"))
    return found


def _windows(w: Writer, x: str) -> Iterator[_Windows]:
    kernel = w.attribute("kernel_shape")
    strides, dilations = (_steps(w, name, len(kernel)) for name in ("strides", "dilations"))
    for at, (before, after) in enumerate(_pads(w, x, kernel)):
        size = w.size(x, at + 2)
        room = (size + before + after - (kernel[at] - 1) * dilations[at] - 1) / strides[at]
        starts = np.arange((math.ceil if w.attribute("ceil_mode") else math.floor)(room) + 1) * strides[at] - before
        places = starts[starts < size, None] + np.arange(kernel[at]) * dilations[at]
        inside = (places >= 0) & (places < size)
        require(inside.size and inside.any(axis=1).all())
        first = np.take_along_axis(places, inside.argmax(axis=1)[:, None], axis=1)
        yield _Windows(at + 2, np.where(inside, places, first), inside, places < size + after)


def _max_pool(w: Writer) -> list[str]:
    y = x = w.typed_inputs(1)[0]
    for each in _windows(w, x):
        y = w.along("ReduceMax", w.pick(y, each.axis, each.indices), [each.axis + 1], keepdims=0)
    return [y]


def _average_pool(w: Writer) -> list[str]:
    y = x = w.typed_inputs(1)[0]
    for each in _windows(w, x):
        counted = each.padded if w.attribute("count_include_pad") else each.inside
        y = weighted(w, y, each.axis, w.rank(x), each.indices, each.inside / counted.sum(axis=1, keepdims=True))
    return [y]


def _lp_pool(w: Writer) -> list[str]:
    (x,) = w.typed_inputs(1)
    y = w.op("Pow", w.op("Abs", x), power := w.attribute("p", 2))
    for each in _windows(w, x):
        y = weighted(w, y, each.axis, w.rank(x), each.indices, each.inside)
    return [w.op("Pow", y, 1 / power)]


def _with_bias(w: Writer, y: str, bias: str, count: int) -> list[str]:
    return [w.op("Add", y, w.reshape(bias, -1, *[1] * count)) if bias else y]


def _padded(w: Writer, x: str, pads: Sequence[tuple[int, int]]) -> str:
    """Spatial axes only. A negative pad is cut off."""
    sides = [[0, 0, *(max(pad[side], 0) for pad in pads)] for side in (0, 1)]
    x = w.op("Pad", x, w.integers(*sides[0], *sides[1])) if any(map(any, sides)) else x
    for axis, (before, after) in enumerate(pads, 2):
        x = w.part(x, axis, max(-before, 0), min(after, 0) or END) if min(before, after) < 0 else x
    return x


def _plain_convolution(w: Writer) -> list[str]:
    """With its padding and its bias apart, and with two spatial axes where it has one."""
    x, weight, bias = w.typed_inputs(3)
    count = len(kernel := w.shape(weight)[2:])
    x, extra = _padded(w, x, _pads(w, x, kernel)), [1] * (count == 1)
    if extra:
        x, weight = (w.along("Unsqueeze", name, [3]) for name in (x, weight))
    steps = {name: _steps(w, name, count) + extra for name in ("strides", "dilations")}
    y = w.op("Conv", x, weight, group=w.attribute("group", 1), **steps)
    return _with_bias(w, w.along("Squeeze", y, [3]) if extra else y, bias, count)


def _transposed_convolution(w: Writer) -> list[str]:
    """A plain convolution, with the kernel turned round, of the input with zeros between its elements."""
    x, weight, bias = w.typed_inputs(3)
    (inputs, outputs, *kernel), group, mode = w.shape(weight), w.attribute("group", 1), w.text("auto_pad", "NOTSET")
    count, rank, wanted = len(kernel), len(kernel) + 2, w.attribute("output_shape")
    strides, dilations = _steps(w, "strides", count), _steps(w, "dilations", count)
    y, pads = x, []
    weight = w.op("Transpose", w.reshape(weight, group, inputs // group, outputs, -1), perm=[0, 2, 1, 3])
    weight = w.reshape(w.part(weight, 3, -1, -END, -1), group * outputs, inputs // group, *kernel)
    for at, stride in enumerate(strides):
        reach, spare = (kernel[at] - 1) * dilations[at], (w.attribute("output_padding") or [0] * count)[at]
        if wanted or mode.startswith("SAME"):
            missing = stride * w.size(x, at + 2) - wanted[at - count] if wanted else 0
            require((total := missing + spare + reach + 1 - stride) >= 0)
            before, after = _halves(total, mode == "SAME_UPPER")
        else:
            before, after = _pads(w, x, kernel)[at]
        pads.append((reach - before, reach - after + spare - (stride - 1)))
        if stride > 1:
            order = [rank - 1 if axis == at + 2 else at + 2 if axis == rank - 1 else axis for axis in range(rank)]
            y = w.along("Unsqueeze", w.op("Transpose", y, perm=order), [rank])
            y = w.op("Pad", y, w.integers(*[0] * (2 * rank + 1), stride - 1))
            y = w.op("Transpose", w.reshape(y, *[0] * (rank - 1), -1), perm=order)
    return _with_bias(w, w.op("Conv", _padded(w, y, pads), weight, group=group, dilations=dilations), bias, count)


SPELLINGS: dict[str, list[Rewrite]] = {
    "MaxPool": [_max_pool],
    "AveragePool": [_average_pool],
    "LpPool": [_lp_pool],
    "Conv": [_plain_convolution],
    "ConvTranspose": [_transposed_convolution],
}
