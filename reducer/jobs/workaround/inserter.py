"""Add nodes around a node of a draft."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from reducer.edits.draft import Draft
from reducer.graph.facts import Candidate
from reducer.graph.index import Index
from reducer.graph.node import Node
from reducer.graph.scopes import Place
from reducer.graph.tensor import numpy_type
from reducer.graph.types import Dim, dims_of, element_type
from reducer.graph.weights import subgraphs


class NodeInserter:
    """New nodes are appended, and `sort` then puts each where it belongs."""

    def __init__(self, base: Candidate) -> None:
        self.base = base
        self.draft = Draft(base.case)
        self.shared: dict[object, str] = {}  # Tensors that one change made and the next may use.

    def dtype(self, name: str) -> int:
        return element_type(self.base.facts.types.get(name))

    def dims(self, name: str) -> list[Dim] | None:
        return dims_of(self.base.facts.types.get(name))

    def op(self, place: Place, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self.draft.fresh_name(f"{place.site[-1]}_workaround")
        place.graph.node.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def constant(self, place: Place, value: Any, dtype: int) -> str:
        return self.op(place, "Constant", value=numpy_helper.from_array(np.array(value).astype(numpy_type(dtype))))

    def sort(self) -> None:
        _sort(self.draft.model.graph)


def _sort(graph: GraphProto) -> None:
    for body in (body for node in graph.node for body in subgraphs(node)):
        _sort(body)
    nodes = [Node.of(at, NodeProto.FromString(node.SerializeToString())) for at, node in enumerate(graph.node)]
    del graph.node[:]
    graph.node.extend(node.proto for node in Index(nodes).order)
