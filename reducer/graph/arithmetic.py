"""Element types and operators, sorted by what they mean for rounding."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

NARROW = (TensorProto.BFLOAT16, TensorProto.FLOAT16)
LEVELS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)  # What quantisers write.
# The distance from 1 to the next number, with the coarsest type first.
ULP: dict[int, float] = {
    TensorProto.BFLOAT16: 2.0**-7,
    TensorProto.FLOAT16: 2.0**-10,
    TensorProto.FLOAT: 2.0**-23,
    TensorProto.DOUBLE: 2.0**-52,
}
LARGEST: dict[int, float] = {
    TensorProto.BFLOAT16: 3.3895e38,
    TensorProto.FLOAT16: 65504.0,
    TensorProto.FLOAT: float(np.finfo(np.float32).max),
    TensorProto.INT32: 2.0**31,
}

PRODUCTS = frozenset({
    "MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "DeformConv", "LSTM", "GRU", "RNN", "Attention",
    "MultiHeadAttention", "GroupQueryAttention", "FusedConv", "FusedMatMul", "FusedGemm", "MatMulNBits",
})  # fmt: skip
SUMS = frozenset({"ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2", "GlobalAveragePool"})
# The result is the true one, rounded once.
BASIC = frozenset({"Add", "Sub", "Mul", "Div", "Sum", "Mean", "Sqrt", "Reciprocal", "LeakyRelu", "PRelu"})
# A small change of the input can make the output jump.
STEPS = frozenset({
    "Round", "Floor", "Ceil", "Sign", "ArgMax", "ArgMin", "Hardmax", "TopK", "Equal", "Greater", "GreaterOrEqual",
    "Less", "LessOrEqual", "NonZero", "ThresholdedRelu", "Shrink", "Mod", "NonMaxSuppression", "Unique",
})  # fmt: skip
# These keep the elements of their first input in their order.
RESHAPES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
# Each element of the output is one of the first input.
MOVES = RESHAPES | {
    "Transpose", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Expand", "Tile", "MaxPool", "DepthToSpace",
    "SpaceToDepth",
}  # fmt: skip
# No float is rounded in these.
EXACT = MOVES | (STEPS - {"Mod"}) | {
    "Constant", "ConstantOfShape", "Cast", "CastLike", "Concat", "Pad", "Where", "Relu", "Clip", "Abs", "Neg", "Max",
    "Min", "ReduceMax", "ReduceMin", "GlobalMaxPool", "MaxUnpool", "Trilu", "Compress", "OneHot", "EyeLike", "Range",
    "ReverseSequence", "CenterCropPad", "ScatterND", "ScatterElements", "Dropout", "If", "Loop", "Scan", "SequenceAt",
    "ConcatFromSequence", "OptionalGetElement", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear",
}  # fmt: skip
_QUANTISED = {"QuantizeLinear", "DequantizeLinear", "MatMulNBits", "GatherBlockQuantized", "QGemm", "QAttention"}


def is_quantised(op: str) -> bool:
    return op in _QUANTISED or op.startswith(("QLinear", "DynamicQuantize")) or "Integer" in op
