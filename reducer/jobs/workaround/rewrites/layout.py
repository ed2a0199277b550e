"""Operators that only arrange, repeat, pad or measure a tensor."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np
from onnx import TensorProto

from reducer.graph.tensor import FLOATS
from reducer.jobs.workaround.rewrites.writer import END, Rewrite, Writer, require

_MOST_PIECES = 64


def _pad(w: Writer) -> list[str]:
    """Each side is a block of the value, or is gathered from the input."""
    y = x = w.typed_inputs(4)[0]
    value, mode, pads = w.inputs(4)[2], w.text("mode", "constant"), w.numbers("pads", 1) or []
    axes = [axis % w.rank(x) for axis in w.numbers("axes", 3) or range(w.rank(x))]
    require(len(pads) == 2 * len(axes) and (value or w.dtype != TensorProto.STRING))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        require(mode == "constant" or min(before, after) >= 0 or max(before, after) <= 0)
        if min(before, after) < 0:
            y = w.part(y, axis, max(-before, 0), min(after, 0) or END)
        if max(before, after) > 0 and mode != "constant":
            require(size := w.size(x, axis))
            y = w.pick(y, axis, np.pad(np.arange(size), (before, after), mode))  # type: ignore[call-overload]
        elif max(before, after) > 0:
            fill = w.reshape(value, 1) if value else w.constant([w.attribute("value", 0)])
            sizes, is_axis = w.op("Shape", y), w.constant(np.arange(w.rank(x)) == axis, TensorProto.BOOL)
            blocks = [
                w.op("Expand", fill, w.op("Where", is_axis, w.integers(n), sizes)) if n > 0 else ""
                for n in (before, after)
            ]
            y = w.op("Concat", *filter(None, [blocks[0], y, blocks[1]]), axis=axis)
    return [y]


def _tile(w: Writer) -> list[str]:
    x, repeats = w.inputs(2)
    for axis, count in enumerate(w.value(repeats).tolist()):
        require(count <= _MOST_PIECES)
        x = w.op("Concat", *[x] * count, axis=axis) if count else w.part(x, axis, 0, 0)
    return [x]


def _expand(w: Writer) -> list[str]:
    x, shape = w.typed_inputs(2)
    if w.sheet.dims(shape) == [0]:
        return [x]
    require(w.dtype != TensorProto.STRING)
    everywhere = w.op("Equal", zeros := w.op("ConstantOfShape", shape), zeros)
    return [w.op("And", everywhere, x) if w.dtype == TensorProto.BOOL else w.op("Where", everywhere, x, x)]


def _pieces(w: Writer, x: str, axis: int, sizes: list[int]) -> list[str]:
    require(0 < len(sizes) <= _MOST_PIECES)
    return [w.part(x, axis, start, end) for start, end in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _split(w: Writer) -> list[str]:
    x, axis, count = w.inputs(2)[0], w.attribute("axis", 0), len(w.node.output)
    return _pieces(w, x, axis, w.numbers("split", 1) or [-(-w.size(x, axis) // count)] * count)


def _split_to_sequence(w: Writer) -> list[str]:
    (x, split), axis = w.inputs(2), w.attribute("axis", 0)
    given = w.value(split) if split else np.array(1)
    require(w.opset >= 14 and (given.ndim or given > 0))  # Before that, no Identity could give it its name.
    pieces = _pieces(w, x, axis, given.tolist() if given.ndim else [int(given)] * -(-w.size(x, axis) // int(given)))
    if not (split or w.attribute("keepdims", 1)):
        pieces = [w.along("Squeeze", piece, [axis]) for piece in pieces]
    return [w.op("SequenceConstruct", *pieces)]


def _slice(w: Writer) -> list[str]:
    y = x = w.inputs(5)[0]
    starts, ends = w.numbers("starts", 1) or [], w.numbers("ends", 2) or []
    axes, steps = w.numbers("axes", 3) or range(len(starts)), w.numbers("steps", 4) or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = w.size(x, axis)
        y = w.pick(y, axis, np.arange(size)[max(start, -size) : end : step])
    return [y]


def _between_depth_and_space(w: Writer, to_space: bool) -> list[str]:
    (x,), block = w.inputs(1), w.attribute("blocksize")
    channels, height, width = (w.size(x, axis) for axis in (1, 2, 3))
    require(channels and height and width)
    by_column = w.text("mode", "DCR") == "DCR"
    if to_space:
        fewer = channels // block**2
        x = w.reshape(x, 0, *([block, block, fewer] if by_column else [fewer, block, block]), height, width)
        x = w.op("Transpose", x, perm=[0, 3, 4, 1, 5, 2] if by_column else [0, 1, 4, 2, 5, 3])
        return [w.reshape(x, 0, fewer, height * block, width * block)]
    x = w.reshape(x, 0, channels, height // block, block, width // block, block)
    x = w.op("Transpose", x, perm=[0, 3, 5, 1, 2, 4] if by_column else [0, 1, 3, 5, 2, 4])
    return [w.reshape(x, 0, channels * block**2, height // block, width // block)]


def _shape(w: Writer) -> list[str]:
    require(w.node.attribute)
    return [w.part(w.op("Shape", *w.inputs(1)), 0, w.attribute("start", 0), w.attribute("end", END))]


def _range(w: Writer) -> list[str]:
    """A range of floats is one of whole numbers, scaled and shifted."""
    start, limit, step = w.typed_inputs(3)
    require(w.dtype in FLOATS)
    count = w.cast(w.op("Max", w.op("Ceil", w.op("Div", w.op("Sub", limit, start), step)), 0), TensorProto.INT64)
    whole = w.op("Range", w.constant(0, TensorProto.INT64), count, w.constant(1, TensorProto.INT64))
    return [w.op("Add", w.op("Mul", w.cast(whole, w.dtype), step), start)]


def _transpose(w: Writer) -> list[str]:
    """No node at all where nothing moves, and else the order spelt out."""
    (x,) = w.inputs(1)
    order = list(w.attribute("perm") or reversed(range(w.rank(x))))
    require(order == sorted(order) or not w.node.attribute)
    return [x if order == sorted(order) else w.op("Transpose", x, perm=order)]


def _concat(w: Writer) -> list[str]:
    """Without the operands that are empty."""
    axis = w.attribute("axis")
    kept = [name for name in w.node.input if (w.sheet.dims(name) or {axis: None})[axis] != 0]
    require(0 < len(kept) < len(w.node.input))
    return [w.op("Concat", *kept, axis=axis)]


SPELLINGS: dict[str, list[Rewrite]] = {
    "Pad": [_pad],
    "Tile": [_tile],
    "Expand": [_expand],
    "Split": [_split],
    "SplitToSequence": [_split_to_sequence],
    "Slice": [_slice],
    "DepthToSpace": [partial(_between_depth_and_space, to_space=True)],
    "SpaceToDepth": [partial(_between_depth_and_space, to_space=False)],
    "Shape": [_shape],
    "Range": [_range],
    "Transpose": [_transpose],
    "Concat": [_concat],
}
