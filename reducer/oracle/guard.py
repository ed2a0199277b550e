"""Keep edits from making a model that deserves to fail, or that fails for another reason."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.oracle import rounding
from reducer.oracle.evidence import CauseKind, RoundingVerdict
from reducer.oracle.simulation import Simulation
from reducer.subjects import references
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Subject
from reducer.tracing import tools
from reducer.tracing.trace import ReferenceRunner

_PLAIN_SEVERITY = 25.0
_PLAIN_LOSS = 0.15
_NO_REFERENCE = 99
_ALL_CHECKS = 2
_LEAST_SECONDS = 5.0
_PLAIN_MARGINS = {Kind.SLOW: 5.0, Kind.MEMORY: 1.2}  # Times are noisy, and peaks are not.
_WITHIN_NOISE = 0.75
_LEAST_SHARE = 0.25


class Cache(Protocol):
    def get(self, key: str) -> Any: ...

    def put(self, key: str, value: Any) -> None: ...


def _severity(difference: Difference) -> float:
    return difference.severity


def _relative_rms(difference: Difference) -> float:
    return difference.rms / difference.scale if difference.scale else math.inf


class Guard:
    def __init__(self, subject: Subject, runner: ReferenceRunner, cache: Cache) -> None:
        self._subject = subject
        self._runner = runner
        self._cache = cache
        self.original: Simulation | None = None  # Of the whole model's failure, if that is in its outputs.
        self.is_invalid: Callable[[Case], bool] | None = None  # Where the original fails for being invalid.
        self.has_its_cause: Callable[[Case, Failure], bool] | None = None  # Where no simulation can tell.
        self._floors: dict[str, float] = {}

    def is_valid(self, case: Case, parent: Case) -> bool:
        """A candidate must pass those of onnx's checks that its parent passes."""
        passed = self._validity(case)
        return passed == _ALL_CHECKS or (None not in (passed, before := self._validity(parent)) and passed >= before)

    def knows_validity(self, *cases: Case) -> bool:
        """False where the last attempt to tell ran out of time or memory."""
        return all(self._cache.get(f"valid {case.model_key}") is not None for case in cases)

    def runs_as_well(self, case: Case, parent: Case, timeout: float = math.inf) -> bool:
        """Whether the reference that runs the parent runs this too."""
        if "Loop" in case.ops:
            self._first_reference(parent)  # To learn how long a Loop takes that ends.
        position = self._first_reference(case, timeout, edited=True)
        return position == 0 or position <= self._first_reference(parent)

    def keeps_cause(self, case: Case, found: Failure, parent: Case, before: Failure, options: RunOptions) -> bool:
        """For a candidate with other values, which shows the failure."""
        if case.original and found.kind is not before.kind:
            return False
        if found.kind is Kind.NAN and not found.code:
            # With no reference, a new NaN cannot be told from the old one, unless only one node can make it,
            # or rounding explains both.
            return parent.size.nodes == 1 or bool(self.original and self.original.verdict.cause)
        if found.kind is Kind.NAN:
            return True
        if found.kind is not Kind.MISMATCH:
            return self.runs_as_well(case, parent, max(options.timeout / 6, _LEAST_SECONDS))
        if found.code != before.code:
            return False
        if not found.wrong_values or not (found.difference and before.difference):
            return True
        # Ordinary quantisation is severe by any tolerance, so a converter's mistake could fade into it.
        size, plain = (
            (_relative_rms, _PLAIN_LOSS) if case.original and found.difference.metric else (_severity, _PLAIN_SEVERITY)
        )
        floor = max(self._floors.get(parent.key, 0), min(size(before.difference) / 2, plain))
        self._floors[case.key] = floor
        return size(found.difference) >= floor and (
            not self._is_rounding(case, found, options) or self._is_rounding(parent, before, options)
        )

    def keeps_cost(self, candidate: Candidate, found: Failure, parent: Candidate, before: Failure) -> bool:
        """A result at the very bar would pass every other time, and a cut that loses most has kept a lesser cause."""
        if not (found.cost and before.cost):
            return True
        plain = found.cost.margin >= min(_PLAIN_MARGINS[found.kind], _WITHIN_NOISE * before.cost.margin)
        if candidate.case.size.nodes < parent.case.size.nodes:
            return plain and found.cost.excess >= _LEAST_SHARE * before.cost.excess
        return plain or candidate.facts is parent.facts or not candidate.facts.altered

    def has_same_explanation(self, candidate: Candidate, found: Failure, options: RunOptions) -> bool:
        """A bug must not become an overflow, rounding or an invalid model, nor the reverse. A doubt allows either."""
        case, original, is_invalid = candidate.case, self.original, self.is_invalid
        if is_invalid:
            return bool(self._remember(f"invalid {case.key}", lambda: is_invalid(case)))
        if has_its_cause := self.has_its_cause:
            return bool(self._remember(f"caused {case.key}", lambda: has_its_cause(case, found)))
        if not (original and found.difference):
            return True

        def measure() -> tuple[CauseKind | None, bool]:
            alone = Candidate(case.replace(original=None), candidate.facts) if case.original else candidate
            verdict = Simulation.of(self._subject, self._runner, alone, found).verdict
            return verdict.cause, verdict.clears

        cause, clears = self._remember(f"explained {case.key} {found.difference.output}", measure)
        if cause:
            return cause == original.verdict.cause or not (original.verdict.cause or original.verdict.clears)
        if not (clears and original.is_affordable and original.verdict.cause):
            return True
        amplifies = original.verdict.cause is CauseKind.ROUNDING and found.wrong_values
        return amplifies and self._is_rounding(case, found, options)

    def _is_rounding(self, case: Case, failure: Failure, options: RunOptions) -> bool:
        def decide() -> bool:
            assert failure.difference
            evidence = rounding.weigh(self._subject, self._runner, case.original or case, failure.difference, options)
            return evidence.verdict is RoundingVerdict.ROUNDING

        return bool(self._remember(f"rounding {case.key}", decide))

    def _validity(self, case: Case) -> Any:
        return self._remember(f"valid {case.model_key}", lambda: tools.checks_passed(self._runner.executor, case))

    def _first_reference(self, case: Case, timeout: float = math.inf, edited: bool = False) -> int:
        """Of those that work. If one loads the case and then rejects the inputs, a laxer one is not asked."""

        def attempt() -> int:
            runner, options = self._runner, RunOptions(min(timeout, self._runner.timeout))
            for position, runtime in enumerate(references.working(runner.executor, runner.references)):
                run = runner.run(runtime, case, options, edited)
                if run.executed or run.reply.stage is Stage.RUN:
                    return position if run.executed else _NO_REFERENCE
            return _NO_REFERENCE

        return int(self._remember(f"runs {case.key}", attempt))

    def _remember(self, key: str, compute: Callable[[], object]) -> Any:
        """None stands for no answer, and is not remembered."""
        if self._cache.get(key) is None and (answer := compute()) is not None:
            self._cache.put(key, answer)
        return self._cache.get(key)
