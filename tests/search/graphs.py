"""Random graphs in which any node can be kept alone, so that the smallest result is known."""

from __future__ import annotations

from typing import Any

import numpy as np
from hypothesis import strategies as st
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

_WIDTH = 4
_UNARY = ("Tanh", "Sigmoid", "Neg", "Abs", "Relu", "Softmax")
_BINARY = ("Add", "Sub", "Max", "Min")
_FORMS = ("unary", "binary", "dense", "clip", "split", "reshape", "constant", "cast", "sequence", "if", "loop")


@st.composite
def models(draw: st.DrawFn, min_nodes: int = 1, max_nodes: int = 20) -> ModelProto:
    """Draw a model that passes the full checker and runs on any float32 inputs.

    It has from `min_nodes` to about `max_nodes` top-level nodes, each with a unique name. Tensors are shared
    between nodes, If and Loop bodies capture them, optional inputs are omitted, and the batch may be dynamic.
    """
    graph = _Graph(draw, "batch" if draw(st.booleans()) else 2)
    count = draw(st.integers(min_nodes, max_nodes))
    while len(graph.nodes) < count:
        graph.grow()
    read = set(graph.read)
    outputs = [name for name in graph.pool[2:] if name not in read or draw(st.integers(0, 9)) == 9]
    inputs = [graph.declare(name) for name in graph.pool[:2]]
    proto = helper.make_graph(graph.nodes, "drawn", inputs, [graph.declare(name) for name in outputs], graph.weights)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class _Graph:
    """Every tensor in `pool` is float32 of shape [batch, _WIDTH], so any of them can feed any node."""

    def __init__(self, draw: st.DrawFn, batch: int | str) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self.pool = ["x", "y"]
        self.read: list[str] = []
        self._draw = draw
        self._batch = batch

    def declare(self, name: str) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [self._batch, _WIDTH])

    def grow(self) -> None:
        form, x, add = self._draw(st.sampled_from(_FORMS)), self._pick(), self._add
        if form == "unary":
            y = add(self._draw(st.sampled_from(_UNARY)), x)
        elif form == "binary":
            y = add(self._draw(st.sampled_from(_BINARY)), x, self._pick())
        elif form == "dense":
            y = add("MatMul", x, self._weight(np.sin(np.arange(_WIDTH**2, dtype=np.float32)).reshape(_WIDTH, -1)))
        elif form == "clip":
            y = add("Clip", x, "", self._weight(np.float32(0.5)))
        elif form == "split":
            first = add("Split", x, axis=1)
            self.nodes[-1].output.append(f"{first}_second")
            y = add("Concat", f"{first}_second", first, axis=1)
        elif form == "reshape":
            y = add("Reshape", x, add("Shape", self._pick()))
        elif form == "constant":
            y = add("Mul", x, add("Sqrt", add("Constant", value=numpy_helper.from_array(np.array(0.25, np.float32)))))
        elif form == "cast":
            y = add("Cast", add("Neg", add("Cast", x, to=TensorProto.DOUBLE)), to=TensorProto.FLOAT)
        elif form == "sequence":
            y = add("SequenceAt", add("SequenceConstruct", x, self._pick()), self._weight(np.int64(1)))
        elif form == "if":
            condition = add("Greater", add("ReduceSum", x, keepdims=0), self._weight(np.float32(0)))
            y = add("If", condition, then_branch=self._body("then", None), else_branch=self._body("else", None))
        else:
            trips, keep_going = self._weight(np.int64(2)), self._weight(np.bool_(True))
            y = add("Loop", trips, keep_going, x, body=self._body("body", f"carried{len(self.nodes)}"))
        self.pool.append(y)

    def _pick(self) -> str:
        self.read.append(self._draw(st.sampled_from(self.pool[::-1])))
        return self.read[-1]

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        number = len(self.nodes)
        self.nodes.append(helper.make_node(op, inputs, [f"t{number}"], f"node{number}", **attributes))
        return f"t{number}"

    def _weight(self, value: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def _body(self, label: str, carried: str | None) -> GraphProto:
        name = f"{label}{len(self.nodes)}"
        nodes = [
            helper.make_node("Add", [carried or self._pick(), self._pick()], [f"{name}_sum"], f"{name}_add"),
            helper.make_node("Tanh", [f"{name}_sum"], [f"{name}_out"], f"{name}_tanh"),
        ]
        if carried is None:
            return helper.make_graph(nodes, name, [], [self.declare(f"{name}_out")])
        step = helper.make_tensor_value_info(f"{name}_step", TensorProto.INT64, [])
        go = helper.make_tensor_value_info(f"{name}_go", TensorProto.BOOL, [])
        return helper.make_graph(nodes, name, [step, go, self.declare(carried)], [go, self.declare(f"{name}_out")])
