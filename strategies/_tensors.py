"""A tensor of a growing graph: its type, its shape, and bounds on its values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import (
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

Array = NDArray[Any]
Shape = tuple[int, ...]
Bounds = tuple[float, float]

F32, F16, BF16 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
I64, I32, I8, U8, BOOL = TensorProto.INT64, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8, TensorProto.BOOL
FLOATS: tuple[int, ...] = (F32, F16, BF16)
INTEGERS: tuple[int, ...] = (I64, I32, I8, U8)
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, BOOL)


class Rejected(Exception):
    """The form does not fit this opset, these types or these restrictions."""


@dataclass(frozen=True)
class Value:
    name: str
    dtype: int
    shape: Shape  # -1 where a size depends on the data.
    low: float
    high: float
    data: TensorProto | None = None
    container: TypeProto | None = None  # The type of a sequence or an optional. The rest describes its elements.

    @staticmethod
    def of(name: str, inferred: TypeProto, shape: Shape | None = None) -> Value:
        """With no bounds yet. `shape` is for where inference cannot know it."""
        element = inferred
        while not element.HasField("tensor_type"):
            element = getattr(element, element.WhichOneof("value") or "sequence_type").elem_type
        declared, container = element.tensor_type, None if element is inferred else inferred
        if shape is None and not declared.HasField("shape") and not container:
            raise Rejected
        dims = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim)
        return Value(name, declared.elem_type, dims if shape is None else shape, -math.inf, math.inf, None, container)

    @staticmethod
    def holding(name: str, array: Array) -> Value:
        wide = array.astype(float) if array.size and array.dtype != object else np.ones(1)
        low, high = (float(wide.min()), float(wide.max())) if np.isfinite(wide).all() else (-math.inf, math.inf)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        return Value(name, dtype, array.shape, low, high, numpy_helper.from_array(array, name))

    def unbounded(self) -> Value:
        return replace(self, low=-math.inf, high=math.inf)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high


def input_range(dtype: int, positive: bool = False) -> Bounds:
    if dtype == BOOL:
        return 0, 1
    kind = helper.tensor_dtype_to_np_dtype(dtype).kind
    if kind in "iu":
        return (1, 4) if positive else (0, 8) if kind == "u" else (-4, 4)
    return (0.25, 2) if positive else (-2, 2)


def values(rng: np.random.Generator, dtype: int, shape: Shape, low: float, high: float) -> Array:
    kind = helper.tensor_dtype_to_np_dtype(dtype)
    whole = kind.kind in "iub"
    drawn = rng.integers(math.ceil(low), math.floor(high) + 1, shape) if whole else rng.uniform(low, high, shape)
    return np.asarray(drawn).astype(kind)


def type_name(dtype: int) -> str:
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})"


def union(*parts: Value) -> Bounds:
    return min(part.low for part in parts), max(part.high for part in parts)


def symmetric(peak: float) -> Bounds:
    return -peak, peak
