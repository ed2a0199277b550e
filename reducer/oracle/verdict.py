"""What one run of a case showed, and what that means for the search."""

from __future__ import annotations

import enum
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from reducer.graph.case import Case


class Verdict(enum.Enum):
    SAME = "same failure"
    PASSES = "passes"
    DIFFERENT = "different failure"
    INVALID = "invalid candidate"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Difference:
    """How one output departs from the reference, and the `np.allclose` arguments that show it."""

    output: str
    error: float = 0.0  # The largest absolute error among the wrong elements.
    severity: float = 0.0  # The largest error as a multiple of its tolerance.
    fraction: float = 1.0  # The share of wrong elements.
    stepped: bool = False  # It follows a rounding or a comparison, which can turn noise into a whole step.
    atol: float = 0.0
    rtol: float = 0.0
    all_finite: bool = False  # For NaN: the reference is finite everywhere, and not only where they differ.


@dataclass(frozen=True)
class Failure:
    kind: str  # crash, error, nan, mismatch, hang; or check, for the user's command or function.
    stage: str
    code: str = ""  # A signal, an error code, an exit status, or what mismatches: values, shape or dtype.
    number: int | None = None  # The code as a number, for --fail-code.
    message: str = ""
    frames: tuple[str, ...] = ()
    difference: Difference | None = None
    log: str = ""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Failure:
        difference = data.get("difference") and Difference(**data["difference"])
        return cls(**{**data, "frames": tuple(data.get("frames", ())), "difference": difference})


@dataclass(frozen=True)
class Observation:
    """With no failure and no doubt, the case passed. Several outputs can fail at once, in several ways."""

    failures: tuple[Failure, ...] = ()
    doubt: str = ""  # Why nothing can be concluded. It may be different next time.
    invalid: str = ""  # Why the reference rejects the case.
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Observation:
        failures = tuple(map(Failure.from_json, data["failures"]))
        return cls(failures, data["doubt"], data["invalid"], tuple(data["notes"]), data["seconds"])


@dataclass(frozen=True)
class RunOptions:
    """How far to run a case."""

    timeout: float
    until: str = "run"
    compare: bool = True
    fresh: bool = False
    runs: int = 1  # More, to time it.
    cancel: threading.Event = field(default_factory=threading.Event)


class Probe(Protocol):
    """A way to run cases: a runtime, the user's command or the user's function."""

    def observe(self, case: Case, question: RunOptions) -> Observation: ...
