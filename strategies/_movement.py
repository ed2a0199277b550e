"""Operators that move elements, and those that compute shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from strategies._builder import Builder
from strategies._elementwise import broadcastable
from strategies._registry import form
from strategies._tensors import BOOL, FLOATS, I32, I64, Rejected, Value, union

_RANKS = (2, 3, 4, 1)


def shuffled(g: Builder, count: int) -> list[int]:
    left = list(range(count))
    return [left.pop(g.choice(range(len(left)))) for _ in range(count)]


def shape_tensor(g: Builder, sizes: Sequence[int], like: Value) -> Value:
    """As a constant or, as exporters write it, with sizes read from another tensor's shape."""
    computable = {"Shape", "Gather", "Concat"} <= g.rules.ops and set(sizes) & set(like.shape)
    if not (computable and g.chance(0.8 if g.dynamic else 0.2)):
        return g.constant(sizes)
    shape = g.op("Shape", like, bounds=(0, max(like.shape)))
    parts = [
        g.op("Gather", shape, g.constant([like.shape.index(n)])) if n in like.shape else g.constant([n]) for n in sizes
    ]
    return g.op("Concat", *parts, axis=0, bounds=union(*parts))


@form("Reshape", 4)
def _reshape(g: Builder, op: str) -> None:
    x = g.pick()
    left, shape = math.prod(x.shape), []
    for _ in range(g.choice((1, 0, 2, 3))):
        shape.append(g.choice([n for n in range(1, 9) if left % n == 0]))
        left //= shape[-1]
    shape += [left] * (left > 1 or g.chance(0.5))
    spelt = [0 if x.shape[at : at + 1] == (size,) and g.chance(0.2) else size for at, size in enumerate(shape)]
    if spelt and g.chance(0.3):
        spelt[g.choice(range(len(spelt)))] = -1
    g.op(op, x, shape_tensor(g, spelt, x), shape=tuple(shape))


