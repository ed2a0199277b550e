"""Operators that read or write at indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from strategies._draft import RANKS, SELDOM, Draft, recipe
from strategies._edges import ANY, RARE, REALS, STRING, TYPES, UNSIGNED, WHOLE
from strategies._recipes.movement import resized
from strategies._tensors import BOOL, Array, Shape, Value

_REDUCTIONS = ("none", "add", "mul", "max", "min")


def _either_end(n: Draft, indices: Array, size: int | Shape) -> Array:
    """The same places, some counted from the back."""
    negative = n.g.opset >= 11 and n.sometimes("negative")
    return np.asarray(indices - np.asarray(size) * n.integers(indices.shape, 0, negative))


@recipe("Gather")
def _gather(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    axis = n.axis(x.rank)
    shape = n.choose("indices", ((), (), (1,), (3,), (x.shape[axis],), (2, 2), (1, 3), (0,)))
    n.emit(x, _either_end(n, n.integers(shape, 0, x.shape[axis] - 1), x.shape[axis]), axis=axis)


def _smaller(n: Draft, shape: Shape) -> Shape:
    return tuple(n.g.rng.randint(1, size) for size in shape) if n.sometimes("smaller", 3) else shape


@recipe("GatherElements")
def _gather_elements(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    axis = n.axis(x.rank)
    indices = n.integers(resized(_smaller(n, x.shape), axis, n.g.size()), 0, x.shape[axis] - 1)
    n.emit(x, _either_end(n, indices, x.shape[axis]), axis=axis)


@recipe("GatherND")
def _gather_nd(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    batch = n.choose("batch", range(x.rank)) if n.has("batch_dims") else 0
    sizes = x.shape[batch : n.g.rng.randint(batch + 1, x.rank)]
    shape = (*x.shape[:batch], *n.choose("indices", ((2,), (), (1,), (2, 3))))
    indices = np.stack([n.integers(shape, 0, size - 1) for size in sizes], -1)
    n.emit(x, _either_end(n, indices, sizes), batch_dims=batch)


def _scattered(n: Draft) -> tuple[Value, bool]:
    """The data, and whether a place may be written twice."""
    reduction = n["reduction"] or "none"
    n.require(reduction in _REDUCTIONS[: 3 if n.g.opset < 18 else 5])
    n.require(reduction == "none" or n.dtype in REALS + WHOLE)
    return n.tensor(RANKS, (-2, 2) if reduction in ("add", "mul") else ANY), reduction != "none"


def _scatter(n: Draft, x: Value, indices: Array, shape: Shape, **attributes: Any) -> None:
    arithmetic = n["reduction"] in ("add", "mul")
    updates = n.weights(*shape) if arithmetic else n.array(shape, ANY)
    n.emit(x, indices, updates, peak=32 if arithmetic else None, dims=[x.shape], **attributes)


@recipe("ScatterElements Scatter", reduction=_REDUCTIONS)
def _scatter_elements(n: Draft) -> None:
    x, repeats = _scattered(n)
    axis = n.axis(x.rank)
    size, shape = x.shape[axis], _smaller(n, x.shape)
    order = n.g.noise.random(resized(shape, axis, size)).argsort(axis)
    indices = order.take(n.integers((3,), 0, size - 1) if repeats else range(n.g.rng.randint(1, size)), axis)
    _scatter(n, x, _either_end(n, indices, size), indices.shape, axis=axis)


@recipe("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(n: Draft) -> None:
    x, repeats = _scattered(n)
    sizes = x.shape[: n.g.rng.randint(1, x.rank)]
    shape = n.choose("indices", ((2,), (), (1,), (2, 2), (3,), (0,)))
    n.require(repeats or math.prod(shape) <= math.prod(sizes))
    places = n.g.noise.choice(math.prod(sizes), math.prod(shape), replace=repeats)
    indices = np.stack(np.unravel_index(places, sizes), -1).reshape(*shape, len(sizes))
    _scatter(n, x, _either_end(n, indices, sizes), (*shape, *x.shape[len(sizes) :]))


@recipe("TensorScatter", mode=("linear", "circular"))
def _update_cache(n: Draft) -> None:
    x = n.tensor((2, 3, 4), ANY)
    axis = n.choose("axis", [*range(1 - x.rank, 0), *range(1, x.rank)])
    size = x.shape[axis]
    length = n.g.rng.randint(1, size)
    starts = n.integers(x.shape[:1], 0, size - length if n["mode"] == "linear" else 2 * size)
    n.emit(x, n.array(resized(x.shape, axis, length), ANY), starts if n.wants("write_indices") else None, axis=axis)


@recipe("Compress")
def _compress(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    axis = n.axis(x.rank) if n.wants("axis") else None
    shape = _smaller(n, (math.prod(x.shape) if axis is None else x.shape[axis],))
    n.emit(x, n.integers(shape, 0, 1), axis=axis, dims=[(-1,) if axis is None else resized(x.shape, axis, -1)])


@recipe("NonZero", (*REALS, *WHOLE, BOOL))
def _non_zero(n: Draft) -> None:
    x = n.array(n.shape(RANKS, empty=True), ANY)
    n.emit(np.where(n.integers(x.shape, 0, 1), x, np.zeros_like(x)), dims=[(x.ndim, -1)])


@recipe("OneHot", [dtype for dtype in TYPES if dtype not in RARE or dtype == STRING], lead=2, weight=SELDOM)
def _one_hot(n: Draft) -> None:
    """An index out of range gives a row of the first value."""
    depth, shape = n.choose("depth", (1, 2, 5)), n.shape((1, 2, 3))
    signed = n.g.opset >= 11 and n.type_of("indices") not in UNSIGNED
    indices = n.integers(shape, (-depth - 1) * signed, depth + 1 if n.g.opset >= 11 else depth - 1)
    axis = n.axis(len(shape) + 1)
    values = n.array((2,), ANY) if n.sometimes("values") or n.dtype == STRING else [0, 1]
    n.emit(indices, np.full((1,) * n.sometimes("vector", 6), depth), values, axis=axis, peak=math.inf)
