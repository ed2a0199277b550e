"""Run one generated model, and get a second opinion before calling it a failure."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.base.enums import StrEnum
from reducer.base.failure import Failure, Kind
from reducer.cause.wrong import within_one_step
from reducer.graph.case import Case
from reducer.graph.profile import guessed_profiles
from reducer.jobs.fuzz.identity import Bug
from reducer.oracle import rounding, tools
from reducer.oracle.evidence import RoundingVerdict
from reducer.oracle.trace import Tracer, at_extent
from reducer.oracle.verdict import log_check
from reducer.search.optimisers import disabling
from reducer.subjects.runs import RunOptions, run_case
from reducer.subjects.subject import Subject

_SLOW_FACTOR = 4


class Tally(StrEnum):
    """What became of a generated model. The index counts them by these values."""

    PASSED = "passed"
    REFUSED = "unsupported"
    INVALID = "no second opinion"
    ROUNDING = "rounding"
    KNOWN = "known"
    FAILED = "failed"
    NOT_REPRODUCED = "not reproduced"
    NEW = "new"


@dataclass(frozen=True)
class Trial:
    outcome: Tally
    case: Case
    failure: Failure | None = None


class Judge:
    def __init__(self, subject: Subject, tracer: Tracer, timeout: float) -> None:
        assert subject.runtime
        self._subject = subject
        self._runtime = subject.runtime
        self._tracer = tracer
        self._options = RunOptions(timeout)

    def loads(self, case: Case) -> bool:
        """Whether it gets through the runtime's first stage without a refusal."""
        seen = self.subject().observe(case, replace(self._options, until=self._runtime.backend.first_stage))
        return not any(map(self._subject.messages.is_refusal, seen.failures))

    def subject(self) -> Subject:
        """A subject settles on one reference, and here each model may need another."""
        return self._subject.renewed()

    def run(self, case: Case, known: list[Bug]) -> Trial:
        subject, options = self.subject(), self._options
        case = self._with_profile(case)
        seen = subject.observe(case, options)
        if seen.failures and seen.failures[0].kind is Kind.HANG:
            seen = subject.observe(case, replace(options, timeout=_SLOW_FACTOR * options.timeout))
        log_check("a generated model", case, "fails" if seen.failures else "passes", seen)
        if not seen.failures:
            return Trial(Tally.INVALID if seen.invalid else Tally.PASSED, case)
        failure = seen.failures[0]
        if subject.messages.is_refusal(failure):
            return Trial(Tally.REFUSED, case)
        if not self.is_sound(subject, case, failure):
            return Trial(Tally.INVALID, case)
        if failure.difference and failure.wrong_values:
            evidence = rounding.weigh(subject, self._tracer, case, failure.difference, options, thorough=True)
            if evidence.verdict is not RoundingVerdict.WRONG or within_one_step(case, failure):
                return Trial(Tally.ROUNDING, case)
        return Trial(Tally.KNOWN if self.known_as(case, failure, known) else Tally.FAILED, case, failure)

    def known_as(self, case: Case, failure: Failure, known: list[Bug]) -> Bug | None:
        for bug in (
            bug
            for bug in known
            if bug.explains(failure, case) or (bug.optimisers and bug.failure.difference and failure.difference)
        ):
            if (
                not bug.optimisers
                or not self.subject()
                .observe(disabling(self._runtime, case, sorted(bug.optimisers)), self._options)
                .failures
            ):
                return bug
        return None

    def is_sound(self, subject: Subject, case: Case, failure: Failure) -> bool:
        """The checker accepts it, and a reference computes finite results.

        An error that the same package gives unoptimised too is more likely the model's than the runtime's.
        """
        if tools.checks_passed(self._tracer.executor, case) != 2:
            return False
        expected = subject.expected(case, self._options)
        if expected is None:
            return not subject.references
        preferred = self._tracer.references[:1]
        shares_kernels = any(map(self._runtime.is_related, preferred))
        if expected.runtime.backend.rounds_every_step and shares_kernels and failure.kind is not Kind.CRASH:
            return False
        return expected.finite

    def _with_profile(self, case: Case) -> Case:
        """A range of shapes for a runtime that builds for one, if the model takes both its ends."""
        if not self._runtime.backend.takes_profiles or not case.dynamic or not self._tracer.references:
            return case
        profiles, executor = guessed_profiles(case, from_one=False), self._tracer.executor
        larger = {
            name: self._tracer.store.put(at_extent(case, name, profile.max)) for name, profile in profiles.items()
        }
        run = run_case(
            executor, self._tracer.references[0], case.replace(feeds={**case.feeds, **larger}), self._options
        )
        return case.replace(profiles=profiles) if run.executed else case
