"""Two decode loops side by side, each with its own cache. This aims the judge at steps, and decides only on quality."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reducer.graph.tensor import Array, Tensor
from reducer.judge import mismatch
from reducer.judge.errors import HUGE, Truth, numbers, rms
from reducer.judge.metric import Metric, agree
from reducer.judge.quality import Criteria
from reducer.subjects.decoding import Decoded


@dataclass(frozen=True)
class Drift:
    tested: Decoded
    reference: Decoded

    @cached_property
    def errors(self) -> list[float]:
        """Of each step's logits, relative to their size."""
        return [_error(self.tested.logits(step), self.reference.logits(step)) for step in range(self.tested.steps)]

    @cached_property
    def largest_errors(self) -> list[float]:
        """The same, or that of what the step adds to a cache, which the logits may show only later."""
        found = []
        for step, error in enumerate(self.errors):
            ours, theirs = self.tested.added(step), self.reference.added(step)
            alike = (name for name in ours.keys() & theirs.keys() if ours[name][0] == theirs[name][0])
            found.append(max([error, *(_error(ours[name][1], theirs[name][1]) for name in alike)]))
        return found

    @cached_property
    def agreements(self) -> list[float]:
        """For each step, the share of the batch whose best token is the reference's."""
        pairs = ((self.tested.logits(step), self.reference.logits(step)) for step in range(self.tested.steps))
        return [float(agree(a.array(), b.array())) if a.shape == b.shape else 0.0 for a, b in pairs]

    def score(self, metric: Metric) -> float:
        """Of all steps' logits, taken as the rows of one output."""
        return metric.score(self._rows(self.tested), self._rows(self.reference))

    def is_of_use(self, criteria: Criteria, precision: int) -> bool:
        if max(self.errors, default=0) >= HUGE:
            return False
        if criteria.has_tolerance:
            truths = (Truth(self.reference.logits(step)) for step in range(self.tested.steps))
            return all(
                mismatch.severity(self.tested.logits(step), truth, *criteria.bounds(truth, precision)) <= 1
                for step, truth in enumerate(truths)
            )
        if metric := criteria.metric_of(self.tested.plan["logits"]):
            return self.score(metric) >= metric.bar
        return rms(np.array(self.errors)) <= criteria.usable(precision)

    def _rows(self, side: Decoded) -> Array:
        return np.concatenate([side.logits(step).array() for step in range(self.tested.steps)])


def _error(got: Tensor, want: Tensor) -> float:
    if got.shape != want.shape or (want.finite and not np.isfinite(numbers(got.array())).all()):
        return HUGE
    return rms(Truth(want).errors(got))
