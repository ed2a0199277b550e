"""Runs of the original model, each remembered for a resumed job."""

from __future__ import annotations

import re

from reducer.base.failure import Failure, Kind, Stage
from reducer.graph.case import Case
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


class OriginalRuns:
    def __init__(self, session: Session, cache: Cache, case: Case) -> None:
        settings = session.settings
        self.session = session
        self.cache = cache
        self._first = True
        self.timeout = settings.timeout or default_timeout(case, session.subject.runtime)
        patterns = [re.compile(pattern) for pattern in settings.fail_regex]
        self.demands = Filter(settings.kind, patterns, settings.fail_code, settings.ignore_fail_code)

    def observe(
        self, case: Case, attempt: int = 0, until: Stage | None = None, what: str = "the original"
    ) -> Observation:
        subject = self.session.subject
        key = f"first {case.key} {attempt} {bool(subject.references)}"
        key = f"{key} {until}" if until else key
        if known := self.cache.get(key):
            subject.references = [Runtime.parse(text) for text in known["references"]]
            return Observation.from_json(known["observation"])
        compare = self.session.settings.kind in (None, Kind.NAN, Kind.MISMATCH)
        # The first build has nothing to reuse, and leaves what it measures to the search.
        reuse, self._first = self._first or until is not None, False
        seen = subject.observe(
            case, RunOptions(self.timeout, until or self.session.settings.last_stage, compare, reuse=reuse)
        )
        log_check(what, case, "fails" if seen.failures else "cannot tell" if seen.obstacle else "passes", seen)
        if not seen.inconclusive:
            self.cache.put(key, {"observation": seen.to_json(), "references": list(map(str, subject.references))})
        return seen

    def until_it_fails(self, case: Case, seen: Observation) -> tuple[Observation, Failure | None, int]:
        """A model that passes once may fail the next time. Also returns the number of runs."""
        attempts, spent, repeat = 1, seen.seconds, self.session.settings.repeat
        least = _QUICK_RETRY_SECONDS if self.session.subject.runtime else _RETRY_SECONDS
        budget = min(max(least, 3 * seen.seconds), _RETRY_SECONDS)
        while not (self.demands.select(seen) or seen.obstacle):
            affordable = (
                attempts < min(STEADY_RUNS, self.session.subject.most_repeats) and spent + seen.seconds < budget
            )
            if not (attempts < repeat if repeat else affordable):
                break
            seen = self.observe(case, attempts)
            attempts, spent = attempts + 1, spent + seen.seconds
        return seen, self.demands.select(seen), attempts
