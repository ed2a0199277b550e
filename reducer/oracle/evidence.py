"""What was measured on a result, as the report stores it."""

from __future__ import annotations

from typing import TypedDict

from reducer.base.enums import StrEnum

FAILS_TOO = "fails too"  # How an outcome in `elsewhere` begins if that runtime stops as well. Stored reports hold it.


class CauseKind(StrEnum):
    BUG = "bug"
    UNSUPPORTED = "unsupported"
    INVALID_MODEL = "invalid-model"
    BAD_INPUT = "bad-input"
    OVERFLOW = "overflow"
    ROUNDING = "rounding"
    RESOURCES = "resources"
    UNKNOWN = "unknown"


class Cause(TypedDict):
    kind: CauseKind
    summary: str
    evidence: list[str]


class RoundingVerdict(StrEnum):
    WRONG = "wrong result"
    ROUNDING = "amplified rounding"
    UNDECIDED = "undecided"


class Rounding(TypedDict):
    verdict: RoundingVerdict
    evidence: str
    response: float | None
    float64: float | None


class WrongElement(TypedDict):
    index: list[int]
    actual: str
    expected: str


class Differences(TypedDict):
    strip: list[float]  # The share of wrong elements in each stretch of the output.
    worst: list[WrongElement]


class Findings(TypedDict, total=False):
    elsewhere: dict[str, str]
    on_cpu: list[str]
    differences: Differences | None
    rounding: Rounding


class Blocker(TypedDict):
    """The nodes of one operator that a runtime refuses."""

    op: str
    count: int
    message: str
