"""Turn observations into verdicts, and remember them."""

from __future__ import annotations

import math
import threading
from collections import deque
from dataclasses import dataclass, replace

from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.judge.judge import Judge
from reducer.oracle.guard import Cache, Guard, KeptCause
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import Verdict, log_check
from reducer.sandbox.reply import mentions_memory
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.tracing.trace import ReferenceRunner

_MOST_SIDE_FINDINGS = 10
_TIMEOUT_FACTOR = 20
_SECOND_LOOK, _SECOND_LOOK_RUNS = 2000, 2  # The number of the first run, and the count of runs.


@dataclass
class SideFinding:
    signature: Signature
    case: Case  # The smallest that showed it.


class Oracle:
    """Thread-safe. Runs of one case are numbered, so that a resumed search finds each of them again."""

    def __init__(
        self,
        judge: Judge,
        signature: Signature,
        options: RunOptions,
        runner: ReferenceRunner,
        cache: Cache,
        cause: KeptCause | None = None,
    ) -> None:
        self.judge, self.subject = judge, judge.subject
        self.signature = signature
        self.options = options
        self.repeats = 1  # Runs that must all pass before a candidate is said to pass.
        self.least_timeout = math.inf  # The timeout shrinks with the best case's time, down to this.
        self.checks = 0
        self.spent = 0.0  # Seconds, in those checks.
        self.side_findings: list[SideFinding] = []
        self.runner = runner
        self.guard = Guard(runner, cache, cause)
        self.cache = cache
        self._latest: dict[str, Observation] = {}
        self._shown: dict[str, Failure] = {}
        self._recent: deque[float] = deque([0.0], maxlen=4)
        self._lock = threading.Lock()

    @property
    def slowest_lately(self) -> float:
        return max(self._recent.copy())

    def verification(self, timeout: float) -> tuple[RunOptions, int]:
        """The options and the number of attempts for a final verdict, which uses new processes and no shortcut."""
        return replace(self.options.without_shortcuts, fresh=True, timeout=timeout), 2 * self.repeats - 1

    def verify(self, case: Case, timeout: float) -> Failure | None:
        """The final verdict, which is never remembered."""
        options, attempts = self.verification(timeout)
        for _ in range(attempts):
            seen = self.judge.observe(case, options)
            log_check("verify the files", case, self.verdict(seen, case), seen)
            if failure := self.signature.find(seen, case):
                return failure
            self.subject.restart()
        return None

    def seconds(self, case: Case) -> float:
        """How long the case's last run took."""
        return self._latest[case.key].seconds if case.key in self._latest else math.inf

    def check(self, candidate: Candidate, parent: Candidate, cancel: threading.Event) -> Verdict:
        case, guard = candidate.case, self.guard
        timeout = min(self.options.timeout, max(self.least_timeout, _TIMEOUT_FACTOR * self.seconds(parent.case)))
        altered = candidate.facts is not parent.facts and candidate.facts.altered
        asked_last = self.subject.needs_sound_models
        if (asked_last or altered) and not guard.is_valid(case, parent.case):
            return self._not_valid(case, parent.case)
        may_not_end = self.options.until is Stage.RUN and "Loop" in case.ops  # The reference has a shorter timeout.
        if (asked_last or may_not_end) and altered and not guard.runs_as_well(case, parent.case, timeout):
            return Verdict.INVALID
        for number in range(self.repeats):
            observation = self.observe(case, number, cancel, timeout)
            verdict = self.verdict(observation, case)
            if verdict not in (Verdict.PASSES, Verdict.DIFFERENT):
                break
        if verdict is not Verdict.PASSES and not guard.is_valid(case, parent.case):
            return self._not_valid(case, parent.case)
        if found := self.signature.find(observation, case):
            self._shown[case.key] = replace(found, log="")
            before = self._shown.get(parent.case.key, self.signature.failure)
            if altered and not guard.allows_values(case, found, parent.case, before, self.options.timeout):
                return Verdict.INVALID
            if not self._keeps_cost(candidate, found, parent, before, cancel):
                return Verdict.PASSES
            if not guard.keeps_cause(case, found):
                if not (altered or guard.keeps_invalid):  # A cut may have trusted a false declaration.
                    self._keep(found, case)
                return Verdict.DIFFERENT
        elif verdict is Verdict.INCONCLUSIVE and altered and not guard.runs_as_well(case, parent.case, timeout):
            return Verdict.INVALID  # Such as a Loop that now never ends.
        elif verdict is Verdict.DIFFERENT:
            self._note(observation, case, parent.case if altered else None)
        return verdict

    def _keeps_cost(
        self, candidate: Candidate, found: Failure, parent: Candidate, before: Failure, cancel: threading.Event
    ) -> bool:
        """One disturbed measurement of the parent must not keep a node that plays no part."""
        first = self.signature.failure
        if self.guard.keeps_cost(candidate, found, parent, before, first):
            return True
        if candidate.case.size.nodes >= parent.case.size.nodes:
            return False
        again = self.signature.find(self.observe(parent.case, _SECOND_LOOK, cancel), parent.case)
        return again is not None and self.guard.keeps_cost(candidate, found, parent, again, first)

    def observe(
        self, case: Case, number: int, cancel: threading.Event | None = None, timeout: float | None = None
    ) -> Observation:
        options = replace(self.options, cancel=cancel or threading.Event(), timeout=timeout or self.options.timeout)
        shortcuts = filter(None, [options.reuse, dict(options.cheaper), options.unwrapped])
        way = " ".join(map(str, [number, options.until, options.compare, options.fresh, *shortcuts]))
        # What is not executed cannot depend on the inputs' values.
        executed = self.subject.reads_values(options.until)
        key = f"run {case.key if executed else case.build_key} {way}"
        if known := self.cache.get(key) or self.cache.get(f"run {case.key} {way}"):
            observation = Observation.from_json(known)
        else:
            observation = (self._observe_unwrapped if options.unwrapped else self.judge.observe)(case, options)
            with self._lock:
                self.checks += 1
                self.spent += observation.seconds
            if self.verdict(observation, case) is not Verdict.INCONCLUSIVE:
                self.cache.put(key, observation.to_json())
        self._latest[case.key] = replace(observation, failures=())
        self._recent.append(observation.seconds)
        return observation

    def log(self, what: str, case: Case, verdict: Verdict) -> None:
        log_check(what, case, verdict, self._latest.get(case.key))

    def verdict(self, observation: Observation, case: Case) -> Verdict:
        if self.signature.find(observation, case):
            return Verdict.SAME
        if observation.invalid:
            return Verdict.INVALID
        if observation.inconclusive or any(_ran_short(failure) for failure in observation.failures):
            return Verdict.INCONCLUSIVE
        return Verdict.DIFFERENT if observation.failures else Verdict.PASSES

    def follow_usual_failure(self, case: Case) -> bool:
        """If the case always fails, but seldom as it first did, follow the usual failure from now on."""
        runs = [self.observe(case, _SECOND_LOOK + number) for number in range(_SECOND_LOOK_RUNS)]
        first = self.signature.demands.select(runs[0])
        if first is None or not first.stops_the_run or any(self.signature.find(seen, case) for seen in runs):
            return False
        usual = Signature.of(first, case, self.subject.messages, self.signature.demands, self.signature.significant)
        if first.stage is not self.options.until or not all(usual.find(seen, case) for seen in runs):
            return False
        self.signature = usual
        self.side_findings = [f for f in self.side_findings if not usual.matches(f.signature.failure, f.case)]
        return True

    def _observe_unwrapped(self, case: Case, options: RunOptions) -> Observation:
        """Run the case on the wrapped runtime. Other failures there are dropped, since the wrapper may lack them."""
        found = self.subject.unwrapped(case)
        assert found and options.unwrapped
        inner, translated = found
        seen = replace(self.judge, subject=inner).observe(translated, replace(options, until=options.unwrapped))
        restated = map(self.signature.restated, seen.failures)
        return replace(seen, failures=tuple(f for f in restated if self.signature.matches(f, case) or _ran_short(f)))

    def _not_valid(self, case: Case, parent: Case) -> Verdict:
        return Verdict.INVALID if self.guard.knows_validity(case, parent) else Verdict.INCONCLUSIVE

    def _note(self, observation: Observation, case: Case, altered_from: Case | None) -> None:
        """Record a different failure as a side finding, unless our own edit may have caused it."""
        compares = self.signature.failure.in_outputs
        # A failure of the first one's kind is here only a mismatch that is too small to count.
        failure = next(
            (f for f in observation.failures if (not compares or not f.wrong_values) and f.code != Wrong.DECLARATION),
            None,
        )
        if failure is None or (altered_from and not self.guard.runs_as_well(case, altered_from)):
            return
        self._keep(failure, case)

    def _keep(self, failure: Failure, case: Case) -> None:
        if case.earlier or (case.original and failure.in_outputs):  # A side finding holds only one run of one model.
            return
        with self._lock:
            known = next((f for f in self.side_findings if f.signature.matches(failure, case)), None)
            if known is None and len(self.side_findings) < _MOST_SIDE_FINDINGS:
                self.side_findings.append(
                    SideFinding(Signature.of(failure, case, self.subject.messages, significant=False), case)
                )
            elif known and case.size < known.case.size:
                known.case = case


def _ran_short(failure: Failure) -> bool:
    """Whether it only ran out of time or memory."""
    return failure.kind is Kind.HANG or (failure.stops_the_run and mentions_memory(failure.code + failure.message))
