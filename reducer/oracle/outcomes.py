"""What becomes of the failure in a case that was changed for another purpose than to shrink it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.base.enums import StrEnum
from reducer.base.failure import Stage
from reducer.base.units import shortened
from reducer.graph.case import Case
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import log_check
from reducer.subjects.observation import Observation


class Result(StrEnum):
    PASSES = "passes"
    SAME = "same failure"
    DIFFERENT = "different failure"
    UNKNOWN = "cannot tell"
    TOO_OLD = "cannot load this opset"
    NOT_INSTALLABLE = "cannot be installed"


@dataclass(frozen=True)
class Outcome:
    result: Result
    detail: str = ""

    @property
    def passes(self) -> bool:
        return self.result is Result.PASSES

    def __str__(self) -> str:
        return f"{self.result}: {self.detail}" if self.detail else str(self.result)


def outcome_of(oracle: Oracle, case: Case, what: str, fresh: bool = False, keeps_engine: bool = False) -> Outcome:
    """Run it to the end, as often as a flaky failure demands."""
    options = replace(oracle.options.without_shortcuts, until=Stage.RUN, compare=True, fresh=fresh)
    for number in range(oracle.repeats):  # A flaky failure may lie in the build, so each repeat has its own.
        seen = oracle.judge.observe(case, replace(options, keeps_engine=keeps_engine and not number))
        outcome = outcome_in(seen, oracle.signature, case)
        log_check(what, case, outcome.result, seen)
        if not outcome.passes:
            break
    return outcome


def outcome_in(seen: Observation, signature: Signature, case: Case) -> Outcome:
    if replace(signature, significant=False).find(seen, case):
        return Outcome(Result.SAME)
    if seen.failures:
        return Outcome(Result.DIFFERENT, Signature.of(seen.failures[0], case, signature.messages).brief)
    return Outcome(Result.UNKNOWN, shortened(seen.obstacle, 160)) if seen.obstacle else Outcome(Result.PASSES)
