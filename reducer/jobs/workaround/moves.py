"""Changes of a model that keep what it computes. Each acts on one node, and says whether it could."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx import GraphProto, TensorProto, ValueInfoProto

from reducer.edits.cut import Cut, Feed, constant_tensors
from reducer.edits.variations import Expose
from reducer.graph.facts import Candidate
from reducer.graph.names import rename_tensors
from reducer.graph.node import defined_in, redirect
from reducer.graph.scopes import Place, Site, attribute, graphs, keep_only, key_of, names_read
from reducer.graph.weights import subgraphs
from reducer.jobs.workaround.inserter import NodeInserter
from reducer.jobs.workaround.rewrites import spellings
from reducer.jobs.workaround.rewrites.wider import in_double, in_wider_type
from reducer.jobs.workaround.rewrites.writer import Sheet
from reducer.jobs.workaround.trips import fixed_trips
from reducer.jobs.workaround.whole import as_overridable

LOW_PRECISION = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
EXPOSE, FOLD, FP32, DECOMPOSE = "expose", "fold", "fp32", "decompose"
REWRITE, WIDER, DOUBLE, OVERRIDABLE = "rewrite", "wider", "double", "overridable"
_MOST_TRIPS = 16


@dataclass(frozen=True)
class Move:
    kind: str
    site: Site
    position: int = 0  # Of the input that it concerns, or of the spelling among those of the operator.

    @classmethod
    def apply(cls, edits: Sequence[Move], base: Candidate) -> Candidate | None:
        if edits[0].kind in (REWRITE, WIDER, DOUBLE):
            return _rewritten(edits, base)
        kind, inserter = edits[0].kind, NodeInserter(base)
        chosen = {edit.site: edit.position for edit in edits}
        places = [(p, chosen[s]) for s, p in inserter.draft.places.items() if s in chosen]
        places = [(place, at) for place, at in places if kind not in ON_INPUTS or at < len(place.node.input)]
        if kind == EXPOSE:
            return Expose.apply([Expose(place.site[0]) for place, _ in places if len(place.site) == 1], base)
        if kind == OVERRIDABLE:
            return as_overridable(base, [place.node.input[at] for place, at in places])
        if kind == FOLD:
            fixed = [name for place, at in places if (name := place.node.input[at]) in constant_tensors(base)]
            variable = base.case.index.producer.keys() - constant_tensors(base)
            return Cut.apply(
                [Cut(frozenset(n.id for n in base.case.index.upstream(fixed, variable)), Feed.CONSTANT, False)], base
            )
        if kind == DECOMPOSE:
            case = base.facts.inlined(base.case, {("", place.node.op_type) for place, _ in places})
            return Candidate(case, base.facts.renewed(case)) if case and case.ops != base.case.ops else None
        if not [
            place
            for place, at in sorted(places, key=lambda item: -len(item[0].site))
            if _CHANGES[kind](inserter, place, at)
        ]:
            return None
        inserter.sort()
        return inserter.draft.pruned(base)


def _rewritten(edits: Sequence[Move], base: Candidate) -> Candidate | None:
    sheet, chosen, changed = Sheet(base, {}), {edit.site: edit for edit in edits}, False
    for site, place in sheet.draft.places.items():
        if edit := chosen.get(site):
            ways = {WIDER: [in_wider_type], DOUBLE: [in_double]}.get(edit.kind) or spellings(place.node)[
                edit.position :
            ]
            changed |= any(sheet.replace(place, way) for way in ways)
    return sheet.finished() if changed else None


def _in_int64(s: NodeInserter, place: Place, at: int) -> bool:
    if is_narrow := s.dtype(place.node.input[at]) == TensorProto.INT32:
        place.node.input[at] = s.op(place, "Cast", place.node.input[at], to=TensorProto.INT64)
    return is_narrow


def _barrier(build: Callable[[NodeInserter, Place, str], str]) -> Callable[[NodeInserter, Place, int], bool]:
    def change(s: NodeInserter, place: Place, at: int) -> bool:
        if name := place.node.input[at]:
            place.node.input[at] = build(s, place, name)
        return bool(name)

    return change


def _with_itself(s: NodeInserter, place: Place, x: str) -> str:
    return s.op(place, "And" if s.dtype(x) == TensorProto.BOOL else "Max", x, x)


def _computed(s: NodeInserter, place: Place, x: str) -> str:
    """Add a zero that depends on an input. Nothing is less than itself, not even NaN."""
    case = s.base.case
    source = min(
        (name for name in case.tensor_feeds if case.feeds[name].nbytes), key=lambda n: case.feeds[n].nbytes, default=x
    )
    peak = s.op(place, "ReduceMax", s.op(place, "Cast", source, to=TensorProto.FLOAT), keepdims=0)
    never = s.op(place, "Less", peak, peak)
    if s.dtype(x) == TensorProto.BOOL:
        return s.op(place, "Or", x, never)
    return s.op(place, "Add", x, s.op(place, "Cast", never, to=s.dtype(x)))


def _in_fp32(s: NodeInserter, place: Place, _: int) -> bool:
    """A neighbour that is in fp32 too reads the wide tensor, so that nothing overflows between them."""
    node = place.node
    if not is_narrow(s.base, place):
        return False
    for at, name in enumerate(node.input):
        if s.dtype(name) in LOW_PRECISION:
            key = (place.site[:-1], name)
            node.input[at] = s.shared[key] = s.shared.get(key) or s.op(place, "Cast", name, to=TensorProto.FLOAT)
    for at, name in enumerate(node.output):
        if s.dtype(name) in LOW_PRECISION:
            node.output[at] = s.shared[place.site[:-1], name] = s.draft.fresh_name(f"{name}_fp32")
            s.op(place, "Cast", node.output[at], to=s.dtype(name), output=name)
    return True


def is_narrow(base: Candidate, place: Place) -> bool:
    node, types = place.node, base.facts.types
    narrow = any(name in types and types[name].tensor_type.elem_type in LOW_PRECISION for name in node.input)
    return narrow and node.op_type not in ("Cast", "CastLike", "Shape", "Size") and not any(subgraphs(node))


def _respell(s: NodeInserter, place: Place, _: int) -> bool:
    node = place.node
    if node.op_type == "Loop" and not node.input[1]:
        node.input[1] = s.constant(place, True, TensorProto.BOOL)
        body = attribute(node, "body")
        body.output[0].name = body.input[1].name  # Without a condition, the body's was ignored.
        return True
    dims = s.dims(node.input[0]) if node.input else None
    if (
        node.op_type in ("Tile", "Expand", "Reshape")
        and dims is not None
        and None not in dims
        and dims == s.dims(node.output[0])
    ):
        node.op_type = "Identity"
        del node.input[1:], node.attribute[:]
        return True
    return False


def _into_branches(s: NodeInserter, place: Place, _: int) -> bool:
    """Move the only reader of an If's result into both branches, so that their results may agree in shape."""
    node, graph = place.node, place.graph
    readers = [other for other in graph.node if node.output[0] in names_read(GraphProto(node=[other]))]
    if node.op_type != "If" or len(node.output) > 1 or len(readers) != 1 or len(readers[0].output) != 1:
        return False
    reader, result = readers[0], readers[0].output[0]
    if any(subgraphs(reader)) or result not in s.base.facts.types or node.output[0] in [v.name for v in graph.output]:
        return False
    for body in subgraphs(node):
        copy = body.node.add()
        copy.CopyFrom(reader)
        redirect(copy, {node.output[0]: body.output[0].name})
        copy.name, copy.output[0] = "", s.draft.fresh_name(result)
        body.output[0].CopyFrom(ValueInfoProto(name=copy.output[0]))
        body.output[0].type.tensor_type.elem_type = s.dtype(result)
    keep_only(graph.node, lambda other: key_of(other) != result)
    node.output[0] = result
    return True


