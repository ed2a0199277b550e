"""Normalisations, in elementwise operators and means."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from reducer.jobs.workaround.rewrites.windows import weighted
from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require


def _standardised(w: Writer, x: str, axes: list[int], centre: bool = True) -> list[str]:
    """Also returns the mean and the inverse of the deviation. They are at least in fp32."""
    dtype = w.dtype
    w.dtype = TensorProto.DOUBLE if dtype == TensorProto.DOUBLE else TensorProto.FLOAT
    x = w.cast(x, w.dtype)
    mean = w.along("ReduceMean", x, axes)
    x = w.op("Sub", x, mean) if centre else x
    variance = w.along("ReduceMean", w.op("Mul", x, x), axes)
    inverse = w.op("Reciprocal", w.op("Sqrt", w.op("Add", variance, w.attribute("epsilon", 1e-5))))
    y, w.dtype = w.op("Mul", x, inverse), dtype
    return [w.cast(y, dtype), w.cast(mean, TensorProto.FLOAT), w.cast(inverse, TensorProto.FLOAT)]


def _layer(w: Writer) -> list[str]:
    x, scale, bias = w.typed_inputs(3)
    axes = list(range(w.attribute("axis", -1) % w.rank(x), w.rank(x)))
    y, *statistics = _standardised(w, x, axes, centre=w.node.op_type == "LayerNormalization")
    y = w.op("Mul", y if w.type_of(scale) == w.dtype else w.cast(y, w.type_of(scale)), scale)
    return [w.op("Add", y, bias) if bias else y, *statistics]


def _by_channel(w: Writer, name: str) -> str:
    return w.reshape(w.cast(name, w.dtype), -1, *[1] * (w.rank(w.node.input[0]) - 2))


def _scaled(w: Writer, y: str, scale: str, bias: str) -> list[str]:
    return [w.op("Add", w.op("Mul", y, _by_channel(w, scale)), _by_channel(w, bias))]


def _instance(w: Writer) -> list[str]:
    x, scale, bias = w.typed_inputs(3)
    require(w.rank(x) > 2)
    return _scaled(w, _standardised(w, x, list(range(2, w.rank(x))))[0], scale, bias)


def _group(w: Writer) -> list[str]:
    """Before opset 21, there is one scale for each group."""
    x, scale, bias = w.typed_inputs(3)
    y = _standardised(w, w.reshape(x, 0, w.attribute("num_groups"), -1), [2])[0]
    if w.opset >= 21:
        return _scaled(w, w.op("Reshape", y, w.op("Shape", x)), scale, bias)
    y = w.op("Add", w.op("Mul", y, w.reshape(scale, -1, 1)), w.reshape(bias, -1, 1))
    return [w.op("Reshape", y, w.op("Shape", x))]


def _batch(w: Writer) -> list[str]:
    x, scale, bias, mean, variance = w.typed_inputs(5)
    require(not w.attribute("training_mode") and w.attribute("spatial", 1) and w.rank(x) > 1)
    deviation = w.op("Sqrt", w.op("Add", _by_channel(w, variance), w.attribute("epsilon", 1e-5)))
    return _scaled(w, w.op("Div", w.op("Sub", x, _by_channel(w, mean)), deviation), scale, bias)


def _mean_variance(w: Writer) -> list[str]:
    (x,) = w.typed_inputs(1)
    dtype, w.dtype = w.dtype, TensorProto.DOUBLE if w.dtype == TensorProto.DOUBLE else TensorProto.FLOAT
    axes, x = w.attribute("axes", [0, 2, 3]), w.cast(x, w.dtype)
    centred = w.op("Sub", x, w.along("ReduceMean", x, axes))
    deviation = w.op("Sqrt", w.along("ReduceMean", w.op("Mul", centred, centred), axes))
    return [w.cast(w.op("Div", centred, w.op("Add", deviation, 1e-9)), dtype)]


def _unit_length(w: Writer) -> list[str]:
    (x,) = w.typed_inputs(1)
    is_sum = w.attribute("p", 2) == 1
    total = w.along("ReduceSum", w.op("Abs", x) if is_sum else w.op("Mul", x, x), [w.attribute("axis", -1)])
    length = total if is_sum else w.op("Sqrt", total)
    return [w.op("Div", x, w.op("Where", w.op("Equal", length, 0), 1, length))]


def _local_response(w: Writer) -> list[str]:
    (x,) = w.typed_inputs(1)
    size, channels = w.attribute("size"), w.size(x, 1)
    near = np.arange(channels)[:, None] + np.arange(size) - (size - 1) // 2
    weights = ((near >= 0) & (near < channels)) * w.attribute("alpha", 1e-4) / size
    total = weighted(w, w.op("Mul", x, x), 1, w.rank(x), near.clip(0, channels - 1), weights)
    return [w.op("Div", x, w.op("Pow", w.op("Add", total, w.attribute("bias", 1.0)), w.attribute("beta", 0.75)))]


SPELLINGS: dict[str, list[Rewrite]] = {
    "LayerNormalization": [_layer],
    "RMSNormalization": [_layer],
    "InstanceNormalization": [_instance],
    "GroupNormalization": [_group],
    "BatchNormalization": [_batch],
    "MeanVarianceNormalization": [_mean_variance],
    "LpNormalization": [_unit_length],
    "LRN": [_local_response],
}
