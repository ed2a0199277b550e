"""Choose the parts on some samples, confirm them on the runtime, and test them on the other samples."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass

from reducer.base.progress import Progress
from reducer.jobs.workaround.precision.mix import Part
from reducer.jobs.workaround.precision.search import Search
from reducer.jobs.workaround.precision.study import Study
from reducer.jobs.workaround.precision.survey import Reading, ranked
from reducer.jobs.workaround.precision.trial import Goal, Trial
from reducer.session.settings import Settings

# Where many small errors add up, the chosen samples may use only this share of the allowed loss, so that unseen ones
# pass. An overflow is there or not, and needs no margin.
_MARGIN = 0.85
_MOST_BUILDS = 16  # Of a slow builder, but for those that it takes to meet the goal at all.


@dataclass(frozen=True)
class Choice:
    kept: list[Part]
    ranking: list[Part]
    readings: dict[Part, Reading]
    effects: dict[Part, float]
    chosen_on: list[int]  # The hardest sample comes first.
    unseen: list[int]
    taken_in: int  # Samples that were held back, missed the goal, and were then chosen on too.
    margin: float
    minimal: bool
    searched: Trial  # The simulation, if there was one.


def split(count: int, seed: int) -> tuple[list[int], list[int]]:
    """A third is held back. It is drawn at random, since files are often sorted by kind."""
    held = set(random.Random(seed).sample(range(count), (count + 1) // 3))
    return [at for at in range(count) if at not in held], sorted(held)


def choose(study: Study, goal: Goal, real: Trial, settings: Settings, progress: Progress) -> Choice | None:
    """None if no choice meets the goal."""
    samples, unseen = split(len(study.samples), settings.seed)
    deadline, slow = study.started + (settings.time_budget or math.inf), study.runtime.backend.builds_slowly
    searched = study.in_simulation(goal) if study.simulates else real
    progress.begin("measure each node's range and error")
    hardest = searched.worst((), samples)[1]
    readings = study.readings(samples := list(dict.fromkeys([hardest, *samples])))
    search, effects = Search(searched, ranked(readings), progress, deadline), {}
    overflowing = [part for part, reading in readings.items() if reading.overflows]
    cheap = study.simulates or not slow
    spread = study.narrowed and not (cheap and searched.score(overflowing, hardest).excess <= _MARGIN)
    bar = _MARGIN if spread and len(study.samples) > 1 else 1.0
    if spread and cheap:
        effects = search.rank_by_effect(samples, overflowing)
    guess = (search.fewest(samples, bar) or []) if searched is not real else []
    search = Search(real, search.ranking, progress, deadline, _MOST_BUILDS if slow else math.inf)
    if (kept := search.fewest(samples, bar, guess)) is None and bar < 1:
        kept = search.fewest(samples, bar := 1.0, guess)
    held = len(unseen)
    while kept is not None and unseen and (found := real.worst(kept, unseen))[0].excess > 1:
        samples.append(unseen.pop(unseen.index(found[1])))
        kept = search.fewest(samples, bar, kept) or search.fewest(samples, bar := 1.0, kept)
    if not kept:
        return None
    progress.begin("verify in a new process")
    samples = list(dict.fromkeys([real.worst(kept, samples)[1], *samples]))
    for parts in (kept, *reversed(search.working)):
        if real.worst(parts, range(len(study.samples)))[0].excess <= 1 and study.holds_afresh(goal, parts, samples[0]):
            minimal = search.minimal and parts is kept
            in_order = [part for part in search.ranking if part in parts]
            taken_in = held - len(unseen)
            return Choice(
                in_order, search.ranking, readings, effects, samples, unseen, taken_in, bar, minimal, searched
            )
    return None
