"""A quantised model without its rounding, and with the errors that its stored steps allow.

Both rewrites keep the integer graph. Beside an integer tensor they write its *level*: the same number as a float that
was never rounded. A DequantizeLinear then reads the level, and what still needs the integers keeps them.
"""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from reducer.edits.writer import Writer
from reducer.graph.arithmetic import LEVELS, MOVES, is_quantised
from reducer.graph.case import Case
from reducer.graph.scopes import attribute
from reducer.graph.tensor import FLOATS, numpy_type
from reducer.judge.arithmetic import Arithmetic
from reducer.judge.simulation import Blueprint, Draw, Noise

_FLOAT = TensorProto.FLOAT
_FLOAT_OPERATORS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


def unrounded(wide: Case, blueprint: Blueprint, saturates: bool = True) -> Case:
    """No activation is rounded. Each is still clipped to its quantiser's range, unless `saturates` is false."""
    if not any(map(is_quantised, wide.ops)):
        return wide
    writer = Writer(wide)
    levels = _Levels(writer, blueprint)
    for node in writer.rewriting():
        if levels.replaces(node):
            continue
        writer.nodes.append(node)
        if node.op_type == "DynamicQuantizeLinear":
            levels.add(node.output[0], node.input[0], *node.output[1:])
        elif node.op_type == "QuantizeLinear" and (dtype := levels.type_of(node)):
            level, limits = levels.add(node.output[0], *node.input), np.iinfo(numpy_type(dtype))
            levels.found[node.output[0]] = writer.clipped(level, limits.min, limits.max, _FLOAT) if saturates else level
    return writer.case()


def noisy(wide: Case, blueprint: Blueprint, arithmetic: Arithmetic, draw: Draw) -> Case:
    """With real rounding of each activation, each stored integer off by up to half a step, and the floats' errors."""
    noise = Noise(wide, blueprint, arithmetic, draw)
    levels = _NoisyLevels(noise, blueprint)
    for node in noise.rewriting():
        if levels.replaces(node):
            continue
        if is_quantised(node.op_type):
            levels.disturb(node)
        else:
            noise.add(node)
    return noise.case()


class _Levels:
    def __init__(self, writer: Writer, blueprint: Blueprint) -> None:
        self._w, self._plan = writer, blueprint
        self.found: dict[str, str] = {}
        self._scalars = {name for n in blueprint.nodes if n.op_type == "DynamicQuantizeLinear" for name in n.output[1:]}

    def type_of(self, node: NodeProto) -> int:
        """The integers that a QuantizeLinear writes, if it has one scale and one zero point. Otherwise 0."""
        zero = "".join(node.input[2:])
        dtype = self._plan.types.get(zero, 0) if zero else attribute(node, "output_dtype") or TensorProto.UINT8
        return dtype if dtype in LEVELS and self._are_scalars(node) and self._plan.is_float(node.input[0]) else 0

    def add(self, name: str, value: str, scale: str, zero: str = "") -> str:
        level = self._w.op("Div", value, self._scalar(scale))
        self.found[name] = self._w.op("Add", level, self._scalar(zero)) if zero else level
        return self.found[name]

    def replaces(self, node: NodeProto) -> bool:
        """Follow the levels through the node. True if it has been written anew to read them."""
        w, op, first = self._w, node.op_type, node.input[0] if node.input else ""
        if op in _FLOAT_OPERATORS and self._can_multiply(node):
            inputs, attributes = [*node.input, "", ""], {a.name: helper.get_attribute_value(a) for a in node.attribute}
            operands = (self._centred(self._level(inputs[at]), inputs[at + 2]) for at in range(2))
            self.found[node.output[0]] = w.op(_FLOAT_OPERATORS[op], *operands, **attributes)
        elif op == "Add" and not self.found.keys().isdisjoint(node.input):
            self.found[node.output[0]] = w.op("Add", *map(self._level, node.input))
        elif first not in self.found:
            return False
        elif op in MOVES:
            copy = NodeProto.FromString(node.SerializeToString())
            copy.name, copy.input[0], copy.output[:] = "", self.found[first], [w.name() for _ in node.output]
            w.nodes.append(copy)
            self.found.update(zip(node.output[: 1 if op == "MaxPool" else None], copy.output, strict=False))
        elif op == "Cast" and attribute(node, "to") in FLOATS:
            node.input[0] = self.found[first]
        elif op == "DequantizeLinear" and self._are_scalars(node):
            centred = self._centred(self.found[first], "".join(node.input[2:]))
            w.op("Mul", centred, self._scalar(node.input[1]), output=node.output[0])
            return True
        return False

    def _level(self, name: str) -> str:
        return self.found.get(name) or self._w.cast(name, _FLOAT)

    def _centred(self, level: str, zero: str) -> str:
        if not zero or (zero in self._plan.held and not self._plan.held[zero].array().any()):
            return level
        return self._w.op("Sub", level, self._scalar(zero) if self._is_scalar(zero) else self._w.cast(zero, _FLOAT))

    def _scalar(self, name: str) -> str:
        return self._w.op("Reshape", self._w.cast(name, _FLOAT), self._w.number(()))

    def _is_scalar(self, name: str) -> bool:
        return not name or name in self._scalars or self._plan.is_scalar(name)

    def _are_scalars(self, node: NodeProto) -> bool:
        return all(map(self._is_scalar, node.input[1:]))

    def _can_multiply(self, node: NodeProto) -> bool:
        """A zero point for each column broadcasts, and one for each row or filter does not."""
        zeros = node.input[2:3] if node.op_type == "MatMulInteger" else node.input[2:]
        held = self._plan.held
        return all(self._is_scalar(zero) or (zero in held and not held[zero].array().any()) for zero in zeros)


