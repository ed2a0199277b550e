"""Reduce If, Loop, Scan and local functions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from reducer.base.failure import Stage
from reducer.edits.base import called
from reducer.edits.bodies import BypassInside, CutInside, DropResult
from reducer.edits.draft import Draft
from reducer.edits.lift import Lift, SetTrips
from reducer.edits.trim import DropFunction, Inline
from reducer.graph.node import defined_in
from reducer.graph.scopes import Place, attribute
from reducer.graph.types import dims_of, element_type
from reducer.graph.weights import subgraphs
from reducer.passes.base import Context, Ladder


def unused_functions(context: Context) -> Iterator[DropFunction]:
    reached = called(context.case)
    for function in context.case.shell.functions:
        if (function.domain, function.name) not in reached:
            yield DropFunction((function.domain, function.name))


def functions(context: Context) -> Iterator[Inline]:
    yield from map(Inline, sorted(called(context.case)))


def lift(context: Context) -> Iterator[Lift]:
    """Outermost first. Once a body is at the top level, every other pass can work on it."""
    for site, _, node in _holders(context):
        yield from (Lift(site, entry.name) for entry in node.attribute if entry.HasField("g"))
        if node.op_type == "Loop" and len(site) == 1 and context.failure.stage is Stage.RUN:
            yield Lift(site, "body", last=True)


def bypass(context: Context, choice: int = 0) -> Iterator[BypassInside]:
    """Each node of a body, replaced by the input most like its output, or with `choice` by the next."""
    types = context.best.facts.types
    for site, graph, node in reversed(_inner(context)):
        local = defined_in(graph)
        for output in filter(None, node.output):
            wanted = types.get(output)
            sources = [n for n in dict.fromkeys(node.input) if n and element_type(types.get(n)) == element_type(wanted)]
            sources.sort(key=lambda name: (dims_of(types.get(name)) != dims_of(wanted), name not in local))
            yield from (BypassInside(site, output, source) for source in sources[choice : choice + 1])


def cut(context: Context, constant: bool = False) -> Iterator[CutInside]:
    yield from (CutInside(place.site, constant) for place in reversed(_inner(context)))


def captures(context: Context) -> Iterator[BypassInside]:
    """Each tensor that a body takes from outside, replaced by one of the body's inputs."""
    types = context.best.facts.types
    for site, graph, node in _inner(context):
        for name in sorted(set(filter(None, node.input)) - defined_in(graph)):
            alike = [value.name for value in graph.input if name in types and types.get(value.name) == types[name]]
            yield from (BypassInside(site, name, source) for source in alike[:1])


def results(context: Context) -> Iterator[DropResult]:
    for site, _, node in _holders(context):
        if node.op_type in ("If", "Loop") or (node.op_type == "Scan" and context.case.opset > 8):
            yield from (DropResult(site, name) for name in node.output if name and len(node.output) > 1)


def trip_counts(context: Context) -> Iterator[Ladder]:
    loops = [place for place in _holders(context) if place.node.op_type == "Loop" and attribute(place.node, "body")]
    held = {slot.name: slot.tensor for slot in Draft(context.case).slots()} if loops else {}
    for site, _, node in loops:
        if (trips := held.get(node.input[0])) and trips.nbytes == 8:
            yield Ladder(site, int(trips.array().item()), partial(SetTrips, site))


def _places(context: Context) -> list[Place]:
    nested = any(node.count > 1 or node.op in ("If", "Loop", "Scan") for node in context.case.nodes)
    return list(Draft(context.case).places.values()) if nested else []


def _holders(context: Context) -> list[Place]:
    return [place for place in _places(context) if any(subgraphs(place.node))]


def _inner(context: Context) -> list[Place]:
    return [place for place in _places(context) if len(place.site) > 1]
