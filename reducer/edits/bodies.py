"""Edits inside If, Loop and Scan bodies, at any depth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto

from reducer.edits.draft import Draft
from reducer.edits.lift import values_inside
from reducer.graph.facts import Candidate
from reducer.graph.node import defined_in, redirect
from reducer.graph.scopes import Place, Site, attribute, keep_only, names_read
from reducer.graph.types import dims_of


@dataclass(frozen=True)
class BypassInside:
    """In the body that holds the node at `site`, readers of `tensor` read `source`."""

    site: Site
    tensor: str
    source: str

    @classmethod
    def apply(cls, edits: Sequence[BypassInside], base: Candidate) -> Candidate | None:
        draft, types = Draft(base.case), base.facts.types
        by_body: dict[Site, tuple[GraphProto, dict[str, str]]] = {}
        present = base.case.names
        for edit in edits:
            if edit.site in draft.places and edit.source in present:
                by_body.setdefault(edit.site[:-1], (draft.places[edit.site].graph, {}))[1][edit.tensor] = edit.source
        stale = []
        for path, (body, sources) in sorted(by_body.items(), key=lambda item: -len(item[0])):
            sources = _resolved(body, sources)
            _reconnect(body, sources)
            if any(_rank(dims_of(types.get(a))) != _rank(dims_of(types.get(b))) for a, b in sources.items()):
                forget_shapes(draft, path)
                stale.append(path[0])
        return draft.pruned(base, stale) if by_body else None


def _rank(dims: Sequence[object] | None) -> list[object] | None:
    """The shape without its symbols, which inference makes up as it goes."""
    return None if dims is None else [dim if isinstance(dim, int) else None for dim in dims]


def _resolved(body: GraphProto, sources: Mapping[str, str]) -> dict[str, str]:
    """Follow chains. A body must return distinct tensors of its own, so the last step to an output may stay."""
    local, returned, resolved = defined_in(body), {value.name for value in body.output}, dict[str, str]()
    produced = [name for node in body.node for name in node.output if name in sources]
    for name in [*(name for name in sources if name not in local), *produced]:
        source = resolved.get(sources[name], sources[name])
        if name in returned:
            if source not in local or source in returned:
                continue
            returned.add(source)
        resolved[name] = source
    return resolved


def _reconnect(body: GraphProto, sources: Mapping[str, str]) -> None:
    for node in body.node:
        redirect(node, sources)
    for value in body.output:
        value.name = sources.get(value.name, value.name)
    returned = {value.name for value in body.output}
    keep_only(body.value_info, lambda value: value.name not in returned)


def forget_shapes(draft: Draft, path: Site) -> None:
    """Clear the shapes that a body, and those around it, declare for their results."""
    for end in range(1, len(path), 2):
        body = attribute(draft.places[path[:end]].node, path[end])
        del body.value_info[:]
        for value in body.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")


@dataclass(frozen=True)
class CutInside:
    """Remove a node of a body. Its readers get its value in the first iteration, from a new input or a constant."""

    site: Site
    constant: bool = False

    @classmethod
    def apply(cls, edits: Sequence[CutInside], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        by_body: dict[Site, list[Place]] = {}
        for edit in edits:
            if edit.site in draft.places:
                by_body.setdefault(edit.site[:-1], []).append(draft.places[edit.site])
        removed = 0
        for path, chosen in sorted(by_body.items(), key=lambda item: -len(item[0])):
            removed += _cut(draft, base, path, chosen, edits[0].constant)
        return draft.pruned(base) if removed else None


def _cut(draft: Draft, base: Candidate, path: Site, chosen: list[Place], constant: bool) -> int:
    body = chosen[0].graph
    returned = {value.name for value in body.output}
    gone = {tuple(place.node.output) for place in chosen if returned.isdisjoint(place.node.output)}
    while True:
        read = names_read(GraphProto(node=[node for node in body.node if tuple(node.output) not in gone]))
        severed = [name for node in body.node if tuple(node.output) in gone for name in node.output if name in read]
        values = values_inside(base, path, list(filter(None, severed)))
        stuck = {outputs for outputs in gone if any(name in severed and name not in values for name in outputs if name)}
        if not stuck:
            break
        gone -= stuck
    keep_only(body.node, lambda node: tuple(node.output) not in gone)
    for name, value in values.items():
        if constant:
            body.initializer.append(value.named(name).proto)
        else:
            outer = draft.fresh_name(name)
            draft.add_input(outer, value)
            _reconnect(body, {name: outer})
    return len(gone)


@dataclass(frozen=True)
class DropResult:
    """Drop one output of an If, a Loop or a Scan. A carried value goes whole: all then read its initial value."""

    site: Site
    name: str

    @classmethod
    def apply(cls, edits: Sequence[DropResult], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        chosen = [(draft.places[edit.site], edit.name) for edit in edits if edit.site in draft.places]
        done = [place.site[0] for place, name in chosen if _drop_result(place, name)]
        return draft.pruned(base) if done else None


def _drop_result(place: Place, name: str) -> bool:
    node, graph = place.node, place.graph
    if name not in node.output or len(node.output) < 2:
        return False
    at = list(node.output).index(name)
    first_input, first_output = (2, 1) if node.op_type == "Loop" else (0, 0)
    carried = 0 if node.op_type == "If" else len(node.input) - first_input - attribute(node, "num_scan_inputs", 0)
    returned = any(value.name == name for value in graph.output)
    if returned and len(place.site) > 1:
        return False
    if at < carried:
        body, initial = attribute(node, "body"), node.input[first_input + at]
        inner = body.input[first_input + at].name
        if sum(value.name == inner for value in body.output) > (body.output[first_output + at].name == inner):
            return False
        for other in body.node:
            redirect(other, {inner: initial})
        for other in graph.node:
            redirect(other, {name: initial})
        del node.input[first_input + at], body.input[first_input + at]
    elif name in names_read(GraphProto(node=graph.node)):
        return False
    for entry in node.attribute:
        if entry.HasField("g"):
            del entry.g.output[first_output + at]
        elif entry.name.startswith("scan_output_") and at >= carried:
            del entry.ints[at - carried]
    keep_only(node.attribute, lambda entry: entry.ints or not entry.name.startswith("scan_output_"))
    keep_only(graph.output, lambda value: value.name != name)
    del node.output[at]
    return True
