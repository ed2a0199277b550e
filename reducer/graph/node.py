"""A top-level node, with what its bodies capture."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx import AttributeProto, GraphProto, NodeProto

from reducer.graph.tensor import span_of
from reducer.graph.weights import node_tensors, subgraphs
from reducer.graph.wire import frame

_PLAIN_ATTRIBUTES = frozenset(getattr(AttributeProto, name) for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING"))
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """Immutable: nothing may change `proto`. The id stays the same through every edit."""

    id: int
    proto: NodeProto
    op: str
    reads: tuple[str, ...]  # Inputs and captures, without omitted optional inputs.
    outputs: tuple[str, ...]
    count: int  # Itself and the nodes in its bodies.
    weight: int  # Bytes of the tensors that it refers to.
    random: bool
    wire: bytes

    @classmethod
    def of(cls, node_id: int, proto: NodeProto) -> Node:
        if all(entry.type in _PLAIN_ATTRIBUTES for entry in proto.attribute):  # As most are, and this is a hot path.
            names = tuple(dict.fromkeys(filter(None, proto.input))), tuple(filter(None, proto.output))
            return cls(
                node_id, proto, proto.op_type, *names, 1, 0, _is_random(proto), frame(1, proto.SerializeToString())
            )
        nested = list(walk(proto))
        spans = map(span_of, node_tensors([proto]))
        return cls(
            id=node_id,
            proto=proto,
            op=proto.op_type,
            reads=tuple(dict.fromkeys(reads(proto))),
            outputs=tuple(filter(None, proto.output)),
            count=len(nested),
            weight=sum(span.length for span in spans if span),
            random=any(map(_is_random, nested)),
            wire=frame(1, proto.SerializeToString()),
        )

    def copy_proto(self) -> NodeProto:
        return NodeProto.FromString(self.proto.SerializeToString())

    def reading(self, replacements: Mapping[str, str]) -> Node:
        """The same node, reading other tensors, in its bodies too."""
        if not any(name in replacements for name in self.reads):
            return self
        proto = self.copy_proto()
        redirect(proto, replacements)
        return Node.of(self.id, proto)


def label(node: Node) -> str:
    return f"the {node.op} '{node.proto.name}'" if node.proto.name else f"the {node.op} that makes '{node.outputs[0]}'"


def walk(node: NodeProto) -> Iterator[NodeProto]:
    """Yield the node and every node in its bodies."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from walk(inner)


def reads(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        local = defined_in(graph)
        for inner in graph.node:
            yield from (name for name in reads(inner) if name not in local)
        yield from (output.name for output in graph.output if output.name not in local)


def defined_in(graph: GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    return names.union((sparse.values.name for sparse in graph.sparse_initializer), *(n.output for n in graph.node))


def redirect(node: NodeProto, replacements: Mapping[str, str]) -> None:
    """Change in place what a node reads, sparing names that its bodies define anew."""
    node.input[:] = [replacements.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        local = defined_in(graph)
        captured = {old: new for old, new in replacements.items() if old not in local}
        for inner in graph.node:
            redirect(inner, captured)
        for output in graph.output:
            output.name = captured.get(output.name, output.name)


def _is_random(node: NodeProto) -> bool:
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2]))
