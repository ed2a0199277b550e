"""What one check of a case showed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from reducer.base.enums import StrEnum
from reducer.base.failure import Failure, Stage


@dataclass(frozen=True)
class OutputError:
    """Both figures are root mean squares, relative to the output's size."""

    name: str
    error: float
    allowed: float


class Omission(StrEnum):
    """Why something was not checked."""

    RANDOM = "random"
    NO_ARRAYS = "no arrays"
    NOT_FINITE = "not finite"
    OPTIONS = "options"  # The outputs mean nothing with the runtime's options.
    NO_REFERENCE = "no reference"
    NOT_RUN = "not run"
    NOT_MEASURED = "not measured"
    NO_METRIC = "no metric"
    NOT_RECORDED = "not recorded"
    UNUSED_RECORD = "unused record"
    SHARED_KERNELS = "shared kernels"
    LONE_DISSENT = "lone dissent"
    OTHER_SIZES = "other sizes"
    ONE_SIZE = "one size"
    ON_CPU = "on the CPU"
    ENCODER = "encoder"
    GENERATED_PROMPT = "generated prompt"
    LATER_STEPS = "later steps"


@dataclass(frozen=True)
class Unchecked:
    why: Omission
    names: tuple[str, ...] = ()  # Of outputs, dimensions or runtimes.
    reason: str = ""  # In a backend's or a runtime's words.


@dataclass(frozen=True)
class Observation:
    """Several outputs can fail at once, in several ways."""

    failures: tuple[Failure, ...] = ()
    inconclusive: str = ""  # Why nothing can be concluded. It may be different next time.
    invalid: str = ""  # Why the reference rejects the case.
    built_only: bool = False  # It is inconclusive only because nothing can be executed here.
    reference: str = ""  # The one that gave the truth, as `Runtime.parse` reads it.
    reference_not_finite: bool = False  # The truth holds NaN or Inf too.
    narrow: bool = False  # The model that ran has 16-bit floats.
    outputs: tuple[OutputError, ...] = ()  # Those that were compared, if all of them pass.
    unchecked: tuple[Unchecked, ...] = ()
    notes: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()  # Of each run's outputs, if it got to the end.
    seconds: float = 0.0
    stages: dict[Stage, float] = field(default_factory=dict)  # The subject's share of the seconds.

    @property
    def obstacle(self) -> str:
        """Why the case could not be judged. Where nothing can be executed, a model that builds counts as passing."""
        return self.invalid or ("" if self.built_only else self.inconclusive)

    @property
    def passed(self) -> bool:
        return not (self.failures or self.obstacle)

    def to_json(self) -> Any:
        return msgspec.to_builtins(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Observation:
        if "reference_not_finite" not in data:  # The first journals say this only in a note.
            said = any(note.startswith("the reference gives NaN") for note in data["notes"])
            data = {**data, "reference_not_finite": said}
        return msgspec.convert(data, cls)
