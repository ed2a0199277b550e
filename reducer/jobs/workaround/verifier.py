"""Whether a changed model works, and computes what the user's does."""

from __future__ import annotations

from functools import cached_property

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Wrong
from reducer.base.progress import Progress
from reducer.graph.case import Case
from reducer.jobs.workaround.report import Attempt
from reducer.judge.allowance import in_float32
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import Outcome, Result, outcome_of
from reducer.sandbox.worker.protocol import CANNOT_RUN
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions

_TIMED_RUNS = 7


class Verifier:
    def __init__(self, oracle: Oracle, original: Case, progress: Progress) -> None:
        self.oracle = oracle  # Of the failure that is being cured.
        self.tried: list[Attempt] = []
        self._original = original
        self._subject = oracle.subject
        self._progress = progress
        self._outcomes: dict[tuple[Oracle, str], Outcome] = {}

    def attempt(self, label: str, case: Case | None) -> Outcome:
        if case:
            self.note(label, str(self.judge(case)))
        return self.judge(case)

    def note(self, change: str, outcome: str) -> None:
        if (entry := Attempt(change=change, outcome=outcome)) not in self.tried:
            self.tried.append(entry)

    def judge(self, case: Case | None, fresh: bool = False) -> Outcome:
        """It must not fail in any way, and must give the outputs that the original gives on the reference."""
        if case is None:
            return Outcome(Result.UNKNOWN, "it is not a valid model")
        key = (self.oracle, case.key)
        if fresh or key not in self._outcomes:
            try:
                outcome = outcome_of(self.oracle, case, "the whole model, changed", fresh)
            except ReducerError as error:  # An option that this release lacks.
                outcome = Outcome(Result.UNKNOWN, str(error))
            if outcome.passes and self.expected:
                run = (
                    None if self._subject.tool else self._run(case)
                )  # A tool's output has been judged against this case.
                outcome = self._compared(case, run if run and run.executed else self._on_reference(case))
            self._outcomes[key] = outcome
            self._progress.checked(len(self._outcomes))
        return self._outcomes[key]

    def is_faithful(self, label: str, case: Case) -> bool:
        """For a model that may still fail: it is valid, and matches the original on the reference."""
        if not self.oracle.guard.is_valid(case, self._original):
            outcome = self.judge(None)
        else:
            outcome = self._compared(case, self._on_reference(case)) if self.expected else Outcome(Result.PASSES)
        if not outcome.passes:
            self.note(label, str(outcome))
        return outcome.passes

    def start_from(self, repair: Case) -> None:
        """No reference may run an invalid model, and its repair has the same nodes."""
        if self.expected is None:
            self._original, self.expected = repair, self._on_reference(repair)

    @cached_property
    def expected(self) -> Run | None:
        """The truth."""
        return self._on_reference(self._original.original or self._original)

    def time(self, case: Case) -> float | None:
        run = self._run(case, _TIMED_RUNS)
        return run.reply.result.get("run_seconds") if run else None

    def _compared(self, case: Case, run: Run | None) -> Outcome:
        if run is None or self.expected is None:
            return Outcome(Result.UNKNOWN, "the reference cannot run it")
        comparison = self.oracle.judge.compare(case, run, self.expected, self._original.original or self._original)
        if found := [each for each in comparison.failures if each.code != Wrong.DECLARATION and not _is_shared(each)]:
            return Outcome(Result.DIFFERENT, f"other outputs than the original: {found[0].message}")
        return Outcome(Result.PASSES)

    def _on_reference(self, case: Case) -> Run | None:
        runner = self.oracle.runner
        trusted = [*self._subject.references, *runner.references]
        return references.first_outputs(
            runner.executor, trusted, in_float32(case, runner.store), RunOptions(runner.timeout)
        )

    def _run(self, case: Case, runs: int = 1) -> Run | None:
        if CANNOT_RUN in self._subject.versions():
            return None
        return self._subject.run(case, RunOptions(self.oracle.options.timeout * runs, runs=runs))


def _is_shared(failure: Failure) -> bool:
    """Whether it is NaN that the user's model gives on the reference too."""
    return bool(failure.difference and failure.difference.finite_in)
