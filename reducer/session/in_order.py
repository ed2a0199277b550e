"""Samples that each pass alone may fail one after the other, on one loaded model."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.session.original import OriginalRuns
from reducer.subjects.observation import Observation

# Where outputs vary in their last bits, every run is suspect, and judging one costs a build.
_MOST_SUSPECTS = 3


def failing_sequence(runs: OriginalRuns, samples: Sequence[Case], alone: Sequence[Observation]) -> Case | None:
    """The first sample that fails after those before it. If there is none, that costs one more build."""
    session = runs.session
    if not (
        session.subject.runs_in_order and session.settings.last_stage is Stage.RUN and _share_a_build(runs, samples)
    ):
        return None
    samples = [sample for sample, seen in zip(samples, alone, strict=True) if seen.passed and seen.digests]
    digests = [seen.digests[-1] for seen in alone if seen.passed and seen.digests]
    if len(samples) < 2:
        return None

    def up_to(last: int) -> Case:
        return samples[last].after(samples[:last])

    def observe(last: int) -> Observation:
        return runs.observe(up_to(last), what=f"{last + 1} samples in order")

    session.progress.begin("running the samples in order")
    last = len(samples) - 1
    seen = observe(last)
    if seen.failures and not seen.digests:  # It stopped in one of the runs.
        last = bisect.bisect_left(range(last), True, lo=1, key=lambda at: not observe(at).digests)
    changed = [at for at, (now, was) in enumerate(zip(seen.digests, digests, strict=False)) if at and now != was]
    suspects = dict.fromkeys([*changed[:_MOST_SUSPECTS], last])
    return next((up_to(at) for at in suspects if runs.demands.select(observe(at))), None)


def _share_a_build(runs: OriginalRuns, samples: Sequence[Case]) -> bool:
    """A runtime that builds for the inputs' own shapes takes no others."""
    runtime, first = runs.session.subject.runtime, samples[0]
    varying = {name for each in samples for name, feed in each.feeds.items() if feed.shape != _shape(first, name)}
    if runtime and runtime.backend.needs_profiles and not varying <= first.profiles.keys():
        runs.session.progress.note(
            "the samples were not run in order: give --minShapes and --maxShapes that cover them"
        )
        return False
    return True


def _shape(case: Case, name: str) -> Sequence[int] | None:
    return case.feeds[name].shape if name in case.feeds else None
