"""Floats of different widths where the standard demands one type, as converters to 16 bits leave them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx.defs
from onnx import NodeProto, TensorProto

from reducer.graph.arithmetic import NARROW
from reducer.graph.case import STANDARD, Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, attribute, declarations
from reducer.graph.tensor import FLOATS
from reducer.graph.types import element_type
from reducer.jobs.workaround.inserter import NodeInserter


def declared_types(case: Case) -> dict[str, int]:
    return {value.name: element_type(value.type) for value in declarations(case.model())}


def with_casts_converted(base: Candidate) -> tuple[Case, list[Place]] | None:
    """A Cast to float32 takes the 16-bit type that is declared for its output, or that all its readers demand."""
    s, demanded = NodeInserter(base), dict[str, set[int]]()
    for node in (place.node for place in s.draft.places.values()):
        beside: dict[str, int] = {}
        for names in ([node.input[at] for at in positions] for positions, _ in _of_one_type(node, base.case.opset)):
            beside |= {name: dtype for dtype in map(s.dtype, names) if dtype in NARROW for name in names}
        for name in node.input:
            demanded.setdefault(name, set()).add(beside.get(name, 0))
    wanted = {name: min(types) for name, types in demanded.items() if len(types) == 1}
    wanted |= {name: dtype for name, dtype in declared_types(base.case).items() if dtype}
    casts = (place for place in s.draft.places.values() if place.node.op_type == "Cast")
    left = [p for p in casts if attribute(p.node, "to") == TensorProto.FLOAT and wanted.get(p.site[-1]) in NARROW]
    for place in left:
        next(entry for entry in place.node.attribute if entry.name == "to").i = wanted[place.site[-1]]
    return (s.draft.case(), left) if left else None


def match_floats(s: NodeInserter, place: Place, declared: Mapping[str, int]) -> bool:
    """Operands that must have one type take that which is declared for the result, or else the widest."""
    node, changed = place.node, False
    for positions, is_the_results in _of_one_type(node, s.base.case.opset):
        types = {s.dtype(node.input[at]) for at in positions}
        if len(types) > 1 and types <= FLOATS:
            result = declared.get(node.output[0], 0) if is_the_results else 0
            widest = TensorProto.DOUBLE if TensorProto.DOUBLE in types else TensorProto.FLOAT
            wanted, changed = result if result in types else widest, True
            for at in (at for at in positions if s.dtype(node.input[at]) != wanted):
                node.input[at] = s.op(place, "Cast", node.input[at], to=wanted)
    return changed


def _of_one_type(node: NodeProto, opset: int) -> Iterator[tuple[list[int], bool]]:
    """The positions of operands that share a type, and whether the first output shares it too."""
    if node.domain not in STANDARD or not onnx.defs.has(node.op_type, opset):
        return
    schema, groups = onnx.defs.get_schema(node.op_type, opset), dict[str, list[int]]()
    for at, name in enumerate(node.input if schema.inputs else ()):
        if name and (formal := schema.inputs[min(at, len(schema.inputs) - 1)]).is_homogeneous:
            groups.setdefault(formal.type_str, []).append(at)
    yield from ((positions, schema.outputs[0].type_str == kind) for kind, positions in groups.items())
