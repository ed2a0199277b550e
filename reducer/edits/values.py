"""Replace the user's weights and inputs by values of our own, or erase all but the elements that matter."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from reducer.edits.draft import Draft, Slot
from reducer.graph.case import Case, Origin
from reducer.graph.facts import Candidate
from reducer.graph.roles import describes
from reducer.graph.tensor import FLOATS, Array, Tensor

# Simplest first. The last three take a magnitude from the original, to one significant digit.
STYLES = ("ones", "zeros", "small integers", "extreme", "scaled integers", "noise")
GENERATED = "generated"  # An input that was ours from the start.
SIEVED = "sieved"
# A tensor that is filled with one of these tells nothing about a model.
_GELU = (2**0.5, 2**-0.5, (2 / math.pi) ** 0.5, 0.044715, 1.702)
_EVERYDAY = np.array([*range(9), *_GELU, 0.5, 0.25, 0.125, 127, 128, 255, *(10.0**-n for n in range(1, 13)), np.inf])


@dataclass(frozen=True)
class Replace:
    name: str
    style: str
    seed: int = 0

    @classmethod
    def apply(cls, edits: Sequence[Replace], base: Candidate) -> Candidate | None:
        draft, origins, chosen = Draft(base.case), dict(base.case.origins), {edit.name: edit for edit in edits}
        for slot in draft.slots():
            if edit := chosen.get(slot.name):
                old = slot.tensor.array()
                new = invent(old, edit.style, np.random.default_rng([edit.seed, zlib.crc32(slot.name.encode())]))
                if new is not None and not (old.size <= 2 and np.array_equal(new, old)):
                    slot.set(base.facts.store.put(new))
                    origins[slot.name] = Origin(edit.style)
        case = draft.case(origins=origins)
        return Candidate(case, base.facts.renewed(case))


def invent(old: Array, style: str, rng: np.random.Generator) -> Array | None:
    """A value of the same type and shape, or None if the style does not suit the type."""
    if old.dtype.kind in "OUS":
        words = {"ones": ["a"], "small integers": ["a", "b", "c"]}.get(style)
        return np.array(rng.choice(words, old.shape), object) if words else None
    if style in ("ones", "zeros"):
        return np.full(old.shape, style == "ones").astype(old.dtype)
    if old.dtype.kind == "b":
        return np.asarray(rng.integers(0, 2, old.shape), bool) if style in ("small integers", "noise") else None
    sample = np.real(old.ravel()[:: max(1, old.size >> 20)]).astype(np.float64)
    sample = np.clip(sample[np.isfinite(sample)], -1e150, 1e150)
    if not sample.size:
        return None
    low, high, spread = sample.min(), sample.max(), float(np.sqrt(np.square(sample).mean()))
    signs = [1] if low >= 0 else [-1] if high <= 0 else [-1, 1]
    small = rng.integers(1, 5, old.shape, np.int8) * rng.choice(np.array(signs, np.int8), old.shape)
    if style == "small integers":
        new = small
    elif style == "extreme":
        new = np.full(old.shape, _one_digit(max(low, high, key=abs), math.ceil))
        if np.isin(new.flat[0], sample):
            return None
    elif style == "scaled integers":
        new = small * _one_digit(spread / 2, round)
    else:
        new = _one_digit(sample.mean(), round) + _one_digit(sample.std(), round) * rng.standard_normal(old.shape)
        new = np.abs(new) if low >= 0 else new
    with np.errstate(all="ignore"):
        if "int" in old.dtype.name:  # Narrow ones too, which are of no kind that numpy knows.
            # In doubles: numpy would round int8 in float16, which the bounds overflow.
            new = np.clip(
                np.rint(np.asarray(new, np.float64)), _one_digit(low, math.floor), _one_digit(high, math.floor)
            )
        new = np.asarray(new).astype(old.dtype)
        return new if np.isfinite(new.astype(np.complex128 if new.dtype.kind == "c" else float)).all() else None


def _one_digit(number: float, rounding: Callable[[float], int]) -> float:
    if not number:
        return 0.0
    unit = 10.0 ** math.floor(math.log10(abs(number)))
    return math.copysign(rounding(abs(number) / unit) * unit, number)


@dataclass(frozen=True)
class Erase:
    """Fill a run of a tensor's elements, counted in row-major order."""

    name: str
    start: int
    stop: int
    fill: int
    among: int

    @classmethod
    def apply(cls, edits: Sequence[Erase], base: Candidate) -> Candidate | None:
        draft, origins = Draft(base.case), dict(base.case.origins)
        for slot in draft.slots():
            if mine := [edit for edit in edits if edit.name == slot.name]:
                array = slot.tensor.array().copy()
                for edit in mine:
                    array.reshape(-1)[edit.start : edit.stop] = edit.fill
                slot.set(base.facts.store.put(array))
                origins[slot.name] = Origin(f"{SIEVED} {mine[0].fill}", mine[0].among)
        case = draft.case(origins=origins)
        return Candidate(case, base.facts.renewed(case))


def data_slots(case: Case) -> list[Slot]:
    """The values that are neither part of the structure nor everyday constants."""
    if "data slots" not in case.memo:
        slots = Draft(case).slots()
        case.memo["data slots"] = [s for s in slots if not (describes(case, s.name, s.tensor) or _everyday(s.tensor))]
    return list(case.memo["data slots"])


def original_slots(case: Case) -> list[Slot]:
    """Those that hold the user's values, or values computed from them."""
    return [s for s in data_slots(case) if case.origins.get(s.name, Origin(SIEVED)).style.startswith(SIEVED)]


def fill_of(case: Case, name: str) -> int | None:
    """What the erased elements of a tensor hold, if any were erased."""
    style = case.origins.get(name, Origin("")).style
    return int(style.split()[1]) if style.startswith(SIEVED) else None


def _everyday(tensor: Tensor) -> bool:
    if not math.prod(tensor.shape):
        return True
    if tensor.dtype == TensorProto.STRING:
        return False
    try:
        first = next(tensor.pieces())[:1]
    except (ValueError, TypeError, KeyError):  # A malformed tensor, which may be the bug.
        return False
    known = _EVERYDAY if tensor.dtype in FLOATS else _EVERYDAY[np.isin(_EVERYDAY, range(256))]
    with np.errstate(all="ignore"):
        usual = (abs(first) == known.astype(first.dtype)).any()
    return bool(usual) and all((piece == first[0]).all() for piece in tensor.pieces())
