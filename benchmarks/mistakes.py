"""The mistakes of a converter: where in a graph each can be made, and how to make it in any precision."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

PRODUCTS = ("Conv", "ConvInteger", "Gemm", "MatMul", "MatMulInteger")
COPIES = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear")


@dataclass(frozen=True)
class Operand:
    """One input of one node."""

    node: NodeProto
    index: int

    @property
    def name(self) -> str:
        return self.node.input[self.index]


class Graph:
    """A model, with the lookups that find its weights behind casts and quantisers."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.writers = {name: node for node in self.graph.node for name in node.output}
        self.stored = {tensor.name: tensor for tensor in self.graph.initializer}
        self.readers: dict[str, list[NodeProto]] = {}
        for node in self.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.stored[node.output[0]] = node.attribute[0].t
            for name in node.input:
                self.readers.setdefault(name, []).append(node)

    def constant(self, node: NodeProto, index: int) -> Operand | None:
        """The operand that reads the stored tensor behind an input, if there is one."""
        if index >= len(node.input):
            return None
        if node.input[index] in self.stored:
            return Operand(node, index)
        writer = self.writers.get(node.input[index])
        return self.constant(writer, 0) if writer and writer.op_type in COPIES else None

    def origin(self, name: str) -> NodeProto | None:
        """The node that computes a tensor, behind any copies and any Flatten."""
        writer = self.writers.get(name)
        return self.origin(writer.input[0]) if writer and writer.op_type in (*COPIES, "Flatten") else writer

    def shape(self, operand: Operand) -> tuple[int, ...]:
        return tuple(self.stored[operand.name].dims)

    def value(self, operand: Operand) -> NDArray[Any]:
        return numpy_helper.to_array(self.stored[operand.name])

    def store(self, operand: Operand, value: NDArray[Any]) -> None:
        """Give one operand a new value of its old type, and leave the tensor's other readers as they are."""
        dtype = self.value(operand).dtype
        if dtype.kind in "iu":
            value = np.clip(np.rint(value), np.iinfo(dtype).min, np.iinfo(dtype).max)
        value = np.asarray(value).astype(dtype)
        if len(self.readers[operand.name]) == 1:
            tensor = self.stored[operand.name]
            tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
        else:
            operand.node.input[operand.index] = f"{operand.name}_copy"
            self.graph.initializer.append(numpy_helper.from_array(value, operand.name))

    def scale(self, weight: Operand) -> Operand | None:
        """The step of a quantised weight. Dynamic quantisation applies it after the product, so it goes by name."""
        if weight.node.op_type == "DequantizeLinear":
            return Operand(weight.node, 1)
        if weight.node.op_type.endswith("Integer"):
            name = weight.name.removesuffix("_quantized") + "_scale"
            reader = self.readers[name][0]
            return Operand(reader, list(reader.input).index(name))
        return None


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    kept = [found for found in node.attribute if found.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def weight_of(graph: Graph, node: NodeProto) -> Operand | None:
    return graph.constant(node, 1) if node.op_type in PRODUCTS else None


# An edit takes the mistake's size and a source of random choices.
Edit = Callable[[float, np.random.Generator], None]


def scale(graph: Graph, node: NodeProto) -> Edit | None:
    """A layer's weight, or its quantisation step, is multiplied by 1 + size."""
    if not (weight := weight_of(graph, node)):
        return None
    target = graph.scale(weight) or weight
    return lambda size, _: graph.store(target, graph.value(target).astype(np.float64) * (1 + size))


def bias(graph: Graph, node: NodeProto) -> Edit | None:
    """A bias is multiplied by 1 - size, so a size of 1 drops it."""
    places = {"Add": (0, 1), "Conv": (2,), "Gemm": (2,)}.get(node.op_type, ())
    operands = [graph.constant(node, index) for index in places]
    if node.op_type == "Add":  # Dynamic quantisation reshapes the bias of a convolution, and then adds it.
        writers = (graph.writers.get(name) for name in node.input)
        operands += [graph.constant(writer, 0) for writer in writers if writer and writer.op_type == "Reshape"]
    found = next((x for x in operands if x and len(graph.shape(x)) == 1 and graph.shape(x)[0] >= 8), None)
    if not found or not graph.value(found).any():
        return None
    return lambda size, _: graph.store(found, graph.value(found).astype(np.float64) * (1 - size))


def channel(graph: Graph, node: NodeProto) -> Edit | None:
    """One output channel is multiplied by 1 + size: its step if it has its own, or else its weights."""
    if not (weight := weight_of(graph, node)):
        return None
    step = graph.scale(weight)
    target = step if step and graph.value(step).size > 1 else weight
    axis = 0 if node.op_type.startswith("Conv") or attribute(node, "transB", 0) else -1

    def edit(size: float, random: np.random.Generator) -> None:
        zero = graph.constant(node, 3) if target is weight else None
        middle = graph.value(zero) if zero else 0
        values = graph.value(target).astype(np.float64) - middle
        channels = np.moveaxis(values, axis, 0)
        # The choice is among the stronger half, since trained models have channels that are dead.
        strongest = np.argsort(-np.abs(channels).reshape(len(channels), -1).sum(axis=1), kind="stable")
        channels[strongest[random.integers(len(channels) // 2)]] *= 1 + size
        graph.store(target, values + middle)

    return edit


def transposed(graph: Graph, node: NodeProto) -> Edit | None:
    """A square matrix, or each window of a convolution, is stored transposed."""
    weight = weight_of(graph, node)
    if not weight or not graph.shape(weight)[-2] == graph.shape(weight)[-1] > 1:
        return None
    return lambda *_: graph.store(weight, np.swapaxes(graph.value(weight), -1, -2))


def axis(graph: Graph, node: NodeProto) -> Edit | None:
    """A softmax or a normalisation takes the axis before the last, or a weight's steps lie along its other axis."""
    if node.op_type in ("Softmax", "LayerNormalization"):
        return lambda *_: set_attribute(node, "axis", -2)
    if node.op_type == "ReduceMean" and attribute(node, "axes", None) == [-1]:
        return lambda *_: set_attribute(node, "axes", [-2])
    if node.op_type == "DequantizeLinear" and node.input[0] in graph.stored:
        shape = graph.shape(Operand(node, 0))
        if len(shape) > 1 and shape[0] == shape[1] and graph.value(Operand(node, 1)).size > 1:
            return lambda *_: set_attribute(node, "axis", 1 - attribute(node, "axis", 1))
    return None


def epsilon(graph: Graph, node: NodeProto) -> Edit | None:
    """The epsilon of a normalisation grows by size."""
    if node.op_type == "LayerNormalization":
        return lambda size, _: set_attribute(node, "epsilon", attribute(node, "epsilon", 1e-5) + size)
    total = graph.origin(node.input[0]) if node.op_type == "Sqrt" else None
    if total and total.op_type == "Add" and (small := graph.constant(total, 1)):
        return lambda size, _: graph.store(small, graph.value(small).astype(np.float64) + size)
    return None


def mask(graph: Graph, node: NodeProto) -> Edit | None:
    """What one attention adds to its scores before the softmax is left out."""
    total = graph.origin(node.input[0]) if node.op_type == "Softmax" else None
    if not total or total.op_type != "Add":
        return None
    # A model that takes no tokens masks nothing, though its export may still add zeros.
    if all(x.type.tensor_type.elem_type != onnx.TensorProto.INT64 for x in graph.graph.input):
        return None
    if (added := graph.constant(total, 1)) and not graph.value(added).any():
        return None

    def edit(*_: object) -> None:
        total.op_type = "Identity"
        del total.input[1]

    return edit


EDITS = {edit.__name__: edit for edit in (scale, bias, channel, transposed, axis, epsilon, mask)}


def sites(graph: Graph, kind: str) -> Iterator[str]:
    """The nodes that can take a mistake, from first to last, each named by its first output."""
    return (node.output[0] for node in graph.graph.node if EDITS[kind](graph, node))


def plant(model: onnx.ModelProto, kind: str, site: str, size: float, seed: int) -> None:
    graph = Graph(model)
    edit = EDITS[kind](graph, graph.writers[site])
    if not edit:
        raise ValueError(f"the node that writes {site} cannot take a mistake of the kind {kind}")
    edit(size, np.random.default_rng(seed))
