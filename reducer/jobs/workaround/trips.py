"""The trip count of a Loop that has a condition, where no input can change it."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto, helper

from reducer.edits.cut import constant_tensors
from reducer.edits.draft import Draft
from reducer.graph.facts import Candidate
from reducer.graph.index import Index
from reducer.graph.node import Node, defined_in
from reducer.graph.scopes import Place, attribute

_OVERRIDES_FROM_IR = 4


def fixed_trips(base: Candidate, place: Place) -> int | None:
    """For a Loop at the top level. Exporters write a `for` over a fixed length as a `while` with a counter."""
    if place.node.op_type != "Loop" or len(place.site) > 1:
        return None
    deciding = _deciding(place.node)
    if deciding is None or not deciding <= constant_tensors(base):
        return None
    case = base.case
    sources = deciding.union(*(node.reads for node in case.index.upstream(deciding)))
    if case.shell.ir_version >= _OVERRIDES_FROM_IR and sources & case.inputs.keys() & case.constants.keys():
        return None  # It is only a default.
    draft = Draft(case)
    loop, inner, outer = draft.places[place.site].node, draft.fresh_name("trip"), draft.fresh_name("trips")
    body = attribute(loop, "body")
    body.node.append(helper.make_node("Identity", [body.input[0].name], [inner]))
    body.output.append(helper.make_tensor_value_info(inner, TensorProto.INT64, None))
    loop.output.append(outer)
    traced = base.facts.renewed(draft.case()).values([outer]).get(outer)
    trips = traced.array().ravel() if traced else np.zeros(0)
    # A trace makes up the values that no reference can compute.
    return trips.size if trips.size and np.array_equal(trips, np.arange(trips.size)) else None


def _deciding(loop: NodeProto) -> set[str] | None:
    """The tensors outside on which it depends when the Loop ends. None if that depends on chance."""
    body = attribute(loop, "body")
    index, local = Index([Node.of(at, node) for at, node in enumerate(body.node)]), defined_in(body)
    # The condition is carried from trip to trip like the rest.
    carried = {
        inner.name: (first, result.name)
        for inner, first, result in zip(body.input[1:], loop.input[1:], body.output, strict=False)
    }
    outside, reached, waiting = set(loop.input[:2]), set[str](), {body.output[0].name}
    while waiting:
        nodes = index.upstream(waiting)
        if any(node.random for node in nodes):
            return None
        found = waiting.union(*(node.reads for node in nodes)) - reached
        reached |= found
        outside |= (found - local) | {carried[name][0] for name in found & carried.keys()}
        waiting = {carried[name][1] for name in found & carried.keys()} - reached
    return outside - {""}
