"""Keep edits from making a model that deserves to fail, or that fails for another reason."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.judge.causes.decide import decide, is_affordable
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.judge.causes.outputs import compared
from reducer.judge.evidence import CauseKind
from reducer.judge.thresholds import FAR
from reducer.subjects import references
from reducer.subjects.runs import RunOptions
from reducer.tracing import tools
from reducer.tracing.trace import ReferenceRunner

_VISIBLE = 0.025  # A relative error that a maintainer sees at a glance. New values may not push one below it.
_NO_REFERENCE = 99
_ALL_CHECKS = 2
_LEAST_SECONDS = 5.0
_CLEAR_MARGINS = {Kind.SLOW: 5.0, Kind.MEMORY: 1.2}  # Times are noisy, and peaks are not.
_WITHIN_NOISE = 0.75
_LEAST_SHARE = 0.25


class Cache(Protocol):
    def get(self, key: str) -> Any: ...

    def put(self, key: str, value: Any) -> None: ...


@dataclass(frozen=True)
class KeptCause:
    """The failure that a search starts from."""

    diagnosis: Diagnosis
    kind: CauseKind | None  # None if the model is too large to examine before it is needed.


class Guard:
    def __init__(self, runner: ReferenceRunner, cache: Cache, cause: KeptCause | None = None) -> None:
        self._runner = runner
        self._cache = cache
        self._cause = cause
        self._floors: dict[str, float] = {}

    @property
    def keeps_invalid(self) -> bool:
        """Whether the model fails because it is invalid, so that every candidate must."""
        return self._cause is not None and self._cause.kind is CauseKind.INVALID_MODEL

    def is_valid(self, case: Case, parent: Case) -> bool:
        """A candidate must pass those of onnx's checks that its parent passes."""
        passed = self._validity(case)
        return passed == _ALL_CHECKS or (None not in (passed, before := self._validity(parent)) and passed >= before)

    def knows_validity(self, *cases: Case) -> bool:
        """False where the last attempt to tell ran out of time or memory."""
        return all(self._cache.get(f"valid {case.model_key}") is not None for case in cases)

    def runs_as_well(self, case: Case, parent: Case, timeout: float = math.inf) -> bool:
        """Whether the reference that runs the parent case also runs this one."""
        if "Loop" in case.ops:
            self._first_reference(parent)  # To learn how long a Loop takes that ends.
        position = self._first_reference(case, timeout, edited=True)
        return position == 0 or position <= self._first_reference(parent)

    def allows_values(self, case: Case, found: Failure, parent: Case, before: Failure, timeout: float) -> bool:
        """Whether a failing candidate whose values were replaced still shows the same failure clearly."""
        if case.original and found.kind is not before.kind:
            return False
        if found.kind is Kind.NAN and not found.code:
            # With no reference, a new NaN cannot be told from the old one, unless only one node can make it,
            # or its cause can be measured.
            measurable = self._cause is not None and self._cause.kind in (CauseKind.OVERFLOW, CauseKind.ROUNDING)
            return parent.size.nodes == 1 or measurable
        if found.kind is Kind.NAN:
            return True
        if found.kind is not Kind.MISMATCH:
            return self.runs_as_well(case, parent, max(timeout / 6, _LEAST_SECONDS))
        if found.code != before.code:
            return False
        if not found.wrong_values or not (found.difference and before.difference):
            return True
        floor = self._floors[case.key] = max(
            self._floors.get(parent.key, 0), min(before.difference.relative / 2, _VISIBLE)
        )
        return found.difference.relative >= floor

    def keeps_cost(
        self, candidate: Candidate, found: Failure, parent: Candidate, before: Failure, first: Failure
    ) -> bool:
        """Whether the cost stays clearly over the limit, and the cut has kept most of the excess.

        Smaller tensors are also held to the `first` margin, the whole model's. Against the parent's alone, each pause
        of a busy machine would let them halve again, until they no longer fail on a quiet one.
        """
        if not (found.cost and before.cost and first.cost):
            return True
        is_cut = candidate.case.size.nodes < parent.case.size.nodes
        margin = before.cost.margin if is_cut else max(before.cost.margin, first.cost.margin)
        is_clear = found.cost.margin >= min(_CLEAR_MARGINS[found.kind], _WITHIN_NOISE * margin)
        if is_cut:
            return is_clear and found.cost.excess >= _LEAST_SHARE * before.cost.excess
        return is_clear or candidate.facts is parent.facts or not candidate.facts.altered

    def keeps_cause(self, case: Case, found: Failure) -> bool:
        """A smaller model is kept only if it has the same cause, and a bug's error is still far above the noise."""
        if self._cause is None:
            return True
        first = self._cause.diagnosis
        ours = replace(first, case=case, failure=found, is_repro=True)
        if self.keeps_invalid:
            return bool(self._remember(f"invalid {case.key}", lambda: decide(ours).kind is CauseKind.INVALID_MODEL))
        if not (found.in_outputs and is_affordable(case)):
            return found.code != Wrong.DECLARATION
        if not (blame := self._blame(ours)):  # With no reference, NaN may have become the true result.
            return bool(first.judge.subject.references) or not self._blame(first)
        kind, step, excess = blame
        if kind == CauseKind.BUG and excess >= FAR and self._cause.kind is None:
            return True
        if not (original := self._blame(first)) or original[0] == CauseKind.UNKNOWN:
            return True
        return bool(
            kind == original[0]
            and (kind != CauseKind.BUG or (step == original[1] and excess >= min(original[2] / 2, FAR)))
        )

    def _blame(self, diagnosis: Diagnosis) -> Any:
        """The cause, the step and the excess, before any vote. Empty if there is no truth to compare with."""

        def measure() -> list[object]:
            found = compared(diagnosis)
            return [(blame := found[1].blame).kind, blame.step, blame.excess] if found else []

        return self._remember(f"blame {diagnosis.case.key}", measure)

    def _validity(self, case: Case) -> Any:
        return self._remember(f"valid {case.model_key}", lambda: tools.checks_passed(self._runner.executor, case))

    def _first_reference(self, case: Case, timeout: float = math.inf, edited: bool = False) -> int:
        """The position of the first reference that runs the case. One that rejects the inputs ends the search."""

        def attempt() -> int:
            runner, options = self._runner, RunOptions(min(timeout, self._runner.timeout))
            for position, runtime in enumerate(references.working(runner.executor, runner.references)):
                run = runner.run(runtime, case, options, edited)
                if run.executed or run.reply.stage is Stage.RUN:
                    return position if run.executed else _NO_REFERENCE
            return _NO_REFERENCE

        return int(self._remember(f"runs {case.key}", attempt))

    def _remember(self, key: str, compute: Callable[[], object]) -> Any:
        """Compute a value once. None means that there was no answer, and is not cached."""
        if self._cache.get(key) is None and (answer := compute()) is not None:
            self._cache.put(key, answer)
        return self._cache.get(key)
