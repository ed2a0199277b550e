"""A tensor's value: small ones inline, large ones as a reference to bytes in some file."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from reducer.base.errors import ReducerError
from reducer.graph.weights import DATA_ROOT

Array = NDArray[Any]
Shape = tuple[int, ...]

_TYPES = dict(TensorProto.DataType.items())
FLOATS = frozenset(code for name, code in _TYPES.items() if "FLOAT" in name or name == "DOUBLE")
PACKED_BITS = {
    code: bits
    for name, code in _TYPES.items()
    for bits in (2, 4, 6)
    if name in (f"INT{bits}", f"UINT{bits}") or name.startswith(f"FLOAT{bits}E")
}
PACKED = frozenset(PACKED_BITS)
_CHUNK_BYTES = 1 << 22


class Span(NamedTuple):
    path: str
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            for start in range(0, self.length, _CHUNK_BYTES):
                wanted = min(_CHUNK_BYTES, self.length - start)
                data = file.read(wanted)
                if len(data) < wanted:
                    raise ReducerError(f"{self.path} has become shorter while its weights were in use")
                yield data


def byte_length(dtype: int, shape: Any) -> int | None:
    """The length of such a tensor's raw data, or None for strings and unknown types."""
    if dtype in (TensorProto.STRING, TensorProto.UNDEFINED) or dtype not in _TYPES.values():
        return None
    bits = PACKED_BITS.get(dtype) or 8 * numpy_type(dtype).itemsize
    return (math.prod(shape) * bits + 7) // 8


def inline_limit(dtype: int) -> int:
    """Tensors below this size stay in the model, because shape inference reads them there."""
    return 1 << 16 if dtype in (TensorProto.INT64, TensorProto.INT32) else 1 << 10


def numpy_type(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


def type_name(dtype: int) -> str:
    return str(TensorProto.DataType.Name(dtype)).lower()


def span_of(proto: TensorProto) -> Span | None:
    if not proto.external_data:
        return None
    location, offset, length = (entry.value for entry in proto.external_data)
    return Span(os.path.join(DATA_ROOT, location.replace("/", os.sep)), int(offset), int(length))


def refer(proto: TensorProto, span: Span, root: str = DATA_ROOT) -> None:
    """Make `proto` refer to `span` in place of any data of its own."""
    for field in ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "external_data"):
        proto.ClearField(field)
    proto.data_location = TensorProto.EXTERNAL
    # A path on another drive than the root's stays whole.
    is_below = span.path[: len(root)].lower() == root.lower()
    location = span.path[len(root) :].replace(os.sep, "/").lstrip("/") if is_below else span.path
    for key, value in (("location", location), ("offset", span.offset), ("length", span.length)):
        proto.external_data.add(key=key, value=str(value))


@dataclass(frozen=True, eq=False)
class Tensor:
    """Immutable: nothing may change `proto`."""

    proto: TensorProto

    @classmethod
    def at(cls, dtype: int, shape: Shape, span: Span) -> Tensor:
        proto = TensorProto(data_type=dtype, dims=shape)
        if span.length < inline_limit(dtype):
            proto.raw_data = b"".join(span.chunks())
        else:
            refer(proto, span)
        return cls(proto)

    @property
    def dtype(self) -> int:
        return int(self.proto.data_type)

    @cached_property
    def shape(self) -> Shape:
        return tuple(self.proto.dims)

    @cached_property
    def span(self) -> Span | None:
        return span_of(self.proto)

    @cached_property
    def nbytes(self) -> int:
        return byte_length(self.dtype, self.shape) or sum(map(len, self.proto.string_data))

    @cached_property
    def wire(self) -> bytes:
        return bytes(self.proto.SerializeToString())

    @cached_property
    def finite(self) -> bool:
        return self.dtype not in FLOATS or all(np.isfinite(part.astype(np.float64)).all() for part in self.pieces())

    def named(self, name: str) -> Tensor:
        proto = TensorProto.FromString(self.wire)
        proto.name = name
        return Tensor(proto)

    def raw(self) -> bytes:
        if self.span:
            return b"".join(self.span.chunks())
        return bytes(self.proto.raw_data or numpy_helper.from_array(self.array()).raw_data)

    def array(self) -> Array:
        if self.span:
            return numpy_helper.to_array(TensorProto(data_type=self.dtype, dims=self.shape, raw_data=self.raw()))
        return numpy_helper.to_array(self.proto)

    def mapped(self) -> Array:
        """Like `array`, but a part of a large tensor can be taken without reading the rest."""
        if not self.span or self.dtype in PACKED:
            return self.array()
        return np.memmap(self.span.path, numpy_type(self.dtype), "r", self.span.offset, self.shape)

    def pieces(self, count: int = 1 << 18) -> Iterator[Array]:
        """Yield the elements in flat runs of `count`, so that a huge tensor is never whole in memory."""
        if not self.span or self.dtype in PACKED:
            flat = self.array().ravel()
            yield from (flat[start : start + count] for start in range(0, flat.size, count))
            return
        dtype, size = numpy_type(self.dtype), math.prod(self.shape)
        with open(self.span.path, "rb") as file:
            file.seek(self.span.offset)
            for start in range(0, size, count):
                yield np.frombuffer(file.read(min(count, size - start) * dtype.itemsize), dtype)
