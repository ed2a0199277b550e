"""Casts, quantisation and packing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import helper

from strategies._draft import RANKS, SELDOM, Draft, recipe
from strategies._edges import ANY, F64, FLOAT8, MINIFLOATS, PACKED, REALS, STRING, TYPES, WHOLE, limits
from strategies._recipes.movement import resized
from strategies._tensors import BOOL, F16, F32, I32, U8, Array, Bounds, Shape, symmetric

_NUMERALS = ("0", "7", "100", "-3", "2.5", "-0.125", "1e-2", "1E3")  # Whole ones first, the negative one last of them.
_NOT_STRING = [dtype for dtype in TYPES if dtype != STRING]


@recipe("Cast CastLike", round_mode=("up",))
def _cast(n: Draft) -> None:
    """Only an integer may be out of the range of an integer type, or anything of a float8 that saturates.

    How a number is spelt as a string is open, and so is how a fraction becomes an integer of 4 bits.
    """
    to = n.type_of("T2", _NOT_STRING)
    least, most = limits(to)
    saturates = n["saturate"] if to in FLOAT8 else None
    if n.dtype == STRING:
        n.require(to in REALS + WHOLE)
        x = n.g.noise.choice(np.array(_NUMERALS[: 8 if to in REALS else 3 + (least < 0)], object), n.shape(RANKS))
        source, peak = n.operand(x, "data", leading=True), 1e3
    else:
        n.require(to not in PACKED or n.dtype in WHOLE)
        wraps = to == BOOL or (to in WHOLE and n.dtype in WHOLE + PACKED)
        margin = 0.98 if n.dtype in REALS + MINIFLOATS else 1  # The limit itself may round to beyond it.
        within = ANY if wraps else symmetric(6e4) if saturates else (least * margin, most * margin)
        source = n.tensor(within=within, empty=True)
        peak = source.peak * 1.01 if least <= source.low and source.high <= most else math.inf
    n.emit(source, target_type=np.zeros(n.g.choice(((), (1,), (0,)))), to=to, saturate=saturates, peak=peak)


@recipe("BitCast", REALS + WHOLE)
def _reinterpret(n: Draft) -> None:
    """An integer's bits might be a NaN, so the result is an integer."""
    width = helper.tensor_dtype_to_np_dtype(n.dtype).itemsize
    to = n.g.choice([dtype for dtype in WHOLE if helper.tensor_dtype_to_np_dtype(dtype).itemsize == width])
    n.emit(n.tensor(within=ANY, empty=True), to=to, peak=math.inf)


def scales(n: Draft, shape: Shape) -> Array:
    """Powers of two, by which division is exact: a tie stays one."""
    return np.asarray(2.0 ** n.integers(shape, -3, 1))


def _granularity(n: Draft, shape: Shape) -> tuple[Shape, dict[str, Any]]:
    """The shape of the scale, and the attributes that go with it."""
    kind = n.choose("granularity", ("tensor", "axis", "block")[: 1 + n.has("axis") + n.has("block_size")])
    if kind == "tensor" or len(shape) < 2:
        return (), {"axis": 1, "block_size": 0}
    axis, block = n.axis(len(shape)), n.choose("block", (2, 3, 4, 16))
    if kind == "axis":
        return (shape[axis],), {"axis": axis, "block_size": 0}
    return resized(shape, axis, math.ceil(shape[axis] / block)), {"axis": axis, "block_size": block}


def _zero_point(n: Draft, name: str, shape: Shape, within: Bounds = ANY) -> Array:
    none = n.type_of(name) in (*MINIFLOATS, I32)
    return np.zeros(shape) if none else n.array(shape, within, name, n.g.choice(("plain", "plain", "large")))


@recipe("QuantizeLinear", (*REALS, I32), precision=(F32,))
def _quantize(n: Draft) -> None:
    stored = n.type_of("y_zero_point")
    n.bind("y_scale", n.dtype if n.dtype in REALS and n.g.opset >= 19 else F32)
    n.require(n.type_of("y_scale") in REALS)
    x = n.tensor(within=symmetric(1e3 if stored not in MINIFLOATS or n["saturate"] else 0.5), empty=True)
    shape, layout = _granularity(n, x.shape)
    zero = _zero_point(n, "y_zero_point", shape) if n.wants("y_zero_point") else None
    named = n.wants("output_dtype") or (zero is None and n.has("output_dtype") and stored != U8)
    n.emit(x, scales(n, shape), zero, output_dtype=stored if named else None, peak=math.inf, **layout)


@recipe("DequantizeLinear", weight=SELDOM)
def _dequantize(n: Draft) -> None:
    to = n.type_of("T3", REALS) if n.wants("output_dtype") else None
    kinds = {
        n.type_of("x_scale", REALS),
        to,
    }
    within = symmetric(2**24 if kinds <= {F32, None} else 127)
    x = n.tensor(within=within, empty=True)
    shape, layout = _granularity(n, x.shape)
    zero = _zero_point(n, "x_zero_point", shape, within) if n.wants("x_zero_point") else None
    peak = 2 * (x.peak + (0 if zero is None else abs(zero.astype(float)).max(initial=0)))
    n.emit(x, scales(n, shape), zero, output_dtype=to, peak=peak, **layout)


@recipe("DynamicQuantizeLinear")
def _quantize_dynamically(n: Draft) -> None:
    """The range is 255 steps of a power of two, with no ties: there are many ways to divide by it."""
    low = n.choose("low", (0, -255, -100, -127))
    x = low + 0.25 + n.integers(n.shape(RANKS), 0, 509) / 2
    n.require(x.size > 1)
    x.flat[:2] = low, low + 255
    n.emit(x * scales(n, ()), peak=255)


@recipe("Pack Unpack")
def _pack(n: Draft) -> None:
    bits, shape = n.choose("bits", range(1, 9)), n.shape(RANKS, empty=True)
    axis = n.axis(len(shape))
    radix, group = (2**bits, 1) if n.op == "Unpack" else n.choose("radix", ((3, 5), (5, 3), (4, 1), (256, 2)))
    grouped = n.sometimes("grouped")
    code: dict[str, Any] = {"radix": radix, "group_size": group} if grouped else {"bits": bits}
    if n.op == "Pack":
        codes = n.integers(shape, 0, (radix if grouped else 2**bits) - 1)
        n.emit(codes, axis=axis, output_type=n.type_of("TStorage"), peak=math.inf, **code)
    else:
        words = math.ceil(shape[axis] * bits / int(n.most).bit_length())
        n.emit(n.array(resized(shape, axis, words), ANY), shape[axis], axis=axis, peak=255, dims=[shape], **code)


@recipe("DequantizePacked", format=("gguf:q4_0", "gguf:q5_0", "gguf:q8_0", "gguf:iq4_nl"), output_dtype=(F32, F16, F64))
def _dequantize_blocks(n: Draft) -> None:
    """These formats have 32 elements a block: a float16 scale, then bytes that may be anything."""
    size, rows = {"gguf:q5_0": 20, "gguf:q8_0": 32}.get(n["format"], 16), n.g.size()
    blocks = np.hstack([scales(n, (rows, 1)).astype("<f2").view(np.uint8), n.integers((rows, size), 0, 255)])
    n.emit(blocks.ravel(), shape=[rows, 32], peak=256)
