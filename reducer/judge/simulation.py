"""Rewrite a model so that a reference computes it exactly, or with the errors that its arithmetic may make.

A CPU would otherwise hide those errors: it computes chains of float16 in float32. The floats must be wide already.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx.defs
from onnx import NodeProto, TensorProto, TypeProto

from reducer.edits.draft import Draft
from reducer.edits.writer import Writer
from reducer.graph.arithmetic import BASIC, EXACT, LARGEST, NARROW, PRODUCTS, STEPS, SUMS, ULP, is_quantised
from reducer.graph.case import Case
from reducer.graph.node import walk
from reducer.graph.roles import descriptions
from reducer.graph.scopes import all_graphs, attribute
from reducer.graph.tensor import Tensor
from reducer.graph.types import element_type, is_container
from reducer.judge.arithmetic import Arithmetic
from reducer.judge.errors import numbers, peak
from reducer.judge.thresholds import KERNEL_ULPS, NARROW_SUM_ULPS, SHADER_TRIGONOMETRY

_FLOAT = TensorProto.FLOAT
KERNEL_ERROR = KERNEL_ULPS * ULP[_FLOAT]  # Relative, in float32.
# Their small results are differences of numbers near 1, or sums that cancel, so their error does not shrink with them.
_CANCELLING = {
    "DFT", "STFT", "BlackmanWindow", "HammingWindow", "HannWindow", "Sigmoid", "Tanh", "Erf", "Elu", "Selu", "Celu",
    "Softplus", "Gelu", "Mish", "Sin", "Cos", "Log", "LogSoftmax", "Sinh", "Asinh", "Atanh", "Acosh", "HardSigmoid",
}  # fmt: skip
_TRIGONOMETRY = {"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "DFT", "STFT"}
_FIRST_OPSET_WITH_CUMSUM = 11
_LAST_OPSET_WITH_RANDOM_KERNELS = 21  # The references lack those of later ones.
_GLANCE = 256  # So many elements of a tensor are looked at first, before all of them.
_TABLE_SIZE = 16381  # A prime, so that no two rows of a tensor get the same numbers.


class Blueprint:
    """What a simulation needs to know about the model as it was written."""

    def __init__(self, case: Case, declared: Mapping[str, TypeProto]) -> None:
        self.case, self.declared = case, declared
        self.nodes = [inner for node in case.index.upstream(case.outputs) for inner in walk(node.proto)]
        self.held: dict[str, Tensor] = {s.name: s.tensor for s in Draft(case).slots() if s.name not in case.feeds}
        self.types = {name: element_type(each) for name, each in declared.items()}
        self.types |= {name: tensor.dtype for name, tensor in (*self.held.items(), *case.tensor_feeds.items())}
        # The tensors that depend on the inputs' values, and not on their shapes alone.
        self.data = {value.name for graph in all_graphs(case.model()) for value in graph.input} - self.held.keys()
        for node in self.nodes:
            self._guess_types(node)
            has_body = any(entry.HasField("g") for entry in node.attribute)
            if has_body or (node.op_type not in ("Shape", "Size") and not self.data.isdisjoint(node.input)):
                self.data.update(node.output)
        self.data -= descriptions(case)

    def is_float(self, name: str) -> bool:
        return self.types.get(name) in ULP

    def is_scalar(self, name: str) -> bool:
        return name in self.held and math.prod(self.held[name].shape) == 1

    @np.errstate(invalid="ignore")
    def is_arbitrary(self, name: str) -> bool:
        """Whether it is stored, and holds other numbers than those like 1 and 0.5, which no type rounds."""
        tensor = self.case.tensor_feeds.get(name) or self.held.get(name)
        pieces = map(numbers, tensor.pieces() if tensor else ())
        tried = (some for piece in pieces for some in (piece.flat[:_GLANCE], piece))  # A weight shows it at once.
        return any(((some * 16 % 1 > 0) | (abs(some) > 16)).any() for some in tried)

    @cached_property
    def stepped(self) -> set[str]:
        """The tensors in which a small error upstream can show as a jump."""
        return self.case.index.downstream(n for n in self.case.nodes if any(map(self._is_step, walk(n.proto))))

    @cached_property
    def extremes(self) -> set[str]:
        """A mask's constant at the very end of float32, and what carries it on. Any error would overflow there."""
        floats = (name for name, value in self.held.items() if value.dtype == _FLOAT and self.is_scalar(name))
        found = {name for name in floats if LARGEST[_FLOAT] / 2 < peak(self.held[name]) < math.inf}
        for node in self.nodes if found else ():
            if (node.op_type in EXACT or node.op_type in BASIC) and not found.isdisjoint(node.input):
                found.update(node.output)
        return found

    @cached_property
    def counted(self) -> set[str]:
        """The floats from which integers are computed whatever the inputs hold, such as buckets of positions.

        They often lie at the very edge of a step, where any noise would make a jump that real kernels do not make.
        """
        steps = (n for n in self.case.nodes if self._is_step(n.proto) and self.data.isdisjoint(n.reads))
        behind = self.case.index.upstream([name for node in steps for name in node.reads])
        return {name for node in behind for name in node.outputs} - self.data

    @cached_property
    def dequantised_weights(self) -> set[str]:
        unpacking = (node for node in self.case.nodes if node.op == "DequantizeLinear")
        return self.case.index.downstream(node for node in unpacking if self.data.isdisjoint(node.reads)) - self.data

    def _is_step(self, node: NodeProto) -> bool:
        to_integer = node.op_type == "Cast" and attribute(node, "to") not in ULP
        return (node.op_type in STEPS or to_integer) and any(map(self.is_float, node.input))

    def _guess_types(self, node: NodeProto) -> None:
        """Shape inference stops at a runtime's own operators. Most of those give the type of their first float."""
        name = node.output[0] if node.output else ""
        if not name or self.types.get(name) or is_container(self.declared.get(name)):
            return
        inputs = list(node.input)
        if node.op_type in ("Cast", "DequantizeLinear", "DynamicQuantizeLinear"):
            by_scale = self.types.get(inputs[1], _FLOAT) if inputs[1:] else TensorProto.UINT8
            self.types[name] = attribute(node, "to", by_scale)
            return
        if onnx.defs.has(node.op_type, node.domain):
            schema = onnx.defs.get_schema(node.op_type, node.domain)
            kind = schema.outputs[0].type_str
            inputs = [given for given, formal in zip(inputs, schema.inputs, strict=False) if formal.type_str == kind]
        elif node.op_type.startswith("Q") and node.op_type != "QuickGelu":
            return  # The result is an integer, though its scales are floats.
        self.types[name] = next((self.types[given] for given in inputs if self.is_float(given)), 0)


