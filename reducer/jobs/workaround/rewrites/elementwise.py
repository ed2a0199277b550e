"""Activations, and other operators that work on each element alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from onnx import TensorProto

from reducer.graph.tensor import FLOATS, numpy_type
from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require

_HIGHEST_POWER = 8


def _unary(formula: Callable[[Writer, str], str], floats_only: bool = False) -> list[Rewrite]:
    def rewrite(w: Writer) -> list[str]:
        (x,) = w.typed_inputs(1)
        require(w.dtype in FLOATS or not floats_only)
        return [formula(w, x)]

    return [rewrite]


def _if_negative(w: Writer, x: str, then: str | float, otherwise: str | float) -> str:
    return w.op("Where", w.op("Less", x, 0), then, otherwise)


def _absolute(w: Writer, x: str) -> str:
    return _if_negative(w, x, w.op("Sub", 0, x), x)


def _softplus(w: Writer, x: str) -> str:
    """No exponent is positive, so nothing overflows."""
    return w.op("Add", w.op("Relu", x), w.op("Log", w.op("Add", w.op("Exp", w.op("Neg", w.op("Abs", x))), 1)))


def _exponential_below_zero(w: Writer, x: str, alpha: float, scale: float = 1.0) -> str:
    curve = w.op("Sub", w.op("Exp", w.op("Mul", w.op("Min", x, 0), scale)), 1)
    return _if_negative(w, x, w.op("Mul", curve, alpha), x)


def _selu(w: Writer, x: str) -> str:
    below = _exponential_below_zero(w, x, w.attribute("alpha", 1.6732632423543772))
    return w.op("Mul", below, w.attribute("gamma", 1.0507009873554805))


def _hard_sigmoid(w: Writer, x: str, alpha: float, beta: float) -> str:
    return w.op("Max", w.op("Min", w.op("Add", w.op("Mul", x, alpha), beta), 1), 0)


def _shrink(w: Writer, x: str) -> str:
    limit, bias, dtype = w.attribute("lambd", 0.5), w.attribute("bias", 0.0), w.dtype
    if dtype not in FLOATS:  # Whole numbers stay exact, where a detour through floats would round them.
        require(bias == int(bias) and limit >= 0 and numpy_type(dtype).kind == "i")
        limit = math.floor(limit)
    upper = w.op("Where", w.op("Greater", x, limit), w.op("Sub", x, bias), 0)
    return w.op("Where", w.op("Less", x, -limit), w.op("Add", x, bias), upper)


def _is_infinite(w: Writer, x: str) -> str:
    signs = [sign for sign, side in ((1, "positive"), (-1, "negative")) if w.attribute(f"detect_{side}", 1)]
    require(signs and w.dtype in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16))
    return reduce(partial(w.op, "Or"), [w.op("Equal", x, sign * math.inf) for sign in signs])


def _clip(w: Writer, by_where: bool) -> list[str]:
    """The upper bound comes last, so it wins where the two cross."""
    x, low, high = w.typed_inputs(3)
    for op, beyond, bound in (
        ("Max", "Less", low or w.attribute("min")),
        ("Min", "Greater", high or w.attribute("max")),
    ):
        if bound is not None:
            x = w.op("Where", w.op(beyond, x, bound), bound, x) if by_where else w.op(op, x, bound)
    return [x]


def _prelu(w: Writer) -> list[str]:
    x, slope = w.typed_inputs(2)
    return [_if_negative(w, x, w.op("Mul", x, slope), x)]


def _modulo(w: Writer) -> list[str]:
    """The quotient is taken twice, since some runtimes divide integers as floats. Then the sign is put right."""
    a, b = w.typed_inputs(2)
    rest = a
    for _ in range(2):
        quotient = w.op("Div", rest, b)
        if w.dtype in FLOATS:
            quotient = w.op("Mul", w.op("Sign", quotient), w.op("Floor", w.op("Abs", quotient)))
        rest = w.op("Sub", rest, w.op("Mul", quotient, b))
    if numpy_type(w.dtype).kind == "u":
        return [rest]
    size, is_negative = _absolute(w, b), w.op("Less", a if w.attribute("fmod") else b, 0)
    lowered = w.op("Where", w.op("Greater", rest, 0), w.op("Sub", rest, size), rest)
    return [w.op("Where", is_negative, lowered, _if_negative(w, rest, w.op("Add", rest, size), rest))]


def _power(w: Writer) -> list[str]:
    x, exponent = w.typed_inputs(2)
    require(w.value(exponent).size == 1 and w.value(exponent).ndim <= w.rank(x))
    power = float(w.value(exponent).item())
    require(abs(power) == 0.5 or (power.is_integer() and 0 < abs(power) <= _HIGHEST_POWER))
    require(w.dtype in FLOATS or power >= 1)
    y = w.op("Sqrt", x) if abs(power) == 0.5 else reduce(partial(w.op, "Mul"), [x] * int(abs(power)))
    return [w.op("Div", 1, y) if power < 0 else y]


def _in_pairs(w: Writer, op: str, mean: bool = False) -> list[str]:
    names = w.typed_inputs(len(w.node.input))
    require(op == "Add" or len(names) != 2)
    total = reduce(partial(w.op, op), names)
    return [w.op("Div", total, len(names)) if mean else total]


def _extreme(w: Writer, comparison: str) -> list[str]:
    """Only NaN differs from itself, and it wins."""

    def of_two(a: str, b: str) -> str:
        wins = w.op(comparison, a, b)
        return w.op("Where", w.op("Or", wins, w.op("IsNaN", a)) if w.dtype in FLOATS else wins, a, b)

    return [reduce(of_two, w.typed_inputs(len(w.node.input)))]


def _logical(w: Writer, comparison: str, total: int) -> list[str]:
    """Count the operands that are true."""
    w.dtype = TensorProto.INT32
    count = reduce(partial(w.op, "Add"), [w.cast(name, w.dtype) for name in w.node.input])
    return [w.op(comparison, count, total)]


def _or_equal(w: Writer, strict: str) -> list[str]:
    a, b = w.inputs(2)
    return [w.op("Or", w.op(strict, a, b), w.op("Equal", a, b))]


SPELLINGS: dict[str, list[Rewrite]] = {
    "Abs": _unary(_absolute),
    "Ceil": _unary(lambda w, x: w.op("Neg", w.op("Floor", w.op("Neg", x)))),
    "Celu": _unary(lambda w, x: _exponential_below_zero(w, x, (alpha := w.attribute("alpha", 1.0)), 1 / alpha)),
    "Elu": _unary(lambda w, x: _exponential_below_zero(w, x, w.attribute("alpha", 1.0))),
    "HardSigmoid": _unary(lambda w, x: _hard_sigmoid(w, x, w.attribute("alpha", 0.2), w.attribute("beta", 0.5))),
    "HardSwish": _unary(lambda w, x: w.op("Mul", x, _hard_sigmoid(w, x, 1 / 6, 0.5))),
    "IsInf": _unary(_is_infinite),
    "IsNaN": _unary(lambda w, x: w.op("Not", w.op("Equal", x, x))),
    "LeakyRelu": _unary(lambda w, x: _if_negative(w, x, w.op("Mul", x, w.attribute("alpha", 0.01)), x)),
    "Mish": _unary(lambda w, x: w.op("Mul", x, w.op("Tanh", _softplus(w, x)))),
    "Neg": _unary(lambda w, x: w.op("Mul", x, -1)),
    "Reciprocal": _unary(lambda w, x: w.op("Div", 1, x)),
    "Relu": _unary(lambda w, x: _if_negative(w, x, 0, x)),
    "Selu": _unary(_selu),
    "Shrink": _unary(_shrink),
    "Sigmoid": _unary(lambda w, x: w.op("Div", 1, w.op("Add", w.op("Exp", w.op("Neg", x)), 1))),
    "Sign": _unary(lambda w, x: w.op("Where", w.op("Greater", x, 0), 1, _if_negative(w, x, -1, x)), floats_only=True),
    "Softplus": _unary(_softplus),
    "Softsign": _unary(lambda w, x: w.op("Div", x, w.op("Add", w.op("Abs", x), 1))),
    "ThresholdedRelu": _unary(lambda w, x: w.op("Where", w.op("Greater", x, w.attribute("alpha", 1.0)), x, 0)),
    "Clip": [partial(_clip, by_where=False), partial(_clip, by_where=True)],
    "PRelu": [_prelu],
    "Mod": [_modulo],
    "Pow": [_power],
    "Sum": [partial(_in_pairs, op="Add")],
    "Mean": [partial(_in_pairs, op="Add", mean=True)],
    "Max": [partial(_in_pairs, op="Max"), partial(_extreme, comparison="Greater")],
    "Min": [partial(_in_pairs, op="Min"), partial(_extreme, comparison="Less")],
    "And": [partial(_logical, comparison="Greater", total=1)],
    "Or": [partial(_logical, comparison="Greater", total=0)],
    "Xor": [partial(_logical, comparison="Equal", total=1)],
    "Not": [partial(_logical, comparison="Less", total=1)],
    "GreaterOrEqual": [partial(_or_equal, strict="Greater")],
    "LessOrEqual": [partial(_or_equal, strict="Less")],
}
