"""Find one's way among nested graphs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from reducer.graph.node import defined_in, reads
from reducer.graph.weights import subgraphs

# A node's first output, after the same for each enclosing node and the attribute that leads down from it.
Site = tuple[str, ...]


class Place(NamedTuple):
    site: Site
    graph: GraphProto
    node: NodeProto


def key_of(node: NodeProto) -> str:
    return next(filter(None, node.output), node.name)


def places(graph: GraphProto, above: Site = ()) -> Iterator[Place]:
    """Every node at any depth, each before those in its bodies."""
    for node in graph.node:
        site = (*above, key_of(node))
        yield Place(site, graph, node)
        for entry in node.attribute:
            if entry.HasField("g"):
                yield from places(entry.g, (*site, entry.name))


def graphs(graph: GraphProto | FunctionProto) -> Iterator[GraphProto]:
    """The graph and all its bodies. Of a function, only the bodies."""
    if isinstance(graph, GraphProto):
        yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from graphs(body)


def all_graphs(model: ModelProto) -> list[GraphProto]:
    return [*graphs(model.graph), *(graph for function in model.functions for graph in graphs(function))]


def all_nodes(model: ModelProto) -> list[NodeProto]:
    scopes: list[GraphProto | FunctionProto] = [*all_graphs(model), *model.functions]
    return [node for scope in scopes for node in scope.node]


def declarations(model: ModelProto) -> list[ValueInfoProto]:
    inner = [value for function in model.functions for value in function.value_info]
    return [value for g in all_graphs(model) for value in (*g.input, *g.output, *g.value_info)] + inner


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = next((entry for entry in node.attribute if entry.name == name and not entry.ref_attr_name), None)
    return default if found is None or not found.type else helper.get_attribute_value(found)


def names_read(graph: GraphProto) -> set[str]:
    """All that nodes read and graphs return, at any depth."""
    scopes = list(graphs(graph))
    return {name for g in scopes for node in g.node for name in node.input} | {v.name for g in scopes for v in g.output}


def prune(graph: GraphProto, read_before: Collection[str]) -> None:
    """Remove in place what had a reader before an edit and has none now. What never had one may be the bug."""
    needed = {value.name for value in graph.output}
    for at in reversed(range(len(graph.node))):
        node = graph.node[at]
        outputs = list(filter(None, node.output))
        if needed.isdisjoint(outputs) and any(name in read_before for name in outputs):
            del graph.node[at]
            continue
        for body in subgraphs(node):
            prune(body, read_before)
        needed.update(reads(node))
    needed.update(value.name for value in graph.input)
    keep_only(graph.initializer, lambda tensor: tensor.name in needed or tensor.name not in read_before)
    defined = defined_in(graph)
    keep_only(graph.value_info, lambda value: value.name in defined)


def keep_only(field: Any, wanted: Any) -> None:
    """Filter a repeated protobuf field in place."""
    for at in reversed(range(len(field))):
        if not wanted(field[at]):
            del field[at]
