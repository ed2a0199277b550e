"""How near a choice of parts comes to the wide model's outputs, sample by sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from reducer.base.failure import Difference
from reducer.compare import outputs as compare
from reducer.compare.tolerance import Tolerance
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.tensor import FLOATS, Tensor
from reducer.jobs.workaround.precision.mix import Part
from reducer.subjects.runs import Run

Kept = Collection[Part]


class Score(NamedTuple):
    """Of the worst output. The greater of two is the worse."""

    excess: float  # The loss as a multiple of what is allowed, so up to 1 passes.
    error: float = math.inf  # The squared relative error, which moves even where the metric has steps.
    value: float = math.nan  # The metric's own figure. There is none for NaN, Inf or a wrong shape.
    ran: bool = True


class Goal:
    def __init__(self, case: Case, tolerance: Tolerance, expected: Sequence[Run]) -> None:
        """`case` is the user's model, whose types set a default tolerance."""
        self.tolerance = tolerance
        self._case, self._expected = case, expected
        self._random = compare.random_outputs(case)

    def score(self, run: Run | None, sample: int) -> Score:
        if not (run and run.executed):
            return Score(math.inf, ran=False)
        wanted = self._expected[sample].outputs
        scores = [self._of_output(name, run.outputs.get(name), want) for name, want in wanted.items()]
        worst = max(scores, key=lambda score: (score.excess, not math.isnan(score.value)), default=Score(0.0))
        return worst._replace(error=sum(score.error for score in scores))

    def _of_output(self, name: str, got: Tensor | None, want: Tensor) -> Score:
        if got is not None and owner(name, self._case.outputs) in self._random:
            return Score(0.0, 0.0) if got.finite or not want.finite else Score(math.inf)
        if got is None or got.shape != want.shape or (not got.finite and compare.count_spoilt(got, want)):
            return Score(math.inf)
        error = min(compare.rms(got, want) / (compare.size_of(want) or 1), 1e100) ** 2 if want.dtype in FLOATS else 0.0
        if metric := self.tolerance.metric_for(want):
            value = metric.score(got.mapped(), want.mapped())
            loss, allowed = metric.loss(value), metric.loss(metric.bar)
            return Score(loss / allowed if allowed else 1 + loss if loss else 0.0, error, value)
        atol, rtol = self.tolerance.bounds(self._case, name, want)
        worst = min(compare.worst_error(got, want, Difference(name, atol=atol, rtol=rtol)), 1e100)
        return Score(worst**2 if atol or rtol or not worst else 1 + worst, error)


class Trial:
    """On the runtime, or in the simulation. No choice is run twice on one sample."""

    def __init__(self, build: Callable[[Kept], Case], judge: Callable[[Case, int], Score], width: int) -> None:
        self._build = functools.lru_cache(2 * width)(build)
        self._judge, self._width = judge, width
        self._scores: dict[tuple[frozenset[Part], int], Score] = {}

    @property
    def choices(self) -> int:
        """How many have been tried."""
        return len({kept for kept, _ in self._scores})

    def score(self, kept: Kept, sample: int) -> Score:
        if (key := (frozenset(kept), sample)) not in self._scores:
            self._scores[key] = self._judge(self._build(key[0]), sample)
        return self._scores[key]

    def scores(self, asked: Iterable[tuple[Kept, int]]) -> list[Score]:
        pool = ThreadPoolExecutor(self._width)
        try:
            return list(pool.map(lambda pair: self.score(*pair), asked))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def worst(self, kept: Kept, samples: Iterable[int]) -> tuple[Score, int]:
        samples = list(samples)
        scores = self.scores((kept, at) for at in samples)
        return max(zip(scores, samples, strict=True), key=lambda pair: pair[0][:2])

    def meets(self, kept: Kept, samples: list[int], bar: float) -> bool:
        """A sample that misses goes to the front, since it is the likeliest to miss next time."""
        for sample in samples:
            if self.score(kept, sample).excess > bar:
                samples.insert(0, samples.pop(samples.index(sample)))
                return False
        return True
