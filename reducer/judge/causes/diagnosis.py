"""What every experiment is given."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Stage, StepName
from reducer.graph.case import Case
from reducer.judge.evidence import Answer, Evidence, Reason, Rejects, Says
from reducer.judge.judge import Judge
from reducer.subjects import references
from reducer.subjects.observation import Observation
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import ReferenceRunner

# A model that is odd enough to trip an experiment must not cost the user the verdict or the repro.
EXPERIMENT_ERRORS = (ReducerError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError)
_VOTER_SECONDS = 20.0  # The last reference is plain Python.


class Chosen(enum.Flag):
    """What the user has chosen of the inputs. Nobody is blamed for what we generated."""

    NOTHING = 0
    VALUES = enum.auto()
    SHAPES = enum.auto()


@dataclass(frozen=True)
class Diagnosis:
    judge: Judge
    runtime: Runtime  # The one under test.
    case: Case
    failure: Failure
    timeout: float
    is_repro: bool = False  # So it is quick to build.
    chosen: Chosen = Chosen.VALUES | Chosen.SHAPES

    @property
    def runner(self) -> ReferenceRunner:
        return self.judge.runner

    @property
    def options(self) -> RunOptions:
        return RunOptions(self.timeout)

    @property
    def brief(self) -> RunOptions:
        return RunOptions(min(self.timeout, _VOTER_SECONDS))

    @property
    def said(self) -> Says:
        messages = self.runtime.backend.messages
        refusals = messages.refused(self.failure, self.failure.log)
        words = refusals[0].message if refusals else messages.cause(self.failure.message)
        return Says(self.runtime.portable.label, words or self.failure.code)

    def observe(self, case: Case) -> Observation:
        return self.judge.observe(case, self.options)

    def answer(
        self, reason: Reason, *evidence: Evidence | None, what: str = "", step: StepName | None = None
    ) -> Answer:
        """By default about the product under test, and its step."""
        found = [each for each in evidence if each]
        return Answer(reason, step or self.judge.subject.stopping_step(), found, self.runtime.backend.product, what)

    @cached_property
    def elsewhere(self) -> list[Run]:
        """The case on each reference, until one gives outputs."""
        others = [each for each in self.runner.references if each != self.runtime.for_case(self.case)]
        return list(references.attempts(self.runner.executor, others, self.case, self.brief))

    @property
    def runs_elsewhere(self) -> Run | None:
        return next((run for run in self.elsewhere if run.executed), None)

    def rejected_at(self, *stages: Stage) -> Run | None:
        stopped = (run for run in self.elsewhere if run.failure and run.failure.stops_the_run)
        return next((run for run in stopped if run.reply.stage in stages), None)


def rejection(run: Run) -> Rejects:
    return Rejects(str(run.runtime.portable), run.problem, loads=run.reply.stage is Stage.RUN)
