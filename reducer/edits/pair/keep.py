"""Keep the same part of both sides. Each is fed the original's values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import TypeProto, ValueInfoProto, helper, numpy_helper

from reducer.edits.base import declare_outputs
from reducer.edits.cut import declare_input
from reducer.edits.draft import Draft
from reducer.edits.pair.sides import converted_to, facts_of_original, joined, only, renamed
from reducer.edits.pair.twins import has_same_operators
from reducer.edits.pair.view import Side
from reducer.graph.case import Case
from reducer.graph.facts import Candidate, Facts
from reducer.graph.node import Node
from reducer.graph.tensor import FLOATS, PACKED, Shape, Tensor
from reducer.graph.types import dims_of, element_type, value_info


@dataclass(frozen=True)
class Keep:
    """Tensors are given by the original's names, and take the converted model's."""

    origins: frozenset[str]  # What the kept regions make.
    outputs: Mapping[str, str] = field(repr=False)  # Those that become outputs, with the converted model's names.
    links: Mapping[str, str] = field(repr=False)  # As an alignment has them.
    dynamic: bool = False

    @classmethod
    def apply(cls, edits: Sequence[Keep], base: Candidate) -> Candidate | None:
        edit, case, original, true = edits[0], base.case, base.case.original, facts_of_original(base)
        assert original
        edit = replace(edit, outputs={o: _before_casts(n, base, true.types.get(o)) for o, n in edit.outputs.items()})
        cut = {origin for origin in edit.links.values() if origin not in edit.origins}
        while True:  # What cannot be fed is computed.
            inputs, stuck = _inputs(edit, case, original, cut)
            feeds = {} if stuck else _feeds(inputs, base)
            if not (stuck := stuck or inputs.keys() - feeds.keys()):
                break
            cut -= stuck
        values = {inputs[origin]: feed for origin, feed in feeds.items()}
        ours = _part(case, list(edit.outputs.values()), values, base.facts, edit.dynamic)
        types = {origin: value.dtype for origin, value in true.values(feeds).items()}
        values = {origin: converted_to(feed, types[origin], true.store) for origin, feed in feeds.items()}
        theirs = _part(original, list(edit.outputs), values, true, edit.dynamic)
        if not (ours.nodes and theirs.nodes):
            return None
        if not has_same_operators(ours.replace(original=theirs)):
            inner = {origin: name for origin, name in edit.outputs.items() if origin not in original.outputs}
            theirs = _in_shapes_of(theirs, ours, inner, base.facts)
        return joined(ours, renamed(theirs, {**inputs, **edit.outputs}), base)


def _before_casts(name: str, base: Candidate, like: TypeProto | None) -> str:
    """Casts count as copies, but an integer can only be compared with an integer, and a float with a float."""
    wanted, copy = element_type(like), name
    while wanted and (dtype := element_type(base.facts.types.get(copy))):
        if dtype == wanted or {dtype, wanted} <= set(FLOATS):
            return copy
        node = base.case.index.producer.get(copy)
        if not node or node.op != "Cast" or node.reads[0] not in base.case.index.producer:
            break
        copy = node.reads[0]
    return name


def _inputs(edit: Keep, case: Case, original: Case, cut: set[str]) -> tuple[dict[str, str], set[str]]:
    """The converted model's name for each tensor to feed, and those of them that a kept node makes anyway."""
    side, known = Side.of(case), {name: origin for name, origin in edit.links.items() if origin in cut}
    ours, theirs = case.index.upstream(edit.outputs.values(), known), original.index.upstream(edit.outputs, cut)
    inputs: dict[str, str] = {}
    for name in (name for node in ours for name in node.reads if name in known):
        if inputs.setdefault(known[name], name) != name:  # Two copies are read, so the casts to them stay.
            inputs[known[name]] = side.root(name)
    read = {name for node in theirs for name in node.reads}
    for name, origin in known.items():
        if origin in read:
            inputs.setdefault(origin, name)
    made = {known.get(n) for node in ours for n in node.outputs} | {n for node in theirs for n in node.outputs}
    whole = {origin: name for origin, name in inputs.items() if name not in case.free_inputs}
    return whole, {origin for origin in whole if origin in made}


def _feeds(inputs: Mapping[str, str], base: Candidate) -> dict[str, Tensor]:
    """The original's values in the converted model's types, if those can hold them."""
    facts, feeds = base.facts, {}
    for origin, value in facts_of_original(base).values(inputs).items():
        name = inputs[origin]
        dtype = element_type(facts.types.get(name)) or facts.values([name]).get(name, value).dtype
        feed = converted_to(value, dtype, facts.store)
        if dtype not in PACKED and (feed is value or feed.finite >= value.finite) and _fits(value, facts, name):
            feeds[origin] = feed
    return feeds


def _fits(value: Tensor, facts: Facts, name: str) -> bool:
    dims = dims_of(facts.types.get(name))
    if dims is None:
        return True
    return len(dims) == len(value.shape) and all(
        a == b for a, b in zip(dims, value.shape, strict=True) if isinstance(a, int)
    )


def _in_shapes_of(theirs: Case, ours: Case, outputs: Mapping[str, str], facts: Facts) -> Case:
    """Other operators may hold the same elements in another shape by design, as a Gemm for a MatMul does."""
    for origin, name in outputs.items():
        if dims_of(theirs.outputs[origin].type) == dims_of(ours.outputs[name].type):
            continue
        got = facts.renewed(ours, altered=False).values([name]).get(name)
        want = facts.renewed(theirs, altered=False).values([origin]).get(origin)
        if got and want and got.shape != want.shape and math.prod(got.shape) == math.prod(want.shape):
            theirs = _reshaped(theirs, value_info(origin, want.dtype, got.shape), got.shape)
    return theirs


def _reshaped(case: Case, output: ValueInfoProto, shape: Shape) -> Case:
    draft = Draft(case)
    inner, target = (draft.fresh_name(f"{output.name}_{part}") for part in ("before", "shape"))
    case = renamed(case, {output.name: inner})
    node = Node.of(1 + max(case.index.nodes), helper.make_node("Reshape", [inner, target], [output.name]))
    return case.replace(
        nodes=(*case.nodes, node),
        constants={**case.constants, target: Tensor(numpy_helper.from_array(np.array(shape, np.int64), target))},
        outputs=dict((output.name, output) if name == inner else (name, value) for name, value in case.outputs.items()),
    )


def _part(case: Case, outputs: list[str], fed: Mapping[str, Tensor], facts: Facts, dynamic: bool) -> Case:
    fixed = {} if dynamic else {n: feed for n, feed in case.tensor_feeds.items() if n not in case.constants}
    declared = {name: declare_input(name, value, facts, dynamic) for name, value in {**fixed, **fed}.items()}
    part = case.replace(
        inputs={**case.inputs, **declared},
        outputs={name: ValueInfoProto(name=name) for name in outputs},
        feeds={**case.feeds, **fed},
        profiles=case.profiles if dynamic else {},
    )
    part = only(part, case.index.upstream(outputs, fed))
    if not part.nodes:
        return part
    return part.replace(outputs=declare_outputs(outputs, facts.renewed(part.replace(outputs={}), altered=False)))