@form("Flatten")
def _flatten(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    g.op(op, x, axis=g.choice(range(-x.rank, x.rank + 1)))


@form("Squeeze Unsqueeze", 2)
def _unit_axes(g: Builder, op: str) -> None:
    x = g.pick(empty=True, fits=lambda value: op == "Unsqueeze" or 1 in value.shape)
    places = range(-x.rank - 1, x.rank + 1) if op == "Unsqueeze" else [at for at, n in enumerate(x.shape) if n == 1]
    g.with_axes(op, x, [g.choice(places)])


@form("Transpose", 5)
def _transpose(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS, empty=True)
    g.op(op, x, perm=None if g.chance(0.15) else shuffled(g, x.rank))


@form("Concat", 2)
def _concat(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS, empty=True)
    axis, parts = g.axis(x), [x]
    for _ in range(g.choice((1, 2, 0))):
        shape = list(x.shape)
        shape[axis] = g.choice((shape[axis], 1, 2, 0))
        parts.insert(g.choice((1, 0)), g.operand(x.dtype, shape))
    g.op(op, *parts, axis=axis, bounds=union(*parts))


@form("Split", 1.5)
def _split(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    axis = g.axis(x)
    first = g.choice(range(1, x.shape[axis]))
    if x.shape[axis] % 2 == 0 and g.chance(0.4):
        g.many(op, 2, x, axis=axis, num_outputs=2 if g.opset >= 18 else None)
    else:
        g.many(op, 2, x, g.constant([first, x.shape[axis] - first]), axis=axis)


@form("Slice", 3)
def _slice(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    axes, rows = g.axes(x.rank), []
    for axis in axes:
        size, step = x.shape[axis], g.choice((1, 1, 1, 2, -1))
        start = g.choice((0, *range(-size, size)))
        rows.append((start, g.choice((2**63 - 1, size, start % size + 1, -1)) if step > 0 else -(2**63), axis, step))
    starts, ends, chosen, steps = (g.constant(np.array(column, np.int64)) for column in zip(*rows, strict=True))
    g.op(op, x, starts, ends, chosen, None if steps.bounds == (1, 1) and g.chance(0.5) else steps)


@form("Pad", 2)
def _pad(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    mode = g.choice(("constant", "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)))
    least = -1 if mode == "constant" and g.chance(0.15) else 0
    pads = [g.choice((0, 1, least * (size > 2))) * (size > 1 or mode == "constant") for size in x.shape * 2]
    fill = g.operand(x.dtype, (), constant=0.9) if mode == "constant" and g.chance(0.4) else None
    low, high = union(x, fill or x)
    g.op(op, x, g.constant(pads), fill, mode=mode, bounds=(min(low, 0), max(high, 0)))


@form("Tile")
def _tile(g: Builder, op: str) -> None:
    x = g.pick()
    g.op(op, x, g.constant([g.choice((1, 2, 1, 3)) for _ in x.shape]))


@form("Expand", 1.5)
def _expand(g: Builder, op: str) -> None:
    x = g.pick()
    target = broadcastable(g, tuple(g.size() if size == 1 else size for size in x.shape))
    g.op(op, x, shape_tensor(g, target, x), shape=np.broadcast_shapes(x.shape, target))


def _indices(g: Builder, shape: Sequence[int], size: int, dtype: int = I64) -> Value:
    if len(shape) == 1 and "Range" in g.rules.ops and shape[0] <= size and g.chance(0.3):
        start = g.choice(range(-size, size - shape[0] + 1))
        limits = (g.constant(n, dtype) for n in (start, start + shape[0], 1))
        return g.op("Range", *limits, bounds=(start, start + shape[0]))
    return g.random(dtype, shape, -size * g.chance(0.4), size - 1)


@form("Gather", 3)
def _gather(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    axis = g.axis(x)
    shape = [g.choice((2, 1, 3)) for _ in range(g.choice((1, 0, 2)))]
    g.op(op, x, _indices(g, shape, x.shape[axis], g.choice((I64, I32))), axis=axis)


@form("GatherElements ScatterElements", 0.7)
def _by_element(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    axis, shape = g.axis(x), list(x.shape)
    shape[axis] = g.choice((1, 2, 3)) if op == "GatherElements" else 1  # Scattering twice to one place is undefined.
    indices = g.random(I64, shape, -x.shape[axis] * g.chance(0.3), x.shape[axis] - 1)
    updates = g.operand(x.dtype, shape) if op == "ScatterElements" else None
    g.op(op, x, indices, updates, axis=axis, bounds=union(x, updates or x))


@form("GatherND ScatterND", 0.7)
def _by_coordinates(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS)
    depth = 1 + g.choice(range(x.rank))
    rows = sorted({tuple(g.choice(range(size)) for size in x.shape[:depth]) for _ in range(2)})
    updates = g.operand(x.dtype, (len(rows), *x.shape[depth:])) if op == "ScatterND" else None
    g.op(op, x, g.constant(rows), updates, bounds=union(x, updates or x))


@form("Trilu", 0.7)
def _triangle(g: Builder, op: str) -> None:
    x = g.pick(ranks=(2, 3, 4))
    offset = g.constant(g.choice((0, 1, -1))) if g.chance(0.5) else None
    g.op(op, x, offset, upper=int(g.chance(0.5)), bounds=(min(0, x.low), max(0, x.high)))


@form("DepthToSpace SpaceToDepth", 0.7)
def _blocks(g: Builder, op: str) -> None:
    if op == "DepthToSpace":
        x = g.pick(FLOATS, (4,), fits=lambda value: value.shape[1] % 4 == 0)
        g.op(op, x, blocksize=2, mode=g.choice(("DCR", "CRD")))
    else:
        g.op(op, g.pick(FLOATS, (4,), fits=lambda value: value.shape[2] % 2 == value.shape[3] % 2 == 0), blocksize=2)


@form("ReverseSequence", 0.4)
def _reverse(g: Builder, op: str) -> None:
    x = g.pick(FLOATS, (2, 3))
    g.op(op, x, g.random(I64, x.shape[1:2], 1, x.shape[0]))


@form("Shape Size")
def _measure(g: Builder, op: str) -> None:
    x = g.pick(ranks=_RANKS, empty=True)
    part: dict[str, Any] = {g.choice(("start", "end")): g.axis(x)} if op == "Shape" and g.chance(0.3) else {}
    g.op(op, x, bounds=(0, max(x.shape) if op == "Shape" else math.prod(x.shape)), **part)


@form("Constant ConstantOfShape", 0.7)
def _fill(g: Builder, op: str) -> None:
    like, number = g.pick(), g.choice((1, 0, 2))
    kind = helper.tensor_dtype_to_np_dtype(like.dtype)
    value = numpy_helper.from_array(np.full(like.shape if op == "Constant" else 1, number).astype(kind))
    source = None if op == "Constant" else shape_tensor(g, like.shape, like)
    g.op(op, source, value=value, bounds=(number, number), shape=like.shape)


@form("Range", 0.4)
def _range(g: Builder, op: str) -> None:
    dtype, start, step, count = g.dtype((*FLOATS, I64, I32)), g.choice((0, -2, 3)), g.choice((1, 2, -1)), g.size()
    g.op(op, *(g.constant(n, dtype) for n in (start, start + step * count, step)), bounds=(-20, 20), shape=(count,))


@form("OneHot", 0.4)
def _one_hot(g: Builder, op: str) -> None:
    x = g.pick((I64, I32), (1, 2), fits=lambda value: value.peak <= 4)
    g.op(op, x, g.constant(5), g.constant([0, 1], g.dtype(FLOATS)), axis=g.choice((-1, 0, 1)), bounds=(0, 1))


@form("EyeLike", 0.3)
def _eye(g: Builder, op: str) -> None:
    g.op(op, g.pick((*FLOATS, I64), (2,)), k=g.choice((0, 1, -1)), bounds=(0, 1))


@form("NonZero Compress", 0.3)
def _select(g: Builder, op: str) -> None:
    """Their results have sizes that depend on the data, and so become outputs."""
    if g.depth:
        raise Rejected
    x = g.pick(ranks=_RANKS)
    if op == "NonZero":
        g.op(op, x, bounds=(0, max(x.shape)))
    else:
        axis = g.axis(x)
        g.op(op, x, g.operand(BOOL, (x.shape[axis],)), axis=axis)