class Draw(NamedTuple):
    """One choice of random errors. A negative gain mirrors them, and one above 1 exaggerates them."""

    seed: int
    gain: float = 1.0


class Noise(Writer):
    """Adds the errors of floats. No value overflows here, since that would excuse any result."""

    def __init__(self, wide: Case, blueprint: Blueprint, arithmetic: Arithmetic, draw: Draw) -> None:
        super().__init__(wide)
        self.blueprint, self._arithmetic, self._draw = blueprint, arithmetic, draw
        self._seeds = np.random.default_rng(draw.seed)

    def add(self, node: NodeProto) -> None:
        """Write the node, with errors in what it reads and in what it gives."""
        plan = self.blueprint
        if self._draw.gain == 1 and (name := "".join(node.output[:1])) in plan.counted and not self._narrow(name):
            self.nodes.append(node)
            return
        for at, name in enumerate(node.input):
            if plan.is_float(name) and name not in descriptions(plan.case) and (node.op_type, at) != ("Pow", 1):
                node.input[at] = self._operand(node, name)
        self.nodes.append(node)
        for at, name in enumerate(node.output):
            if plan.is_float(name) and name not in descriptions(plan.case) and node.op_type != "Constant":
                start, value = len(self.nodes), self.divert(node, at)[0]
                self._result(node, name, value)
                (self.nodes[-1] if len(self.nodes) > start else node).output[at * (len(self.nodes) == start)] = name

    def random(self, like: str, reach: float, dtype: int | None = None) -> str:
        """Numbers up to `reach` from 0, in the shape of `like` and by default in its type."""
        reach, seed = reach * abs(self._draw.gain), int(self._seeds.integers(1 << 24))
        if self.opset <= _LAST_OPSET_WITH_RANDOM_KERNELS:
            value = self.op("RandomUniformLike", like, low=-reach, high=reach, seed=float(seed), dtype=dtype)
        else:
            value = self.op("Mul", self._from_table(like, seed % _TABLE_SIZE), self.number(reach, _FLOAT))
            value = self.cast(value, dtype) if dtype else self.op("CastLike", value, like)
        return self.op("Neg", value) if self._draw.gain < 0 else value

    @cached_property
    def _table(self) -> tuple[float, ...]:
        return tuple(self._seeds.uniform(-1, 1, _TABLE_SIZE).tolist())

    def _from_table(self, like: str, start: int) -> str:
        """Numbers between -1 and 1, read from a table that is repeated as often as needed."""
        size = self.number((_TABLE_SIZE,))
        end = self.op("Add", self.op("Size", like), self.number((start,)))
        rows = self.op("Add", self.op("Div", end, size), self.number((1,)))
        repeated = self.op("Expand", self.number(self._table, _FLOAT), self.op("Concat", rows, size, axis=0))
        read = self.op("Slice", self.op("Reshape", repeated, self.number((-1,))), self.number((start,)), end)
        return self.op("Reshape", read, self.op("Shape", like), allowzero=1)

    def dithered(self, value: str, step: str, reach: float = 0.5) -> str:
        """Moved by up to so many steps."""
        return self.op("Add", value, self.op("Mul", self.random(value, reach), step))

    def in_8_bits(self, value: str) -> str:
        """With the error of a quantiser whose range is the tensor's own."""
        return self.dithered(value, self.peak(value), 0.5 / np.iinfo(np.int8).max)

    def jittered(self, value: str, like: str, reach: float) -> str:
        """Multiplied by numbers near 1. `like` is the tensor that `value` stands for."""
        wide = self._wide(like)
        if wide == _FLOAT and like in self.blueprint.extremes:
            limit = LARGEST[_FLOAT] / (1 + 2 * reach * abs(self._draw.gain))
            value = self.clipped(value, -limit, limit, wide)
        return self.op("Mul", value, self.op("Add", self.random(value, reach), self.number(1, wide)))

    def _wide(self, name: str) -> int:
        return TensorProto.DOUBLE if self.blueprint.types[name] == TensorProto.DOUBLE else _FLOAT

    def _narrow(self, name: str) -> int:
        """The coarsest 16-bit type in which the tensor may be held, or 0."""
        declared = self.blueprint.types.get(name)
        return next((dtype for dtype in NARROW if dtype in (declared, self._arithmetic.coarsest)), 0)

    def _operand(self, node: NodeProto, name: str) -> str:
        plan, op, reach = self.blueprint, node.op_type, 0.0
        is_stored = name not in plan.data or name in plan.case.feeds
        computes = op not in EXACT or op in STEPS or name in plan.case.feeds
        value = name
        if (narrow := self._narrow(name)) and is_stored and computes and node.output[0] in plan.data:
            # What a weight was before it was rounded is not known.
            reach = ULP[narrow] / 2 if plan.is_arbitrary(name) else 0.0
            value = name if reach else self._rounded(name, narrow, self._wide(name))
        if op in PRODUCTS and self._arithmetic.tf32 and plan.types[name] == _FLOAT:
            reach = max(reach, ULP[TensorProto.FLOAT16])  # Tensor cores may cut digits off, and not round them.
        elif op not in EXACT and op not in BASIC and name == node.input[0]:
            reach = max(reach, KERNEL_ERROR)  # An error in each term is what a sum that cancels amplifies.
        value = self.jittered(value, name, reach) if reach else value
        quantises = op in PRODUCTS and TensorProto.INT8 in self._arithmetic.types and name in node.input[:2]
        return self.in_8_bits(value) if quantises or (name == node.input[0] and self._quantises_first(node)) else value

    def _quantises_first(self, node: NodeProto) -> bool:
        """Whether the node takes a float first, and may compute with 8-bit integers."""
        if node.op_type in ("MatMul", "Gemm") and self._arithmetic.quantises_activations:
            return node.input[1] in self.blueprint.dequantised_weights
        return is_quantised(node.op_type) and node.op_type not in EXACT

    def _result(self, node: NodeProto, name: str, value: str) -> None:
        """The last node that this writes gives the result."""
        plan, op, narrow, wide = self.blueprint, node.op_type, self._narrow(name), self._wide(name)
        if op in SUMS and self.opset >= _FIRST_OPSET_WITH_CUMSUM:
            value = self.dithered(value, self.op("Mul", value, self._drift(node.input[0], value, wide)), math.sqrt(3))
        if op in _CANCELLING and not narrow:  # In 16 bits, a division by a true zero may be the very fault to find.
            unit = self.peak(value) if op in ("DFT", "STFT") else self.number(1, wide)
            value = self.dithered(value, unit, ULP[_FLOAT])
        if op in _TRIGONOMETRY and self._arithmetic.shaders:
            unit = self.peak(value) if op in ("DFT", "STFT") else self.number(1, wide)
            unit = self.op("Add", unit, self.op("Mul", value, value)) if op == "Tan" else unit  # Its slope.
            value = self.dithered(value, unit, SHADER_TRIGONOMETRY)
        reach = 0.0 if op in EXACT else ULP[_FLOAT] * (name in plan.data) if op in BASIC else KERNEL_ERROR
        if narrow and op in PRODUCTS and self._arithmetic.narrow_sums:
            reach = NARROW_SUM_ULPS * ULP[narrow]
        elif narrow and op == "Gather" and node.input[0] not in plan.data and name in plan.data:
            reach = ULP[narrow] / 2  # The rows of a table were rounded when they were stored.
        rounds = narrow and (op not in EXACT or op in ("Cast", "CastLike", "DequantizeLinear"))
        rounds = rounds and (name in plan.data or plan.types[name] in NARROW)
        if rounds and name in plan.data:
            # Less than half a step leaves a value that the type holds as it is, and makes each draw round anew.
            reach = max(reach, ULP[narrow] * 0.24)
        value = self.jittered(value, name, reach) if reach else value
        if rounds:
            self._rounded(value, narrow, wide)

    def _rounded(self, value: str, narrow: int, wide: int) -> str:
        """What is beyond the type's range stays as large as it is."""
        if narrow == TensorProto.FLOAT16:
            inside = self.clipped(value, -LARGEST[narrow], LARGEST[narrow], wide)
            rounded = self.cast(self.cast(inside, narrow), wide)
        else:  # Veltkamp's split, since old opsets have no Cast to bfloat16.
            factor = ULP[narrow] / ULP[wide] + 1
            inside = self.clipped(value, -LARGEST[narrow] / factor, LARGEST[narrow] / factor, wide)
            large = self.op("Mul", inside, self.number(factor, wide))
            rounded = self.op("Sub", large, self.op("Sub", large, inside))
        return self.op("Add", rounded, self.op("Sub", value, inside))

    def _drift(self, terms: str, result: str, wide: int) -> str:
        """The relative error of adding up as many terms as one of these sums has, one after the other."""
        count = self.op("Div", *(self.cast(self.op("Size", each), TensorProto.DOUBLE) for each in (terms, result)))
        end = self.op("Reshape", self.cast(count, TensorProto.INT64), self.number((1,)))
        row = self.op("Abs", self.op("Slice", self.op("Reshape", terms, self.number((-1,))), self.number((0,)), end))
        true = self.op("CumSum", self.cast(row, TensorProto.DOUBLE), self.number(0))
        rounded = self.cast(self.op("CumSum", row, self.number(0)), TensorProto.DOUBLE)
        error, size = (
            self.op("ReduceMax", each, keepdims=0) for each in (self.op("Abs", self.op("Sub", rounded, true)), true)
        )
        share = self.op("Div", error, self.op("Add", size, self.number(1e-300, TensorProto.DOUBLE)))
        return self.cast(share, wide)
