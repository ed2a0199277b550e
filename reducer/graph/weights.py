"""Walk the graphs and tensors of a parsed model. Workers use this too, so it imports nothing."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Iterable, Iterator

if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

# Candidates name their weights by paths relative to the file system's root. Runtimes refuse absolute
# paths, `..` and links that lead outside the model's folder, but any file lies below this folder.
DATA_ROOT = os.path.abspath(os.sep)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """Yield the bodies that belong to the node itself."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def node_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from _attribute_tensors(attribute)


def graph_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from node_tensors(graph.node)


def model_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Yield every tensor: initializers and attributes, at any depth, in functions too."""
    yield from graph_tensors(model.graph)
    for function in model.functions:
        yield from node_tensors(function.node)
        for attribute in function.attribute_proto:
            yield from _attribute_tensors(attribute)


def _attribute_tensors(attribute: AttributeProto) -> Iterator[TensorProto]:
    if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT):
        return
    if attribute.HasField("t"):
        yield attribute.t
    yield from attribute.tensors
    if attribute.HasField("sparse_tensor"):
        yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
    for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
        yield from graph_tensors(graph)


def inline_weights(model: ModelProto, root: str) -> None:
    """Read every referenced weight into the model."""
    for tensor in model_tensors(model):
        if tensor.external_data:
            place = {entry.key: entry.value for entry in tensor.external_data}
            with open(os.path.join(root, place["location"]), "rb") as file:
                file.seek(int(place["offset"]))
                tensor.raw_data = file.read(int(place["length"]))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
