"""A case: a model with its inputs, their profile and the runtime's options."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from onnx import ModelProto, TensorProto, ValueInfoProto

from reducer.graph.containers import owner
from reducer.graph.index import Index
from reducer.graph.names import names_in_model
from reducer.graph.node import Node, walk
from reducer.graph.tensor import Shape, Tensor, span_of
from reducer.graph.types import dims_of, is_container, static_shape, value_info
from reducer.graph.weights import DATA_ROOT, model_tensors
from reducer.graph.wire import frame

_GRAPH, _INITIALIZER, _INPUT, _OUTPUT, _VALUE_INFO = 7, 5, 11, 12, 13
STANDARD = ("", "ai.onnx")
_SHAPE_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
_EDITED_FIELDS = ("node", "initializer", "input", "output", "value_info")


class Profile(NamedTuple):
    """The range of shapes for which a runtime builds."""

    min: Shape
    opt: Shape
    max: Shape


class Size(NamedTuple):
    """Compared in this order. No edit may raise the rank."""

    functions: int
    nodes: int
    ports: int  # Graph inputs, outputs and weights.
    bytes: int

    @property
    def rank(self) -> tuple[int, ...]:
        return self[:3]


class Origin(NamedTuple):
    """How a value was made, if it is not the user's, or not all of it."""

    style: str
    among: int = 0  # When some of the user's elements were kept: how many they were chosen from.


class EarlierRun(NamedTuple):
    feeds: Mapping[str, Tensor]
    origins: Mapping[str, Origin]


