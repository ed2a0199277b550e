"""Write a graph's nodes anew, with more nodes among them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.scopes import graphs
from reducer.graph.tensor import numpy_type


class Writer:
    """The new nodes go into the graph that `rewriting` has reached."""

    def __init__(self, case: Case) -> None:
        self.opset = case.opset
        self.draft = Draft(case.replace(nodes=tuple(case.index.order)))
        self.nodes: list[NodeProto] = []
        self._count = 0
        self._numbers: dict[tuple[Any, int], str] = {}

    def rewriting(self) -> Iterator[NodeProto]:
        """Yield a copy of each node, bodies first. It stays in its graph only if the caller appends it to `nodes`."""
        for graph in reversed(list(graphs(self.draft.model.graph))):
            self.nodes, self._numbers = [], {}
            yield from (NodeProto.FromString(node.SerializeToString()) for node in graph.node)
            del graph.node[:]
            graph.node.extend(self.nodes)

    def case(self) -> Case:
        """Without the nodes that no output needs."""
        case = self.draft.case()
        needed, kept = set(case.outputs), []
        for node in reversed(case.nodes):  # They are sorted.
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads)
                kept.append(node)
        return case.replace(nodes=tuple(reversed(kept)))

    def name(self) -> str:
        self._count += 1
        return self.draft.fresh_name(f"added{self._count}")

    def op(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self.name()
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def cast(self, name: str, dtype: int) -> str:
        return self.op("Cast", name, to=dtype)

    def number(self, value: float | tuple[float, ...], dtype: int = TensorProto.INT64) -> str:
        if (value, dtype) not in self._numbers:
            tensor = numpy_helper.from_array(np.array(value, numpy_type(dtype)))
            self._numbers[value, dtype] = self.op("Constant", value=tensor)
        return self._numbers[value, dtype]

    def clipped(self, name: str, low: float, high: float, dtype: int) -> str:
        return self.op("Min", self.op("Max", name, self.number(low, dtype)), self.number(high, dtype))

    def peak(self, name: str) -> str:
        return self.op("ReduceMax", self.op("Abs", name), keepdims=0)

    def divert(self, node: NodeProto, at: int) -> tuple[str, str]:
        """Give a node's output a new name. Returns that and the old one, which the caller must define again."""
        old, node.output[at] = node.output[at], self.name()
        return node.output[at], old
