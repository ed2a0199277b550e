"""Tensors on their way to and from a worker, without the onnx package."""

from __future__ import annotations

import base64
import hashlib
import os
from typing import Any, Iterable, NamedTuple

import numpy as np

from .protocol import Message

STRING = 8
NUMPY_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
}  # fmt: skip
_ONNX_TYPES = {name: code for code, name in NUMPY_TYPES.items()}
_ALIGNMENT = 64


class Raw(NamedTuple):
    """A tensor of a type that numpy lacks (bf16, float8, int4), as ONNX lays out its bytes."""

    dtype: int
    shape: tuple[int, ...]
    data: Any


def decode(value: Message) -> Any:
    """Return an array, or `Raw`."""
    dtype, shape = value["dtype"], tuple(value["shape"])
    if dtype == STRING:
        return np.array(value["strings"], dtype=object).reshape(shape)
    if "path" in value:
        data = np.fromfile(value["path"], np.uint8, value["length"], offset=value["offset"])
    else:
        data = np.frombuffer(bytearray(base64.b64decode(value["data"])), np.uint8)
    if dtype in NUMPY_TYPES:
        return data.view(NUMPY_TYPES[dtype]).reshape(shape)
    return Raw(dtype, shape, data)


def flatten(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    """Yield the tensors in an output. The items of a sequence are called `name[0]` and so on."""
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from flatten(f"{name}[{position}]", item)
    elif isinstance(value, (Raw, np.ndarray, np.generic)):
        yield name, value


def store(outputs: Iterable[tuple[str, Any]], path: str) -> Message:
    """Write outputs to one file, and return where each lies and a digest of the whole."""
    described: Message = {}
    digest = hashlib.sha1()
    with open(path, "wb") as file:
        for output in outputs:
            for name, value in flatten(*output):
                if not isinstance(value, Raw) and value.dtype.kind in "OUS":
                    strings = [s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in value.flat]
                    described[name] = {"dtype": STRING, "shape": value.shape, "strings": strings}
                    continue
                if not isinstance(value, Raw):
                    value = Raw(_ONNX_TYPES[value.dtype.name], value.shape, np.ravel(value).view(np.uint8))
                offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                length = file.write(value.data)
                digest.update(b"%d:" % length)
                digest.update(value.data)
                described[name] = {"dtype": value.dtype, "shape": value.shape, "offset": offset, "length": length}
    return {"outputs": described, "digest": digest.hexdigest()}
