"""Read arrays from the formats in which users keep them. Nothing is ever unpickled."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto, numpy_helper

from reducer.base.errors import ReducerError
from reducer.graph.tensor import Array, byte_length
from reducer.graph.types import dims_of, element_type, is_container
from reducer.inputs.flat import Dims, looks_like_int32, read_numbers, read_raw
from reducer.inputs.formats import Format, format_by_suffix, format_of
from reducer.inputs.parts import from_proto, is_table_of_maps, parse_proto

Sample = dict[str, Any]  # Arrays. A sequence may be a list, a map a dict, and an optional None.


class Reader:
    def __init__(
        self,
        declared: Mapping[str, ValueInfoProto],
        shapes: Mapping[str, Dims],
        side: str = "input",
        defaulted: Collection[str] = (),
        takes_int32: Callable[[], bool] = lambda: False,
    ) -> None:
        """`declared` holds the model's inputs or outputs, in order. `shapes` helps with raw files, which have none.

        `defaulted` names the inputs that have an initializer, and take a tensor only by its name. `takes_int32` says
        whether the raw file of an int64 input may hold int32.
        """
        self._declared = declared
        self._shapes = shapes
        self._side = side
        self._takes_int32 = takes_int32
        self._names = dict.fromkeys([*declared, *defaulted])
        self._containers = {name for name, value in declared.items() if is_container(value.type)}
        self.notes: list[str] = []  # What the user should know of how the files were read.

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
        return name, self._array(Path(file), name)

    def _file(self, path: Path) -> list[Sample]:
        with self._reading(path):
            kind = format_of(path)
            if kind is Format.NPZ:
                return [read_npz(path)]
            if kind is Format.JSON:
                return _polygraphy_samples(_read_json(path), self._containers)
        if kind is Format.UNKNOWN:
            raise ReducerError(
                f"{path} is not an .npz file; write one with numpy.savez(path, name=array). "
                f"If it holds raw bytes, end its name in .bin, or write NAME:{path}"
            )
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
            return [self._test_data(protos)]
        if whole := [entry for entry in entries if entry.suffix.lower() in (".json", ".npz")]:
            return [sample for entry in whole for sample in self._file(entry)]
        return [sample] if (sample := self._named_by_stem(entries)) else []

    def _test_data(self, files: Sequence[Path]) -> Sample:
        """A tensor's name decides. Its position does only if it has no name, or if no tensor's name is the model's."""
        tensors = {}
        order = list(self._declared)
        places = {f: at if len(files) == len(order) else int(f.stem.rpartition("_")[2]) for at, f in enumerate(files)}
        for file, place in places.items():
            with self._reading(file):
                format_of(file)
                declared = self._declared[order[place]].type if place < len(order) else None
                tensors[file] = parse_proto(file.read_bytes(), declared)
        bound: dict[str, Path] = {}
        for file, tensor in tensors.items():
            if (name := match_name(tensor.name, self._names)) and bound.setdefault(name, file) != file:
                raise ReducerError(f"{bound[name]} and {file} both hold the {self._side} '{name}'")
        by_name = bool(bound)
        for file, tensor in tensors.items():
            if file in bound.values():
                continue
            place = places[file]
            named = f" (named {tensor.name!r})" if tensor.name else ""
            if place >= len(order) or order[place] in bound or (by_name and tensor.name):
                self.notes.append(f"{file}{named} is no {self._side} of the model, and was not used")
                continue
            bound[order[place]] = file
            if named:
                self.notes.append(f"{file}{named} was taken for '{order[place]}', by its position")
        sample = {}
        for name, file in bound.items():
            with self._reading(file):
                sample[name] = from_proto(tensors[file], _from_proto)
        return sample

    def _named_by_stem(self, entries: Sequence[Path]) -> Sample:
        files: dict[str, Path] = {}
        for entry in sorted(entries, key=lambda entry: list(Format).index(format_by_suffix(entry))):
            if (name := match_name(entry.stem, self._declared)) and files.setdefault(name, entry) != entry:
                self.notes.append(f"'{name}' was read from {files[name]}, and not from {entry.name}")
        for name, file in files.items():
            with self._reading(file):
                if format_of(file) is Format.UNKNOWN:
                    raise ReducerError(
                        f"{file} is in no known format; if it holds raw bytes, end its name in .bin, "
                        f"or write {name}:{file}"
                    )
        return {name: self._array(file, name) for name, file in files.items()}

    def _array(self, path: Path, name: str) -> Any:
        """The one value in a file that is meant for `name`. A file of no known format is raw."""
        declared = self._declared[name].type
        dtype, dims = element_type(declared) or TensorProto.FLOAT, self._shapes.get(name, dims_of(declared))
        with self._reading(path):
            kind = format_of(path)
            if kind is Format.NPY:
                return _read_npy(path)
            if kind is Format.PROTO:
                return from_proto(parse_proto(path.read_bytes(), declared), _from_proto)
            if kind is Format.NPZ:
                return _pick([read_npz(path)], name, path)
            if kind is Format.JSON:
                content = _read_json(path)
                if isinstance(content, list) and not any(isinstance(item, dict) for item in content):
                    return content if is_container(declared) else np.asarray(content)
                return _pick(_polygraphy_samples(content, self._containers), name, path)
            if is_table_of_maps(declared) and kind is Format.TEXT:
                return read_numbers(path, name, TensorProto.FLOAT, [None, None], self.notes.append)
            if is_container(declared):
                raise ReducerError(f"'{name}' is no plain tensor, so {path} must be .npz, .npy, .pb or .json")
            if kind is Format.TEXT and not _is_raw_bytes(path, dtype, dims):
                return read_numbers(path, name, dtype, dims, self.notes.append)
            if dtype == TensorProto.INT64 and looks_like_int32(path, name, dims) and self._takes_int32():
                self.notes.append(f"{path} was read as int32, in which this release takes '{name}'")
                return read_raw(path, name, TensorProto.INT32, dims).astype(np.int64)
            return read_raw(path, name, dtype, dims)

    @contextlib.contextmanager
    def _reading(self, path: str | Path) -> Iterator[None]:
        try:
            yield
        except ReducerError:
            raise
        except OSError as error:
            raise ReducerError(f"cannot read the {self._side}s {path}: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ReducerError(f"cannot read the {self._side}s {path}, which is damaged: {error}") from None
        except Exception as error:  # On a damaged file, the parsers of numpy, zipfile and onnx raise all kinds.
            raise ReducerError(f"cannot read the {self._side}s {path}: {str(error) or type(error).__name__}") from None


def match_name(name: str, known: Mapping[str, object]) -> str | None:
    """TensorFlow's exporters add `:0` to names, and people forget or add it."""
    return next((form for form in (name, name + ":0", name.removesuffix(":0")) if form in known), None)


def read_npz(path: str | os.PathLike[str]) -> Sample:
    with np.load(path, allow_pickle=False) as archive:
        if any(name.endswith(".pkl") for name in archive.files):
            raise ReducerError(f"{path} is a PyTorch file, which is never loaded; save the arrays with numpy.savez")
        arrays = dict(archive.items())
    if other := next((name for name, value in arrays.items() if not isinstance(value, np.ndarray)), None):
        raise ReducerError(f"{path} is a zip, but not of arrays: '{other}' is no .npy file. Unpack it")
    return arrays


def _read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            array = np.asarray(np.load(file, allow_pickle=False))
        except (SyntaxError, tokenize.TokenError):
            raise ValueError("its header is damaged") from None
        if file.read(1):
            raise ValueError("it is longer than its header says, so it is damaged or holds several arrays")
    return array


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _pick(samples: Sequence[Sample], name: str, path: Path) -> Any:
    if len(samples) != 1:
        raise ReducerError(f"{path} holds {len(samples)} samples; give it as --inputs, with no name before it")
    [arrays] = samples
    key = next(iter(arrays)) if len(arrays) == 1 else match_name(name, arrays)
    if key is None:
        raise ReducerError(f"{path} holds no array '{name}'; it has {', '.join(arrays) or 'none'}")
    return arrays[key]


def _is_raw_bytes(path: Path, dtype: int, dims: Dims) -> bool:
    """Elements of one byte may all be printable. Text takes more than one for each, so the length tells."""
    if format_by_suffix(path) is Format.TEXT or dims is None or byte_length(dtype, ()) != 1:
        return False
    return all(isinstance(dim, int) for dim in dims) and path.stat().st_size == byte_length(dtype, dims)


def _from_proto(tensor: TensorProto) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError("a .pb tensor must hold its own data")
    if not tensor.data_type or min(tensor.dims, default=0) < 0:
        raise ValueError("it is damaged, or is not a TensorProto")
    return numpy_helper.to_array(tensor)


def _polygraphy_samples(content: Any, containers: Collection[str]) -> list[Sample]:
    """What `--save-inputs` writes, or the first runner's part of what `--save-outputs` does."""
    if isinstance(content, dict) and content.get("polygraphy_class") == "RunResults":
        content = content["lst"][0][1]
    samples = [
        item.get("outputs", item) if isinstance(item, dict) and "polygraphy_class" in item else item
        for item in (content if isinstance(content, list) else [content])
    ]
    if not all(isinstance(sample, dict) for sample in samples):
        raise ValueError("it is not a list of samples, each with an array for each name")
    return [
        {name: (_container if name in containers else _polygraphy_array)(value) for name, value in sample.items()}
        for sample in samples
    ]


def _container(value: Any) -> Any:
    if isinstance(value, dict):
        return _polygraphy_array(value) if "polygraphy_class" in value else value
    return [_container(item) for item in value] if isinstance(value, list) else value


def _polygraphy_array(value: Any) -> Array:
    if not isinstance(value, dict):
        return np.asarray(value)
    if "values" in value:
        return _polygraphy_array(value["values"])
    if value.get("polygraphy_class") != "ndarray":
        raise ValueError(f"it holds a {value.get('polygraphy_class')}, and only numpy arrays are loaded")
    loaded = np.load(io.BytesIO(base64.b64decode(value["array"])), allow_pickle=False)
    return np.asarray(loaded if isinstance(loaded, np.ndarray) else next(iter(loaded.values())))
