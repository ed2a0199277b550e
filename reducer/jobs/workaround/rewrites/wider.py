"""Run a node in a wider type, for a runtime whose kernel for its own type is missing or wrong."""

from __future__ import annotations

import numpy as np
import onnx.defs
from onnx import TensorProto as T

from reducer.graph.tensor import numpy_type
from reducer.graph.weights import subgraphs
from reducer.jobs.workaround.rewrites.writer import MOVERS, Writer, require

# Their results are among their inputs' elements, or only depend on how those compare.
_SELECTING = (
    *MOVERS, "Concat", "Split", "Pad", "Where", "Trilu", "GatherElements", "GatherND", "Compress", "DepthToSpace",
    "SpaceToDepth", "Max", "Min", "Clip", "Relu", "Sign", "ReduceMax", "ReduceMin", "MaxPool", "ArgMax", "ArgMin",
    "TopK", "Unique", "NonZero", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
)  # fmt: skip
# The way back drops the high bits, as the narrow kernel would have.
_WRAPPING = ("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "CumSum", "MatMul")
_SMALL = (T.INT8, T.UINT8, T.INT16, T.UINT16)
_HALVES: dict[int, int] = {T.FLOAT16: T.FLOAT, T.BFLOAT16: T.FLOAT}
_TO_SELECT: dict[int, int] = {**dict.fromkeys((T.BOOL, *_SMALL), T.FLOAT), T.INT32: T.DOUBLE, T.UINT32: T.DOUBLE}
_TO_WRAP: dict[int, int] = {**dict.fromkeys(_SMALL, T.INT32), T.INT32: T.INT64, T.UINT32: T.INT64}


def in_wider_integer(w: Writer) -> list[str]:
    """Most runtimes lack kernels for integers of 8 and 16 bits, whichever operator stands in for this one."""
    require(w.node.input and w.type_of(w.node.input[-1 if w.node.op_type == "Where" else 0]) in _SMALL)
    return in_wider_type(w)


def in_wider_type(w: Writer) -> list[str]:
    op = w.node.op_type
    return _widened(w, {**_HALVES, **(_TO_SELECT if op in _SELECTING else _TO_WRAP if op in _WRAPPING else {})})


def in_double(w: Writer) -> list[str]:
    return _widened(w, {T.FLOAT: T.DOUBLE})


def _widened(w: Writer, wider: dict[int, int]) -> list[str]:
    node, op = w.node, w.node.op_type
    require(not node.domain and node.input and onnx.defs.has(op, w.opset) and not any(subgraphs(node)))
    schema = onnx.defs.get_schema(op, w.opset)
    require(schema.inputs and op not in ("Cast", "CastLike", "BitCast"))
    takes = [schema.inputs[min(at, len(schema.inputs) - 1)].type_str for at in range(len(node.input))]
    gives = [schema.outputs[min(at, len(schema.outputs) - 1)].type_str for at in range(len(node.output))]
    data = 1 if op == "Where" else 0
    require((dtype := w.type_of(node.input[data])) in wider)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    require(f"tensor({T.DataType.Name(wider[dtype]).lower()})" in allowed.get(takes[data], ()))

    def widened(name: str) -> str:
        return w.as_float(name) if wider[dtype] == T.FLOAT else w.cast(name, wider[dtype])

    def narrowed(name: str) -> str:
        if dtype not in _SMALL:
            return w.cast(name, dtype)
        if op in _SELECTING:
            return w.as_integer(name, dtype)
        w.dtype, limits = T.INT32, np.iinfo(numpy_type(dtype))  # Some runtimes' Cast saturates, so Mod wraps it first.
        wrapped = w.op("Mod", w.op("Sub", name, limits.min), limits.max - limits.min + 1)
        return w.cast(w.op("Add", wrapped, limits.min), dtype)

    inputs = [widened(name) if name and t == takes[data] else name for name, t in zip(node.input, takes, strict=True)]
    outputs = zip(w.like(node, inputs), gives, strict=True)
    return [narrowed(name) if name and t == takes[data] else name for name, t in outputs]
