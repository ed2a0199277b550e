"""Operators that work element by element, with broadcasting."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from strategies._builder import Builder
from strategies._registry import form
from strategies._tensors import (
    BOOL,
    F32,
    FLOATS,
    I8,
    INTEGERS,
    NUMBERS,
    U8,
    Bounds,
    Rejected,
    Shape,
    Value,
    symmetric,
    union,
)

_ANY = (-200.0, 200.0)
# For each monotone function: what it computes, and a domain in which it is well conditioned.
_MONOTONE: dict[str, tuple[Callable[[Any], Any], Bounds]] = {
    "Exp": (np.exp, (-20, 4)), "Log": (np.log, (0.25, 200)), "Sqrt": (np.sqrt, (0.125, 200)),
    "Reciprocal": (np.reciprocal, (0.25, 200)), "Tan": (np.tan, (-1.25, 1.25)), "Asin": (np.arcsin, (-0.875, 0.875)),
    "Acos": (np.arccos, (-0.875, 0.875)), "Atanh": (np.arctanh, (-0.875, 0.875)), "Acosh": (np.arccosh, (1.25, 200)),
    "Sinh": (np.sinh, (-4, 4)), "Asinh": (np.arcsinh, _ANY), "Atan": (np.arctan, _ANY), "Tanh": (np.tanh, _ANY),
    "Sigmoid": (lambda x: 0.5 + np.tanh(x / 2) / 2, _ANY), "Softplus": (lambda x: np.logaddexp(0, x), (-200, 10)),
    "Floor": (np.floor, _ANY), "Ceil": (np.ceil, _ANY), "Round": (np.round, _ANY),
}  # fmt: skip
_ACTIVATIONS = {
    "Elu": "alpha", "Celu": "alpha", "LeakyRelu": "alpha", "ThresholdedRelu": "alpha", "HardSigmoid": "alpha",
    "Selu": "gamma", "Shrink": "lambd", "HardSwish": "", "Gelu": "", "Mish": "",
}  # fmt: skip
_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv}


def broadcastable(g: Builder, shape: Shape) -> Shape:
    """A shape that broadcasts with this one, and now and then makes it larger."""
    if not g.chance(0.6):
        return shape
    tail = tuple(1 if g.chance(0.4) else size for size in shape[g.choice(range(len(shape) + 1)) :])
    if g.chance(0.15):
        return (1,) * g.choice(range(len(shape) + 2))
    return (g.size(), *tail) if len(tail) == len(shape) and g.chance(0.2) else tail


def arithmetic(g: Builder, op: str, a: Value, b: Value) -> Value:
    if op == "Div" and b.low <= 0 <= b.high:
        raise Rejected
    corners = [_ARITHMETIC[op](x, y) for x, y in itertools.product(a.bounds, b.bounds)]
    low, high = min(corners), max(corners)
    return g.op(op, a, b, bounds=(low, high) if a.dtype in FLOATS else (int(low), int(high)))


def monotone(g: Builder, op: str, x: Value) -> Value:
    function, domain = _MONOTONE[op]
    x = g.within(x, *domain)
    with np.errstate(all="ignore"):  # An infinite bound rejects the node.
        low, high = sorted(function(np.array(x.bounds, float)).tolist())
    return g.op(op, x, bounds=(low, high))


@form(" ".join(_MONOTONE), 0.5)
def _monotone(g: Builder, op: str) -> None:
    monotone(g, op, g.pick(FLOATS, empty=True))


@form("Sin Cos Erf Softsign Cosh", 0.5)
def _bounded(g: Builder, op: str) -> None:
    x = g.within(g.pick(FLOATS, empty=True), *symmetric(4 if op == "Cosh" else 20))
    g.op(op, x, bounds=(1, 28) if op == "Cosh" else (-1, 1))


@form(" ".join(_ACTIVATIONS), 0.5)
def _activation(g: Builder, op: str) -> None:
    x = g.within(g.pick(FLOATS, empty=True), *symmetric(10 if op == "Mish" else 200))
    attributes: dict[str, Any] = (
        {_ACTIVATIONS[op]: g.choice((0.5, 1.0, 2.0))} if _ACTIVATIONS[op] and g.chance(0.5) else {}
    )
    if op == "Gelu" and g.chance(0.5):
        attributes["approximate"] = "tanh"
    g.op(op, x, bounds=symmetric(2 * x.peak + 4), **attributes)


@form("Abs Neg Relu Sign Identity Dropout", 1.5)
def _signs(g: Builder, op: str) -> None:
    x = g.pick(NUMBERS, empty=True, fits=lambda value: value.low > -128)
    bounds = {"Abs": (max(0, x.low), x.peak), "Neg": (-x.high, -x.low), "Relu": (max(0, x.low), max(0, x.high))}
    g.op(op, x, bounds=(-1 if x.low < 0 else 0, 1) if op == "Sign" else bounds.get(op))


@form("Not BitwiseNot IsNaN IsInf", 0.5)
def _test(g: Builder, op: str) -> None:
    x = g.pick({"Not": (BOOL,), "BitwiseNot": INTEGERS}.get(op, FLOATS), empty=True)
    g.op(op, x, bounds=(0, 255) if x.dtype == U8 else (-x.high - 1, -x.low - 1))


@form("Add Sub Mul Div", 4)
def _arithmetic(g: Builder, op: str) -> None:
    a = g.pick(NUMBERS, empty=True)
    b = g.operand(a.dtype, broadcastable(g, a.shape), positive=op == "Div")
    arithmetic(g, op, *((b, a) if g.chance(0.4) and (op != "Div" or a.low >= 0.1) else (a, b)))


@form("Pow")
def _power(g: Builder, op: str) -> None:
    exponent = g.choice((2, 3, 1, 0, 0.5, -1, 4))
    x = g.within(g.pick(FLOATS, empty=True), -6 if exponent in range(5) else 0.25, 6)
    peak = max(x.peak**exponent if exponent >= 0 else 4, 1)
    g.op(op, x, g.constant(np.full((1,) * g.chance(0.3), exponent), x.dtype), bounds=symmetric(peak))


@form("Mod", 0.5)
def _remainder(g: Builder, op: str) -> None:
    a = g.pick(NUMBERS)
    b = g.operand(a.dtype, broadcastable(g, a.shape), positive=True)
    g.op(op, a, b, fmod=int(a.dtype in FLOATS or g.chance(0.5)), bounds=(-b.high * (a.low < 0), b.high))


@form("Max Min Sum Mean")
def _variadic(g: Builder, op: str) -> None:
    first = g.pick(NUMBERS, empty=True)
    parts = [first, *(g.operand(first.dtype, broadcastable(g, first.shape)) for _ in range(g.choice((1, 0, 2))))]
    g.op(op, *parts, bounds=symmetric(sum(part.peak for part in parts)) if op == "Sum" else union(*parts))


@form("PRelu", 0.5)
def _leaky(g: Builder, op: str) -> None:
    x = g.pick(FLOATS)
    slope = g.operand(x.dtype, [1 if g.chance(0.5) else size for size in x.shape[g.choice(range(x.rank + 1)) :]])
    g.op(op, x, slope, bounds=symmetric(x.peak * max(1, slope.peak)))


@form("And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual")
def _logic(g: Builder, op: str) -> None:
    a = g.pick((BOOL,) if op in ("And", "Or", "Xor") else NUMBERS, empty=True)
    g.op(op, a, g.operand(a.dtype, broadcastable(g, a.shape)))


@form("BitwiseAnd BitwiseOr BitwiseXor BitShift", 0.4)
def _bits(g: Builder, op: str) -> None:
    a = g.pick((U8,) if op == "BitShift" else INTEGERS, fits=lambda value: value.peak < 32)
    if op == "BitShift":
        g.op(
            op, a, g.random(U8, broadcastable(g, a.shape), 0, 2), direction=g.choice(("LEFT", "RIGHT")), bounds=(0, 128)
        )
    else:
        g.op(op, a, g.operand(a.dtype, broadcastable(g, a.shape)), bounds=(-64 * (a.dtype != U8), 64))


@form("Where", 2)
def _select(g: Builder, op: str) -> None:
    a = g.pick(empty=True)
    b = g.operand(a.dtype, broadcastable(g, a.shape))
    g.op(
        op,
        g.operand(BOOL, broadcastable(g, a.shape), constant=0.3),
        *((b, a) if g.chance(0.5) else (a, b)),
        bounds=union(a, b),
    )


@form("Clip", 1.5)
def _clip(g: Builder, op: str) -> None:
    x = g.pick(NUMBERS, empty=True)
    least = g.choice((0, 1) if x.dtype == U8 else (0, -1, 1))
    low, high = (
        None if g.chance(0.25) else g.constant(bound, x.dtype) for bound in (least, least + g.choice((6, 1, 0)))
    )
    g.op(op, x, low, high, bounds=union(x, *filter(None, (low, high))))


@form("Cast", 4)
@form("CastLike", 0.5)
def _cast(g: Builder, op: str) -> None:
    x, to = g.pick(empty=True), g.dtype()
    bounds = x.bounds if to in FLOATS else (int(x.low), int(x.high))
    if to == U8 and x.low < 0:  # Undefined, even where it would truncate to zero.
        raise Rejected
    if op == "Cast":
        g.op(op, x, to=to, bounds=bounds)
    else:
        g.op(op, x, g.operand(to, ()), bounds=bounds)


def quantized(g: Builder, x: Value, stored: int, per_axis: bool = False) -> Value:
    """QuantizeLinear, then DequantizeLinear."""
    axis = g.axis(x) if per_axis and x.rank else None
    parameters = quantization(g, x.dtype, stored, () if axis is None else (x.shape[axis],))
    attributes: dict[str, Any] = {} if axis is None else {"axis": axis}
    q = g.op("QuantizeLinear", x, *parameters, bounds=(0, 255) if stored == U8 else (-128, 127), **attributes)
    return g.op("DequantizeLinear", q, *parameters, bounds=symmetric(x.peak + 1), **attributes)


def quantization(g: Builder, dtype: int, stored: int, shape: Shape = ()) -> tuple[Value, Value]:
    zero = g.choice((0, 0, 0, 0, 3, 128 if stored == U8 else -5))
    return g.random(dtype, shape, 0.02, 0.3), g.constant(np.full(shape, zero), stored)


@form("QuantizeLinear DequantizeLinear", 3, motif=True)
def _round_trip(g: Builder, op: str) -> None:
    quantized(g, g.pick(FLOATS), g.choice((I8, U8)), g.chance(0.25))


@form("DequantizeLinear", 2)
def _dequantize(g: Builder, op: str) -> None:
    x = g.pick((I8, U8))
    x = g.random(x.dtype, x.shape, 0, 20) if g.chance(0.3) else x
    scale, zero = quantization(g, g.dtype(FLOATS), x.dtype)
    g.op(op, x, scale, None if g.chance(0.2) else zero, bounds=symmetric((x.peak + zero.peak) * 0.3))


@form("DynamicQuantizeLinear", 0.4)
def _quantize_dynamically(g: Builder, op: str) -> None:
    g.many(
        op, 3, g.pick((F32,), ranks=(2, 3), fits=lambda v: v.name.startswith("x") and max(v.shape) > 1), bounds=(0, 255)
    )
