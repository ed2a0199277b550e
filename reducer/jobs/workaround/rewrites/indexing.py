"""Operators that read or write at indices, in Gather and in comparisons of positions."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from reducer.graph.tensor import FLOATS, numpy_type
from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require

_INT64 = TensorProto.INT64
_MOST_PAIRS = 1 << 26  # A scatter compares each place with each update.
_REDUCTIONS = {
    "none": ("ReduceSum", ""),
    "add": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


def _from_start(w: Writer, indices: str, size: str) -> str:
    """In int64, and with none that counts from the end."""
    indices = w.cast(indices, _INT64)
    return w.op("Where", w.op("Less", indices, w.constant(0, _INT64)), w.op("Add", indices, size), indices)


def _rows(w: Writer, indices: str, sizes: list[int]) -> str:
    """Tuples of indices along the last axis, as positions among so many rows."""
    found = w.constant(0, _INT64)
    for at, size in enumerate(w.constant(size, _INT64) for size in sizes):
        found = w.op("Add", w.op("Mul", found, size), _from_start(w, w.pick(indices, -1, at), size))
    return found


def _elements(w: Writer, data: str, indices: str) -> str:
    """The indices of GatherElements or ScatterElements, as positions in the flattened data."""
    shape, axis = w.shape(data), w.attribute("axis", 0) % w.rank(data)
    strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
    grid = np.indices(w.shape(indices), sparse=True)
    others = sum((grid[at] * strides[at] for at in range(len(shape)) if at != axis), np.zeros((), int))
    along = w.op("Mul", _from_start(w, indices, w.constant(shape[axis], _INT64)), w.constant(strides[axis], _INT64))
    return w.op("Add", along, w.constant(others, _INT64))


def _gather(w: Writer) -> list[str]:
    """One flat list of indices from the start, which takes the plainest kernel."""
    data, indices = w.inputs(2)
    axis = w.attribute("axis", 0) % w.rank(data)
    picked = w.op("Gather", data, w.reshape(_from_start(w, indices, w.length(data, axis)), -1), axis=axis)
    shape = w.op("Shape", data)
    sizes = w.op("Concat", w.part(shape, 0, 0, axis), w.op("Shape", indices), w.part(shape, 0, axis + 1), axis=0)
    return [w.op("Reshape", picked, sizes)]


def _gather_flattened(w: Writer) -> list[str]:
    data, indices = w.inputs(2)
    shape, axis = w.shape(data), w.attribute("axis", 0) % w.rank(data)
    places = np.arange(math.prod(shape)).reshape(shape)
    require(0 < places.size <= _MOST_PAIRS >> 6)
    return [w.op("Gather", w.reshape(data, -1), w.op("Gather", w.constant(places, _INT64), indices, axis=axis))]


def _gather_elements(w: Writer) -> list[str]:
    data, indices = w.inputs(2)
    return [w.op("Gather", w.reshape(data, -1), _elements(w, data, indices))]


def _gather_nd(w: Writer) -> list[str]:
    data, indices = w.inputs(2)
    shape, batch, depth = w.shape(data), w.attribute("batch_dims", 0), w.size(indices, -1)
    require(all(shape))
    rows = _rows(w, indices, sizes := shape[batch : batch + depth])
    first = np.arange(math.prod(shape[:batch])).reshape(shape[:batch] + [1] * (w.rank(indices) - 1 - batch))
    rows = w.op("Add", rows, w.constant(first * math.prod(sizes), _INT64))
    return [w.op("Gather", w.reshape(data, -1, *shape[batch + depth :]), rows)]


def _scattered(w: Writer, data: str, hits: str, updates: str, axis: int) -> str:
    """`hits` and `updates` have one axis more than the data, with an entry for each update."""
    reduction, combination = _REDUCTIONS[w.text("reduction", "none")]
    require(w.dtype in (*FLOATS, TensorProto.INT32, _INT64))
    limits = (-math.inf, math.inf) if w.dtype in FLOATS else (lambda i: (i.min, i.max))(np.iinfo(numpy_type(w.dtype)))
    neutral = {"ReduceSum": 0, "ReduceProd": 1, "ReduceMax": limits[0], "ReduceMin": limits[1]}[reduction]
    gathered = w.along(reduction, w.op("Where", hits, updates, neutral), [axis], keepdims=0)
    if combination:
        return w.op(combination, data, gathered)
    counts = w.along("ReduceSum", w.cast(hits, TensorProto.FLOAT), [axis], keepdims=0)
    return w.op("Where", w.op("Greater", counts, w.constant(0, TensorProto.FLOAT)), gathered, data)


def _scatter_rows(w: Writer, data: str, rows: str, updates: str, count: int) -> list[str]:
    shape = w.shape(data)
    require(all(shape) and 0 < count * math.prod(w.shape(updates)) <= _MOST_PAIRS)
    hits = w.op("Equal", w.constant(np.arange(count).reshape(-1, 1, 1), _INT64), w.reshape(rows, -1, 1))
    width = math.prod(shape) // count
    return [w.reshape(_scattered(w, w.reshape(data, count, width), hits, w.reshape(updates, -1, width), 1), *shape)]


def _scatter_nd(w: Writer) -> list[str]:
    data, indices, updates = w.typed_inputs(3)
    sizes = w.shape(data)[: w.size(indices, -1)]
    return _scatter_rows(w, data, _rows(w, indices, sizes), updates, math.prod(sizes))


def _scatter_elements(w: Writer) -> list[str]:
    """Where there is an update for every place along the other axes, only the one axis is compared."""
    data, indices, updates = w.typed_inputs(3)
    axis, ours, theirs = w.attribute("axis", 0) % w.rank(data), w.sheet.dims(data), w.sheet.dims(indices)
    pairs = [pair for at, pair in enumerate(zip(ours or [None], theirs or [0], strict=False)) if at != axis]
    if not (ours and theirs) or any(a is None or a != b for a, b in pairs):
        return _scatter_rows(w, data, _elements(w, data, indices), updates, math.prod(w.shape(data)))
    require(math.prod(size for size in (*ours, theirs[axis]) if isinstance(size, int)) <= _MOST_PAIRS)
    wanted = w.along("Unsqueeze", _from_start(w, indices, w.length(data, axis)), [axis])
    hits = w.op("Equal", w.positions(data, axis, len(ours) - axis), wanted)
    return [_scattered(w, data, hits, w.along("Unsqueeze", updates, [axis]), axis + 1)]


def _one_hot(w: Writer) -> list[str]:
    indices, depth, values = w.inputs(3)
    size, rank = int(w.value(depth).item()), w.rank(indices)
    axis = w.attribute("axis", -1) % (rank + 1)
    wanted = w.along("Unsqueeze", _from_start(w, indices, w.constant(size, _INT64)), [axis])
    hits = w.op("Equal", wanted, w.constant(np.arange(size).reshape(-1, *[1] * (rank - axis)), _INT64))
    return [w.op("Gather", values, w.cast(hits, _INT64))]


def _triangle(w: Writer) -> list[str]:
    x, shift = w.typed_inputs(2)
    require(w.dtype != TensorProto.STRING)
    diagonals = w.op("Sub", w.positions(x, -1), w.positions(x, -2, 1))
    shift = w.reshape(shift, 1) if shift else w.constant(0, _INT64)
    return [w.op("Where", w.op("Less" if w.attribute("upper", 1) else "Greater", diagonals, shift), 0, x)]


def _reverse_sequence(w: Writer) -> list[str]:
    x, lengths = w.inputs(2)
    rank, time, batch = w.rank(x), w.attribute("time_axis", 0), w.attribute("batch_axis", 1)
    steps, lengths = w.positions(x, time, rank - time - 1), w.reshape(lengths, -1, *[1] * (rank - batch - 1))
    turned = w.op("Sub", w.op("Sub", lengths, w.constant(1, _INT64)), steps)
    sources = w.op("Expand", w.op("Where", w.op("Less", steps, lengths), turned, steps), w.op("Shape", x))
    return [w.op("GatherElements", x, sources, axis=time)]


SPELLINGS: dict[str, list[Rewrite]] = {
    "Gather": [_gather, _gather_flattened],
    "GatherElements": [_gather_elements],
    "GatherND": [_gather_nd],
    "ScatterND": [_scatter_nd],
    "ScatterElements": [_scatter_elements],
    "OneHot": [_one_hot],
    "Trilu": [_triangle],
    "ReverseSequence": [_reverse_sequence],
}
