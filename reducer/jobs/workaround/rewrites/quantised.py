"""Quantised operators in fp32, with the same rounding steps. Sums of products are exact up to 2**24."""

from __future__ import annotations

from onnx import TensorProto

from reducer.jobs.workaround.rewrites.writer import MICROSOFT, Rewrite, Writer, require

_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.UINT4: (0, 15),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT16: (0, 65535),
    TensorProto.INT16: (-32768, 32767),
}


def _spread(w: Writer, name: str, trailing: int) -> str:
    """A scale or zero point in fp32. One for each channel is laid along the axis that so many others follow."""
    value = w.as_float(name)
    return w.op("Reshape", value, w.integers(-1, *[1] * trailing)) if trailing and w.rank(name) == 1 else value


def centred(w: Writer, name: str, zero: str, trailing: int = 0) -> str:
    return w.op("Sub", w.as_float(name), _spread(w, zero, trailing)) if zero else w.as_float(name)


def saturated(w: Writer, steps: str, zero: str, dtype: int) -> str:
    require(dtype in _RANGES)
    whole, (low, high) = w.op("Round", steps), _RANGES[dtype]
    return w.as_integer(w.op("Min", w.op("Max", w.op("Add", whole, zero) if zero else whole, low), high), dtype)


def _after_axis(w: Writer, x: str, scale: str) -> int:
    require(not w.attribute("block_size"))
    if w.sheet.dims(scale) in ([], [1]):
        return 0
    require(w.rank(x))
    return int(w.rank(x) - 1 - w.attribute("axis", 1) % w.rank(x))


def _quantize(w: Writer) -> list[str]:
    x, scale, zero = w.inputs(3)
    require(w.type_of(scale) == TensorProto.FLOAT and w.attribute("precision", 0) in (0, TensorProto.FLOAT))
    trailing, dtype = _after_axis(w, x, scale), w.type_of(zero) if zero else w.attribute("output_dtype")
    steps = w.op("Div", w.as_float(x), _spread(w, scale, trailing))
    return [saturated(w, steps, zero and _spread(w, zero, trailing), dtype or TensorProto.UINT8)]


def _dequantize(w: Writer) -> list[str]:
    x, scale, zero = w.inputs(3)
    trailing, dtype = _after_axis(w, x, scale), w.attribute("output_dtype") or w.type_of(scale)
    y = w.op("Mul", centred(w, x, zero, trailing), _spread(w, scale, trailing))
    return [y if dtype == TensorProto.FLOAT else w.cast(y, dtype)]


def _by_own_range(w: Writer, x: str) -> list[str]:
    low = w.op("Min", w.op("ReduceMin", x, keepdims=0), 0)
    width = w.op("Sub", w.op("Max", w.op("ReduceMax", x, keepdims=0), 0), low)
    scale = w.op("Where", w.op("Greater", width, 0), w.op("Div", width, 255), 1)
    zero = saturated(w, w.op("Neg", w.op("Div", low, scale)), "", TensorProto.UINT8)
    return [saturated(w, w.op("Div", x, scale), w.as_float(zero), TensorProto.UINT8), scale, zero]


def product(w: Writer, a: str, b: str, a_zero: str, b_zero: str) -> str:
    per_row = a_zero and w.sheet.dims(a_zero) not in ([], [1], None)
    return w.op("MatMul", centred(w, a, a_zero, int(bool(per_row))), centred(w, b, b_zero))


def _convolution(w: Writer, x: str, weight: str, x_zero: str, weight_zero: str) -> str:
    """Padding is with the zero point, which is 0 once that has been subtracted."""
    inputs = [centred(w, x, x_zero), centred(w, weight, weight_zero, w.rank(weight) - 1)]
    return w.like(w.node, inputs, "Conv")[0]


def _linear_matmul(w: Writer) -> list[str]:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = w.inputs(8)
    require(w.sheet.dims(a_scale) in ([], [1]) and w.sheet.dims(scale) in ([], [1]))
    factor = w.op("Div", w.op("Mul", w.as_float(a_scale), w.as_float(b_scale)), w.as_float(scale))
    return [saturated(w, w.op("Mul", product(w, a, b, a_zero, b_zero), factor), w.as_float(zero), w.type_of(zero))]


def _linear_convolution(w: Writer) -> list[str]:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, bias = w.inputs(9)
    sums, spatial = _convolution(w, x, weight, x_zero, weight_zero), w.rank(weight) - 2
    sums = w.op("Add", sums, _spread(w, bias, spatial)) if bias else sums
    factor = w.op("Div", w.op("Mul", x_scale, _spread(w, weight_scale, spatial)), scale)
    return [saturated(w, w.op("Mul", sums, factor), w.as_float(zero), w.type_of(zero))]


def _scaled(w: Writer, sums: str, a_scale: str, b_scale: str, bias: str) -> list[str]:
    require(w.type_of(b_scale) == TensorProto.FLOAT)
    y = w.op("Mul", sums, w.op("Mul", a_scale, b_scale))
    return [w.op("Add", y, bias) if bias else y]


def _matmul_to_float(w: Writer) -> list[str]:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = w.inputs(7)
    return _scaled(w, product(w, a, b, a_zero, b_zero), a_scale, b_scale, bias)


def _dynamic_matmul(w: Writer) -> list[str]:
    x, b, b_scale, b_zero, bias = w.inputs(5)
    a, a_scale, a_zero = _by_own_range(w, x)
    return _scaled(w, product(w, a, b, a_zero, b_zero), a_scale, b_scale, bias)


REWRITES: dict[tuple[str, str], Rewrite] = {
    **{(domain, "QuantizeLinear"): _quantize for domain in ("", MICROSOFT)},
    **{(domain, "DequantizeLinear"): _dequantize for domain in ("", MICROSOFT)},
    ("", "DynamicQuantizeLinear"): lambda w: _by_own_range(w, *w.inputs(1)),
    ("", "MatMulInteger"): lambda w: [w.as_integer(product(w, *w.inputs(4)), TensorProto.INT32)],
    ("", "ConvInteger"): lambda w: [w.as_integer(_convolution(w, *w.inputs(4)), TensorProto.INT32)],
    ("", "QLinearMatMul"): _linear_matmul,
    ("", "QLinearConv"): _linear_convolution,
    (MICROSOFT, "MatMulIntegerToFloat"): _matmul_to_float,
    (MICROSOFT, "DynamicQuantizeMatMul"): _dynamic_matmul,
}
