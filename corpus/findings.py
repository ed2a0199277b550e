"""The bugs that the fuzzer found: a graph and its facts for each, under `found/TARGET/`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray
from onnx import ModelProto

FOUND = Path(__file__).parent / "found"
IN_BROWSER = "onnxruntime-web"  # This target is npm's default bundle, on WebGPU.
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Outcome:
    """One of the three."""

    outputs: list[str] | None = None
    error: str | None = None  # In a record, a part of the message.
    crash: str | None = None  # The signal.

    def matches(self, record: Outcome) -> bool:
        if record.outputs is not None:
            return self.outputs is not None and _agree(self.outputs, record.outputs)
        if record.error is not None:
            return record.error in (self.error or "")
        return self.crash == record.crash


@dataclass(frozen=True)
class Found:
    target: str
    name: str
    release: str  # For pip, or for npm.
    seed: int  # The campaign's.
    fault: str
    rule: str
    inputs: dict[str, str]
    gives: Outcome
    right: Outcome
    witness: str  # A runtime that gives the right outputs. It also runs what a tool makes of the model.

    @classmethod
    def read(cls, path: Path) -> Found:
        facts = json.loads(path.read_text())
        outcomes = {key: Outcome(**facts[key]) for key in ("gives", "right")}
        return cls(path.parent.name, path.stem, **facts | outcomes)

    def model(self) -> ModelProto:
        return onnx.parser.parse_model((FOUND / self.target / f"{self.name}.onnxtxt").read_text())

    def arrays(self) -> Arrays:
        return {name: from_text(text) for name, text in self.inputs.items()}


def all_found(target: str = "*") -> list[Found]:
    return [Found.read(path) for path in sorted(FOUND.glob(f"{target}/*.json"))]


def to_text(array: NDArray[Any]) -> str:
    """Such as `float32[1,2] [0.5, NaN]`."""
    if array.dtype.kind in "OU":
        dtype, values = "object", array.ravel().tolist()
    else:  # A float's own text is the shortest that gives it back.
        dtype, values = array.dtype.name, [float(str(x)) if _inexact(array) else x.item() for x in array.flat]
    return f"{dtype}[{','.join(map(str, array.shape))}] {json.dumps(values)}"


def from_text(text: str) -> NDArray[Any]:
    head, _, values = text.partition("] ")
    dtype, _, shape = head.partition("[")
    return np.array(json.loads(values), dtype).reshape(json.loads(f"[{shape}]"))


def _inexact(array: NDArray[Any]) -> bool:
    return "float" in array.dtype.name


def _agree(ours: list[str], theirs: list[str]) -> bool:
    def same(a: NDArray[Any], b: NDArray[Any]) -> bool:
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        if _inexact(a):
            return np.allclose(a.astype(float), b.astype(float), rtol=2e-3, atol=1e-5, equal_nan=True)
        return np.array_equal(a, b)

    return len(ours) == len(theirs) and all(map(same, map(from_text, ours), map(from_text, theirs)))
