"""Choose the parts on some samples, confirm them on the runtime, and test them on the other samples."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from reducer.jobs.workaround.precision.mix import Part
from reducer.jobs.workaround.precision.search import Overflows, Search
from reducer.jobs.workaround.precision.study import Study
from reducer.jobs.workaround.precision.survey import Reading, ranked
from reducer.jobs.workaround.precision.trial import Goal, Trial
from reducer.session.session import Session

# Where many small errors add up, the chosen samples may use only this share of the allowed loss, so that unseen ones
# pass. An overflow is there or not, and needs no margin.
_MARGIN = 0.85
_TRIED_AT_THE_END = 3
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


def choose(study: Study, goal: Goal, real: Trial, session: Session, save: Callable[[Choice], object]) -> Choice | None:
    """None if no choice meets the goal. `save` gets the best that is known to, should the search be interrupted."""
    settings, progress = session.settings, session.progress
    samples, unseen = split(study.given, settings.seed)
    everyone, fresh = range(len(study.samples)), list(range(study.given, len(study.samples)))
    slow, held = study.runtime.backend.builds_slowly, len(unseen)
    searched = study.in_simulation(goal) if study.simulates else real
    progress.begin("measuring each node's range and error")
    hardest = searched.worst((), samples)[1]
    readings = study.readings(samples := list(dict.fromkeys([hardest, *samples])), also=fresh)
    overflowing = [part for part, reading in readings.items() if reading.overflows]
    overflows = Overflows(overflowing, [*samples, *fresh])
    search, effects = Search(searched, ranked(readings), overflows, progress, settings.deadline), {}
    cheap = study.simulates or not slow
    spread = study.narrowed and not (cheap and searched.score(overflowing, hardest).excess <= _MARGIN)
    bar = _MARGIN if spread and len(study.samples) > 1 else 1.0
    if spread and cheap:
        effects = search.rank_by_effect(samples, overflowing)
    trims = search.trims = settings.trim or not slow
    guess = overflowing if searched is real else search.fewest([*samples, *fresh], bar, overflowing) or []
    most = _MOST_BUILDS if slow else math.inf
    search = Search(real, search.ranking, overflows, progress, settings.deadline, most, trims=False)

    def choice(parts: list[Part], minimal: bool) -> Choice:
        in_order = [part for part in search.ranking if part in parts]
        used = list(dict.fromkeys([real.worst(parts, samples)[1], *samples]))
        return Choice(
            in_order, search.ranking, readings, effects, used, unseen, held - len(unseen), bar, minimal, searched
        )

    def settled(kept: list[Part] | None) -> list[Part] | None:
        """A sample that was held back and misses is taken in."""
        nonlocal bar
        while kept is not None:
            start, kept = kept, search.fewest(samples, bar, kept)
            kept = search.fewest(samples, bar := 1.0, start) if kept is None and bar < 1 else kept
            if kept is None or not (rest := unseen + fresh) or (found := real.worst(kept, rest))[0].excess <= 1:
                break
            (unseen if found[1] in unseen else fresh).remove(found[1])
            samples.append(found[1])
        return kept

    try:
        if slow:  # The first choice that holds is handed over at once, since each further try is a build.
            if not (kept := settled(guess)):
                return None
            search.working.append(guess := kept)
            if trims and study.holds_afresh(goal, kept, samples[0]):
                save(choice(kept, minimal=False))
        if trims:
            search.trims, search.minimal = True, True
            kept = settled(guess)
        progress.begin("verifying the result")
        for parts in (kept, *reversed(search.working)) if kept else ():
            if real.worst(parts, everyone)[0].excess <= 1 and study.holds_afresh(
                goal, parts, real.worst(parts, samples)[1]
            ):
                return choice(parts, search.minimal and parts is kept)
    except KeyboardInterrupt:
        recent = search.working[: -_TRIED_AT_THE_END - 1 : -1] * (not slow)  # These may lack a few quick runs.
        known = (parts for parts in reversed(search.working) if real.has_met(parts, everyone))
        if best := next((parts for parts in recent if real.meets(parts, list(everyone), 1.0)), None) or next(
            known, None
        ):
            save(choice(best, minimal=False))
        raise
    return None
