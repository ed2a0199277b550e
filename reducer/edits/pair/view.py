"""One model of a pair, seen through the casts and the Q/DQ that converters add."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
from onnx import AttributeProto, TensorProto

from reducer.edits.draft import constant_of
from reducer.graph.arithmetic import ULP
from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.scopes import attribute
from reducer.graph.tensor import Tensor

_MEASURES = ("Shape", "Size")
_MARKED_ELEMENTS = 16


class Side:
    def __init__(self, case: Case) -> None:
        self.case = case
        self._roots: dict[str, str] = {}
        self._copies: dict[str, list[str]] = defaultdict(list)
        # In order: the tensors that depend on the inputs' values, and not on their shapes alone.
        self.data: dict[str, None] = dict.fromkeys(case.free_inputs)
        self.computing: list[Node] = []  # The nodes that make these, but for those that only copy.
        for node in case.index.order:
            if source := self._copied_by(node):
                root = self._roots[node.outputs[0]] = self.root(source)
                self._copies[root].append(node.outputs[0])
            if node.outputs and node.op not in _MEASURES and any(name in self.data for name in node.reads):
                self.data.update(dict.fromkeys(node.outputs))
                self.computing += [] if source or self._is_undone(node) else [node]

    @classmethod
    def of(cls, case: Case) -> Side:
        if "side" not in case.memo:
            case.memo["side"] = cls(case)
        found: Side = case.memo["side"]
        return found

    def root(self, name: str) -> str:
        """The tensor of which this is a copy, in whatever precision; or else itself."""
        return self._roots.get(name, name)

    def copies(self, root: str) -> list[str]:
        return [root, *self._copies.get(root, ())]

    def last(self, copies: Iterable[str]) -> str:
        index = self.case.index
        return max(copies, key=lambda name: index.position[index.producer[name].id] if name in index.producer else -1)

    def op(self, name: str) -> str:
        node = self.case.index.producer.get(self.root(name))
        return node.op if node else ""

    def readers(self, root: str) -> list[Node]:
        return self._readers.get(root, [])

    def weight(self, name: str) -> Tensor | None:
        """The initializer or Constant of which this is a copy."""
        node = self.case.index.producer.get(root := self.root(name))
        value = constant_of(node.proto) if node and node.op == "Constant" else None
        return self.case.constants.get(root) if value is None else Tensor(value)

    def mark(self, name: str) -> Hashable:
        """Equal for equal weights, and mostly for one that was rounded to 16 bits. None for other tensors."""
        if not (tensor := self.weight(name)):
            return None
        first = next(tensor.pieces(_MARKED_ELEMENTS), np.zeros(0))
        with np.errstate(all="ignore"):
            return tensor.shape, tuple((first.astype(np.float16) if tensor.dtype in ULP else first).tolist())

    @cached_property
    def computing_ids(self) -> frozenset[int]:
        return frozenset(node.id for node in self.computing)

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.computing:
            for root in dict.fromkeys(map(self.root, node.reads)):
                readers[root].append(node)
        return readers

    def _copied_by(self, node: Node) -> str | None:
        if not (node.reads and node.outputs):
            return None
        source = self.case.index.producer.get(node.reads[0])
        if node.op == "DequantizeLinear" and source and source.op == "QuantizeLinear":
            return source.reads[0]
        to = attribute(node.proto, "to", 0) if node.op == "Cast" else 0
        return node.reads[0] if node.op == "Identity" or (to in ULP and not self._is_integer(node.reads[0])) else None

    def _is_integer(self, name: str) -> bool:
        """As far as the graph itself tells."""
        case, node = self.case, self.case.index.producer.get(name)
        if tensor := case.feeds.get(name) or case.constants.get(name):
            return tensor.dtype not in ULP
        if node and node.op == "Cast":
            return attribute(node.proto, "to", TensorProto.FLOAT) not in ULP
        return bool(node and node.op in ("MatMulInteger", "ConvInteger", "Equal", "Less", "Greater", "Not", "And"))

    def _is_undone(self, node: Node) -> bool:
        children = self.case.index.children(node)
        return node.op == "QuantizeLinear" and bool(children) and all(c.op == "DequantizeLinear" for c in children)


def attributes(node: Node) -> Hashable:
    """Equal for nodes that are set up alike."""
    return tuple(sorted((entry.name, _value(entry)) for entry in node.proto.attribute))


def _value(entry: AttributeProto) -> bytes:
    if entry.HasField("t") and entry.t.data_type in ULP:  # As ConstantOfShape has, in the model's precision.
        return Tensor(entry.t).array().astype(np.float64).tobytes()
    return bytes(entry.SerializeToString())
