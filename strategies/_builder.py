"""Grow a graph node by node.

onnx's own inference judges each node. A form that does not fit is undone, so forms need not know every opset's rules.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from strategies._registry import Form, Item, forms_at, schema_at
from strategies._tensors import (
    BF16,
    BOOL,
    DTYPES,
    F16,
    F32,
    FLOATS,
    I8,
    I32,
    I64,
    INTEGERS,
    U8,
    Array,
    Bounds,
    Rejected,
    Shape,
    Value,
    input_range,
    type_name,
    values,
)

POSITIVE = "positive"  # Inputs whose names start so get positive values.
_LARGEST: dict[int, float] = {F32: 1e4, F16: 2e3, BF16: 1e4, I64: 1e6, I32: 1e6, I8: 128, U8: 255, BOOL: 1}
_MOST_ELEMENTS = 4096
_TYPE_WEIGHTS: dict[int, float] = {F32: 12, F16: 3, BF16: 1.5, I64: 2, I32: 1.5}
# Among ties, the last bit of a rounded operand decides what these give.
_DISCONTINUOUS = {
    "Floor", "Ceil", "Round", "Sign", "Mod", "Cast", "CastLike", "Equal", "Less", "Greater", "LessOrEqual",
    "GreaterOrEqual", "ArgMax", "ArgMin", "TopK", "Hardmax", "NonZero", "Unique", "Shrink", "ThresholdedRelu",
    "QuantizeLinear", "DynamicQuantizeLinear", "BitCast",
}  # fmt: skip
_EXACT = {
    "Identity", "Constant", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Split", "Slice",
    "Pad", "Tile", "Expand", "Gather", "Where", "GatherElements", "GatherND", "Trilu", "Abs", "Neg", "Relu", "Clip",
    "Max", "Min", "MaxPool", "ReduceMax", "ReduceMin", "Floor", "Ceil", "Round", "Sign",
}  # fmt: skip


@dataclass(frozen=True)
class Rules:
    ops: frozenset[str]
    dtypes: tuple[int, ...]
    weights: Mapping[str, float] = field(default_factory=dict)
    avoid: Collection[tuple[str, int]] = ()
    fragments: Sequence[ModelProto] = ()


class Builder:
    """With `feeds`, an input may need particular values, which are kept there."""

    def __init__(
        self, rng: random.Random, rules: Rules, opset: int, dynamic: bool, feeds: dict[str, Array] | None = None
    ) -> None:
        self.rng, self.rules, self.opset, self.dynamic, self.feeds = rng, rules, opset, dynamic, feeds
        self.neighbours = False  # Whether operands may be disguised.
        self.nodes: list[NodeProto] = []
        self.pool: list[Value] = []
        self.inputs: list[Value] = []
        self.constants: list[TensorProto] = []
        self.depth = 0
        self._count = 0
        self.noise = np.random.default_rng(rng.randrange(1 << 16))
        self._static: set[str] = set()
        self._rounded: set[str] = set()

    @functools.cached_property
    def _forms(self) -> list[Form]:
        return [f for f in forms_at(self.opset) if self.rules.ops.issuperset(f.ops)]

    @functools.cached_property
    def _weights(self) -> list[float]:
        weights = self.rules.weights
        return [f.weight * (min(weights.get(op, 1) for op in f.ops) if weights else 1) for f in self._forms]

    def grow(self, nodes: int) -> bool:
        """Add about this many nodes, and say whether there are any."""
        start = len(self.nodes)
        for _ in range(12 + 6 * nodes):
            if len(self.nodes) - start >= nodes or not (self._forms or self.rules.fragments):
                break
            lists: list[list[Any]] = [self.nodes, self.pool, self.inputs, self.constants]
            lengths = list(map(len, lists))
            try:
                if self.rules.fragments and (not self._forms or self.chance(0.3)):
                    self._splice(self.choice(self.rules.fragments))
                else:
                    chosen = self.weighted(self._forms, self._weights)
                    chosen.build(self, chosen.ops[0])
            except Rejected:
                for items, length in zip(lists, lengths, strict=True):
                    del items[length:]
        return len(self.nodes) > start

    def model(self) -> ModelProto:
        read = names_read(self.nodes)
        made = {name for node in self.nodes for name in node.output}
        outputs = [v for v in self.pool if v.name in made and (v.name not in read or self.chance(0.08))]
        sizes = sorted({size for value in self.inputs for size in value.shape if size > 1}) if self.dynamic else []
        symbolic = {size for size in sizes if self.chance(0.5)} or set(sizes[:1])
        inputs = [
            helper.make_tensor_value_info(
                v.name, v.dtype, [f"n{n}" if n in symbolic and v.name not in self._static else n for n in v.shape]
            )
            for v in self.inputs
            if v.name in read
        ]
        constants = [tensor for tensor in self.constants if tensor.name in read]
        if self.feeds is not None:  # A size may depend on what is fed.
            outputs = [replace(value, shape=(-1,) * value.rank) for value in outputs]
        graph = helper.make_graph(self.nodes, "generated", inputs, list(map(self.declare, outputs)), constants)
        imports = [helper.make_opsetid("", self.opset)]
        version = max(8 if self.opset < 19 else 10, helper.find_min_ir_version_for(imports))
        return helper.make_model(graph, opset_imports=imports, ir_version=version)

    def declare(self, value: Value) -> ValueInfoProto:
        dims = [None if self.dynamic or size < 0 else size for size in value.shape]
        return helper.make_tensor_value_info(value.name, value.dtype, dims)

    def chance(self, probability: float) -> bool:
        return self.rng.randrange(100) >= 100 - 100 * probability  # Shrinks towards false.

    def choice(self, items: Sequence[Item]) -> Item:
        if not items:
            raise Rejected
        return items[self.rng.randrange(len(items))]

    def weighted(self, items: Sequence[Item], weights: Sequence[float]) -> Item:
        if not items:
            raise Rejected
        totals = np.cumsum(weights)
        return items[int(np.searchsorted(totals, self.rng.randrange(10_000) / 10_000 * totals[-1], "right"))]

    def dtype(self, dtypes: Collection[int] = DTYPES) -> int:
        allowed = [dtype for dtype in self.rules.dtypes if dtype in dtypes]
        return self.weighted(allowed, [_TYPE_WEIGHTS.get(dtype, 1) for dtype in allowed])

    def size(self) -> int:
        return self.choice((2, 1, 3, 4, 4, 2, 8, 5))

    def axis(self, x: Value) -> int:
        return self.choice(range(x.rank)) - x.rank * self.chance(0.4)

    def axes(self, rank: int) -> list[int]:
        chosen = [axis for axis in range(rank) if self.chance(0.4)] or [self.choice(range(rank))]
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def pick(
        self,
        dtypes: Collection[int] = DTYPES,
        ranks: Sequence[int] = (2, 3, 4, 1, 0),
        empty: bool = False,
        fits: Callable[[Value], bool] = lambda _: True,
    ) -> Value:
        """A tensor to build on: mostly a recent one, sometimes an old one, else a new input."""
        suitable = [
            v
            for v in self.pool
            if v.dtype in dtypes
            and v.rank in ranks
            and min(v.shape, default=1) >= (not empty)
            and v.peak <= 200
            and fits(v)
        ]
        if suitable and not self.chance(0.06):
            return self.choice(suitable) if self.chance(0.3) else suitable[-1]
        shape = [self.size() for _ in range(self.choice(ranks))]
        if empty and shape and self.chance(0.06):
            shape[self.choice(range(len(shape)))] = 0
        value = self.input(self.dtype(dtypes), tuple(shape))
        if not fits(value):
            raise Rejected
        return value

    def input(self, dtype: int, shape: Shape, positive: bool = False) -> Value:
        value = Value(self.name(POSITIVE if positive else "x"), dtype, shape, *input_range(dtype, positive))
        self.inputs.append(value)
        self.pool.append(value)
        return value

    def operand(self, dtype: int, shape: Sequence[int], positive: bool = False, constant: float = 0.6) -> Value:
        """A further argument: a tensor that is there already, a constant or a new input."""
        shape = tuple(shape)
        same = [
            v
            for v in self.pool
            if (v.dtype, v.shape) == (dtype, shape) and v.peak <= 50 and (v.low >= 0.1 or not positive)
        ]
        if same and self.chance(1 - constant):
            return self.choice(same)
        if not self.chance(constant):
            return self.input(dtype, shape, positive)
        if self.chance(0.3):  # The values that optimisers look for.
            special = (1, 2) if positive else (1, 0) if dtype in (BOOL, U8) else (1, 0, 2, -1)
            return self.constant(np.full(shape, self.choice(special)), dtype)
        return self.random(dtype, shape, *input_range(dtype, positive))

    def random(self, dtype: int, shape: Sequence[int], low: float, high: float) -> Value:
        return self.constant(values(self.noise, dtype, tuple(shape), low, high), dtype)

    def constant(self, data: Any, dtype: int = I64) -> Value:
        value = Value.holding(self.name("w"), np.asarray(data).astype(helper.tensor_dtype_to_np_dtype(dtype)))
        assert value.data
        self.constants.append(value.data)
        return value

    def fed(self, array: Array, resizable: bool) -> Value:
        """An input that gets these values."""
        assert self.feeds is not None
        value = Value.holding(self.name("x"), array)
        self.feeds[value.name] = array
        self.inputs.append(value)
        if not resizable:
            self._static.add(value.name)
        return value

    def name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def op(
        self,
        op: str,
        *inputs: Value | None,
        bounds: Bounds | None = None,
        shape: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        """By default the result has the bounds of the first input. `shape` is for where inference cannot know it."""
        return self.many(op, 1, *inputs, bounds=bounds, shape=shape, **attributes)[0]

    def many(
        self,
        op: str,
        count: int,
        *inputs: Value | None,
        bounds: Bounds | None = None,
        shape: Shape | None = None,
        **attributes: Any,
    ) -> list[Value]:
        if op not in self.rules.ops:
            raise Rejected
        node, types = self.infer(op, [True] * count, inputs, attributes)
        results = []
        for name in node.output:
            result = Value.of(name, types[name], shape)
            low, high = (0, 1) if result.dtype == BOOL else bounds or next(filter(None, inputs)).bounds
            results.append(replace(result, low=low, high=high))
        self.add(node, results)
        return results

    def infer(
        self, op: str, outputs: Sequence[bool], inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> tuple[NodeProto, dict[str, TypeProto]]:
        """A node with the outputs that are wanted, and their types. It is not added yet."""
        given, schema = [value for value in inputs if value], schema_at(op, self.opset)
        if schema is None or any((op, value.dtype) in self.rules.avoid for value in given[:1]):
            raise Rejected
        if not schema.has_type_and_shape_inference_function:  # Then a later version's will do, for the same types.
            allowed = schema.type_constraints[0].allowed_type_strs
            if any(type_name(value.dtype) not in allowed for value in given):
                raise Rejected
            schema = onnx.defs.get_schema(op)
        reads = _trimmed([value.name if value else "" for value in inputs])
        node = helper.make_node(op, reads, _trimmed([self.name("t") if wanted else "" for wanted in outputs]))
        for name, value in sorted(attributes.items()):
            if value is not None:
                kind = AttributeProto.INTS if isinstance(value, list) and not value else None
                node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        types = {v.name: v.container or helper.make_tensor_type_proto(v.dtype, v.shape) for v in given}
        data, imports = {v.name: v.data for v in given if v.data}, [helper.make_opsetid("", self.opset)]
        try:
            return node, onnx.shape_inference.infer_node_outputs(
                schema, node, types | {"": TypeProto()}, data, opset_imports=imports
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            raise Rejected from None

    def add(self, node: NodeProto, results: Sequence[Value]) -> None:
        for value in results:
            out_of_range = not value.peak <= _LARGEST.get(value.dtype, 0) or (value.dtype == U8 and value.low < 0)
            if out_of_range or (value.dtype == I8 and value.high > 127) or value.rank > 5:
                raise Rejected
        self.append(node, results)

    def append(self, node: NodeProto, results: Sequence[Value], exact: bool = False) -> None:
        """Add a node whose results are known to be defined, however large. Nothing builds on those that are."""
        rounded = not self._rounded.isdisjoint(node.input)
        to_float = node.op_type in ("Cast", "CastLike") and results[0].dtype in FLOATS
        if self.feeds is not None and rounded and node.op_type in _DISCONTINUOUS and not to_float:
            raise Rejected
        if any(math.prod(value.shape) > _MOST_ELEMENTS for value in results):
            raise Rejected
        if rounded or not (exact or node.op_type in _EXACT):
            self._rounded.update(value.name for value in results if value.dtype not in (*INTEGERS, BOOL))
        self.nodes.append(node)
        self.pool += [value for value in results if not value.container]

    def with_axes(
        self, op: str, x: Value, axes: list[int] | None, bounds: Bounds | None = None, **attributes: Any
    ) -> Value:
        """`axes` is an attribute in old opsets and an input in new ones."""
        schema = schema_at(op, self.opset)
        if axes is not None and schema and "axes" in schema.attributes:
            return self.op(op, x, bounds=bounds, axes=axes, **attributes)
        return self.op(op, x, None if axes is None else self.constant(axes), bounds=bounds, **attributes)

    def within(self, x: Value, low: float, high: float) -> Value:
        """The tensor, or one like it whose values are in this range."""
        if low <= x.low and x.high <= high:
            return x
        if 0 < low <= 0.25 and high >= 4 and self.chance(0.4):
            return self.input(x.dtype, x.shape, positive=True)
        low, high = (low, high) if x.dtype in FLOATS else (math.ceil(low), min(math.floor(high), 100))
        if "Clip" not in self.rules.ops:
            return self.random(x.dtype, x.shape, low, min(high, low + 4))
        bounds = min(max(low, x.low), high), max(min(high, x.high), low)
        return self.op("Clip", x, self.constant(low, x.dtype), self.constant(high, x.dtype), bounds=bounds)

    def _splice(self, fragment: ModelProto) -> None:
        graph, prefix = fragment.graph, self.name("f")

        def shape(value: ValueInfoProto) -> Shape:
            return tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in value.type.tensor_type.shape.dim)

        names = {v.name: self.operand(v.type.tensor_type.elem_type, shape(v), constant=0.15).name for v in graph.input}
        for tensor in graph.initializer:
            self.constants.append(TensorProto.FromString(tensor.SerializeToString()))
            self.constants[-1].name = prefix + tensor.name
        for node in GraphProto(node=graph.node).node:
            node.input[:] = [name and names.get(name, prefix + name) for name in node.input]
            node.output[:] = [name and prefix + name for name in node.output]
            node.ClearField("name")
            self.nodes.append(node)
        self.pool += [Value(prefix + v.name, v.type.tensor_type.elem_type, shape(v), -50, 50) for v in graph.output]


def _trimmed(names: list[str]) -> list[str]:
    while names and not names[-1]:
        names.pop()
    return names


def names_read(nodes: Sequence[NodeProto]) -> set[str]:
    bodies = [entry.g for node in nodes for entry in node.attribute if entry.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*(names_read(body.node) for body in bodies))
