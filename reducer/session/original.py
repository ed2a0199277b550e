"""Runs of the user's model, each remembered for a resumed job."""

from __future__ import annotations

import re
from dataclasses import dataclass

from reducer.base.failure import Failure, Stage
from reducer.graph.case import Case
from reducer.inputs.generate import Recipe
from reducer.judge.judge import Judge
from reducer.oracle.guard import Cache
from reducer.oracle.signature import Filter
from reducer.oracle.verdict import log_check
from reducer.search.rate import STEADY_RUNS
from reducer.session.session import Session, default_timeout
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime

# A model that passes is run again for this long, or for three times its first run if that lies between.
_QUICK_RETRY_SECONDS, _RETRY_SECONDS = 1.0, 20.0
_CHEAP_SECONDS = 0.2


@dataclass(frozen=True)
class Attempt:
    judge: Judge
    case: Case
    seen: Observation
    failure: Failure | None  # Of the kind that the user asked for.
    count: int = 1  # Runs that it took.

    @property
    def is_shared_nan(self) -> bool:
        """Whether the reference fails in the same way, so that its kernel may be the one at fault."""
        return bool(self.failure and self.failure.difference and self.failure.difference.finite_in)


class OriginalRuns:
    def __init__(self, session: Session, cache: Cache, case: Case) -> None:
        settings = session.settings
        self.session = session
        self.cache = cache
        self._first = True
        self.timeout = settings.timeout or default_timeout(case, session.subject.runtime)
        self.judge = session.judge(self.timeout, case)  # It settles on the first reference that runs the model.
        self.recipe = Recipe()  # Of the generated inputs that the model takes.
        patterns = [re.compile(pattern) for pattern in settings.fail_regex]
        self.demands = Filter(settings.kind, patterns, settings.fail_code, settings.ignore_fail_code)

    def observe(
        self, case: Case, attempt: int = 0, until: Stage | None = None, what: str = "the original", settles: bool = True
    ) -> Observation:
        key = f"first {case.key} {attempt} {bool(self.judge.subject.references)}"
        # The first build has nothing to reuse, and leaves what it measures to the search.
        reuse, self._first = self._first or until is not None, False
        seen = self._observe(self.judge, case, f"{key} {until}" if until else key, what, until, reuse)
        if seen.reference and settles:
            self.judge = self.judge.settled_on(Runtime.parse(seen.reference))
        return seen

    def attempt(self, judge: Judge, case: Case, what: str) -> Attempt:
        """By another judge than the usual one. `what` names it."""
        seen = self._observe(judge, case, f"{what} {case.key}", what)
        return Attempt(judge, case, seen, self.demands.select(seen))

    @property
    def is_runtime_named(self) -> bool:
        """Whether the user chose what runs the model."""
        settings = self.session.settings
        return bool(settings.against if self.session.subject.tool else settings.runtime)

    @staticmethod
    def hides_rounding(attempt: Attempt) -> bool:
        """Whether the runtime may have computed the model's 16-bit floats in float32, as a CPU does."""
        runtime = attempt.judge.subject.executes_on
        return bool(attempt.seen.narrow and runtime and not runtime.backend.is_evaluator)

    def note_hidden_rounding(self, judge: Judge) -> None:
        name = judge.subject.executes_on and judge.subject.executes_on.name
        self.session.progress.note(
            f"it passes on {name}, which computes in wider floats than the model declares, and fails with the real "
            f"rounding of its types. To judge it on that runtime alone, add --runtime {name}"
        )

    def until_it_fails(self, case: Case, seen: Observation) -> Attempt:
        """A model that passes once may fail the next time."""
        subject, repeat = self.session.subject, self.session.settings.repeat
        attempts, spent = 1, seen.seconds
        budget = min(max(_QUICK_RETRY_SECONDS if subject.runtime else _RETRY_SECONDS, 3 * seen.seconds), _RETRY_SECONDS)
        if not repeat and spent + seen.seconds < budget and (count := self._steady_runs(case, seen)):
            return Attempt(self.judge, case, seen, None, 1 + count)
        while not (self.demands.select(seen) or seen.obstacle):
            affordable = attempts < min(STEADY_RUNS, subject.most_repeats) and spent + seen.seconds < budget
            if not (attempts < repeat if repeat else affordable):
                break
            seen = self.observe(case, attempts)
            attempts, spent = attempts + 1, spent + seen.seconds
        return Attempt(self.judge, case, seen, self.demands.select(seen), attempts)

    def _steady_runs(self, case: Case, seen: Observation) -> int:
        """Load it once more, and run it several times. Returns how many, or 0 unless each gives the first outputs."""
        subject, once = self.session.subject, seen.stages.get(Stage.RUN, 0.0)
        is_worth_it = seen.seconds * STEADY_RUNS > _CHEAP_SECONDS  # Otherwise each run may as well have its own load.
        if not (is_worth_it and subject.runs_in_order and seen.passed and seen.digests) or case.earlier:
            return 0
        count = max(min(STEADY_RUNS - 1, int(_CHEAP_SECONDS / (once or 1))), 1)
        again = subject.execute(case.after([case] * (count - 1)), RunOptions(self.timeout)).seen
        return count if again.passed and set(again.digests) == set(seen.digests) else 0

    def _observe(
        self, judge: Judge, case: Case, key: str, what: str, until: Stage | None = None, reuse: bool = False
    ) -> Observation:
        if known := self.cache.get(key):
            settled = known.get("references", ())  # Older journals hold the reference beside the observation.
            return Observation.from_json({"reference": settled[0] if len(settled) == 1 else "", **known["observation"]})
        settings = self.session.settings
        seen = judge.observe(
            case, RunOptions(self.timeout, until or settings.last_stage, settings.compares, reuse=reuse)
        )
        log_check(what, case, "fails" if seen.failures else "cannot tell" if seen.obstacle else "passes", seen)
        if not seen.inconclusive:
            self.cache.put(key, {"observation": seen.to_json()})
        return seen
