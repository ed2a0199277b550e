"""Read arrays from the formats in which users keep them. Nothing is ever unpickled."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, ValueInfoProto, numpy_helper

from reducer.base.errors import ReducerError
from reducer.graph.tensor import Array, Shape, numpy_type, type_name
from reducer.graph.types import dims_of, element_type, format_shape

Sample = dict[str, Array]
_RAW_SUFFIXES = (".bin", ".dat", ".raw", ".data")


class Reader:
    def __init__(
        self, declared: Mapping[str, ValueInfoProto], shapes: Mapping[str, Shape], side: str = "input"
    ) -> None:
        """`declared` holds the model's inputs or outputs, in order. `shapes` helps with raw files, which have none."""
        self._declared = declared
        self._shapes = shapes
        self._side = side

    def samples(self, source: str | os.PathLike[str]) -> list[Sample]:
        """`source` is a file, a folder, or `name:file,other:file`."""
        text, path = os.fspath(source), Path(source)
        with self._reading(text):
            if not os.path.exists(text) and ":" in text:
                return [dict(self._named(item) for item in text.split(",") if item.strip())]
            found = self._folder(path) if path.is_dir() else self._file(path)
        if not found:
            raise ReducerError(f"{text} holds no {self._side}s")
        return found

    def _named(self, item: str) -> tuple[str, Array]:
        splits = [(item[:at].strip().strip("'"), item[at + 1 :].strip()) for at in range(len(item)) if item[at] == ":"]
        if not splits:
            raise ReducerError(f"'{item}' names no {self._side}; write it like {self._side}:file.bin")
        name, file = next((split for split in splits if os.path.isfile(split[1])), splits[-1])
        name = match_name(name, self._declared) or name
        if name not in self._declared:
            raise ReducerError(f"the model has no {self._side} '{name}'; it has {', '.join(self._declared) or 'none'}")
        with self._reading(file):
            return name, self._array(Path(file), name)

    def _file(self, path: Path) -> list[Sample]:
        with path.open("rb") as file:
            head = file.read(64)
        raw = path.suffix.lower() in _RAW_SUFFIXES
        if head.startswith(b"PK") and not raw:
            return [read_npz(path)]
        if not raw and (
            path.suffix.lower() == ".json" or head.removeprefix(b"\xef\xbb\xbf").lstrip()[:2] in (b"[{", b"[\n")
        ):
            return _polygraphy_samples(json.loads(path.read_text(encoding="utf-8-sig")))
        if not (raw or head.startswith(b"\x93NUMPY") or path.suffix.lower() == ".pb"):
            kind = "is a pickle, which is never loaded" if head.startswith(b"\x80") else "is not an .npz file"
            raise ReducerError(f"{path} {kind}; write one with numpy.savez(path, name=array)")
        if len(self._declared) != 1:
            pairs = ",".join(f"{name}:FILE" for name in self._declared)
            raise ReducerError(
                f"{path} holds one array, but the model has {len(self._declared)} {self._side}s; write {pairs}"
            )
        [name] = self._declared
        return [{name: self._array(path, name)}]

    def _folder(self, path: Path) -> list[Sample]:
        entries = sorted(
            path.iterdir(), key=lambda entry: [(len(part), part) for part in re.split(r"(\d+)", entry.name)]
        )
        if sets := [entry for entry in entries if entry.is_dir() and entry.name.startswith("test_data_set")]:
            return [sample for entry in sets for sample in self._folder(entry)]
        if protos := [entry for entry in entries if re.fullmatch(rf"{self._side}_\d+\.pb", entry.name)]:
            tensors = [TensorProto.FromString(entry.read_bytes()) for entry in protos]
            by_name = all(tensor.name in self._declared for tensor in tensors)
            names = [tensor.name for tensor in tensors] if by_name else list(self._declared)
            return [{name: _from_proto(tensor) for name, tensor in zip(names, tensors, strict=False)}]
        if whole := [entry for entry in entries if entry.suffix.lower() in (".json", ".npz")]:
            return [sample for entry in whole for sample in self._file(entry)]
        named = {name: entry for entry in entries if (name := match_name(entry.stem, self._declared))}
        return [{name: self._array(entry, name) for name, entry in named.items()}] if named else []

    def _array(self, path: Path, name: str) -> Array:
        with path.open("rb") as file:
            if file.read(6) == b"\x93NUMPY":
                return np.asarray(np.load(path, allow_pickle=False))
        if path.suffix.lower() == ".pb":
            return _from_proto(TensorProto.FromString(path.read_bytes()))
        return self._raw(path, name)

    def _raw(self, path: Path, name: str) -> Array:
        declared, size = self._declared[name].type, path.stat().st_size
        dtype = numpy_type(element_type(declared) or TensorProto.FLOAT)
        dims = self._shapes.get(name, dims_of(declared))
        open_axes = [at for at, dim in enumerate(dims or ()) if not isinstance(dim, int)]
        if dims is None or len(open_axes) > 1:
            raise ReducerError(f"{path} is raw, and '{name}' is {format_shape(dims)}; give its shape with --shapes")
        needed = dtype.itemsize * math.prod(dim for dim in dims if isinstance(dim, int))
        if size != needed and not (open_axes and size and needed and size % needed == 0):
            other = {0.5: "half", 2: "twice"}.get(size / (needed or 1))
            hint = f"; that is {other} as many, so save it again with the right type, or as .npy" if other else ""
            raise ReducerError(
                f"{path} has {size:,} bytes, but '{name}' ({type_name(element_type(declared))}{format_shape(dims)}) "
                f"needs {'a multiple of ' if open_axes else ''}{needed:,}{hint}"
            )
        return np.fromfile(path, dtype).reshape([dim if isinstance(dim, int) else -1 for dim in dims])

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ReducerError(f"cannot read the {self._side}s {path}: {error.strerror or error}") from None
        except (ValueError, TypeError, LookupError, EOFError, MemoryError, RecursionError, DecodeError) as error:
            raise ReducerError(f"cannot read the {self._side}s {path}: {error}") from None
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ReducerError(f"cannot read the {self._side}s {path}, which is damaged: {error}") from None