class _NoisyLevels(_Levels):
    def __init__(self, noise: Noise, blueprint: Blueprint) -> None:
        super().__init__(noise, blueprint)
        self._noise = noise
        self._rounded: set[str] = set(blueprint.case.feeds)  # These integers carry their real error already.

    def replaces(self, node: NodeProto) -> bool:
        if node.op_type in MOVES and node.input[0] in self._rounded:
            self._rounded.update(node.output)
        return super().replaces(node)

    def disturb(self, node: NodeProto) -> None:
        """Write a quantised operator. A quarter of a step before a quantiser leaves zeros as they are."""
        w, op = self._noise, node.op_type
        if op == "QuantizeLinear" and self.type_of(node):
            node.input[0] = w.dithered(node.input[0], self._scalar(node.input[1]), 0.25)
            w.nodes.append(node)
            self._rounded.add(node.output[0])
        elif op == "DynamicQuantizeLinear":
            w.nodes.append(node)
            name, value = w.divert(node, 0)[1], w.dithered(node.input[0], node.output[1], 0.25)
            self._rounded.add(w.op("QuantizeLinear", value, *node.output[1:], output=name))
        elif op == "DequantizeLinear" and node.input[0] not in self._rounded:
            self._dequantise_stored(node)
        elif op == "MatMulNBits":
            self._multiply_packed(node)
        elif op == "GatherBlockQuantized":
            w.nodes.append(node)
            value, name = w.divert(node, 0)
            w.op("Identity", w.dithered(value, w.peak(value), 2.0 ** -attribute(node, "bits", 4)), output=name)
        else:
            if op not in _FLOAT_OPERATORS:
                node.input[:] = map(self._stepped_at_random, node.input)
            w.add(node)

    def _level(self, name: str) -> str:
        level = super()._level(name)
        is_exact = name in self.found or name in self._rounded
        return level if is_exact else self._noise.op("Add", level, self._noise.random(level, 0.5))

    def _dequantise_stored(self, node: NodeProto) -> None:
        """The operator itself spreads its scales over the tensor, when it is given ones."""
        w, dtype = self._noise, self._plan.types.get(node.input[0])
        w.nodes.append(node)
        value, name = w.divert(node, 0)
        if dtype in FLOATS:  # The steps of float8 and float4 grow with the value.
            digits = int(TensorProto.DataType.Name(dtype).partition("M")[2][0])
            w.op("Identity", w.jittered(value, name, 2.0 ** -(digits + 1)), output=name)
            return
        ones = w.op("ConstantOfShape", w.op("Shape", value), value=numpy_helper.from_array(np.ones(1, np.int8)))
        steps = NodeProto.FromString(node.SerializeToString())
        steps.name, steps.input[:], steps.output[:] = "", [ones, node.input[1]], [w.name()]
        w.nodes.append(steps)
        w.op("Identity", w.dithered(value, steps.output[0]), output=name)

    def _multiply_packed(self, node: NodeProto) -> None:
        """Weights that are drawn from all levels, and divided by the number of levels, are errors of half a step."""
        w, other = self._noise, NodeProto.FromString(node.SerializeToString())
        value, name = w.divert(node, 0)
        w.add(node)
        spread = w.op("Abs", w.random(node.input[1], 256, dtype=_FLOAT))
        other.name, other.output[:] = "", [w.name()]
        other.input[:] = [node.input[0], w.cast(w.clipped(spread, 0, 255, _FLOAT), TensorProto.UINT8), node.input[2]]
        w.nodes.append(other)
        error = w.op("Mul", other.output[0], w.number(2.0 ** -attribute(node, "bits", 4), _FLOAT))
        w.op("Add", value, error, output=name)

    def _stepped_at_random(self, name: str) -> str:
        """For an operator that takes only integers: one weight in twelve moves by a step, which errs as much."""
        w, weight = self._noise, self._plan.held.get(name)
        if not (weight and weight.dtype in LEVELS and len(weight.shape) > 1):
            return name
        level, limits = w.cast(name, _FLOAT), np.iinfo(numpy_type(weight.dtype))
        moved = w.op("Add", level, w.op("Round", w.random(level, 6 / 11)))
        return w.cast(w.clipped(moved, limits.min, limits.max, _FLOAT), weight.dtype)
