"""What became of one generated model."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.base.enums import StrEnum
from reducer.base.failure import Failure
from reducer.graph.case import Case
from reducer.judge.evidence import CauseKind
from reducer.subjects.runs import Run
from reducer.subjects.runtime import Runtime

# What our own code may raise for a model that is odd enough.
FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AssertionError)


class Tally(StrEnum):
    """The index counts models by these values."""

    PASSED = "passed"
    OUTVOTED = "reference outvoted"  # One reference differs, and another sides with the subject.
    REFUSED = "unsupported"
    RESOURCES = "resources"
    INVALID = "no second opinion"
    DISPUTED = "disputed"
    ROUNDING = "rounding"
    OVERFLOW = "overflow"
    KNOWN = "known"
    FAILED = "failed"  # It is yet to be reduced.
    NOT_REPRODUCED = "not reproduced"
    NOT_JUDGED = "not judged"  # Its pack took too long.
    NEW = "new"


OF_CAUSE = {
    CauseKind.BUG: Tally.FAILED,
    CauseKind.UNSUPPORTED: Tally.REFUSED,
    CauseKind.RESOURCES: Tally.RESOURCES,
    CauseKind.INVALID_MODEL: Tally.INVALID,
    CauseKind.BAD_INPUT: Tally.INVALID,
    CauseKind.OVERFLOW: Tally.OVERFLOW,
    CauseKind.ROUNDING: Tally.ROUNDING,
    CauseKind.UNKNOWN: Tally.DISPUTED,
}


@dataclass(frozen=True)
class Trial:
    outcome: Tally
    case: Case
    failure: Failure | None = None
    backers: tuple[Runtime, ...] = ()  # They agree with each other, and not with the subject. The best comes first.
    remark: str = ""  # Why it is no finding.
    run: Run | None = None  # The subject's, if its outputs are wrong.

    @property
    def passes(self) -> bool:
        return self.outcome in (Tally.PASSED, Tally.OUTVOTED)

    def fails_like(self, other: Trial) -> bool:
        ours, theirs = self.failure, other.failure
        if not (ours and theirs and self.outcome is other.outcome):
            return False
        # A wrong shape or NaN at one node may be wrong values at the end of the graph.
        return (ours.in_outputs and theirs.in_outputs) or (ours.kind, ours.stage) == (theirs.kind, theirs.stage)
