"""Operators that combine the elements along axes."""

from __future__ import annotations

import math

from strategies._builder import Builder
from strategies._registry import form
from strategies._tensors import FLOATS, I32, I64, Rejected, Value, symmetric

_SIGNED = (*FLOATS, I64, I32)
_RANKS = (2, 3, 4, 1)


def reduced(g: Builder, op: str, x: Value, axes: list[int] | None, keepdims: int = 1) -> Value:
    count = math.prod(x.shape if axes is None else (x.shape[axis] for axis in axes))
    if op == "ReduceProd" and count > 8:
        raise Rejected
    bounds = {
        "ReduceSum": (min(0, count * x.low), max(0, count * x.high)),
        "ReduceL1": (0, count * x.peak),
        "ReduceL2": (0, count**0.5 * x.peak),
        "ReduceSumSquare": (0, count * x.peak**2),
        "ReduceProd": symmetric(max(1, x.peak) ** min(count, 8)),
        "ReduceLogSum": (-2, 15),
        "ReduceLogSumExp": (x.low, x.high + 9),
    }
    return g.with_axes(op, x, axes, bounds.get(op), keepdims=keepdims)


@form("ReduceSum ReduceMean ReduceMax ReduceMin", 1.5)
@form("ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp", 0.5)
def _reduce(g: Builder, op: str) -> None:
    x = g.pick(FLOATS if op in ("ReduceMean", "ReduceL2") or "Log" in op else _SIGNED, _RANKS, empty=op == "ReduceSum")
    x = g.within(x, 0.25, 10) if op == "ReduceLogSum" else g.within(x, -5, 5) if op == "ReduceLogSumExp" else x
    reduced(g, op, x, None if g.chance(0.2) else g.axes(x.rank), int(not g.chance(0.4)))


@form("ArgMax ArgMin", 0.7)
def _position(g: Builder, op: str) -> None:
    x = g.pick(_SIGNED, _RANKS)
    g.op(
        op,
        x,
        axis=g.axis(x),
        keepdims=int(g.chance(0.5)),
        select_last_index=int(g.chance(0.2)),
        bounds=(0, max(x.shape)),
    )


@form("Softmax", 2)
@form("LogSoftmax Hardmax LpNormalization", 0.5)
def _normalise(g: Builder, op: str) -> None:
    x = g.pick(FLOATS, _RANKS)
    x = g.within(x, 0.25, 20) if op == "LpNormalization" else g.within(x, -4, 4) if op == "LogSoftmax" else x
    g.op(op, x, axis=g.axis(x), bounds=(-18, 0) if op == "LogSoftmax" else (0, 1))


@form("CumSum", 0.7)
def _running(g: Builder, op: str) -> None:
    x = g.pick(_SIGNED, _RANKS)
    flags = {"exclusive": int(g.chance(0.3)), "reverse": int(g.chance(0.3))}
    g.op(op, x, g.constant(g.axis(x)), bounds=symmetric(x.peak * max(x.shape)), shape=None, **flags)


@form("TopK", 0.7)
def _top(g: Builder, op: str) -> None:
    x = g.pick(_SIGNED, _RANKS)
    axis = g.axis(x)
    count = g.constant([1 + g.choice(range(x.shape[axis]))])
    g.many(op, 2, x, count, axis=axis, largest=int(not g.chance(0.3)), bounds=(min(0, x.low), max(x.high, *x.shape)))