@dataclass(frozen=True, eq=False)
class Case:
    """Immutable. Cases share their nodes and tensors, so making one copies no proto and no weight."""

    shell: ModelProto  # All that is not listed below: opsets, functions, metadata, sparse weights.
    nodes: tuple[Node, ...]
    inputs: Mapping[str, ValueInfoProto]  # A name may be a constant too, as old IR versions demand.
    outputs: Mapping[str, ValueInfoProto]
    constants: Mapping[str, Tensor]
    annotations: Mapping[str, ValueInfoProto]
    feeds: Mapping[str, Tensor] = field(default_factory=dict)  # A container's are its parts; see `containers`.
    profiles: Mapping[str, Profile] = field(default_factory=dict)  # An input without one has its feed's shape.
    options: Mapping[str, str] = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # For each name that we gave, the original one.
    original: Case | None = None  # If this model was converted from another: that, with the same inputs and outputs.
    earlier: tuple[EarlierRun, ...] = ()  # What the loaded model is fed first, in this order.

    @classmethod
    def of(cls, model: ModelProto) -> Case:
        """Index a loaded model, which nothing may change afterwards."""
        graph, shell = model.graph, ModelProto()
        shell.CopyFrom(model)
        for name in _EDITED_FIELDS:
            shell.graph.ClearField(name)
        return cls(
            shell=ModelProto.FromString(shell.SerializeToString()),
            nodes=tuple(Node.of(position, proto) for position, proto in enumerate(graph.node)),
            inputs={value.name: value for value in graph.input},
            outputs={value.name: value for value in graph.output},
            constants={tensor.name: Tensor(tensor) for tensor in graph.initializer},
            annotations={value.name: value for value in graph.value_info},
        )

    def replace(self, **changes: Any) -> Case:
        return dataclasses.replace(self, **changes)

    def after(self, runs: Iterable[Case]) -> Case:
        """With the inputs of these cases as its earlier runs."""
        return self.replace(earlier=tuple(EarlierRun(run.feeds, run.origins) for run in runs))

    @property
    def runs(self) -> list[Case]:
        """Each run as a case of its own, the failing one last."""
        last = self.replace(earlier=()) if self.earlier else self
        return [*(last.replace(feeds=run.feeds, origins=run.origins) for run in self.earlier), last]

    def verbatim(self, model: ModelProto) -> Case:
        """A copy that serialises as the model that it was made of, even where that lists a name twice."""
        copy = self.replace()
        vars(copy)["wire"] = model.SerializeToString()
        return copy

    def with_model(self, model: ModelProto) -> Case:
        """The same inputs, options and history, with another model."""
        new = Case.of(model)
        return self.replace(
            shell=new.shell,
            nodes=new.nodes,
            inputs=new.inputs,
            outputs=new.outputs,
            constants=new.constants,
            annotations=new.annotations,
            feeds={name: feed for name, feed in self.feeds.items() if owner(name, new.inputs) in new.inputs},
            profiles={name: profile for name, profile in self.profiles.items() if name in new.inputs},
        )

    @cached_property
    def opset(self) -> int:
        return max((entry.version for entry in self.shell.opset_import if entry.domain in STANDARD), default=1)

    @cached_property
    def index(self) -> Index:
        return Index(self.nodes)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """Room for analyses that are asked for again and again."""
        return {}

    @cached_property
    def wire(self) -> bytes:
        """The serialised model. Its large weights are references."""
        listed = dict(self.inputs)
        if self.shell.ir_version < 4:
            new = {name: tensor for name, tensor in self.constants.items() if name not in listed}
            listed |= {name: value_info(name, tensor.dtype, tensor.shape) for name, tensor in new.items()}
        parts = [self.shell.graph.SerializeToString(), *(node.wire for node in self.nodes)]
        parts += (frame(_INITIALIZER, tensor.wire) for tensor in self.constants.values())
        for number, values in ((_INPUT, listed), (_OUTPUT, self.outputs), (_VALUE_INFO, self.annotations)):
            parts += (frame(number, value.SerializeToString()) for value in values.values())
        rest = ModelProto()
        rest.CopyFrom(self.shell)
        rest.ClearField("graph")
        return bytes(rest.SerializeToString()) + frame(_GRAPH, b"".join(parts))

    def model(self) -> ModelProto:
        return ModelProto.FromString(self.wire)

    @cached_property
    def key(self) -> str:
        """Equal for cases with equal content."""
        digest = hashlib.sha1(self.wire)
        digest.update(json.dumps([list(self.feeds), dict(self.profiles), dict(self.options)]).encode())
        for feed in self.feeds.values():
            digest.update(feed.wire)
        for run in self.earlier:
            digest.update(json.dumps(list(run.feeds)).encode() + b"".join(feed.wire for feed in run.feeds.values()))
        digest.update(self.original.key.encode() if self.original else b"")
        return digest.hexdigest()

    @cached_property
    def model_key(self) -> str:
        return hashlib.sha1(self.wire).hexdigest()

    @cached_property
    def build_key(self) -> str:
        """Equal for cases that differ only in the values of inputs which cannot be shapes."""
        feeds = [
            (name, feed.shape, feed.wire.hex() if feed.dtype in _SHAPE_TYPES and len(feed.shape) < 2 else "")
            for name, feed in self.feeds.items()
        ]
        return hashlib.sha1(
            json.dumps([self.model_key, feeds, dict(self.profiles), dict(self.options)]).encode()
        ).hexdigest()

    @cached_property
    def weight(self) -> int:
        """Bytes of the weights that `wire` only refers to."""
        spans = [*(tensor.span for tensor in self.constants.values()), *map(span_of, model_tensors(self.shell))]
        return sum(span.length for span in spans if span) + sum(node.weight for node in self.nodes)

    @cached_property
    def lies_below_root(self) -> bool:
        """False where a weight is on another drive, so that no runtime can read it in place."""
        spans = map(span_of, model_tensors(self.model())) if os.path.splitdrive(DATA_ROOT)[0] else ()
        return all(span.path.startswith(DATA_ROOT) for span in spans if span)

    @property
    def model_bytes(self) -> int:
        return len(self.wire) + self.weight

    @property
    def feed_bytes(self) -> int:
        return sum(feed.nbytes for run in self.runs for feed in run.feeds.values())

    @cached_property
    def size(self) -> Size:
        in_functions = sum(1 for function in self.shell.functions for node in function.node for _ in walk(node))
        ports = len(self.inputs.keys() | self.constants.keys()) + len(self.outputs)
        nodes = sum(node.count for node in self.nodes) + in_functions
        return Size(len(self.shell.functions), nodes, ports, self.model_bytes + self.feed_bytes)

    @property
    def free_inputs(self) -> dict[str, ValueInfoProto]:
        """The inputs that must be fed."""
        return {name: value for name, value in self.inputs.items() if name not in self.constants}

    @cached_property
    def container_inputs(self) -> list[str]:
        """The sequences, maps and optionals among them."""
        return [name for name, value in self.free_inputs.items() if is_container(value.type)]

    @cached_property
    def tensor_feeds(self) -> dict[str, Tensor]:
        """The feeds that are whole inputs, and no parts of a container."""
        inputs = self.inputs
        return {
            name: feed for name, feed in self.feeds.items() if name in inputs and not is_container(inputs[name].type)
        }

    @cached_property
    def symbols(self) -> dict[str, int]:
        """The size that the inputs give each named dimension. One on which they disagree is left out."""
        sizes: dict[str, set[int]] = {}
        for name, feed in self.tensor_feeds.items():
            for dim, size in zip(dims_of(self.inputs[name].type) or (), feed.shape, strict=False):
                if isinstance(dim, str):
                    sizes.setdefault(dim, set()).add(size)
        return {dim: min(found) for dim, found in sizes.items() if len(found) == 1}

    @cached_property
    def dynamic(self) -> bool:
        return any(static_shape(value.type) is None for value in self.free_inputs.values())

    @cached_property
    def ops(self) -> frozenset[str]:
        top = [*(node.proto for node in self.nodes), *(n for f in self.shell.functions for n in f.node)]
        return frozenset(node.op_type for proto in top for node in walk(proto))

    @cached_property
    def names(self) -> frozenset[str]:
        """Every name of a node, a tensor, a graph, a dimension or a function, at any depth."""
        return frozenset(name for _, name in names_in_model(self.model()))
