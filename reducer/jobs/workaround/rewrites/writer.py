"""What a rewrite is, and what it writes its nodes with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, defs, helper

from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, attribute, graphs, keep_only, key_of, names_read
from reducer.graph.tensor import Array, Tensor, numpy_type
from reducer.jobs.workaround.inserter import NodeInserter

MICROSOFT = "com.microsoft"
# Each only picks or arranges the elements of its first input.
MOVERS = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Slice", "Expand", "Tile")
END = 2**31 - 1  # Of any axis. Some runtimes hold sizes in int32.
_WIDE = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)


class DoesNotApply(Exception):
    """The node uses a form of its operator that the rewrite does not cover."""


def require(condition: object) -> None:
    if not condition:
        raise DoesNotApply


class Sheet(NodeInserter):
    """A draft in which nodes are being replaced."""

    def __init__(self, base: Candidate, floats: dict[str, str]) -> None:
        super().__init__(base)
        self.floats = floats  # For an integer tensor that a rewrite made, the float one that it is a Cast of.
        self.held = {slot.name: slot.tensor for slot in self.draft.slots() if slot.name not in self.draft.feeds}
        self.producers = {key_of(place.node): place.node for place in self.draft.places.values()}

    def replace(self, place: Place, rewrite: Rewrite) -> list[str]:
        """Return the keys of the nodes that stand for it now: none, if the rewrite does not apply."""
        writer = Writer(self, place.node)
        try:
            results = rewrite(writer)
            require(not any(place.node.output[len(results) :]))
        except DoesNotApply:
            return []
        for name, result in zip(place.node.output, results, strict=False):
            if name:
                writer.nodes.append(helper.make_node("Identity", [result], [name]))
                if result in self.floats:
                    self.floats[name] = self.floats[result]
        # The first takes the old node's place, which keeps the other places valid.
        place.node.CopyFrom(writer.nodes[0])
        place.graph.node.extend(writer.nodes[1:])
        self.producers.pop(place.site[-1], None)
        return [key_of(node) for node in writer.nodes]

    def finished(self) -> Candidate | None:
        for place in self.draft.places.values():
            node = place.node
            if node.op_type == "Cast" and node.input[0] in self.floats and attribute(node, "to") in _WIDE:
                node.input[0] = self.floats[node.input[0]]
        self.sort()
        # Each output of a replaced node is made by an Identity. Pruning would keep those that nothing ever read.
        for graph in reversed(list(graphs(self.draft.model.graph))):
            read = names_read(graph)
            keep_only(graph.node, lambda node, read=read: node.op_type != "Identity" or node.output[0] in read)
        return self.draft.pruned(self.base)


class Writer:
    """Collects the nodes that replace one. A number among an operator's inputs becomes a constant of `dtype`."""

    def __init__(self, sheet: Sheet, node: NodeProto) -> None:
        self.sheet = sheet
        self.node = node
        self.nodes: list[NodeProto] = []
        self.opset = sheet.base.case.opset
        self.dtype: int = TensorProto.FLOAT
        self._constants: dict[str, int] = {}  # The types of those that it has written.

    def inputs(self, count: int) -> list[str]:
        """Those that are left out are empty."""
        require(not any(self.node.input[count:]))
        return [*self.node.input, *[""] * count][:count]

    def typed_inputs(self, count: int) -> list[str]:
        """The same, and numbers now become constants of the first one's type."""
        self.dtype = self.type_of(self.node.input[0])
        return self.inputs(count)

    def numbers(self, name: str, position: int) -> list[Any] | None:
        """An attribute that later opsets made a constant input. None if the node has neither."""
        if given := "".join(self.node.input[position : position + 1]):
            return list(self.value(given).ravel().tolist())
        found = self.attribute(name)
        return None if found is None else list(np.ravel(found).tolist())

    def text(self, name: str, default: str) -> str:
        return str(self.attribute(name, default.encode()).decode())

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def type_of(self, name: str) -> int:
        return self._constants.get(name) or self.sheet.dtype(name) or self._traced(name).dtype

    def rank(self, name: str) -> int:
        return len(self._traced(name).shape if (dims := self.sheet.dims(name)) is None else dims)

    def size(self, name: str, axis: int) -> int:
        """Only one that holds for all inputs."""
        require(self.sheet.dims(name) and -self.rank(name) <= axis < self.rank(name))
        size = (self.sheet.dims(name) or [])[axis]
        if not isinstance(size, int):
            raise DoesNotApply
        return size

    def shape(self, name: str) -> list[int]:
        """Only one that holds for all inputs."""
        require(self.sheet.dims(name) is not None)
        return [self.size(name, axis) for axis in range(self.rank(name))]

    def value(self, name: str) -> Array:
        """Of a constant, or of what is computed from constants alone."""
        if name in self.sheet.held:
            return self.sheet.held[name].array()
        case = self.sheet.base.case
        require(not any(node.random or case.free_inputs.keys() & node.reads for node in case.index.upstream([name])))
        return self._traced(name).array()

    def op(self, op_type: str, *inputs: str | float, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, [output := self._name()], **attributes))
        return output

    def like(self, node: NodeProto, inputs: Sequence[str], op_type: str = "") -> list[str]:
        """A node with the attributes of this one, and its outputs."""
        outputs = [name and self._name() for name in node.output]
        self.nodes.append(helper.make_node(op_type or node.op_type, inputs, outputs))
        self.nodes[-1].attribute.extend(node.attribute)
        return outputs

    def standard(self, op_type: str, *inputs: str) -> str:
        """An operator of the standard, with those of this node's attributes that it has too."""
        require(defs.has(op_type, self.opset))
        known = defs.get_schema(op_type, self.opset).attributes
        output = self.op(op_type, *inputs)
        self.nodes[-1].attribute.extend(each for each in self.node.attribute if each.name in known)
        return output

    def constant(self, value: Any, dtype: int = 0) -> str:
        tensor = self.sheet.base.facts.store.put(np.asarray(value).astype(numpy_type(dtype or self.dtype)))
        self._constants[name := self.op("Constant", value=tensor.proto)] = tensor.dtype
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, TensorProto.INT64)

    def cast(self, name: str, dtype: int) -> str:
        return self.op("Cast", name, to=dtype)

    def along(self, op_type: str, name: str, axes: Sequence[int], **attributes: Any) -> str:
        """An operator whose axes were an attribute in earlier opsets."""
        if self.opset < (13 if op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
            return self.op(op_type, name, axes=axes, **attributes)
        return self.op(op_type, name, self.integers(*axes), **attributes)

    def reshape(self, name: str, *sizes: int) -> str:
        return self.op("Reshape", name, self.integers(*sizes))

    def part(self, name: str, axis: int, start: int, end: int = END, step: int = 1) -> str:
        return self.op("Slice", name, *map(self.integers, (start, end, axis, step)))

    def pick(self, name: str, axis: int, indices: Any) -> str:
        return self.op("Gather", name, self.constant(indices, TensorProto.INT64), axis=axis)

    def length(self, name: str, axis: int) -> str:
        """The size of an axis as an int64 scalar, for any size."""
        size = (self.sheet.dims(name) or {axis: None})[axis]
        return (
            self.constant(size, TensorProto.INT64)
            if isinstance(size, int)
            else self.pick(self.op("Shape", name), 0, axis)
        )

    def positions(self, name: str, axis: int, trailing: int = 0) -> str:
        """0, 1, 2 and so on along an axis of the tensor, in int64, with so many axes of size 1 after that."""
        size = (self.sheet.dims(name) or {axis: None})[axis]
        if isinstance(size, int):
            return self.constant(np.arange(size).reshape(-1, *[1] * trailing), TensorProto.INT64)
        zero, one = (self.constant(number, TensorProto.INT64) for number in (0, 1))
        return self.reshape(self.op("Range", zero, self.length(name, axis), one), -1, *[1] * trailing)

    def as_float(self, name: str) -> str:
        """Its values in fp32. Where it can, it reads round the narrow tensor, which a runtime may refuse to hold."""
        sheet = self.sheet
        if sheet.dtype(name) == TensorProto.FLOAT:
            return name
        if name in sheet.floats:
            return sheet.floats[name]
        if name in sheet.held:
            return self.constant(self.value(name), TensorProto.FLOAT)
        if (mover := sheet.producers.get(name)) and mover.op_type in MOVERS and not mover.domain:
            return self.like(mover, [self.as_float(mover.input[0]), *mover.input[1:]])[0]
        return self.cast(name, TensorProto.FLOAT)

    def as_integer(self, whole: str, dtype: int) -> str:
        """`whole` is in fp32, and holds only values of that type."""
        self.sheet.floats[name := self.cast(whole, dtype)] = whole
        return name

    def _traced(self, name: str) -> Tensor:
        """onnx infers nothing behind an operator that it does not know."""
        base = self.sheet.base
        require(name in base.case.index.producer and name in (values := base.facts.values([name])))
        return values[name]

    def _name(self) -> str:
        return self.sheet.draft.fresh_name(f"{key_of(self.node)}_rewritten")


# Returns a tensor for each of the node's outputs, or raises `DoesNotApply`.
Rewrite = Callable[[Writer], Sequence[str]]
