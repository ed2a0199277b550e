"""Groups of nodes that optimisers fuse, and near misses of them: another axis, operand order, constant, rank or type.

Fusions go wrong where a pattern is matched too loosely, so each choice here is usually the canonical one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from strategies._builder import Builder
from strategies._elementwise import arithmetic, broadcastable, monotone, quantized
from strategies._layers import batch_norm, convolution, gemm, pool, product
from strategies._movement import shuffled
from strategies._reductions import reduced
from strategies._registry import Item, form
from strategies._tensors import BOOL, F32, FLOATS, I8, U8, Value, symmetric, union

_MISS = 0.15


def _near(g: Builder, canonical: Item, *misses: Item) -> Item:
    return g.choice(misses) if g.chance(_MISS) else canonical


def _scalar(g: Builder, x: Value, canonical: float, *misses: float) -> Value:
    shape = _near(g, (), (1,), (1,) * x.rank, (1,) * (x.rank + 1))
    return g.constant(np.full(shape, _near(g, canonical, canonical * 2, *misses)), x.dtype)


def _either_way(g: Builder, op: str, a: Value, b: Value) -> Value:
    return arithmetic(g, op, *((b, a) if g.chance(0.3) else (a, b)))


def _along(g: Builder, x: Value, canonical: Sequence[int]) -> Value:
    return g.operand(x.dtype, _near(g, tuple(canonical), broadcastable(g, x.shape), (1,), x.shape), constant=0.85)


def _widened(g: Builder, x: Value) -> Value:
    return g.op("Cast", x, to=F32) if x.dtype != F32 and "Cast" in g.rules.ops and g.chance(0.6) else x


def _activated(g: Builder, x: Value) -> Value:
    op = g.choice([op for op in ("Relu", "Clip", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid") if op in g.rules.ops])
    limits = [g.constant(n, x.dtype) for n in _near(g, (0, 6), (-1, 1), (1, 3), (-3, -1))] if op == "Clip" else []
    return g.op(op, x, *limits, bounds=symmetric(max(x.peak, 3)))


@form("ReduceMean Sub Pow Add Sqrt Div Mul", 5, motif=True)
def _norm(g: Builder, op: str) -> None:
    """LayerNorm, or without the mean RMSNorm, perhaps after a residual sum."""
    source = g.pick(FLOATS, (3, 2, 4, 1), fits=lambda value: value.peak <= 8)
    x = _widened(g, arithmetic(g, "Add", source, _along(g, source, source.shape)) if g.chance(0.25) else source)
    axes = _near(g, [-1], [x.rank - 1], g.axes(x.rank))
    centred = x if g.chance(0.4) else arithmetic(g, "Sub", x, reduced(g, "ReduceMean", x, axes, _near(g, 1, 0)))
    power = _scalar(g, x, 2)
    square = g.op(
        *(("Mul", centred, centred) if g.chance(0.15) else ("Pow", centred, power)),
        bounds=(0, min(centred.peak**power.high, 1000)),
    )
    variance = reduced(g, "ReduceMean", square, _near(g, axes, g.axes(x.rank)), _near(g, 1, 0))
    padded = _either_way(g, "Add", variance, _scalar(g, x, 0.01, 1))
    deviation = g.op("Sqrt", padded, bounds=(padded.low**0.5, padded.high**0.5))
    y = g.op("Div", centred, deviation, bounds=(-10, 10))
    y = g.op("Cast", y, to=source.dtype) if y.dtype != source.dtype and g.chance(0.7) else y
    y = _either_way(g, "Mul", y, _along(g, y, y.shape[-1:]))
    if g.chance(0.6):
        _either_way(g, "Add", y, _along(g, y, y.shape[-1:]))


@form("Div Erf Add Mul Tanh Sigmoid", 4, motif=True)
def _gelu(g: Builder, op: str) -> None:
    """By erf, by tanh or by a sigmoid, perhaps after a bias."""
    x = g.pick(FLOATS, fits=lambda value: value.peak <= 6)
    x = _either_way(g, "Add", x, _along(g, x, x.shape[-1:])) if g.chance(0.4) else x
    other, kind = _near(g, x, g.operand(x.dtype, x.shape)), g.choice(("erf", "tanh", "sigmoid"))
    if kind == "sigmoid":
        _either_way(g, "Mul", other, monotone(g, "Sigmoid", _either_way(g, "Mul", x, _scalar(g, x, 1.702, 1))))
        return
    if kind == "erf":
        gate = g.op("Erf", arithmetic(g, "Div", x, _scalar(g, x, 2**0.5)), bounds=(-1, 1))
    else:
        cubic = _either_way(g, "Mul", arithmetic(g, "Mul", x, arithmetic(g, "Mul", x, x)), _scalar(g, x, 0.044715))
        inner = _either_way(g, "Mul", _either_way(g, "Add", x, cubic), _scalar(g, x, 0.7978845608))
        gate = g.op("Tanh", inner, bounds=(-1, 1))
    factors = [other, _either_way(g, "Add", gate, _scalar(g, x, 1)), _scalar(g, x, 0.5)]
    a, b, c = (factors[at] for at in g.choice(((0, 1, 2), (0, 2, 1), (1, 2, 0))))
    _either_way(g, "Mul", _either_way(g, "Mul", a, b), c)


@form("Conv BatchNormalization Relu Add Mul", 4, motif=True)
def _convolution_block(g: Builder, op: str) -> None:
    y = convolution(g, g.pick(FLOATS, (4, 3), fits=lambda value: value.peak <= 6))
    for _ in range(g.choice((1, 2))):
        step, channels = g.choice(("norm", "Add", "Mul")), (y.shape[1], *[1] * (y.rank - 2))
        y = batch_norm(g, y) if step == "norm" else _either_way(g, step, y, _along(g, y, channels))
    if g.chance(0.6):
        _activated(g, y)


@form("Pad Conv MaxPool AveragePool", 2, motif=True)
def _padded_window(g: Builder, op: str) -> None:
    x = g.pick(FLOATS, (4, 3))
    pads = [g.choice((1, 0)) if at % x.rank >= 2 else _near(g, 0, 0, 1) for at in range(2 * x.rank)]
    fill = g.constant(_near(g, 0, 1), x.dtype) if g.chance(0.5) else None
    y = g.op("Pad", x, g.constant(pads), fill, mode=_near(g, "constant", "edge"), bounds=symmetric(x.peak + 1))
    after = g.choice(("Conv", "MaxPool", "AveragePool"))
    _ = convolution(g, y) if after == "Conv" else pool(g, after, y)


def _swapped(g: Builder, x: Value) -> Value:
    last_two = [*range(x.rank - 2), *range(x.rank)[-2:][::-1]]
    rolled = [*range(1, x.rank - 1), 0, x.rank - 1][-x.rank :]
    return g.op("Transpose", x, perm=g.choice((last_two, last_two, rolled, shuffled(g, x.rank))))


@form("Transpose MatMul Add Mul Div", 5, motif=True)
def _dense(g: Builder, op: str) -> None:
    """Transposes and scales around a product, then a bias and an activation."""

    def dressed(x: Value) -> Value:
        return arithmetic(g, g.choice(("Mul", "Div")), x, _scalar(g, x, 2, 0.5)) if g.chance(0.3) else x

    a = g.pick(FLOATS, (2, 3, 4, 1), fits=lambda value: value.peak <= 10)
    a = dressed(_swapped(g, a) if g.chance(0.6) else a)
    if a.rank == 2 and "Gemm" in g.rules.ops and g.chance(0.3):
        y = gemm(g, a)
    elif g.chance(0.4):
        y = product(
            g, a, dressed(_swapped(g, g.operand(a.dtype, (*a.shape[:-2], g.size(), a.shape[-1]), constant=0.2)))
        )
    else:
        y = product(g, a, dressed(g.operand(a.dtype, _near(g, (a.shape[-1], g.size()), (a.shape[-1],)))))
    y = dressed(_swapped(g, y) if y.rank and g.chance(0.2) else y)
    y = _either_way(g, "Add", y, _along(g, y, y.shape[-1:])) if g.chance(0.6) else y
    if g.chance(0.3):
        _ = batch_norm(g, y) if y.rank > 1 and g.chance(0.4) else _activated(g, y)


@form("MatMul Split Reshape Transpose Softmax Mul Add Where Cast", 3, motif=True)
def _attention(g: Builder, op: str) -> None:
    """One projection split into q, k and v, with casts and a mask."""
    dtype, batch, length, heads, width = g.dtype(FLOATS), g.choice((1, 2)), g.size(), g.choice((2, 1)), g.choice((8, 4))
    x = g.input(dtype, (batch, length, heads * width))
    joint = product(g, x, g.random(dtype, (heads * width, 3 * heads * width), -0.25, 0.25))
    parts = g.many("Split", 3, joint, g.constant([heads * width] * 3), axis=-1)
    apart = [g.op("Reshape", part, g.constant([batch, length, heads, width])) for part in parts]
    q, k, v = (g.op("Transpose", part, perm=[0, 2, 1, 3]) for part in apart)
    if g.opset >= 23 and "Attention" in g.rules.ops and g.chance(0.5):
        q, k, v = (g.op("Cast", part, to=to) for to in [g.dtype(FLOATS)] for part in (q, k, v))
        mixed = g.op(
            "Attention", q, k, v, g.operand(q.dtype, (length, length), constant=0.2) if g.chance(0.5) else None
        )
    else:
        scores = _widened(g, product(g, q, g.op("Transpose", k, perm=[0, 1, 3, 2])))
        scores = _either_way(g, "Mul", scores, _scalar(g, scores, width**-0.5))
        shape = g.choice(((batch, 1, 1, length), (length, length), scores.shape))
        if g.chance(0.4):
            floor = g.constant(-1000, scores.dtype)
            scores = g.op(
                "Where", g.input(BOOL, shape), *(scores, floor)[:: g.choice((1, -1))], bounds=union(scores, floor)
            )
        elif g.chance(0.6):
            scores = _either_way(g, "Add", scores, g.operand(scores.dtype, shape, constant=0.2))
        weights = g.op("Softmax", scores, axis=_near(g, -1, 3, 2, 1), bounds=(0, 1))
        mixed = product(g, weights if weights.dtype == dtype else g.op("Cast", weights, to=dtype), v)
    if mixed.rank == 4:
        g.op("Transpose", mixed if mixed.dtype == dtype else g.op("Cast", mixed, to=dtype), perm=[0, 2, 1, 3])


@form("QuantizeLinear DequantizeLinear", 4, motif=True)
def _quantized_operator(g: Builder, op: str) -> None:
    """Any operator between two Q/DQ pairs. Optimisers move, drop and fuse such pairs."""
    stored = g.choice((I8, U8))
    quantized(g, g.pick(FLOATS), stored, g.chance(0.1))
    if not g.chance(0.2):
        g.grow(1)
    quantized(g, g.pick(FLOATS), _near(g, stored, I8, U8))


@form("Div Mul Add Sub Relu Clip Cast Not Where Transpose Reshape Expand", 6, motif=True)
def _cancelling(g: Builder, op: str) -> None:
    """Pairs and no-ops that an optimiser takes out or merges."""
    x, kind = g.pick(), g.choice(range(7))
    if kind == 0:
        divisor = g.operand(x.dtype, broadcastable(g, x.shape), positive=True, constant=0)
        _either_way(g, "Mul", arithmetic(g, "Div", _scalar(g, x, 1), divisor), x)
    elif kind == 1:
        name = g.choice(("Add", "Mul", "Sub", "Div"))
        _either_way(g, name, x, _scalar(g, x, name in ("Mul", "Div")))
    elif kind == 2:
        _activated(g, _activated(g, x))
    elif kind == 3:
        narrow = g.dtype((*FLOATS, BOOL) if x.low < 0 else (*FLOATS, U8, BOOL))
        g.op("Cast", g.op("Cast", x, to=narrow, bounds=(min(0, x.low), x.high)), to=_near(g, x.dtype, F32))
    elif kind == 4:
        other = g.operand(x.dtype, broadcastable(g, x.shape))
        g.op("Where", g.op("Not", g.operand(BOOL, x.shape, constant=0)), x, other, bounds=union(x, other))
    elif kind == 5:
        _swapped(g, g.pick(ranks=(3, 4, 2)))
        g.grow(1)
        _swapped(g, g.pick(ranks=(3, 4, 2)))
    else:
        y = g.op("Expand", x, g.constant(broadcastable(g, x.shape)))
        g.op("Reshape", g.op("Reshape", y, g.constant([-1])), g.constant(y.shape))
