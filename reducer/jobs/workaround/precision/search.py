"""Grow a choice along the ranking until it meets the goal, then drop all that is not needed."""

from __future__ import annotations

import bisect
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from reducer.base.progress import Progress
from reducer.jobs.workaround.precision.mix import Part
from reducer.jobs.workaround.precision.trial import Trial
from reducer.search.halving import minimise

_MOST_MEASURED = 128  # Each costs a run for each sample.
_MEASURED_SAMPLES = 2
_HARMLESS = 2.0  # The squared error may grow by this factor, since fewer wide nodes also mean more rounding.


class Overflows(NamedTuple):
    """The parts whose true values leave the narrow type's range, on these samples."""

    parts: Sequence[Part]
    samples: Sequence[int]


class Search:
    """It judges by the hardest samples, and takes in another whenever a result misses on that."""

    def __init__(
        self,
        trial: Trial,
        ranking: Sequence[Part],
        overflows: Overflows,
        progress: Progress,
        deadline: float,
        most_choices: float = math.inf,
        trims: bool = True,
    ) -> None:
        """Unless it `trims`, the first choice that meets the goal is the answer."""
        self.trims = trims
        self.trial, self._overflows = trial, overflows
        self.ranking = list(ranking)
        self.hardest: list[int] = []
        self.minimal = True  # No limit has cut it short.
        self.working: list[list[Part]] = []  # The choices that met the goal on the way, the smallest last.
        self._progress, self._deadline, self._most_choices = progress, deadline, most_choices

    def rank_by_effect(self, samples: Sequence[int], first: Sequence[Part]) -> dict[Part, float]:
        """Narrow one part at a time. Small errors add up, so the largest effects make the shortest list.

        The ranking starts with the parts in `first`, which stay there.
        """
        self._progress.begin("measuring what each node costs")
        scores = self.trial.scores((first, at) for at in samples)
        hardest = sorted(samples, key=lambda at: scores[samples.index(at)][:2])[-_MEASURED_SAMPLES:]
        parts, everything = self.ranking[len(first) :][:_MOST_MEASURED], set(self.ranking)
        effects = {}
        for part in parts:
            if time.monotonic() > self._deadline:
                return {}
            alone = self.trial.scores((everything - {part}, at) for at in hardest)
            effects[part] = sum(score.error for score in alone) / len(alone)
        self.ranking[len(first) : len(first) + len(parts)] = sorted(parts, key=effects.__getitem__, reverse=True)
        return effects

    def fewest(self, samples: Sequence[int], bar: float, start: Sequence[Part] = ()) -> list[Part] | None:
        """`start` is a good guess, so its parts are only tried one by one. None if even all the parts miss."""
        kept, settled = list(start), False
        while True:
            score, sample = self.trial.worst(kept, samples)
            if score.excess > bar:
                self._progress.begin("keeping more nodes precise")
                self.hardest = list(dict.fromkeys([sample, *self.hardest]))
                if (grown := self._grown(kept, bar)) is None:
                    return None
                kept, settled = grown, False
            elif settled or not kept or not self.trims:
                self.minimal &= settled or not kept
                return kept
            else:
                self._progress.begin("finding the fewest nodes")
                self.hardest = list(dict.fromkeys([*self.hardest, sample]))
                self.working.append(kept)
                kept, settled = self._shrunk(kept, bar, set(start)), True
                start = kept

    def _grown(self, kept: list[Part], bar: float) -> list[Part] | None:
        rest = [part for part in self.ranking if part not in kept]

        def meets(count: int) -> bool:
            return self.trial.meets([*kept, *rest[:count]], self.hardest, bar)

        low, high = 0, min(2, len(rest))
        while not meets(high):
            if high == len(rest):
                return None
            low, high = high, min(4 * high, len(rest)) if time.monotonic() < self._deadline else len(rest)
        enough = bisect.bisect_left(range(high), True, low + 1, key=lambda n: self._may_go_on() and meets(n))
        return [*kept, *rest[: min(enough, high)]]

    def _shrunk(self, kept: list[Part], bar: float, likely: set[Part]) -> list[Part]:
        """The least suspect go first."""

        def works(parts: list[Part]) -> bool:
            if meets := self._may_go_on() and self.trial.meets([*parts, *harmful], self.hardest, bar):
                self.working.append([*parts, *harmful])
            return meets

        kept = [part for part in reversed(self.ranking) if part in kept]
        harmful = self._harmful(kept, bar)
        kept = [part for part in kept if part not in self._overflows.parts]
        old = [part for part in kept if part in likely]
        kept = [*minimise([part for part in kept if part not in likely], lambda new: works([*new, *old])), *old]
        return [*_one_by_one(kept, works), *harmful]

    def _harmful(self, kept: list[Part], bar: float) -> list[Part]:
        """The kept parts whose overflow shows in the outputs. The others are harmless, as when a mask becomes -inf.

        An overflow that does little to these samples may do much to other inputs, so the goal does not excuse it.
        """
        others, order = [part for part in kept if part not in self._overflows.parts], list(self._overflows.samples)

        def is_as_good(some: list[Part]) -> bool:
            if not self._may_go_on():
                return False
            for at in order:
                if not self.trial.score([*some, *others], at).error <= _HARMLESS * self.trial.score(kept, at).error:
                    order.insert(0, order.pop(order.index(at)))
                    return False
            if meets := self.trial.meets([*some, *others], self.hardest, bar):
                self.working.append([*some, *others])
            return meets

        return _one_by_one([part for part in kept if part in self._overflows.parts], is_as_good)

    def _may_go_on(self) -> bool:
        allowed = time.monotonic() < self._deadline and self.trial.choices < self._most_choices
        self.minimal &= allowed
        return allowed


def _one_by_one(kept: list[Part], works: Callable[[list[Part]], bool]) -> list[Part]:
    """Drop single parts, until none can go."""
    before = math.inf
    while len(kept) < before:
        before = len(kept)
        for part in list(kept):
            rest = [other for other in kept if other is not part]
            kept = rest if works(rest) else kept
    return kept
