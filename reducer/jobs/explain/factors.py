"""The ways in which `explain` varies a repro, one at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import onnx.defs
from onnx import TensorProto

from reducer.edits.base import Edit
from reducer.edits.bodies import BypassInside
from reducer.edits.cut import Cut
from reducer.edits.draft import Draft
from reducer.edits.lift import Lift
from reducer.edits.rewire import Bypass
from reducer.edits.sizes.shrink import MakeStatic, Shrink
from reducer.edits.sizes.survey import ties_of
from reducer.edits.sizes.ties import AXIS
from reducer.edits.variations import SIMILAR_TYPES, Expose, MakeDynamic, Retype, SetAttribute, SetOpset, Toggle
from reducer.graph.case import STANDARD, Case
from reducer.graph.facts import Candidate
from reducer.graph.roles import descriptions
from reducer.graph.scopes import attribute
from reducer.graph.tensor import FLOATS, type_name
from reducer.graph.types import dims_of, element_type

_OPSETS = (11, 13, 17, 18, 19, 21, 23)


class Variation(NamedTuple):
    factor: str
    change: str
    ways: list[Edit]  # The first that gives a valid model is used.


def model_variations(base: Candidate) -> Iterator[Variation]:
    for listing in (_nodes, _types, _constants, _shapes, _attributes):
        yield from listing(base)
    for name in base.case.index.producer:
        if name not in base.case.outputs:
            yield Variation("output", f"{name} as an extra output", [Expose(name)])
    opset = base.case.opset
    for version in [v for v in _OPSETS if v < opset][-2:] + [v for v in _OPSETS if v > opset][:2]:
        yield Variation("opset", f"opset {version}", [SetOpset(version)])


def _nodes(base: Candidate) -> Iterator[Variation]:
    types = base.facts.types
    for site, _, node in Draft(base.case).places.values():
        name = site[-1]
        alike = [
            source
            for source in node.input
            if source and element_type(types.get(source)) == element_type(types.get(name))
        ]
        if len(site) > 1:
            ways: list[Edit] = [BypassInside(site, name, source) for source in alike]
        else:
            ways = [Bypass(name, source) for source in alike if name in base.case.index.consumers]
            ways.append(Cut(frozenset([base.case.index.producer[name].id])))
        yield Variation("node", f"without {node.op_type} {name}", ways)
        for entry in node.attribute:
            if entry.HasField("g"):
                yield Variation("node", f"{node.op_type} {name} replaced by its {entry.name}", [Lift(site, entry.name)])


def _types(base: Candidate) -> Iterator[Variation]:
    case = base.case
    held = {
        name: t.dtype for name, t in {**case.constants, **case.tensor_feeds}.items() if name not in descriptions(case)
    }
    for name, old in [
        *((None, dtype) for dtype in dict.fromkeys(held.values())),
        *(held.items() if len(held) > 1 else ()),
    ]:
        others = [*next((family for family in SIMILAR_TYPES if old in family), ())]
        if name and old in FLOATS:
            others.append(TensorProto.BOOL)
        elif old == TensorProto.BOOL:
            others.append(TensorProto.FLOAT)
        for new in (dtype for dtype in others if dtype != old):
            what = f"{name}{_role(case, name)}" if name else f"all {type_name(old)}"
            yield Variation("type", f"{what} as {type_name(new)}", [Retype(name, old, new)])


def _role(case: Case, name: str) -> str:
    """What the first reader's schema calls it, such as attn_mask."""
    for node in case.index.consumers.get(name, ())[:1]:
        if node.proto.domain in STANDARD and onnx.defs.has(node.op) and name in node.proto.input:
            formals, at = onnx.defs.get_schema(node.op).inputs, list(node.proto.input).index(name)
            if 0 < at < len(formals) and len(formals[at].name) > 1:
                return f" ({node.op}'s {formals[at].name})"
    return ""


def _constants(base: Candidate) -> Iterator[Variation]:
    case = base.case
    for name in {**case.tensor_feeds, **case.constants}:
        form = "a constant" if name in case.tensor_feeds else "an input"
        yield Variation("constant", f"{name}{_role(case, name)} as {form}", [Toggle(name)])


def _shapes(base: Candidate) -> Iterator[Variation]:
    case = base.case
    for name in case.tensor_feeds:
        for axis, dim in enumerate(dims_of(case.inputs[name].type) or ()):
            if not isinstance(dim, int):
                yield Variation("shape", f"axis {axis} of {name} static", [MakeStatic(name, axis)])
            elif axis == 0 and name not in descriptions(case):
                yield Variation("shape", f"axis 0 of {name} dynamic", [MakeDynamic(name)])
    ties = ties_of(base)
    for number in ties.free():
        what, size = f"axis {number.position}" if number.kind == AXIS else number.kind.strip("<>"), ties.sizes[number]
        smaller: list[Edit] = [Shrink(number, n) for n in dict.fromkeys((size - 1, size // 2, 1))]
        yield Variation("size", f"{what} of {number.name} below {size}", smaller)


def _attributes(base: Candidate) -> Iterator[Variation]:
    for site, _, node in Draft(base.case).places.values():
        known = node.domain in STANDARD and onnx.defs.has(node.op_type, base.case.opset)
        formals = onnx.defs.get_schema(node.op_type, base.case.opset).attributes if known else {}
        for name, formal in formals.items():
            default = formal.default_value
            value = attribute(node, name, default.i if default.HasField("i") else None)
            if default.HasField("i") and value in (0, 1) and "axis" not in name and name not in ("group", "stash_type"):
                yield Variation("attribute", f"{name}={1 - value} on {site[-1]}", [SetAttribute(site, name, 1 - value)])
            elif not formal.required and attribute(node, name) is not None:
                yield Variation("attribute", f"no {name} on {site[-1]}", [SetAttribute(site, name, None)])
