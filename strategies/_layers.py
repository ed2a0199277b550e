"""Matrix products, convolutions, pools, norms, attention and recurrent layers."""

from __future__ import annotations

import math
from typing import Any

from strategies._builder import Builder
from strategies._elementwise import broadcastable
from strategies._registry import form
from strategies._tensors import BOOL, F32, FLOATS, I8, I32, I64, U8, Rejected, Value, symmetric

_IMAGES = (4, 3, 4, 5)
_EQUATIONS = (
    "ij,jk->ik",
    "bij,bjk->bik",
    "ij->ji",
    "ij,j->i",
    "...i,ij->...j",
    "ij,ij->i",
    "i,j->ij",
    "bij,bkj->bik",
    "ij->",
)


def product(g: Builder, a: Value, b: Value) -> Value:
    return g.op("MatMul", a, b, bounds=symmetric(a.peak * b.peak * max(1, a.shape[-1]) ** 0.75))


def convolution(g: Builder, x: Value, op: str = "Conv") -> Value:
    group = g.choice([1, *(n for n in (1, 2, x.shape[1]) if x.shape[1] % n == 0)])
    window, maps = _window(g, x, dilated=True), group * g.choice((1, 2, 4))
    kernel = window["kernel_shape"]
    w = g.operand(
        x.dtype,
        (*((maps, x.shape[1] // group) if op == "Conv" else (x.shape[1], maps // group)), *kernel),
        constant=0.9,
    )
    bias = g.operand(x.dtype, (maps,), constant=0.9) if g.chance(0.6) else None
    peak = x.peak * w.peak * (x.shape[1] * math.prod(kernel)) ** 0.5 + 4
    y = g.op(op, x, w, bias, group=group, bounds=symmetric(peak), **window)
    if min(y.shape) < 1:
        raise Rejected
    return y


def _window(g: Builder, x: Value, dilated: bool = False) -> dict[str, Any]:
    kernel = [min(size, g.choice((1, 2, 3))) for size in x.shape[2:]]
    window: dict[str, Any] = {"kernel_shape": kernel}
    if g.chance(0.3):
        window["strides"] = [g.choice((1, 2)) for _ in kernel]
    if g.chance(0.4):
        window["pads"] = [g.choice(range(size)) for size in kernel * 2]
    if dilated and g.chance(0.15):
        window["dilations"] = [2 if 2 * k - 1 <= size else 1 for k, size in zip(kernel, x.shape[2:], strict=True)]
    return window


def pool(g: Builder, op: str, x: Value) -> Value:
    extra: dict[str, Any] = {"count_include_pad": int(g.chance(0.5))} if op == "AveragePool" else {}
    bounds = (0, 6 * x.peak) if op == "LpPool" else (min(0, x.low), max(0, x.high))
    return g.op(op, x, bounds=bounds, **_window(g, x), **extra)


def batch_norm(g: Builder, x: Value) -> Value:
    scale, bias, mean, variance = (g.operand(x.dtype, x.shape[1:2], at == 3, 0.95) for at in range(4))
    peak = (x.peak + mean.peak) * scale.peak / variance.low**0.5 + bias.peak
    return g.op("BatchNormalization", x, scale, bias, mean, variance, bounds=symmetric(peak))


@form("MatMul", 4)
def _matmul(g: Builder, op: str) -> None:
    a = g.pick((*FLOATS, I64, I32), (2, 3, 4, 1))
    batch = broadcastable(g, a.shape[:-2]) if g.chance(0.4) else ()
    product(g, a, g.operand(a.dtype, (a.shape[-1],) if g.chance(0.15) else (*batch, a.shape[-1], g.size())))


@form("MatMulInteger", 0.4)
def _integer_matmul(g: Builder, op: str) -> None:
    a = g.pick((U8, I8), (2, 3))
    g.op(op, a, g.random(a.dtype, (a.shape[-1], g.size()), 0, 8), bounds=symmetric(8 * a.peak * a.shape[-1]))


def gemm(g: Builder, a: Value) -> Value:
    flip_a, flip_b, columns = g.chance(0.3), g.chance(0.4), g.size()
    rows, inner = a.shape[:: -1 if flip_a else 1]
    b = g.operand(a.dtype, (inner, columns)[:: -1 if flip_b else 1])
    c = g.operand(a.dtype, g.choice([(columns,), (rows, columns), (), (rows, 1)])) if g.chance(0.6) else None
    scales: dict[str, Any] = {name: g.choice((0.5, 2.0, 0.0)) for name in ("alpha", "beta") if g.chance(0.25)}
    peak = 2 * a.peak * b.peak * inner**0.75 + 8
    return g.op("Gemm", a, b, c, transA=int(flip_a), transB=int(flip_b), bounds=symmetric(peak), **scales)


@form("Gemm", 2)
def _gemm(g: Builder, op: str) -> None:
    gemm(g, g.pick(FLOATS, (2,)))


@form("Einsum")
def _einsum(g: Builder, op: str) -> None:
    equation = g.choice(_EQUATIONS)
    first, *others = equation.partition("->")[0].split(",")
    x = g.pick(FLOATS, (1, 2, 3) if "." in first else (len(first),))
    sizes = dict(zip(reversed(first.strip(".")), reversed(x.shape), strict=False))
    operands = [g.operand(x.dtype, [sizes.setdefault(letter, g.size()) for letter in term]) for term in others]
    result = equation.partition("->")[2]
    shape = (*x.shape[:-1] * ("." in result), *(sizes[letter] for letter in result.strip(".")))
    peak = x.peak * math.prod(operand.peak for operand in operands) * math.prod(x.shape[-2:]) ** 0.75
    g.op(op, x, *operands, equation=equation, bounds=symmetric(peak), shape=shape)


@form("Det", 0.2)
def _determinant(g: Builder, op: str) -> None:
    g.op(op, g.input(g.dtype((F32,)), (*[2] * g.chance(0.5), 2, 2)), bounds=(-8, 8))


@form("Conv", 3)
@form("ConvTranspose")
def _convolution(g: Builder, op: str) -> None:
    convolution(g, g.pick(FLOATS, _IMAGES), op)


@form("MaxPool AveragePool")
@form("LpPool", 0.3)
def _pool(g: Builder, op: str) -> None:
    pool(g, op, g.pick(FLOATS, _IMAGES))


@form("GlobalAveragePool GlobalMaxPool", 0.6)
def _global_pool(g: Builder, op: str) -> None:
    g.op(op, g.pick(FLOATS, _IMAGES))


@form("LRN", 0.3)
def _local_response(g: Builder, op: str) -> None:
    x = g.pick(FLOATS, (4,))
    g.op(op, x, size=3, bounds=symmetric(x.peak))


@form("BatchNormalization")
def _batch_norm(g: Builder, op: str) -> None:
    batch_norm(g, g.pick(FLOATS, (4, 3, 2)))


@form("InstanceNormalization GroupNormalization LayerNormalization RMSNormalization")
def _norm(g: Builder, op: str) -> None:
    """A large epsilon keeps a tensor of equal values well conditioned."""
    over_channels = op in ("InstanceNormalization", "GroupNormalization")
    x = g.pick(FLOATS, (4, 3) if over_channels else (2, 3, 4, 1))
    if op == "GroupNormalization" and g.opset < 21:
        raise Rejected
    axis = g.choice((-1, g.axis(x)))
    extra: dict[str, Any] = {} if over_channels else {"axis": axis}
    if op == "GroupNormalization":
        extra["num_groups"] = g.choice([n for n in (1, 2, x.shape[1]) if x.shape[1] % n == 0])
    count = 1 if op == "RMSNormalization" or (op == "LayerNormalization" and g.chance(0.3)) else 2
    parameters = [
        g.operand(x.dtype, x.shape[1:2] if over_channels else x.shape[axis:], constant=0.8) for _ in range(count)
    ]
    g.op(op, x, *parameters, epsilon=0.01, bounds=symmetric(8 * parameters[0].peak + 4), shape=x.shape, **extra)


@form("Resize")
def _resize(g: Builder, op: str) -> None:
    x = g.pick(FLOATS, (4, 3))
    factors = [1, 1, *(g.choice((2, 1, 0.5 if size % 2 == 0 else 3)) for size in x.shape[2:])]
    sizes = [int(size * factor) for size, factor in zip(x.shape, factors, strict=True)]
    target = (g.constant(factors, F32),) if g.chance(0.5) else (None, g.constant(sizes))
    mode = g.choice(("nearest", "linear"))
    coordinates = g.choice(("half_pixel", "asymmetric")) if mode == "linear" else "asymmetric"
    g.op(op, x, None, *target, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor")


@form("Attention", 2)
def _attention(g: Builder, op: str) -> None:
    dtype, heads, rows, width = g.dtype(FLOATS), g.choice((1, 2, 4)), g.size(), g.choice((8, 16, 4))
    causal = g.chance(0.25)
    columns = rows if causal else g.size()
    q = g.input(dtype, (g.choice((1, 2)), heads, rows, width))
    shared = g.choice((heads, 1))
    k, v = (g.operand(dtype, (q.shape[0], shared, columns, width), constant=0.1) for _ in range(2))
    mask = g.operand(dtype, (rows, columns), constant=0.3) if g.chance(0.4) else None
    if mask is None and g.chance(0.3):  # A row with nothing to attend to would be NaN.
        mask = g.constant([[column <= row for column in range(columns)] for row in range(rows)], BOOL)
    g.op(op, q, k, v, mask, is_causal=int(causal and not mask), bounds=v.bounds)


@form("RNN GRU LSTM", 0.3)
def _recurrent(g: Builder, op: str) -> None:
    x, hidden = g.pick((F32,), (3,), fits=lambda value: value.shape[0] <= 4), g.choice((2, 4))
    rows = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    w, r = (g.random(F32, (1, rows, columns), -0.5, 0.5) for columns in (x.shape[2], hidden))
    g.op(
        op,
        x,
        w,
        r,
        g.random(F32, (1, 2 * rows), -0.5, 0.5) if g.chance(0.5) else None,
        hidden_size=hidden,
        bounds=(-1, 1),
    )
