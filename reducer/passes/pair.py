"""The passes for a converted model and its original, in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from reducer.align.alignment import Alignment, Region
from reducer.align.divergence import borne_out, suspects
from reducer.edits.lift import Lift
from reducer.edits.pair.keep import Keep
from reducer.edits.pair.shrink import ShrinkBoth, shared_axes
from reducer.edits.pair.sides import AnonymiseBoth, InStep, OnOneSide, Settle, sides
from reducer.edits.pair.twins import same_values, twins_of
from reducer.edits.pair.values import OnBothSides
from reducer.edits.pair.view import Side
from reducer.edits.sizes.survey import ties_of
from reducer.edits.values import STYLES, Erase, original_slots
from reducer.graph.facts import Candidate
from reducer.graph.tensor import FLOATS, Tensor
from reducer.passes import control_flow, names, optional, values
from reducer.passes.base import Context, Ladder, Mode, Pass, Tier

_MOST_SUSPECTS = 12
_MOST_PARTS = 32
Lister = Callable[[Context], Iterable[Any]]


def _keep(alignment: Alignment, regions: Sequence[Region], dynamic: bool) -> Keep:
    """A tensor that loses a reader becomes an output, so it stays as unfusable as it was."""
    kept = frozenset(region.origin for region in regions)
    inside = {name for region in regions for name in alignment.reads(region)}
    outside = {name for region in alignment.regions if region.origin not in kept for name in alignment.reads(region)}
    outside.update(alignment.original.outputs)
    ends = {r.origin: r.output for r in regions if r.origin not in inside or r.origin in outside}
    return Keep(kept, ends, alignment.links, dynamic)


def likely_regions(context: Context) -> Iterator[Keep]:
    alignment = borne_out(context.best)
    if len(alignment.regions) > 1:
        yield from (_keep(alignment, [region], False) for region in suspects(context.best)[:_MOST_SUSPECTS])


def parts(context: Context, dynamic: bool = False) -> Iterator[Keep]:
    """A half of the regions, or all but an ever smaller run of them; and at last all, with nothing else."""
    if dynamic and not context.case.dynamic:
        return
    alignment = borne_out(context.best)
    regions, count = alignment.regions, len(alignment.regions)
    half = step = count // 2
    for start in dict.fromkeys((0, count - half, half // 2)) if half else ():
        yield _keep(alignment, regions[start : start + half], dynamic)
    while step and count <= step * _MOST_PARTS:
        for start in range(0, count, step):
            yield _keep(alignment, [*regions[:start], *regions[start + step :]], dynamic)
        step = 0 if step == 1 else (step + 1) // 2
    if regions and not dynamic:
        yield _keep(alignment, regions, dynamic)


def taken_branches(context: Context) -> Iterator[OnOneSide]:
    for at, (case, facts) in enumerate(sides(context.best)):
        for node in (node for node in case.nodes if node.op == "If"):
            for condition in facts.values(node.reads[:1]).values():
                yield OnOneSide(at, Lift(node.outputs[:1], "then_branch" if condition.array().all() else "else_branch"))


def first_trips(context: Context) -> Iterator[InStep]:
    """Of a Loop that is all there is on each side."""
    ours, theirs = ([n for n in side.case.nodes if n.op != "Constant"] for side in sides(context.best))
    if [node.op for node in ours] == [node.op for node in theirs] == ["Loop"]:
        yield InStep(Lift(ours[0].outputs[:1], "body"), Lift(theirs[0].outputs[:1], "body"))


def constants(context: Context) -> Iterator[OnOneSide]:
    """A weight that the other side does not have keeps the node that computes it, which shows what was folded."""
    both = sides(context.best)
    operands = [_fixed_operands(side) for side in both]
    for at, (case, _) in enumerate(both):
        for name in (
            name for name in case.index.producer if name not in Side.of(case).data and name not in case.outputs
        ):
            value = operands[at].get(name)
            plain = value is None or value.dtype not in FLOATS or Side.of(case).weight(name)
            if plain or (value and any(same_values(value, other) for other in operands[1 - at].values())):
                yield OnOneSide(at, Settle(name))


def _fixed_operands(side: Candidate) -> dict[str, Tensor]:
    view = Side.of(side.case)
    return side.facts.values(name for node in view.computing for name in node.reads if name not in view.data)


def on_each_side(context: Context, lister: Lister) -> Iterator[OnOneSide]:
    for at, side in enumerate(sides(context.best)):
        yield from (OnOneSide(at, edit) for edit in lister(replace(context, best=side)))


def on_both_sides(context: Context, lister: Lister) -> Iterator[OnBothSides]:
    """Values that differ may be the mistake, so they are only sieved."""
    twins = twins_of(context.case)
    for edit in lister(context):
        if (found := twins.get(edit.name)) and edit.name == found.ours[0] and (found.equal or isinstance(edit, Erase)):
            yield OnBothSides(edit)


def all_dimensions(context: Context) -> Iterator[ShrinkBoth]:
    yield from (ShrinkBoth(None, size) for size in (1, 2, 8))


def each_dimension(context: Context, from_end: bool = False) -> Iterator[Ladder]:
    ties, needed = ties_of(context.best), any(original_slots(side.case) for side in sides(context.best))
    axes = {ties.root(axis): axis for axis in reversed(shared_axes(context.best))}
    for axis in reversed(axes.values()) if needed or not from_end else ():
        if ties.sizes[axis] > 1:
            yield Ladder((axis, from_end), ties.sizes[axis], partial(ShrinkBoth, axis, from_end=from_end))


def anonymise(context: Context) -> Iterator[AnonymiseBoth]:
    yield AnonymiseBoth()


def _each(lister: Lister) -> Lister:
    return partial(on_each_side, lister=lister)


def _both(lister: Lister) -> Lister:
    return partial(on_both_sides, lister=lister)


OPENING = (Pass("keeping a region that differs", likely_regions, Mode.FIRST),)

_TIERS = (
    Tier(*OPENING, Pass("removing regions", parts, Mode.FIRST)),
    Tier(
        Pass("removing regions, with dynamic shapes", partial(parts, dynamic=True), Mode.FIRST),
        Pass("inlining functions", _each(control_flow.functions), Mode.HALVE),
        Pass("lifting bodies", taken_branches, Mode.HALVE),
        Pass("lifting bodies", first_trips, Mode.FIRST),
        Pass("folding constants", constants, Mode.HALVE),
    ),
    Tier(
        Pass("dropping settings", _each(optional.settings), Mode.HALVE),
        Pass("shrinking dimensions", all_dimensions, Mode.FIRST),
        Pass("shrinking dimensions", each_dimension, Mode.LADDER),
        *(Pass("replacing values", _both(partial(values.replace, style=style)), Mode.HALVE) for style in STYLES),
        Pass("replacing values", _both(values.refill), Mode.HALVE),
        Pass("shrinking dimensions", partial(each_dimension, from_end=True), Mode.LADDER),
        *(Pass("isolating values", _both(partial(values.isolate, fill=fill)), Mode.HALVE) for fill in (0, 1)),
        whole=True,
    ),
)

CLOSING = (
    Pass("removing your names", anonymise, Mode.EACH),
    Pass("removing metadata", _each(names.metadata), Mode.HALVE),
)


def tiers(nodes: int) -> tuple[Tier, ...]:
    return _TIERS
