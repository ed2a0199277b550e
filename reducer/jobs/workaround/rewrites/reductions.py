"""Reductions, and the operators that are built on one."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from reducer.graph.tensor import FLOATS
from reducer.jobs.workaround.rewrites.writer import END, Rewrite, Writer, require

_MOST_UNROLLED = 32
_LONGEST_MATRIX = 1024


def _axes(w: Writer) -> list[int]:
    """Those that the node reduces, in order. There may be none."""
    rank, given = w.rank(w.node.input[0]), w.numbers("axes", 1)
    if given:
        return sorted({axis % rank for axis in given})
    return [] if w.attribute("noop_with_empty_axes") else list(range(rank))


def _over(w: Writer, op: str, x: str, keep: bool = False) -> str:
    axes = _axes(w)
    return w.along(op, x, axes, keepdims=int(keep or w.attribute("keepdims", 1))) if axes else x


def _of_sum(w: Writer, before: str, after: str) -> list[str]:
    x, _ = w.typed_inputs(2)
    require(w.dtype in FLOATS or not after)
    total = _over(w, "ReduceSum", w.op("Mul", x, x) if before == "square" else w.op(before, x))
    return [w.op(after, total) if after else total]


def _log_sum_exp(w: Writer) -> list[str]:
    """The largest is taken out first, so that nothing overflows. An infinite one stays in."""
    x, _ = w.typed_inputs(2)
    require(w.dtype in FLOATS)
    peak = _over(w, "ReduceMax", x, keep=True)
    peak = w.op("Where", w.op("Less", w.op("Abs", peak), math.inf), peak, 0)
    total = _over(w, "ReduceSum", w.op("Exp", w.op("Sub", x, peak)))
    return [w.op("Add", w.op("Log", total), _over(w, "ReduceMax", peak))]


def _mean(w: Writer) -> list[str]:
    x, _ = w.typed_inputs(2)
    require(w.dtype in FLOATS)
    wide = TensorProto.DOUBLE if w.dtype == TensorProto.DOUBLE else TensorProto.FLOAT  # A sum may overflow 16 bits.
    count = reduce(partial(w.op, "Mul"), [w.length(x, axis) for axis in _axes(w)], w.constant(1, TensorProto.INT64))
    return [w.cast(w.op("Div", _over(w, "ReduceSum", w.cast(x, wide)), w.cast(count, wide)), w.dtype)]


def _axis_by_axis(w: Writer) -> list[str]:
    """Shorter sums round less, and take other kernels."""
    x, _ = w.typed_inputs(2)
    require(len(axes := _axes(w)) != 1)
    for axis in reversed(axes):
        x = w.along(w.node.op_type, x, [axis], keepdims=w.attribute("keepdims", 1))
    return [x]


def _unrolled(w: Writer, op: str) -> list[str]:
    x, _ = w.typed_inputs(2)
    require(w.dtype != TensorProto.BOOL)
    for axis, size in [(axis, w.size(x, axis)) for axis in reversed(_axes(w))]:
        require(0 < size <= _MOST_UNROLLED)
        x = reduce(
            partial(w.op, op), [w.pick(x, axis, [at] if w.attribute("keepdims", 1) else at) for at in range(size)]
        )
    return [x]


def _by_opposite(w: Writer, opposite: str) -> list[str]:
    x, _ = w.typed_inputs(2)
    require(w.dtype in FLOATS)
    return [w.op("Neg", _over(w, opposite, w.op("Neg", x)))]


def _best_position(w: Writer, x: str, axis: int, op: str, last: bool, keep: int) -> str:
    """Positions are compared as floats, for which every runtime has a kernel."""
    axis %= (rank := w.rank(x))
    hits = w.op("Equal", x, w.along(op, x, [axis]))
    positions = w.cast(w.positions(x, axis, rank - axis - 1), TensorProto.FLOAT)
    marked = w.op("Where", hits, positions, w.constant(-1 if last else END, TensorProto.FLOAT))
    return w.cast(w.along("ReduceMax" if last else "ReduceMin", marked, [axis], keepdims=keep), TensorProto.INT64)


def _argument(w: Writer, op: str) -> list[str]:
    (x,) = w.inputs(1)
    last, keep = w.attribute("select_last_index"), w.attribute("keepdims", 1)
    return [_best_position(w, x, w.attribute("axis", 0), op, last, keep)]


def _softmax_axes(w: Writer, x: str) -> list[int]:
    """Before opset 13, all axes from the given one on counted as one."""
    axis = w.attribute("axis", -1 if w.opset >= 13 else 1) % (rank := w.rank(x))
    return [axis] if w.opset >= 13 else list(range(axis, rank))


def _softmax(w: Writer, logarithm: bool) -> list[str]:
    (x,) = w.typed_inputs(1)
    axes = _softmax_axes(w, x)
    shifted = w.op("Sub", x, w.along("ReduceMax", x, axes))
    total = w.along("ReduceSum", powers := w.op("Exp", shifted), axes)
    return [w.op("Sub", shifted, w.op("Log", total)) if logarithm else w.op("Div", powers, total)]


def _hardmax(w: Writer) -> list[str]:
    (x,) = w.typed_inputs(1)
    axis, *more = _softmax_axes(w, x)
    require(not more)
    best = _best_position(w, x, axis, "ReduceMax", last=False, keep=1)
    return [w.cast(w.op("Equal", best, w.positions(x, axis, w.rank(x) - axis - 1)), w.dtype)]


def _cumulative_forwards(w: Writer) -> list[str]:
    x, given = w.typed_inputs(2)
    axis, backwards, exclusive = w.value(given).item(), w.attribute("reverse"), w.attribute("exclusive")
    require(backwards or exclusive)
    y = w.op("CumSum", w.part(x, axis, -1, -END, -1) if backwards else x, given)
    if exclusive:
        zeros = w.op("Expand", w.constant(0), w.op("Shape", w.part(y, axis, 0, 1)))
        y = w.part(w.op("Concat", zeros, y, axis=axis), axis, 0, -1)
    return [w.part(y, axis, -1, -END, -1) if backwards else y]


def _cumulative_by_product(w: Writer) -> list[str]:
    x, given = w.typed_inputs(2)
    axis = w.value(given).item() % (rank := w.rank(x))
    require(w.dtype in FLOATS and 0 < (size := w.size(x, axis)) <= _LONGEST_MATRIX)
    matrix = np.triu(np.ones((size, size)), w.attribute("exclusive", 0))
    order = [*range(axis), rank - 1, *range(axis + 1, rank - 1), axis][-rank:] if axis < rank - 1 else [*range(rank)]
    y = w.op("MatMul", w.op("Transpose", x, perm=order), w.constant(matrix.T if w.attribute("reverse") else matrix))
    return [w.op("Transpose", y, perm=order)]


def _global_pool(w: Writer, op: str) -> list[str]:
    (x,) = w.typed_inputs(1)
    require(axes := list(range(2, w.rank(x))))
    if op:
        return [w.along(op, x, axes)]
    power = w.attribute("p", 2)
    return [w.op("Pow", w.along("ReduceSum", w.op("Pow", w.op("Abs", x), power), axes), 1 / power)]


SPELLINGS: dict[str, list[Rewrite]] = {
    "ReduceL1": [partial(_of_sum, before="Abs", after="")],
    "ReduceL2": [partial(_of_sum, before="square", after="Sqrt")],
    "ReduceLogSum": [partial(_of_sum, before="Identity", after="Log")],
    "ReduceSumSquare": [partial(_of_sum, before="square", after="")],
    "ReduceLogSumExp": [_log_sum_exp],
    "ReduceMean": [_mean],
    "ReduceSum": [_axis_by_axis, partial(_unrolled, op="Add")],
    "ReduceProd": [_axis_by_axis, partial(_unrolled, op="Mul")],
    "ReduceMax": [partial(_by_opposite, opposite="ReduceMin"), partial(_unrolled, op="Max")],
    "ReduceMin": [partial(_by_opposite, opposite="ReduceMax"), partial(_unrolled, op="Min")],
    "ArgMax": [partial(_argument, op="ReduceMax")],
    "ArgMin": [partial(_argument, op="ReduceMin")],
    "Softmax": [partial(_softmax, logarithm=False)],
    "LogSoftmax": [partial(_softmax, logarithm=True)],
    "Hardmax": [_hardmax],
    "CumSum": [_cumulative_forwards, _cumulative_by_product],
    "GlobalAveragePool": [partial(_global_pool, op="ReduceMean")],
    "GlobalMaxPool": [partial(_global_pool, op="ReduceMax")],
    "GlobalLpPool": [partial(_global_pool, op="")],
}
