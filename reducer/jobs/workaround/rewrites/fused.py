"""The fused operators that optimisers leave in a model, in standard ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from onnx import TensorProto, defs

from reducer.jobs.workaround.rewrites.writer import MICROSOFT, Rewrite, Writer, require


def _gelu(w: Writer, approximate: bool) -> list[str]:
    x, bias = w.inputs(2)
    w.dtype = w.type_of(bias or x)
    x = w.op("Add", x, bias) if bias else x
    if approximate:
        cubic = w.op("Add", x, w.op("Mul", w.op("Mul", w.op("Mul", x, 0.044715), x), x))
        curve = w.op("Tanh", w.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = w.op("Erf", w.op("Mul", x, math.sqrt(0.5)))
    return [w.op("Mul", w.op("Mul", x, 0.5), w.op("Add", curve, 1))]


def _quick_gelu(w: Writer) -> list[str]:
    (x,) = w.inputs(1)
    w.dtype = w.type_of(x)
    return [w.op("Mul", x, w.op("Sigmoid", w.op("Mul", x, w.attribute("alpha", 1.702))))]


def _fused_matmul(w: Writer) -> list[str]:
    require(not w.attribute("transBatchA") and not w.attribute("transBatchB"))
    sides = w.inputs(2)
    for at, flag in enumerate(("transA", "transB")):
        if w.attribute(flag) and (rank := w.rank(sides[at])) > 1:
            sides[at] = w.op("Transpose", sides[at], perm=[*range(rank - 2), rank - 1, rank - 2])
    y, alpha = w.op("MatMul", *sides), w.attribute("alpha", 1.0)
    return [y if alpha == 1 else w.op("Mul", y, w.constant(alpha, w.type_of(w.node.input[1])))]


def _activated(w: Writer, x: str, parameters: Sequence[float]) -> list[str]:
    """The parameters are a Clip's bounds, or else the activation's alpha, beta and gamma."""
    op = w.text("activation", "Identity")
    if op == "Clip":
        return [w.op("Min", w.op("Max", x, parameters[0]), parameters[1])]
    require(defs.has(op, w.opset))
    known = defs.get_schema(op, w.opset).attributes
    named = zip(("alpha", "beta", "gamma"), parameters, strict=False)
    return [w.op(op, x, **{name: value for name, value in named if name in known})]


def _fused_convolution(w: Writer) -> list[str]:
    x, weight, bias, added = w.inputs(4)
    y, w.dtype = w.standard("Conv", x, weight, bias), w.type_of(weight)
    return _activated(w, w.op("Add", y, added) if added else y, w.attribute("activation_params", ()))


def _fused_gemm(w: Writer) -> list[str]:
    parameters = [w.attribute(f"activation_{name}") for name in ("alpha", "beta", "gamma")]
    return _activated(w, w.standard("Gemm", *w.inputs(3)), parameters)


def normalised(w: Writer, x: str, scale: str, axes: list[int], epsilon: float, centre: bool) -> str:
    """The statistics are in fp32, as in the fused kernels."""
    dtype = w.type_of(scale)
    narrow = dtype in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    x, w.dtype = (w.cast(x, TensorProto.FLOAT), TensorProto.FLOAT) if narrow else (x, dtype)
    x = w.op("Sub", x, w.along("ReduceMean", x, axes)) if centre else x
    spread = w.op("Sqrt", w.op("Add", w.along("ReduceMean", w.op("Mul", x, x), axes), w.attribute("epsilon", epsilon)))
    y = w.op("Div", x, spread)
    return w.op("Mul", w.cast(y, dtype) if narrow else y, scale)


def _skip_norm(w: Writer, centre: bool) -> list[str]:
    require(not any(w.node.output[1:3]))
    x, skip, scale, *rest = w.inputs(5 if centre else 4)
    shift, bias = rest if centre else ("", *rest)
    total = w.op("Add", w.op("Add", x, skip), bias) if bias else w.op("Add", x, skip)
    y = normalised(w, total, scale, [-1], 1e-12, centre)
    return [w.op("Add", y, shift) if shift else y, "", "", total]


def _simplified_norm(w: Writer) -> list[str]:
    (x, scale), axis = w.inputs(2), w.attribute("axis", -1)
    return [normalised(w, x, scale, list(range(axis if axis < 0 else axis - w.rank(x), 0)), 1e-5, centre=False)]


REWRITES: dict[tuple[str, str], Rewrite] = {
    (MICROSOFT, "Gelu"): partial(_gelu, approximate=False),
    (MICROSOFT, "BiasGelu"): partial(_gelu, approximate=False),
    (MICROSOFT, "FastGelu"): partial(_gelu, approximate=True),
    (MICROSOFT, "QuickGelu"): _quick_gelu,
    (MICROSOFT, "FusedMatMul"): _fused_matmul,
    (MICROSOFT, "FusedConv"): _fused_convolution,
    (MICROSOFT, "FusedGemm"): _fused_gemm,
    (MICROSOFT, "SkipLayerNormalization"): partial(_skip_norm, centre=True),
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): partial(_skip_norm, centre=False),
    ("", "SimplifiedLayerNormalization"): _simplified_norm,
}
