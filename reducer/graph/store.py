"""The folder that holds large values which are not in the user's files."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from reducer.graph.tensor import Array, Span, Tensor, byte_length, inline_limit, refer
from reducer.graph.weights import model_tensors

# Values in typed fields such as int32_data are left as they are until they are worth moving.
TYPED_FIELD_LIMIT = 1 << 16


class Store:
    """Files are named by their content, so a model that refers to them serialises alike in every run."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()

    def put(self, array: Array) -> Tensor:
        proto = numpy_helper.from_array(np.asarray(array))
        if len(data := proto.raw_data) < inline_limit(proto.data_type):
            return Tensor(proto)
        return Tensor.at(proto.data_type, tuple(proto.dims), self._write(data))

    def adopt(self, file: Path, digest: str) -> Path:
        """Take over a file that a worker wrote."""
        return self._named(file, self.folder / digest)

    def spill(self, model: ModelProto) -> None:
        """Move the model's large inline tensors here."""
        for proto in model_tensors(model):
            if proto.external_data or proto.data_type == TensorProto.STRING:
                continue
            length = byte_length(proto.data_type, proto.dims) or 0
            if length < (inline_limit(proto.data_type) if proto.HasField("raw_data") else TYPED_FIELD_LIMIT):
                continue
            try:
                data = Tensor(proto).raw()
            except ValueError:  # A malformed tensor may be the bug, so it stays as it is.
                continue
            if len(data) == length:
                refer(proto, self._write(data))

    def _write(self, data: bytes) -> Span:
        path = self.folder / hashlib.sha1(data).hexdigest()
        if not path.exists():
            # Another thread may be writing the same value, or have a worker reading it.
            partial = path.with_suffix(f".{threading.get_ident()}")
            partial.write_bytes(data)
            self._named(partial, path)
        return Span(str(path), 0, len(data))

    @staticmethod
    def _named(file: Path, path: Path) -> Path:
        with contextlib.suppress(FileExistsError):  # On Windows. That file has the same content, and may be in use.
            file.rename(path)
        return path
