"""Turn observations into verdicts, and remember them."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from reducer.model.case import Case
from reducer.model.facts import Candidate
from reducer.oracle import tools
from reducer.oracle.runs import run_case
from reducer.oracle.signature import Filter, Signature
from reducer.oracle.trace import Tracer
from reducer.oracle.user_probes import FunctionProbe
from reducer.oracle.verdict import Failure, Observation, Probe, Question, Verdict
from reducer.sandbox.executor import mentions_memory

_MOST_SIDE_FINDINGS = 10


class Cache(Protocol):
    def get(self, key: str) -> Any: ...

    def put(self, key: str, value: Any) -> None: ...


@dataclass
class SideFinding:
    signature: Signature
    case: Case  # The smallest that showed it.


class Oracle:
    """Thread-safe. Runs of one case are numbered, so that a resumed search finds each of them again."""

    def __init__(self, probe: Probe, signature: Signature, question: Question, tracer: Tracer, cache: Cache) -> None:
        self.probe = probe
        self.signature = signature
        self.question = question
        self.repeats = 1  # Runs that must all pass before a candidate is said to pass.
        self.checks = 0
        self.side_findings: list[SideFinding] = []
        self._tracer = tracer
        self._cache = cache
        self._seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    @property
    def sandboxed(self) -> bool:
        return not isinstance(self.probe, FunctionProbe)

    def seconds(self, case: Case) -> float:
        """How long the case's last run took."""
        return self._seconds.get(case.key, math.inf)

    def judge(self, candidate: Candidate, parent: Candidate, cancel: threading.Event) -> Verdict:
        """A candidate must pass the checks that its parent passes, and may then show the failure."""
        case = candidate.case
        if self._validity(case) < self._validity(parent.case):
            return Verdict.INVALID
        revalued = candidate.facts is not parent.facts
        # The user's own check may be slow, and may not expect a model that cannot run, so it is asked last.
        if revalued and self.signature.failure.kind == "check" and not self._stays_sound(case, parent.case):
            return Verdict.INVALID
        verdict = Verdict.PASSES
        for number in range(self.repeats):
            verdict = self.verdict(self.observe(case, number, cancel), case)
            if verdict not in (Verdict.PASSES, Verdict.DIFFERENT):
                break
        if verdict is Verdict.SAME and revalued and not self._stays_sound(case, parent.case):
            return Verdict.INVALID
        return verdict

    def observe(self, case: Case, number: int, cancel: threading.Event | None = None) -> Observation:
        question = replace(self.question, cancel=cancel or threading.Event())
        key = f"run {case.key} {number} {question.until} {question.compare} {question.fresh}"
        if known := self._cache.get(key):
            observation = Observation.from_json(known)
        else:
            observation = self.probe.observe(case, question)
            with self._lock:
                self.checks += 1
            if self.verdict(observation, case) is not Verdict.INCONCLUSIVE:
                self._cache.put(key, observation.to_json())
        self._seconds[case.key] = observation.seconds
        return observation

    def verdict(self, observation: Observation, case: Case) -> Verdict:
        if self.signature.find(observation, case):
            return Verdict.SAME
        if observation.invalid:
            return Verdict.INVALID
        if observation.doubt or any(_ran_short(failure) for failure in observation.failures):
            return Verdict.INCONCLUSIVE
        # What is left of the original's kind is a mismatch too faint to count.
        others = [f for f in observation.failures if (f.kind, f.code) != ("mismatch", "values") or not self._compares]
        for failure in others[:1]:
            self._note(failure, case)
        return Verdict.DIFFERENT if observation.failures else Verdict.PASSES

    @property
    def _compares(self) -> bool:
        return self.signature.failure.kind in ("mismatch", "nan")

    def _note(self, failure: Failure, case: Case) -> None:
        with self._lock:
            known = next((f for f in self.side_findings if f.signature.matches(failure, case)), None)
            if known is None and len(self.side_findings) < _MOST_SIDE_FINDINGS:
                self.side_findings.append(SideFinding(Signature.of(failure, case, Filter(), plain=False), case))
            elif known and case.size < known.case.size:
                known.case = case

    def _validity(self, case: Case) -> int:
        return int(self._remember(f"valid {case.key}", lambda: tools.checks_passed(self._tracer.executor, case)))

    def _stays_sound(self, case: Case, parent: Case) -> bool:
        """An edit that changes values must not make a model that deserves to fail."""
        failure = self.signature.failure
        if failure.kind == "nan" and not failure.code:
            return False  # With no reference, a new NaN cannot be told from the old one.
        return self._compares or self._runs(case) or not self._runs(parent)

    def _runs(self, case: Case) -> bool:
        def attempt() -> bool:
            executor, question = self._tracer.executor, Question(self._tracer.timeout)
            specs = (spec for spec in list(self._tracer.references) if executor.works(spec))
            for run in (run_case(executor, spec, case, question) for spec in specs):
                # Another reference is asked only if this one could not load the model.
                if run.executed or run.reply.stage == "run":
                    return run.executed
            return False

        return bool(self._remember(f"runs {case.key}", attempt))

    def _remember(self, key: str, compute: Callable[[], object]) -> Any:
        if self._cache.get(key) is None:
            self._cache.put(key, compute())
        return self._cache.get(key)


def _ran_short(failure: Failure) -> bool:
    """Whether it only ran out of time or memory."""
    return failure.kind == "hang" or (failure.kind != "check" and mentions_memory(failure.code + failure.message))
