"""Read a model's protobuf without its weights, by noting where in the file they lie."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from reducer.graph.store import TYPED_FIELD_LIMIT
from reducer.graph.tensor import Span, byte_length, inline_limit, refer

# For each message, the numbers of the fields that can lead to weights (onnx.proto).
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 11: "graph"},
}
_RAW_DATA = 9
# Packed floats and doubles have the same bytes as raw data.
_PACKED_LIKE_RAW = {4: TensorProto.FLOAT, 10: TensorProto.DOUBLE}
_DATA_FIELDS = {4, 5, 6, 7, 9, 10, 11, 13}
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_SMALL = 1 << 10
_MAX_DEPTH = 100


class _Field(NamedTuple):
    number: int
    kind: int
    start: int
    body: int
    end: int


class _Unusual(Exception):
    """A message with a group or an unknown wire type, which is left to protobuf's own parser."""


def frame(number: int, payload: bytes) -> bytes:
    """Encode a length-delimited field."""
    return _encode_varint(number << 3 | _BYTES) + _encode_varint(len(payload)) + payload


def scan(path: str) -> tuple[ModelProto, str]:
    """Parse a model file. Raises `DecodeError` where onnx would.

    Large tensors come back as references whose location is the returned absolute path. A well-formed model
    has no absolute locations of its own.
    """
    path = os.path.realpath(path)
    with open(path, "rb") as file:
        skeleton = _Scanner(file, path).message("model", 0, os.fstat(file.fileno()).st_size, 0)
    return ModelProto.FromString(skeleton), path


class _Scanner:
    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file = file
        self._path = path

    def message(self, name: str, start: int, end: int, depth: int) -> bytes:
        if depth > _MAX_DEPTH:
            raise DecodeError("messages are nested too deeply")
        try:
            fields = list(self._fields(start, end))
        except _Unusual:
            return self._read(start, end)
        if name == "tensor":
            return self._tensor(fields) or self._read(start, end)
        parts, copied = [], start
        for field in fields:
            child = _LEADS_TO[name].get(field.number)
            if child and field.kind == _BYTES and field.end - field.body >= _SMALL:
                parts.append(self._read(copied, field.start))
                parts.append(frame(field.number, self.message(child, field.body, field.end, depth + 1)))
                copied = field.end
        return b"".join([*parts, self._read(copied, end)])

    def _tensor(self, fields: list[_Field]) -> bytes | None:
        """Return the tensor as a reference, if it is large and plainly well-formed."""
        data = [field for field in fields if field.number in _DATA_FIELDS]
        if len(data) != 1 or data[0].kind != _BYTES:
            return None
        [field] = data
        tensor = TensorProto.FromString(b"".join(self._read(f.start, f.end) for f in fields if f is not field))
        length = field.end - field.body
        if field.number == _RAW_DATA:
            large = length >= inline_limit(tensor.data_type)
        else:
            large = length >= TYPED_FIELD_LIMIT and _PACKED_LIKE_RAW.get(field.number) == tensor.data_type
        if not large or tensor.data_location or length != byte_length(tensor.data_type, tensor.dims):
            return None
        refer(tensor, Span(self._path, field.body, length))
        tensor.external_data[0].value = self._path
        return bytes(tensor.SerializeToString())

    def _fields(self, position: int, end: int) -> Iterator[_Field]:
        while position < end:
            head = self._read(position, min(position + 20, end))
            tag, used = _decode_varint(head, 0)
            number, kind = tag >> 3, tag & 7
            if number == 0 or kind > _FIXED32:
                raise DecodeError(f"no protobuf field starts at byte {position:,}")
            if kind == _BYTES:
                length, used = _decode_varint(head, used)
            elif kind == _VARINT:
                length = _decode_varint(head, used)[1] - used
            elif kind in (_FIXED64, _FIXED32):
                length = 8 if kind == _FIXED64 else 4
            else:
                raise _Unusual
            field = _Field(number, kind, position, position + used, position + used + length)
            if field.end > end:
                raise DecodeError(f"the field at byte {position:,} lacks its last {field.end - end:,} bytes")
            yield field
            position = field.end

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _decode_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError("a number is cut off")


def _encode_varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)