def match_name(name: str, known: Mapping[str, object]) -> str | None:
    """TensorFlow's exporters add `:0` to names, and people forget or add it."""
    return next((form for form in (name, name + ":0", name.removesuffix(":0")) if form in known), None)


def read_npz(path: str | os.PathLike[str]) -> Sample:
    with np.load(path, allow_pickle=False) as archive:
        if any(name.endswith(".pkl") for name in archive.files):
            raise ReducerError(f"{path} is a PyTorch file, which is never loaded; save the arrays with numpy.savez")
        return dict(archive.items())


def _from_proto(tensor: TensorProto) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError("a .pb tensor must hold its own data")
    return numpy_helper.to_array(tensor)


def _polygraphy_samples(content: Any) -> list[Sample]:
    """What `--save-inputs` writes, or the first runner's part of what `--save-outputs` does."""
    if isinstance(content, dict) and content.get("polygraphy_class") == "RunResults":
        content = content["lst"][0][1]
    samples = [
        item.get("outputs", item) if isinstance(item, dict) and "polygraphy_class" in item else item
        for item in (content if isinstance(content, list) else [content])
    ]
    if not all(isinstance(sample, dict) for sample in samples):
        raise ValueError("it is not a list of samples, each with an array for each name")
    return [{name: _polygraphy_array(value) for name, value in sample.items()} for sample in samples]


def _polygraphy_array(value: Any) -> Array:
    if not isinstance(value, dict):
        return np.asarray(value)
    if "values" in value:
        return _polygraphy_array(value["values"])
    if value.get("polygraphy_class") != "ndarray":
        raise ValueError(f"it holds a {value.get('polygraphy_class')}, and only numpy arrays are loaded")
    loaded = np.load(io.BytesIO(base64.b64decode(value["array"])), allow_pickle=False)
    return np.asarray(loaded if isinstance(loaded, np.ndarray) else next(iter(loaded.values())))
