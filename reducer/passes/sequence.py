"""For a failure that needs earlier runs: fewer of them, and simpler inputs in each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from reducer.edits.base import single_runs
from reducer.edits.sequence import DropRun, InRun
from reducer.edits.values import Replace
from reducer.passes import dims, values
from reducer.passes.base import Context, Ladder


def runs(context: Context) -> Iterator[DropRun]:
    yield from map(DropRun, range(len(context.case.earlier)))


def sizes(context: Context) -> Iterator[Ladder]:
    """Shrinking all runs alike would give them one shape, and the failure may need two."""

    def rung(at: int, ladder: Ladder) -> Callable[[int], InRun]:
        return lambda size: InRun(at, ladder.rung(size))

    for at, one in _each_run(context):
        yield from (Ladder((at, ladder.name), ladder.top, rung(at, ladder)) for ladder in dims.each(one))


def inputs(context: Context, style: str) -> Iterator[InRun]:
    """With another seed for each run, since the failure may need values that differ."""
    for at, one in _each_run(context):
        names = (edit.name for edit in values.replace(one, style) if edit.name in one.case.feeds)
        yield from (InRun(at, Replace(name, style, context.seed + at + 1)) for name in names)


def _each_run(context: Context) -> Iterator[tuple[int, Context]]:
    for at, run in enumerate(single_runs(context.best) if context.case.earlier else ()):
        yield at, replace(context, best=run)
