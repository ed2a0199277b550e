"""Tensors on their way to and from a driver, without the onnx package.

A driver sees each as it is in a bundle's .npz files: bf16 as float32, and the narrower types that numpy lacks as one
byte of bits for each element.
"""

from __future__ import annotations

import base64
import hashlib
import os
from typing import Any, Mapping

import numpy as np

from ...graph.containers import flatten
from ...graph.dtypes import BFLOAT16, NUMPY_TYPES, STRING
from .protocol import Result, TensorMessage

_ONNX_TYPES = {name: code for code, name in NUMPY_TYPES.items()}
_ALIGNMENT = 64


def decode(value: TensorMessage) -> Any:
    dtype, shape = value["dtype"], tuple(value["shape"])
    if dtype == STRING:
        return np.array(value["strings"], dtype=object).reshape(shape)
    data: Any
    if "path" in value:
        data = np.fromfile(value["path"], np.uint8, value["length"], offset=value["offset"])
    else:
        data = np.frombuffer(bytearray(base64.b64decode(value["data"])), np.uint8)
    if dtype == BFLOAT16:
        data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    elif "bits" in value:
        bits = np.unpackbits(data, count=int(np.prod(shape)) * value["bits"], bitorder="little")
        data = np.packbits(bits.reshape(-1, value["bits"]), axis=1, bitorder="little")
    return data.view(NUMPY_TYPES.get(dtype, data.dtype)).reshape(shape)


def store(outputs: Mapping[str, Any], declared: Mapping[str, tuple[int, int]], path: str) -> Result:
    """Write outputs to one file as ONNX lays them out, and return where each lies and a digest of the whole."""
    described: dict[str, TensorMessage] = {}
    digest = hashlib.sha1()
    with open(path, "wb") as file:
        for output, whole in outputs.items():
            for name, value in flatten(output, whole).items():
                if value.dtype.kind in "OUS":
                    strings = [s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in value.flat]
                    described[name] = {"dtype": STRING, "shape": value.shape, "strings": strings}
                    continue
                dtype, bits = declared.get(output) or (_ONNX_TYPES[value.dtype.name], 8)
                data = _encode(np.ravel(value), dtype, bits)
                offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                length = file.write(data)
                digest.update(b"%d:" % length)
                digest.update(data)
                described[name] = {"dtype": dtype, "shape": value.shape, "offset": offset, "length": length}
    return {"outputs": described, "digest": digest.hexdigest()}


def _encode(flat: Any, dtype: int, bits: int) -> Any:
    if dtype == BFLOAT16:
        flat = (flat.view(np.uint32) >> 16).astype(np.uint16)
    elif bits < 8:
        flat = np.packbits(np.unpackbits(flat.reshape(-1, 1), axis=1, count=bits, bitorder="little"), bitorder="little")
    return flat.view(np.uint8)
