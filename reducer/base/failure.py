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
    SLOW = "slow"
    MEMORY = "memory"
    FALLBACK = "fallback"
    CHECK = "check"  # The user's command or function says so.


COSTS = (Kind.SLOW, Kind.MEMORY)
ONLY_WHEN_ASKED = (*COSTS, Kind.FALLBACK)


class Stage(StrEnum):
    WORKER = "worker"  # Our own code, whose errors are ours.
    TRANSFORM = "transform"  # A tool rewrites the model,
    VALIDATE = "validate"  # and onnx's checker reads its output.
    PARSE = "parse"
    BUILD = "build"
    RUN = "run"


class StepName(StrEnum):
    """Where a fault lies: in the model itself, or in one of the steps from its source to its outputs."""

    MODEL = "model"
    EXPORT = "export"
    OPTIMISE = "optimise"  # By the exporter's own optimiser.
    CONVERT = "convert"
    RUN = "run"


class Wrong(StrEnum):
    """The codes of a mismatch, and of NaN."""

    VALUES = "values"
    SHAPE = "shape"
    DTYPE = "dtype"
    DECLARATION = "declaration"  # The output is right, and the model declares another shape for it.
    FINITE_ON_REFERENCE = "reference"


@dataclass(frozen=True)
class Difference:
    """How one output departs from the reference, and the `np.allclose` arguments that show it."""

    output: str
    error: float = 0.0  # The largest absolute error among the wrong elements.
    severity: float = 0.0  # The largest error as a multiple of its tolerance.
    fraction: float = 1.0  # The share of wrong elements.
    stepped: bool = False  # It holds indices, classes or a mask, which are right or wrong.
    atol: float = 0.0
    rtol: float = 0.0
    all_finite: bool = False  # For NaN: the reference is finite everywhere, and not only where they differ.
    finite_in: int = 0  # For NaN that the reference gives too: ONNX's number for a wider type in which it does not.
    rms: float = 0.0  # The error's root mean square, or 0 if it is not known,
    scale: float = 0.0  # and that of the expected output.
    metric: str = ""  # If the output misses one, that decides, and the figures above only describe it.
    score: float = 0.0
    declared: tuple[int, ...] = ()  # For a false declaration: the shape that it promises for these inputs.

    @property
    def relative(self) -> float:
        """The largest error, relative to the element and to the output's size."""
        return self.severity * self.rtol if self.rtol else math.inf


@dataclass(frozen=True)
class Cost:
    """The seconds of one run, or the bytes of loading and running, on the runtime and on the reference."""

    actual: float
    expected: float
    ratio: float  # It fails above so many times the reference's figure,
    floor: float  # if the excess is also above this.
    release: str = ""  # The reference's, if it runs in another interpreter.
    borne_out: float | None = None  # The margin in the processor's time, for a run that computes and does not wait.

    @property
    def excess(self) -> float:
        return self.actual - self.expected

    @property
    def margin(self) -> float:
        """The excess, as a multiple of what is allowed."""
        margin = self.excess / max(self.floor, (self.ratio - 1) * self.expected)
        return margin if self.borne_out is None else min(margin, self.borne_out)


@dataclass(frozen=True)
class Failure:
    kind: Kind
    stage: Stage
    code: str = ""  # A signal, an error code, an exit status, an operator, or a member of `Wrong`.
    number: int | None = None  # The code as a number, for --fail-code.
    message: str = ""
    frames: tuple[str, ...] = ()
    difference: Difference | None = None
    log: str = ""
    cost: Cost | None = None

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

    @property
    def by_exception(self) -> bool:
        """Whether Windows ended the process."""
        return self.code.startswith(("STATUS_", "exception 0x"))
