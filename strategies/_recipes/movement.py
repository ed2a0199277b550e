"""Operators that reshape, cut, join and pad."""

from __future__ import annotations

import math

import numpy as np

from strategies._draft import RANKS, Draft, recipe
from strategies._edges import ANY, limits
from strategies._recipes.elementwise import partner
from strategies._tensors import I64


@recipe("Identity")
def _identity(n: Draft) -> None:
    n.emit(n.tensor(within=ANY, empty=True))


@recipe("Shape Size", start=(0, 1, -1, -2, 9, -9), end=(0, 1, 2, -1, 9, -9))
def _measure(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    n.emit(x, peak=max((math.prod(x.shape), *x.shape)))


@recipe("Reshape")
def _reshape(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    left, shape = math.prod(x.shape), []
    for _ in range(n.choose("new rank", range(4))):
        shape.append(n.g.choice([size for size in range(1, 9) if left % size == 0]))
        left //= shape[-1]
    shape = n.g.rng.sample(shape := shape + [left] * (left != 1), len(shape))
    if not left and not n["allowzero"]:  # A 0 would copy a size.
        shape = [*x.shape, 1]
    copies = not n["allowzero"] and n.sometimes("copies")
    spelt = [0 if copies and x.shape[at : at + 1] == (size,) else size for at, size in enumerate(shape)]
    if spelt and left and n.sometimes("inferred"):
        spelt[n.g.choice(range(len(spelt)))] = -1
    n.emit(x, spelt, dims=[tuple(shape)])


@recipe("Flatten")
def _flatten(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    n.emit(x, axis=x.rank if not x.rank or n.sometimes("all", 5) else n.axis(x.rank))


@recipe("Squeeze")
def _squeeze(n: Draft) -> None:
    x = n.tensor(RANKS, ANY, empty=True, fits=lambda shape: 1 in shape)
    ones = [at - x.rank * (n.g.opset >= 11 and n.g.chance(0.4)) for at, size in enumerate(x.shape) if size == 1]
    n.emit(x, axes=n.g.rng.sample(ones, n.g.rng.randint(1, len(ones))) if n.wants("axes") else None)


@recipe("Unsqueeze")
def _unsqueeze(n: Draft) -> None:
    x, count = n.tensor((0, 1, 2, 3), ANY, empty=True), n.choose("count", (1, 2, 3))
    n.emit(x, axes=n.axes(x.rank + count, count))


@recipe("Transpose")
def _transpose(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    n.emit(x, perm=n.g.rng.sample(range(x.rank), x.rank) if x.rank and not n.sometimes("reversed", 4) else None)


@recipe("Concat")
def _concat(n: Draft) -> None:
    x = n.tensor(RANKS, ANY, empty=True)
    axis, parts = n.axis(x.rank), list[object]([x])
    for _ in range(n.choose("operands", (1, 0, 2, 3))):
        part = x if n.g.chance(0.15) else n.array(resized(x.shape, axis, n.g.choice((1, 2, 3, 0))), ANY)
        parts.insert(n.g.choice((1, 0)), part)
    n.emit(*parts, axis=axis)


def resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return tuple(size if at == axis % len(shape) else old for at, old in enumerate(shape))


def lengths(n: Draft, size: int, count: int) -> list[int]:
    """Lengths that add up to the size. Some may be 0."""
    return [int(length) for length in np.diff([0, *sorted(n.integers((count - 1,), 0, size)), size])]


@recipe("Split")
def _split(n: Draft) -> None:
    x, count = n.tensor(RANKS, ANY), n.choose("parts", (2, 1, 3, 4))
    axis = n.axis(x.rank)
    size = x.shape[axis]
    fits = math.ceil(size / count) * (count - 1) < size if n.has("num_outputs") else size % count == 0
    if fits and not n.sometimes("lengths", 3):
        n.emit(x, axis=axis, num_outputs=count, outputs=count)
    else:
        n.emit(x, split=lengths(n, size, count), axis=axis, outputs=count)


@recipe("Slice")
def _slice(n: Draft) -> None:
    x = n.tensor(RANKS, ANY, empty=True)
    axes = n.axes(x.rank) if n.wants("axes") else None
    least, most = limits(n.type_of("starts") if n.g.opset >= 10 else I64)
    stepped, starts, ends, steps = n.wants("steps"), [], [], []
    for size in (x.shape[axis] for axis in axes or range(x.rank)):
        # Backwards, an empty axis has no answer, and on a start before the first element the text contradicts numpy.
        step = n.g.choice((1, 2, 3, most, *(-1, -1, -2, -7) * bool(size))) if stepped else 1
        near = sorted(n.g.rng.choices(range(size + 1), k=2), reverse=step < 0)
        start, end = (at - size * (at < size and n.g.chance(0.4)) for at in near)
        before, after = n.g.choice((least, -size - 2, -size - 1)), n.g.choice((most, size + 2, size))
        starts.append(n.g.choice((start, start, end, before if step > 0 else after)))
        ends.append(n.g.choice((end, end, after if step > 0 else before)))
        steps.append(step)
    n.emit(x, starts=starts, ends=ends, axes=axes, steps=steps if stepped else None)


@recipe("Pad", mode=("constant", "reflect", "edge", "wrap"), value=(0.0, 1.5))
def _pad(n: Draft) -> None:
    """In which order another mode would crop and pad is open."""
    mode = n["mode"]
    n.require(mode != "wrap" or n.g.opset >= 19)
    x = n.tensor(RANKS, ANY, empty=mode == "constant")
    axes = n.axes(x.rank) if n.wants("axes") else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)] * 2
    crops = mode == "constant" and n.sometimes("crops", 3)
    pads = [n.g.rng.randint(-(size // 2) * crops, min(2, size - 1) if mode == "reflect" else 2) for size in sizes]
    fill = n.array((), ANY) if n.wants("constant_value") else None
    n.emit(x, pads=pads, constant_value=fill, axes=axes, peak=x.peak + 2 if n.has("value") else None)


@recipe("CenterCropPad")
def _centre(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    axes = n.axes(x.rank) if n.wants("axes") else None
    n.emit(x, [max(1, x.shape[axis] + n.g.rng.randint(-3, 3)) for axis in axes or range(x.rank)], axes=axes)


@recipe("Tile")
def _tile(n: Draft) -> None:
    x = n.tensor((0, *RANKS), ANY, empty=True)
    n.emit(x, n.integers((x.rank,), 0 if n.sometimes("none", 6) else 1, 3))


@recipe("Expand")
def _expand(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    target = partner(n, tuple(n.g.choice((2, 3, 1, 4, 0)) if size == 1 else size for size in x.shape))
    n.emit(x, target, dims=[np.broadcast_shapes(x.shape, target)])


@recipe("Trilu")
def _triangle(n: Draft) -> None:
    x = n.tensor((2, 3, 4), ANY, empty=True)
    n.emit(x, n.choose("k", (0, 1, -1, 2, -2, 9, -9, 2**40)) if n.wants("k") else None)


@recipe("DepthToSpace SpaceToDepth", blocksize=(1, 2, 2, 3), mode=("DCR", "CRD"))
def _blocks(n: Draft) -> None:
    block, (batch, channels, height, width) = n["blocksize"], n.integers((4,), 1, 3)
    deep = n.op == "DepthToSpace"
    sizes = (channels * block**2, height, width) if deep else (channels, height * block, width * block)
    n.emit(n.shaped((batch, *sizes), ANY))


@recipe("ReverseSequence")
def _reverse(n: Draft) -> None:
    x, time = n.tensor((2, 3, 4), ANY), n.choose("time", (0, 1))
    n.emit(x, n.integers((x.shape[1 - time],), 1, x.shape[time]), time_axis=time, batch_axis=1 - time)
