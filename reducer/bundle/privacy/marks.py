"""The strings and numbers by which the original could be recognised, and a search of files for them.

This knows nothing of what a field means, or of what may stay. So it holds where `leftovers` is wrong.
"""

from __future__ import annotations

import contextlib
import math
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from reducer.bundle.privacy.ordinary import is_ordinary_number, is_ordinary_text
from reducer.graph.case import Case
from reducer.graph.names import is_metadata
from reducer.graph.tensor import Array, Tensor

_SHORTEST, _LONGEST = 6, 64  # Bytes of a string that are searched for.
_IDENTIFIER = re.compile(rb"\b(?![A-Z]?[a-z]+\b)\w{6,}")  # In a longer text, what is no plain word.
_PRINTABLE = re.compile(rb"\A[ -~]{8,}")  # Raw data that starts as text.
_DECIMAL = re.compile(rb"(?<![\w.])\d+(\.\d+)?([eE][-+]?\d+)?(?!\w)")
# One number of a large tensor would meet its like in noise by chance, so such tensors are known by runs of bytes.
_FEW = 16
_RUN, _VARIED, _RUNS = 16, 12, 16  # A run's bytes, how many of them must differ, and the runs from each tensor.
_CHUNK = 1 << 20
_TEXT_SUFFIXES = (".md", ".py", ".json", ".html")


class Marks(msgspec.Struct):
    texts: set[bytes] = set()
    runs: set[bytes] = set()
    floats: set[float] = set()  # Sizes, as float32 holds them.
    integers: set[int] = set()
    own: set[bytes] = set()  # The user's paths, and the names of the user, the machine and the user's code.
    withholds: bool = True  # With --scrub, no zip is written that holds any mark.

    def add_own(self, texts: Iterable[str]) -> None:
        spellings = (form for text in texts for form in (text, text.replace("\\", "\\\\")))
        self.own |= {data[:_LONGEST] for text in spellings if len(data := text.encode(errors="replace")) >= _SHORTEST}

    @classmethod
    def of(cls, original: Case, result: Case, keep_names: bool) -> Marks:
        """With `keep_names`, the result's names and metadata are no marks. Nor are inputs that we generated."""
        marks = cls()
        for side in filter(None, (original, original.original)):
            feeds = (feed.proto for run in side.runs for name, feed in run.feeds.items() if name not in run.origins)
            for message in (side.model(), *feeds):
                marks._add(_leaves(message))
        marks.texts |= {word for text in marks.texts for word in _IDENTIFIER.findall(text)}
        marks.texts = {text[:_LONGEST] for text in marks.texts if len(text) >= _SHORTEST}
        if keep_names:
            kept = cls()
            for side in filter(None, (result, result.original)):
                kept._add(_named(side.model()))
            marks.texts -= _occurring(marks.texts, [b"\n".join(kept.texts)])
            marks.integers -= kept.integers
        return marks

    def found_in(self, path: Path) -> tuple[list[str], list[str]]:
        """The strings and the numbers that a file holds."""
        held, needles, found = Marks(), self.texts | self.runs | self.own, set[bytes]()
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
                held._add(archive.namelist())
                for member in archive.namelist():
                    held._add(_array_leaves(arrays[member]))
                    with archive.open(member) as file:
                        found |= _occurring(needles, _chunks(file))
            found |= _occurring(needles, [b"\n".join(held.texts)])
        else:
            with path.open("rb") as file:
                found = _occurring(needles, _chunks(file))
            if path.suffix == ".onnx" and (self.floats or self.integers):
                held._add(_leaves(ModelProto.FromString(path.read_bytes())))
            elif path.suffix in _TEXT_SUFFIXES and (self.floats or self.integers):
                held._add(float(m[0]) if m[1] or m[2] else int(m[0][:30]) for m in _DECIMAL.finditer(path.read_bytes()))
        texts = [text.decode(errors="ignore") for text in sorted(found & self.texts)]
        numbers: list[float] = [*sorted(held.floats & self.floats), *sorted(held.integers & self.integers)]
        return (
            [text for text in texts if not is_ordinary_text(text)]
            + [text.decode(errors="ignore") for text in sorted(found & self.own)],
            [f"{n:.7g}" if isinstance(n, float) else str(n) for n in numbers if not is_ordinary_number(n)]
            + ["a run of bytes"] * bool(found & self.runs),
        )

    def _add(self, leaves: Iterable[Any]) -> None:
        floats = []
        for leaf in leaves:
            if isinstance(leaf, _Run):
                self.runs.add(bytes(leaf))
            elif isinstance(leaf, (str, bytes)):
                self.texts.add(leaf if isinstance(leaf, bytes) else leaf.encode(errors="replace"))
            elif isinstance(leaf, float):
                floats.append(leaf)
            elif isinstance(leaf, int):
                self.integers.add(abs(leaf))
        with np.errstate(all="ignore"):
            self.floats.update(filter(math.isfinite, np.abs(np.array(floats, np.float32)).tolist()))


