"""One way in which a run went wrong. Reports and journals store these field by field."""

from __future__ import annotations

import math
from dataclasses import dataclass

from reducer.base.enums import StrEnum


class Kind(StrEnum):
    CRASH = "crash"
    ERROR = "error"
    NAN = "nan"
    MISMATCH = "mismatch"
    HANG = "hang"
    CHECK = "check"  # The user's command or function says so.


class Stage(StrEnum):
    WORKER = "worker"  # Our own code, whose errors are ours.
    PARSE = "parse"
    BUILD = "build"
    RUN = "run"


class Wrong(StrEnum):
    """The codes of a mismatch, and of NaN."""

    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    FINITE_ON_REFERENCE = "reference"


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
    finite_in: int = 0  # For NaN that the reference gives too: ONNX's number for a wider type in which it does not.
    rms: float = 0.0  # The error's root mean square, or 0 if it is not known,
    scale: float = 0.0  # and that of the expected output.
    metric: str = ""  # If the output misses one, that decides, and the figures above only describe it.
    score: float = 0.0

    @property
    def spread(self) -> float:
        return self.rms / self.scale if self.rms and self.scale else math.inf


@dataclass(frozen=True)
class Failure:
    kind: Kind
    stage: Stage
    code: str = ""  # A signal, an error code, an exit status, or a member of `Wrong`.
    number: int | None = None  # The code as a number, for --fail-code.
    message: str = ""
    frames: tuple[str, ...] = ()
    difference: Difference | None = None
    log: str = ""

    @property
    def in_outputs(self) -> bool:
        """Whether it takes a look at the outputs to see it."""
        return self.kind in (Kind.NAN, Kind.MISMATCH)

    @property
    def stops_the_run(self) -> bool:
        return self.kind in (Kind.ERROR, Kind.CRASH)

    @property
    def wrong_values(self) -> bool:
        return self.kind is Kind.MISMATCH and self.code == Wrong.VALUES

    @property
    def by_signal(self) -> bool:
        return self.code.startswith("SIG")
