"""What every experiment is given, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Stage
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.oracle.evidence import Cause, CauseKind
from reducer.oracle.rounding import Evidence
from reducer.oracle.simulation import Simulation
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner, Trace

# A model that is odd enough to trip an experiment must not cost the user the verdict or the repro.
EXPERIMENT_ERRORS = (ReducerError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError)
_SECOND_OPINION_SECONDS = 20.0  # The last reference is plain Python.


@dataclass(frozen=True)
class Inquiry:
    subject: Subject
    runtime: Runtime
    runner: ReferenceRunner
    original: Case
    case: Case  # The repro, or the original again if there is none.
    failure: Failure  # As `case` shows it.
    timeout: float
    minimal: bool = False  # All that `case` holds is needed for the failure.
    weighed: Evidence | None = None  # Against rounding, if that has been done already.
    whole: Simulation | None = None  # Of the original's failure, if that is in its outputs.

    @property
    def options(self) -> RunOptions:
        return RunOptions(self.timeout)

    @property
    def brief(self) -> RunOptions:
        return RunOptions(min(self.timeout, _SECOND_OPINION_SECONDS))

    @cached_property
    def elsewhere(self) -> list[Run]:
        """The case on each reference, until one gives outputs."""
        others = [each for each in self.runner.references if each != self.runtime.for_case(self.case)]
        return list(references.attempts(self.runner.executor, others, self.case, self.brief))

    @cached_property
    def simulation(self) -> Simulation:
        """For a failure in the outputs."""
        if self.whole and self.case is self.original:
            return self.whole
        return Simulation.of(
            self.subject, self.runner, Candidate(self.case, Trace(self.runner, self.case)), self.failure
        )

    @property
    def runs_elsewhere(self) -> Run | None:
        return next((run for run in self.elsewhere if run.executed), None)

    def rejected_at(self, *stages: Stage) -> Run | None:
        return next(
            (
                run
                for run in self.elsewhere
                if run.failure and run.failure.stops_the_run and run.failure.stage in stages
            ),
            None,
        )


@dataclass(frozen=True)
class Answer:
    kind: CauseKind
    summary: str  # It goes into the zip, as the evidence does, so both speak of the repro alone.
    evidence: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)  # In the user's own names and numbers.
    has_workaround: bool = True  # False if it is known that `workaround` can find none.

    def record(self) -> Cause:
        return {"kind": self.kind, "summary": self.summary, "evidence": self.evidence}