def _count(s: NodeInserter, place: Place, _: int) -> bool:
    node = place.node
    if not (node.op_type == "Loop" and node.input[1] and (trips := fixed_trips(s.base, place))):
        return False
    node.input[0], node.input[1] = s.constant(place, trips, TensorProto.INT64), ""
    return True


def _unroll(s: NodeInserter, place: Place, _: int) -> bool:
    node = place.node
    if node.op_type != "Loop" or len(node.output) != len(node.input) - 2:
        return False
    body, held = (
        attribute(node, "body"),
        {slot.name: slot.tensor for slot in s.draft.slots() if slot.name not in s.draft.feeds},
    )
    copies = {inner.output[0]: inner.input[0] for inner in body.node if inner.op_type == "Identity"}
    trips, condition = held.get(node.input[0]), held.get(node.input[1])
    endless = not node.input[1] or (
        condition is not None
        and condition.array().all()
        and copies.get(body.output[0].name, body.output[0].name) == body.input[1].name
    )
    if trips is None or not endless or not 0 < trips.array().item() <= _MOST_TRIPS:
        return False
    state, outputs, key = list(node.input[2:]), list(node.output), key_of(node)
    for trip in range(trips.array().item()):
        copy = GraphProto.FromString(body.SerializeToString())
        names = {name: s.draft.fresh_name(name) for inner in graphs(copy) for name in sorted(defined_in(inner)) if name}
        bound = [s.constant(place, trip, TensorProto.INT64), s.constant(place, True, TensorProto.BOOL), *state]
        rename_tensors(copy, names | dict(zip([value.name for value in copy.input], bound, strict=True)))
        for inner in copy.node:
            inner.ClearField("name")
        place.graph.node.extend(copy.node)
        place.graph.initializer.extend(copy.initializer)
        state = [value.name for value in copy.output[1:]]
    keep_only(place.graph.node, lambda other: key_of(other) != key)
    for name, source in zip(outputs, state, strict=True):
        s.op(place, "Identity", source, output=name)
    return True


_CHANGES: dict[str, Callable[[NodeInserter, Place, int], bool]] = {
    "max": _barrier(_with_itself),
    "negate": _barrier(lambda s, place, x: s.op(place, "Neg", s.op(place, "Neg", x))),
    "computed": _barrier(_computed),
    "int64": _in_int64,
    FP32: _in_fp32,
    "respell": _respell,
    "branches": _into_branches,
    "count": _count,
    "unroll": _unroll,
}
BARRIERS = ("max", "negate", "computed", EXPOSE, OVERRIDABLE)
ON_INPUTS = ("max", "negate", "computed", "int64", FOLD, OVERRIDABLE)
# Least invasive first.
KINDS = {
    "respell": "write it in an equivalent form",
    "max": "pass its input through Max(x, x), which breaks a fusion",
    "negate": "negate its input twice, which breaks a fusion",
    FOLD: "turn its input into a constant",
    REWRITE: "write it in other operators",
    "int64": "cast its int32 input to int64",
    EXPOSE: "add its output to the model's outputs",
    OVERRIDABLE: "list its weight among the inputs too, with its value as the default",
    "computed": "make its input depend on a value that is known only at run time",
    FP32: "run it in fp32",
    WIDER: "run it in a wider type",
    DOUBLE: "run it in float64",
    "branches": "move its reader into its branches",
    DECOMPOSE: "replace the operator, everywhere, by its definition in simpler ones",
    "count": "give it its trip count, which no input changes, in place of its condition",
    "unroll": "unroll it",
}
