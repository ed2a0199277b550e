"""Shrink dimensions, down to the threshold where the failure needs one."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from reducer.base.failure import Stage
from reducer.edits.sizes.shrink import MakeStatic, NarrowProfiles, Shrink
from reducer.edits.sizes.survey import ties_of
from reducer.edits.values import original_slots
from reducer.graph.types import dims_of
from reducer.passes.base import Context, Ladder


def together(context: Context) -> Iterator[Shrink]:
    """All at once, which settles most cases in a check or two."""
    ties = ties_of(context.best)
    for size in (1, 2, 8):
        if sum(ties.sizes[number] > size for number in ties.free()) > 1:
            yield from (Shrink(None, size, coarse) for coarse in (False, True)[: 1 + ties.guessed])


def each(context: Context, from_end: bool = False) -> Iterator[Ladder]:
    """Cropping from both ends leaves only the stretch that holds the values that matter."""
    if from_end and not (context.failure.stage is Stage.RUN and original_slots(context.case)):
        return
    for coarse in (False, True)[: 1 + ties_of(context.best).guessed]:
        ties = ties_of(context.best, coarse)
        for number in ties.free():
            rung = partial(Shrink, number, coarse=coarse, from_end=from_end)
            yield Ladder((number, coarse, from_end), ties.sizes[number], rung)


def static(context: Context) -> Iterator[MakeStatic]:
    for name in context.case.tensor_feeds:
        dims = dims_of(context.case.inputs[name].type) or ()
        yield from (MakeStatic(name, axis) for axis, dim in enumerate(dims) if not isinstance(dim, int))


def profiles(context: Context) -> Iterator[NarrowProfiles]:
    if context.case.profiles:
        yield NarrowProfiles()