class _Run(bytes):
    """Bytes from a tensor, which are no text."""


def _fields(message: Message) -> Iterator[tuple[Any, list[Any]]]:
    for field, value in message.ListFields():
        yield field, [value] if isinstance(value, (Message, str, bytes, int, float)) else value


def _leaves(message: Message) -> Iterator[Any]:
    """Every string and number, but of a long list of floats only a sample."""
    for field, values in _fields(message):
        if field.name == "external_data":  # Our own reference to the weights.
            continue
        if field.message_type is not None:
            for child in values:
                yield from _leaves(child)
        elif field.name == "raw_data":
            yield from _runs(values[0])
            yield from _PRINTABLE.findall(values[0])
        elif field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
            yield from _array_leaves(np.array(values, np.float32 if field.cpp_type == field.CPPTYPE_FLOAT else float))
        else:
            yield from values
    if isinstance(message, TensorProto) and (message.raw_data or message.external_data):
        with contextlib.suppress(ValueError, TypeError, KeyError, OSError):  # A malformed tensor may be the bug.
            yield from _array_leaves(Tensor(message).mapped())


def _named(message: Message) -> Iterator[Any]:
    """What `--keep-names` keeps: metadata, and all text but for values."""
    for field, values in _fields(message):
        if field.message_type is not None:
            for child in values:
                yield from _named(child)
        elif field.type == field.TYPE_STRING or is_metadata(message, field.name):
            yield from values


def _array_leaves(array: Array) -> Iterator[Any]:
    flat = array.reshape(-1)
    if flat.dtype.kind in "OUS":
        yield from flat.tolist()
    else:
        yield from flat[: _FEW if flat.size <= _FEW else 1].tolist()
        yield from _runs(flat.view(np.uint8))


def _runs(data: Any) -> Iterator[_Run]:
    """From both ends, which shrinking keeps, and from between."""
    last = len(data) - _RUN
    for start in {last, *(last * step // _RUNS // _RUN * _RUN for step in range(_RUNS))} if last >= 0 else ():
        if len(set(run := bytes(data[start : start + _RUN]))) >= _VARIED:
            yield _Run(run)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """They overlap, so that no mark is cut in two."""
    data = b""
    while more := file.read(_CHUNK):
        data = data[-_LONGEST:] + more
        yield data


def _occurring(needles: Collection[bytes], chunks: Iterable[bytes]) -> set[bytes]:
    """One pass for any number of needles: only places that begin like one are looked at."""
    lengths: dict[int, set[int]] = {}
    for needle in needles:
        lengths.setdefault(int.from_bytes(needle[:_SHORTEST], "little"), set()).add(len(needle))
    starts, likely, found = np.array(list(lengths), np.int64), np.zeros(1 << 24, bool), set[bytes]()
    likely[starts & 0xFFFFFF] = True
    for data in chunks:
        keys = np.ndarray(len(data), "<i8", data + bytes(8), strides=(1,)) & ((1 << 8 * _SHORTEST) - 1)
        places = np.flatnonzero(likely[keys & 0xFFFFFF])
        for at in places[np.isin(keys[places], starts)].tolist():
            found.update(part for length in lengths[int(keys[at])] if (part := data[at : at + length]) in needles)
    return found
