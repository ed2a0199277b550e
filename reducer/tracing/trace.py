"""The values of a case's tensors, computed on a reference when first needed and kept on disk.

The runtime under test is never asked for an intermediate: exposing one changes what it fuses.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from reducer.graph.case import Case, Profile
from reducer.graph.containers import owner
from reducer.graph.node import Node
from reducer.graph.profile import extent
from reducer.graph.roles import describes
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS, Array, Shape, Tensor, byte_length
from reducer.graph.types import Dim, dims_of, element_type, is_container, static_shape
from reducer.inputs.generate import Recipe, concrete_shape, generate
from reducer.sandbox.executor import Executor
from reducer.sandbox.reply import Status
from reducer.subjects import references
from reducer.subjects.backend import Purpose
from reducer.subjects.messages import names_in
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime
from reducer.tracing import tools

# One reference run covers at most this much, which bounds its memory and leaves checkpoints behind.
_STRETCH_NODES = 500
_STRETCH_BYTES = 256 << 20
# A run keeps all its intermediates if they are no larger than this, since later cuts will ask for them.
_KEEP_ALL_BYTES = 64 << 20
_NEEDLESS_BYTES = 32 << 20
_LOOP_FACTOR, _LEAST_LOOP_SECONDS = 20, 2.0


@dataclass
class ReferenceRunner:
    """What all the traces of one reduction share."""

    executor: Executor
    store: Store
    references: list[Runtime]
    timeout: float
    seed: int = 0
    values_matter: bool = True  # They do not when the failure comes before the model runs.
    loop_seconds: float = 0.0  # The longest that a reference has taken over a model with a Loop.

    def run(self, runtime: Runtime, case: Case, options: RunOptions, edited: bool, store: Store | None = None) -> Run:
        """An edit may have made a Loop endless, so an `edited` one gets a time that follows those before it."""
        loops = "Loop" in case.ops
        if loops and edited and self.loop_seconds:
            limit = max(_LEAST_LOOP_SECONDS, _LOOP_FACTOR * self.loop_seconds)
            options = replace(options, timeout=min(options.timeout, limit))
        run = run_case(self.executor, runtime, case, options, store)
        if loops and run.executed:
            self.loop_seconds = max(self.loop_seconds, run.reply.seconds)
        return run


class Trace:
    """Implements `Facts`."""

    def __init__(self, runner: ReferenceRunner, case: Case, altered: bool = False) -> None:
        self.altered = altered
        self._runner = runner
        self._case = case
        self._known: dict[str, Tensor] = {**case.constants, **case.tensor_feeds}
        self._not_tensors: set[str] = set()

    @property
    def store(self) -> Store:
        return self._runner.store

    @cached_property
    def types(self) -> Mapping[str, TypeProto]:
        return tools.infer_types(self._runner.executor, self._case)

    def renewed(self, case: Case, altered: bool = True) -> Trace:
        return Trace(self._runner, case, altered)

    def inlined(self, case: Case, functions: Iterable[tuple[str, str]]) -> Case | None:
        return tools.inline_functions(self._runner.executor, case, list(functions))

    def folded(self, case: Case) -> Case | None:
        return tools.fold_constants(self._runner.executor, case, self.store)

    def values(self, names: Iterable[str]) -> dict[str, Tensor]:
        names = list(names)
        wanted = [name for name in names if name not in self._not_tensors and not self._look_up(name)]
        nodes = self._case.index.upstream(wanted, self._known)
        if not self._runner.values_matter and sum(map(self._weight, nodes)) > _NEEDLESS_BYTES:
            for name in wanted:
                if element_type(self.types.get(name)) in FLOATS and self._shape(name) is not None:
                    self._invent(name)
            nodes = self._case.index.upstream(wanted, self._known)
        for stretch in self._stretches(nodes):
            self._compute(stretch, set(wanted))
        return {name: self._known[name] for name in names if name in self._known}

    def profiles(self, names: Iterable[str]) -> dict[str, tuple[bool, Profile]]:
        if not self._case.profiles:
            return {}
        actual = self.values(names)
        corners = [trace.values(actual) for trace in self._corners]
        profiles = {}
        for name, value in actual.items():
            tensors = [value, *(corner.get(name, value) for corner in corners)]
            sizes = [tensor.shape for tensor in tensors]
            integer = value.dtype in (TensorProto.INT32, TensorProto.INT64) and len(value.shape) <= 1
            if of_values := len(set(sizes)) == 1 and integer and describes(self._case, name, value):
                sizes = [tuple(tensor.array().ravel().tolist()) for tensor in tensors]
            if len(set(map(len, sizes))) == 1 and len(set(sizes)) > 1:
                columns = list(zip(*sizes, strict=True))
                profiles[name] = of_values, Profile(tuple(map(min, columns)), sizes[2], tuple(map(max, columns)))
        return profiles

    @cached_property
    def _corners(self) -> list[Trace]:
        """Traces with the inputs at the profile's min, opt and max shapes."""
        case, traces = self._case, []
        for corner in range(3):
            resized = {
                name: self.store.put(at_extent(case, name, profile[corner]))
                for name, profile in case.profiles.items()
                if profile[corner] != extent(case, name)
            }
            if resized:
                traces.append(
                    Trace(replace(self._runner, values_matter=False), case.replace(feeds={**case.feeds, **resized}))
                )
                traces[-1].types = self.types
            else:
                traces.append(self)
        return traces

    def _look_up(self, name: str) -> bool:
        """Whether the value is at hand, as a Constant's is."""
        node = self._case.index.producer.get(name)
        if name not in self._known and node and node.op == "Constant":
            self._known.update((name, Tensor(a.t)) for a in node.proto.attribute if a.name == "value")
        return name in self._known

    def _weight(self, node: Node) -> int:
        constants = self._case.constants
        return node.weight + sum(constants[name].nbytes for name in node.reads if name in constants)

    def _stretches(self, nodes: Sequence[Node]) -> Iterator[list[Node]]:
        stretch: list[Node] = []
        weight = 0
        for node in nodes:
            if stretch and (len(stretch) >= _STRETCH_NODES or weight + self._weight(node) > _STRETCH_BYTES):
                yield stretch
                stretch, weight = [], 0
            stretch.append(node)
            weight += self._weight(node)
        if stretch:
            yield stretch

    def _compute(self, nodes: list[Node], wanted: set[str]) -> None:
        """Get the values that leave these nodes. Only a node that no reference can run gets generated ones."""
        names = self._worth_keeping(nodes, wanted)
        if not names:
            return
        run = None
        for runtime in references.working(self._runner.executor, self._runner.references):
            run = self._run(runtime, names)
            if run.executed:
                tensors = [name for name in names if name in run.outputs and not is_container(self.types.get(name))]
                self._known.update((name, run.outputs[name]) for name in tensors)
                self._not_tensors.update(set(names).difference(tensors))
                return
            if runtime.backend.messages.refuses_whole_model(run.reply.message):
                self._runner.references.remove(runtime)
            elif len(nodes) > 1 or run.reply.status is Status.TIMEOUT:
                break  # The next reference is far slower, so it gets only the nodes that this one cannot run.
        if run and len(nodes) > 1:
            for part in _split(nodes, run):
                self._compute(part, wanted)
        else:
            for name in (name for node in nodes for name in node.outputs if name not in self._known):
                self._invent(name)

    def _worth_keeping(self, nodes: list[Node], wanted: set[str]) -> list[str]:
        index, inside = self._case.index, {node.id for node in nodes}
        names = [
            name for node in nodes for name in node.outputs if name not in self._known and name not in self._not_tensors
        ]
        shapes = [self._shape(name) for name in names]
        sizes = [
            byte_length(element_type(self.types.get(name)), shape) or 0
            for name, shape in zip(names, shapes, strict=True)
            if shape is not None
        ]
        unknown = max([*sizes, 16 * self._case.feed_bytes]) * shapes.count(None)
        if sum(sizes) + unknown <= _KEEP_ALL_BYTES:
            return names
        return [n for n in names if n in wanted or any(c.id not in inside for c in index.consumers.get(n, ()))]

    def _run(self, runtime: Runtime, names: list[str]) -> Run:
        nodes = self._case.index.upstream(names, self._known)
        produced = {name for node in nodes for name in node.outputs}
        reads = dict.fromkeys(name for node in nodes for name in node.reads if name not in produced)
        case = self._case
        containers = {name: case.inputs[name] for name in case.container_inputs if name in reads}
        part = case.replace(
            nodes=tuple(nodes),
            inputs=containers,
            outputs={name: ValueInfoProto(name=name) for name in names},
            constants={name: self._known[name].named(name) for name in reads if name in self._known},
            annotations={},
            feeds={name: feed for name, feed in case.feeds.items() if owner(name, case.inputs) in containers},
            profiles={},
        )
        options = RunOptions(self._runner.timeout, purpose=Purpose.TRACE)
        return self._runner.run(runtime, part, options, self.altered, self.store)

    @cached_property
    def _symbols(self) -> dict[Dim, int]:
        symbols: dict[Dim, int] = {}
        for name, feed in self._case.tensor_feeds.items():
            dims = dims_of(self._case.inputs[name].type) or ()
            symbols.update((dim, n) for dim, n in zip(dims, feed.shape, strict=False) if isinstance(dim, str))
        return symbols

    def _shape(self, name: str) -> tuple[int, ...] | None:
        """The shape that inference and the inputs' sizes imply."""
        dims = dims_of(self.types.get(name))
        sizes = [dim if isinstance(dim, int) else self._symbols.get(dim) for dim in dims or ()]
        return None if dims is None or None in sizes else tuple(size or 0 for size in sizes)

    def _invent(self, name: str) -> None:
        """Generate a value. Where nothing is declared, as after a custom operator, assume its first input's type."""
        declared = self.types.get(name)
        if is_container(declared):
            self._not_tensors.add(name)
            return
        model = next((self._known[n] for n in self._case.index.producer[name].reads if n in self._known), None)
        dtype = element_type(declared) or (model.dtype if model else TensorProto.FLOAT)
        dims = dims_of(declared)
        if model and dims is None:
            dims = list(model.shape)
        elif model and dims and len(dims) == len(model.shape):
            dims = [
                d if isinstance(d, int) or d in self._symbols else n for d, n in zip(dims, model.shape, strict=True)
            ]
        shape = concrete_shape(dims, dict(self._symbols), Recipe())
        if math.prod(shape) > 1 << 30:
            self._not_tensors.add(name)  # Too large to hold, so no cut is made here.
            return
        recipe = Recipe(values="normal" if dtype in FLOATS else "ones")
        self._known[name] = self.store.put(generate(self._case, name, dtype, shape, self._runner.seed, recipe))


def at_extent(case: Case, name: str, sizes: Shape) -> Array:
    array = case.feeds[name].array()
    dynamic = static_shape(case.inputs[name].type) is None
    return np.resize(array, sizes) if dynamic else np.array(sizes, array.dtype).reshape(array.shape)


def _split(nodes: list[Node], run: Run) -> list[list[Node]]:
    """Isolate the node that stopped the run, if it can be told. Halve otherwise."""
    if run.reply.status is Status.TIMEOUT:
        suspects = [at for at, node in enumerate(nodes) if node.op == "Loop"]
    else:
        labels = {label: at for at, node in reversed(list(enumerate(nodes))) for label in (node.op, node.proto.name)}
        suspects = [labels[label] for label in names_in(run.reply.message, labels)]
    if not suspects:
        return [nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]]
    at = suspects[0]
    rest = nodes[at + 1 :]
    return [part for part in (nodes[:at], [nodes[at]], rest[: len(rest) // 2], rest[len(rest) // 2 :]) if part]
