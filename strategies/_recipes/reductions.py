"""Operators that combine or order the elements along axes."""

from __future__ import annotations

import math

import numpy as np

from strategies._draft import ALL_RANKS, RANKS, Draft, recipe
from strategies._edges import ANY, REALS, WHOLE
from strategies._tensors import Bounds, symmetric

_MOST_TERMS = 2048


def _terms(n: Draft) -> Bounds:
    """Values of which no sum overflows. Large reals have one sign, or else the sum is mostly rounding."""
    most = n.most // _MOST_TERMS if n.dtype in WHOLE else min(n.most / _MOST_TERMS, 1e4)
    return (0, most) if n.dtype in REALS and n.style == "large" else symmetric(most)


@recipe("ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceSumSquare")
@recipe("ReduceMean ReduceL2 ReduceLogSum ReduceLogSumExp", REALS)  # How an integer result is rounded is open.
def _reduce(n: Draft) -> None:
    root = math.isqrt(int(_terms(n)[1]))
    within = {
        "ReduceMax": ANY, "ReduceMin": ANY, "ReduceLogSumExp": symmetric(1e4), "ReduceLogSum": (0.25, _terms(n)[1]),
        "ReduceSumSquare": symmetric(root), "ReduceL2": symmetric(root), "ReduceProd": symmetric(n.most ** (1 / 9)),
    }.get(n.op, _terms(n))  # fmt: skip
    # Of no elements, the others give an infinity or nothing defined.
    empty = n.g.opset >= 13 and n.op in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")
    x = n.tensor((0, 1, 2, 2, 3) if n.op == "ReduceProd" else ALL_RANKS, within, empty)
    axes = n.axes(x.rank) if x.rank and not n.sometimes("no axes", 4) else None
    if axes is None and n.has("noop_with_empty_axes") and n.sometimes("empty axes"):
        axes = []
    over = {axis % x.rank for axis in axes or range(0 if n["noop_with_empty_axes"] else x.rank)}
    count = math.prod(x.shape[axis] for axis in over)
    n.require(count <= (8 if n.op == "ReduceProd" else _MOST_TERMS))
    shape = tuple(1 if at in over else size for at, size in enumerate(x.shape) if n["keepdims"] or at not in over)
    peak = max(1, x.peak) ** count if n.op == "ReduceProd" else count * x.peak ** (1 + ("Square" in n.op)) + 9
    n.emit(x, axes=axes, peak=None if within is ANY else peak, dims=[shape])


@recipe("ArgMax ArgMin")
def _position(n: Draft) -> None:
    """Before `select_last_index`, nothing says which of equal elements counts."""
    x = n.tensor(RANKS, ANY) if n.g.opset >= 12 else n.distinct(n.shape(RANKS))
    n.emit(x, axis=n.axis(len(x.shape)), peak=max(x.shape))


@recipe("Softmax LogSoftmax Hardmax")
def _normalise(n: Draft) -> None:
    x = n.tensor(RANKS, symmetric(1e4))
    n.emit(x, axis=n.axis(x.rank), peak=2 * x.peak + 9 if n.op == "LogSoftmax" else 1)


@recipe("CumSum CumProd")
def _running(n: Draft) -> None:
    x = n.tensor(RANKS, _terms(n) if n.op == "CumSum" else symmetric(n.most ** (1 / 9)), empty=True)
    axis = n.axis(x.rank)
    n.require(n.op == "CumSum" or x.shape[axis] <= 8)
    n.emit(x, axis, peak=x.peak * x.shape[axis] if n.op == "CumSum" else max(1, x.peak) ** x.shape[axis])


@recipe("LogCumSumExp")
def _running_logarithm(n: Draft) -> None:
    x = n.tensor(RANKS, symmetric(1e4))
    n.emit(x, axis=n.axis(x.rank), peak=x.peak + 9)


@recipe("TopK")
def _top(n: Draft) -> None:
    """Of equal elements the first comes first. Unsorted results have any order, unless there is only one."""
    x = n.tensor(RANKS, ANY)
    axis = n.axis(x.rank)
    k = 1 if n["sorted"] == 0 else n.g.choice((x.shape[axis], *range(1, x.shape[axis] + 1)))
    n.emit(x, k=k, K=[k], axis=axis, peak=max(x.peak, *x.shape))


@recipe("Unique")
def _unique(n: Draft) -> None:
    x = n.tensor((1, 2, 3), ANY)
    axis = n.axis(x.rank) if n.wants("axis") else None
    dims = [(-1,) * (1 if axis is None else x.rank), (-1,), (-1,), (-1,)]
    n.emit(x, axis=axis, dims=dims, peak=math.inf)


@recipe(
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", reduction=("none", "sum", "mean"), ignore_index=(0, 1, -1, 99)
)
def _loss(n: Draft) -> None:
    """One label is not ignored, or a mean would be 0 / 0."""
    scores = n.tensor((2, 3, 4), symmetric(100), fits=lambda shape: shape[1] > 1)
    batch, classes, *rest = scores.shape
    labels, ignored = n.integers((batch, *rest), 0, classes - 1), n["ignore_index"]
    if ignored is not None:
        labels = np.where(n.integers(labels.shape, 0, 2), labels, ignored)
        labels.flat[0] = ignored == 0
    weights = n.array((classes,), (0.25, 2)) if n.sometimes("weights") else None
    n.require(labels.size <= 64)
    n.emit(scores, labels, weights, peak=(4 * scores.peak + 10) * labels.size)
