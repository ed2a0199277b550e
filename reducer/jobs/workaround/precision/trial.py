"""How near a choice of parts comes to the wide model's outputs, sample by sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from reducer.graph.case import Case
from reducer.jobs.workaround.precision.mix import Part
from reducer.judge.comparison import Comparison
from reducer.judge.thresholds import UNFAITHFUL
from reducer.subjects.runs import Run

Kept = Collection[Part]


class Score(NamedTuple):
    """Of the worst output. The greater of two is the worse."""

    excess: float  # The loss as a multiple of what is allowed, so up to 1 passes.
    error: float = math.inf  # The squared relative error, which moves even where the metric has steps.
    value: float = math.nan  # The metric's own figure. There is none for NaN, Inf or a wrong shape.
    ran: bool = True


class Goal:
    """The judge's own question of quality, as a figure that a search can follow."""

    def __init__(
        self, compare: Callable[[Run, Run], Comparison], expected: Sequence[Run], bars: Mapping[str, float]
    ) -> None:
        """`bars` are relative errors that some outputs must stay under besides."""
        self._compare, self._expected, self._bars = compare, expected, bars

    def score(self, run: Run | None, sample: int) -> Score:
        if not (run and run.executed):
            return Score(math.inf, ran=False)
        comparison = self._compare(run, self._expected[sample])
        scores = [
            Score(
                max(found.loss, (found.error / self._bars[name]) ** 2 if self._bars.get(name) else 0),
                found.error**2,
                found.score
                if math.isnan(found.score) or comparison.metric(name) == comparison.criteria.metric
                else math.nan,
            )
            for name, found in comparison.qualities.items()
        ]
        worst = max(scores, key=lambda score: (score.excess, not math.isnan(score.value)), default=Score(0.0))
        return worst._replace(error=sum(score.error for score in scores))


class Trial:
    """On the runtime, or in the simulation. No choice is run twice on one sample."""

    def __init__(
        self, build: Callable[[Kept], Case], judge: Callable[[Case, int], Score], width: int, needed: Kept = ()
    ) -> None:
        """A choice without all the `needed` parts misses the goal, whatever its outputs."""
        self._needed = frozenset(needed)
        self._build = functools.lru_cache(2 * width)(build)
        self._judge, self._width = judge, width
        self._scores: dict[tuple[frozenset[Part], int], Score] = {}

    @property
    def choices(self) -> int:
        """How many have been tried."""
        return len({kept for kept, _ in self._scores})

    def score(self, kept: Kept, sample: int) -> Score:
        if (key := (frozenset(kept), sample)) not in self._scores:
            found = self._judge(self._build(key[0]), sample)
            self._scores[key] = (
                found if self._needed <= key[0] else found._replace(excess=max(found.excess, UNFAITHFUL))
            )
        return self._scores[key]

    def has_met(self, kept: Kept, samples: Iterable[int]) -> bool:
        """Whether it is known, without another run, to meet the goal."""
        return all((found := self._scores.get((frozenset(kept), at))) and found.excess <= 1 for at in samples)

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
