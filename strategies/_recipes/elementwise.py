"""Operators that work element by element."""

from __future__ import annotations

import math

import numpy as np

from strategies._draft import Draft, recipe
from strategies._edges import ANY, REALS, UNSIGNED
from strategies._elementwise import broadcastable
from strategies._tensors import Bounds, Shape, symmetric

_POSITIVE = (2**-10, math.inf)
# Where each is finite and well conditioned, and a bound on it there for arguments up to 200.
_FUNCTIONS: dict[str, tuple[Bounds, float]] = {
    "Log": (_POSITIVE, 7), "Log1p": ((-0.875, math.inf), 7), "Sqrt": ((0, math.inf), 15), "Acosh": ((1, 1e15), 7),
    "Asin": ((-1, 1), 2), "Acos": ((-1, 1), 4), "Atanh": ((-0.96875, 0.96875), 3), "Tan": ((-1.5, 1.5), 15),
    "Sin": ((-300, 300), 1), "Cos": ((-300, 300), 1), "Asinh": ((-1e15, 1e15), 7), "Atan": (ANY, 2), "Tanh": (ANY, 1),
    "Sigmoid": (ANY, 1), "Erf": (ANY, 1), "Softsign": (ANY, 1),
}  # fmt: skip


def partner(n: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts with this one."""
    return broadcastable(n.g, shape) if n.sometimes("broadcast") else shape


def stretched(n: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts to this one."""
    return tuple(1 if n.g.chance(0.4) else size for size in shape[n.g.choice((0, *range(len(shape) + 1))) :])


@recipe(" ".join(_FUNCTIONS), REALS)
def _function(n: Draft) -> None:
    domain, peak = _FUNCTIONS[n.op]
    x = n.tensor(within=domain, empty=True)
    n.emit(x, peak=max(peak, x.peak))


@recipe("Exp Expm1 Sinh Cosh")
def _exponential(n: Draft) -> None:
    most = math.log(n.most) - 1
    x = n.tensor(within=(-math.inf if "Exp" in n.op else -most, most), empty=True)
    n.emit(x, peak=math.exp(min(x.peak, most)))


@recipe("Reciprocal")
def _reciprocal(n: Draft) -> None:
    x = n.tensor(within=n.choose("sign", ((0.125, 1e4), (-1e4, -0.125))), empty=True)
    n.emit(x, peak=8)


@recipe("Abs Neg Sign Relu Floor Ceil Round")
def _exact(n: Draft) -> None:
    x = n.tensor(within=symmetric(n.most), empty=True)
    n.emit(x, peak=x.peak + 1)


@recipe("Elu LeakyRelu", alpha=(0.5, 2.0, 0.0, -0.5))
@recipe("Celu Swish", alpha=(0.5, 1.0, 2.0))
@recipe("ThresholdedRelu", alpha=(0.5, 2.0, 0.0, -1.0))
@recipe("Selu", alpha=(0.5, 2.0), gamma=(0.5, 2.0))
@recipe("HardSigmoid", alpha=(0.5, 1 / 6, -0.25), beta=(0.0, 0.5, 1.5))
@recipe("Gelu", approximate=("none", "tanh"))
@recipe("HardSwish Mish Softplus")
def _activation(n: Draft) -> None:
    x = n.tensor(within=symmetric(1e4), empty=True)
    n.emit(x, peak=2 * x.peak + 4)


@recipe("SwiGLU", alpha=(0.5, 1.702))
@recipe("GeGLU", approximate=("none", "tanh"))
def _gated(n: Draft) -> None:
    x = n.tensor(within=symmetric(1e3), empty=True)
    n.emit(x, n.weights(*x.shape), peak=2 * x.peak + 1)


@recipe("Shrink", lambd=(0.0, 1.0, 1.5), bias=(1.0, -1.0))
def _shrink(n: Draft) -> None:
    x = n.tensor(within=symmetric(n.most // 2), empty=True)
    n.emit(x, peak=x.peak + 1)


@recipe("PRelu")
def _leaky(n: Draft) -> None:
    x = n.tensor(within=symmetric(n.most // 4), empty=True)
    n.emit(x, n.weights(*stretched(n, x.shape)), peak=2 * x.peak)


@recipe("IsNaN IsInf", REALS)
def _classify(n: Draft) -> None:
    x = n.array(n.shape(empty=True), ANY)
    special = n.g.noise.choice([np.nan, np.inf, -np.inf], x.shape)
    n.emit(np.where(n.integers(x.shape, 0, 1), x.astype(float), special))


@recipe("Not BitwiseNot")
def _invert(n: Draft) -> None:
    n.emit(n.tensor(within=ANY, empty=True), peak=math.inf)


@recipe("And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor")
def _binary(n: Draft) -> None:
    if n.style == "far":  # Neighbours, which a narrower type cannot tell apart.
        n.emit(*n.array((2, *n.shape()), ANY), peak=math.inf)
    else:
        x = n.tensor(within=ANY, empty=True)
        n.emit(x, n.array(partner(n, x.shape), ANY), peak=math.inf)


@recipe("Add Sub Mul")
def _arithmetic(n: Draft) -> None:
    most = math.isqrt(int(n.most)) if n.op == "Mul" else n.most // 2
    borrows = n.op == "Sub" and n.least == 0
    x = n.tensor(within=(most, n.most) if borrows else symmetric(most), empty=True)
    y = n.operand(n.array(partner(n, x.shape), symmetric(most)), "other")
    peak = x.peak * y.peak if n.op == "Mul" else x.peak + y.peak
    n.emit(*(x, y)[:: 1 if borrows else n.g.choice((1, -1))], peak=peak)


@recipe("Div Mod")
def _division(n: Draft) -> None:
    real = n.dtype in REALS
    x = n.tensor(within=symmetric(1e3 if real else n.most), empty=True)
    y = n.array(partner(n, x.shape), (0.25, 1e3) if real else (1, n.most), style=n.g.choice((n.style, "ties")))
    signed = np.where(n.integers(y.shape, 0, 1), y, -y) if n.least < 0 else y
    fmod = 1 if real and n.g.opset < 28 else n["fmod"]
    n.emit(x, signed, fmod=fmod, peak=4 * x.peak if n.op == "Div" else float(y.max(initial=0)))


@recipe("Pow")
def _power(n: Draft) -> None:
    """An integer base gets whole exponents from 0, and a fractional exponent a positive base."""
    kind = n.type_of("Y")
    menu: list[float] = [0, 1, 2, 3]
    menu += [-1, -2] * (n.dtype in REALS and kind not in UNSIGNED)
    menu += [0.5, -0.5, 1.5] * (n.dtype in REALS and kind in REALS)
    exponent = n.choose("exponent", menu)
    most = int((min(n.most, 2**22) if kind in REALS else n.most) ** (1 / 3)) - 1
    x = n.tensor(within=(-most if exponent in range(4) else 0.25, most), empty=True)
    shape = partner(n, x.shape) if n.sometimes("many exponents") else ()
    exponents = np.where(n.integers(shape, 0, 1), exponent, 2) if shape else exponent
    n.emit(x, exponents, peak=max(x.peak**3, 16))


@recipe("BitShift", direction=("LEFT", "RIGHT"))
def _shift(n: Draft) -> None:
    """No bit is shifted out at the top, and no shift is as long as the type."""
    longest = n.g.choice((1, 3, int(n.most).bit_length() - 1))
    x = n.tensor(within=(0, int(n.most) >> longest * (n["direction"] == "LEFT")), empty=True)
    n.emit(x, n.integers(partner(n, x.shape), 0, longest), peak=math.inf)


@recipe("Max Min Sum Mean")
def _variadic(n: Draft) -> None:
    within = ANY if n.op in ("Max", "Min") else symmetric(1e3)
    x = n.tensor(within=within, empty=True)
    shapes = [partner(n, x.shape) if n.g.opset >= 8 else x.shape for _ in range(n.choose("operands", (1, 0, 2, 3)))]
    others = [n.operand(n.array(shape, within), f"operand {at}") for at, shape in enumerate(shapes)]
    n.emit(x, *others, peak=x.peak + sum(other.peak for other in others))


@recipe("Where", lead=1)
def _select(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    branches = (x, n.array(partner(n, x.shape), ANY))[:: n.g.choice((1, -1))]
    n.emit(n.integers(partner(n, x.shape), 0, 1), *branches)


@recipe("Clip")
def _clip(n: Draft) -> None:
    x = n.tensor(within=ANY, empty=True)
    ends = np.sort(n.array((2,), ANY))
    if n.g.opset >= 13 and n.sometimes("crossed", 6):  # Then every element becomes `max`.
        ends = ends[::-1]
    low, high = (end if n.g.opset >= 11 else float(end) for end in ends)
    peak = max(x.peak, *abs(ends.astype(float)))
    n.emit(x, min=low if n.wants("min") else None, max=high if n.wants("max") else None, peak=peak)


@recipe("Dropout", REALS, ratio=(0.0, 0.75), seed=(1,))
def _dropout(n: Draft) -> None:
    """It is random in training unless the ratio is 0, and old versions leave the mask open."""
    x = n.tensor(within=ANY, empty=True)
    if n.g.opset < 12:
        n.emit(x, outputs=1)
        return
    training = n.sometimes("training", 3)
    n.type_of("ratio", REALS)
    ratio = 0 if training else 0.75 if n.wants("ratio") else None
    n.emit(x, ratio, training if training or n.wants("training_mode") else None)
