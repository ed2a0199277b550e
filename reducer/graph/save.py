"""Write cases as files that any tool can load."""

from __future__ import annotations

import os
import threading
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto

from reducer.graph.case import Case
from reducer.graph.dtypes import NUMPY_TYPES
from reducer.graph.tensor import Array, Span, Tensor, refer, span_of
from reducer.graph.weights import DATA_ROOT, inline_weights, model_tensors

_ALIGNMENT = 64
_COMPRESSED_BYTES = 1 << 20
_SAMPLED = 4096


def self_contained(case: Case) -> ModelProto:
    model = case.model()
    inline_weights(model, DATA_ROOT)
    return model


class WeightsFile:
    """One data file for all the models written beside it. Each weight is copied into it once at most.

    `onnx.load` follows neither links nor paths out of the model's folder, hence the copy.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._copied: dict[Span, Span] = {}
        self._lock = threading.Lock()

    def relocate(self, model: ModelProto) -> ModelProto:
        """Change the model so that it refers to this file, and return it."""
        with self._lock, self.path.open("ab") as file:
            for tensor in model_tensors(model):
                if span := span_of(tensor):
                    if span not in self._copied:
                        file.write(bytes(-file.tell() % _ALIGNMENT))
                        offset = file.tell()
                        file.writelines(span.chunks())
                        self._copied[span] = Span(self.path.name, offset, span.length)
                    refer(tensor, self._copied[span], root="")
        return model


def write_model(case: Case, path: Path, weights: WeightsFile, inline_limit: int) -> None:
    model = self_contained(case) if case.weight <= inline_limit else weights.relocate(case.model())
    path.write_bytes(model.SerializeToString())


def plain(array: Array, dtype: int) -> Array:
    """The form that a tensor has in an .npz file, which numpy must read without help.

    bf16 becomes float32, which is exact. 8-bit floats and 4-bit types become one byte of bits an element.
    """
    if dtype == TensorProto.STRING:
        return array.astype(str)
    if dtype == TensorProto.BFLOAT16:
        return array.astype(np.float32)
    return array if dtype in NUMPY_TYPES else array.view(np.uint8)


def _worth_compressing(tensor: Tensor) -> bool:
    """Compressing a large tensor of noise takes long, and saves little. A sample from all over it tells."""
    if tensor.nbytes <= _COMPRESSED_BYTES or not tensor.span:
        return True
    flat = tensor.mapped().reshape(-1)
    sample = flat[:: max(1, flat.size // _SAMPLED)].tobytes()
    return len(zlib.compress(sample, 1)) * 10 < len(sample)


def write_arrays(tensors: Mapping[str, Tensor], path: str | os.PathLike[str]) -> None:
    """Write an .npz file, piece by piece. Unlike `np.savez`, it takes any name and has no timestamps."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            entry = zipfile.ZipInfo(name + ".npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if _worth_compressing(tensor) else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=tensor.nbytes >= 1 << 29) as file:
                if not tensor.span:
                    np.save(file, plain(tensor.array(), tensor.dtype))
                    continue
                for position, piece in enumerate(plain(part, tensor.dtype) for part in tensor.pieces()):
                    if position == 0:
                        header = {"descr": piece.dtype.str, "fortran_order": False, "shape": tensor.shape}
                        np.lib.format.write_array_header_1_0(file, header)
                    file.write(piece.tobytes())
