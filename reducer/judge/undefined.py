"""What the standard leaves open: random values, the order of an unsorted TopK, and repeated indices of a scatter."""

from __future__ import annotations

from onnx import NodeProto

from reducer.edits.draft import Draft
from reducer.edits.writer import Writer
from reducer.graph.case import Case
from reducer.graph.node import Node, walk
from reducer.graph.scopes import attribute
from reducer.graph.types import dims_of
from reducer.judge.simulation import Blueprint

_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")
_FIRST_OPSET_WITH_STEPS = 10


def random_nodes(case: Case) -> list[Node]:
    """A Dropout counts unless a constant turns it off."""
    found = [node for node in case.nodes if node.random]
    if not any(node.op == "Dropout" for node in found):
        return found
    held = {slot.name: slot.tensor for slot in Draft(case).slots() if slot.name not in case.feeds}

    def is_off(node: Node) -> bool:
        return node.op == "Dropout" and any(n in held and not held[n].array().any() for n in node.proto.input[1:])

    return [node for node in found if not is_off(node)]


def random_outputs(case: Case) -> set[str]:
    """The outputs that differ between any two runs."""
    return case.index.downstream(random_nodes(case)) & case.outputs.keys()


def depends_on_order(case: Case) -> set[str]:
    """The tensors that a runtime's choice of order may change."""
    if case.ops.isdisjoint(("TopK", *_SCATTERS)) or case.opset < _FIRST_OPSET_WITH_STEPS:
        return set()
    return case.index.downstream(node for node in case.nodes if any(map(_leaves_order_open, walk(node.proto))))


def in_reverse_order(case: Case, blueprint: Blueprint) -> Case:
    """Each scatter writes its updates backwards, and each unsorted TopK gives its elements backwards."""
    w = Writer(case)

    def backwards(name: str, axes: tuple[int, ...], output: str = "") -> str:
        starts, ends, steps = (w.number((value,) * len(axes)) for value in (-1, -(1 << 62), -1))
        return w.op("Slice", name, starts, ends, w.number(axes), steps, output=output)

    for node in w.rewriting():
        if _leaves_order_open(node) and node.op_type in _SCATTERS:
            rank = len(dims_of(blueprint.declared.get(node.input[1])) or (0, 0))
            axes = tuple(range(rank - 1)) if node.op_type == "ScatterND" else (attribute(node, "axis", 0),)
            node.input[1:] = [backwards(name, axes) if axes else name for name in node.input[1:]]
        w.nodes.append(node)
        for at in range(2) if _leaves_order_open(node) and node.op_type == "TopK" else ():
            value, name = w.divert(node, at)
            backwards(value, (attribute(node, "axis", -1),), name)
    return w.case()


def _leaves_order_open(node: NodeProto) -> bool:
    if node.op_type == "TopK":
        return not attribute(node, "sorted", 1)
    return node.op_type in _SCATTERS and attribute(node, "reduction", b"none") == b"none"
