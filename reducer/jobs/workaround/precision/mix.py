"""A model whose parts can each be narrow or wide."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx import TensorProto, TypeProto

from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.roles import descriptions
from reducer.graph.types import element_type
from reducer.subjects.backend import Backend, Options


@dataclass(frozen=True, eq=False)
class Part:
    """What is kept wide or not, as a whole: a node of the wide model, or several that the converter made into one."""

    nodes: tuple[Node, ...]  # In order, without those that compute constants.
    reads: tuple[str, ...]
    outputs: tuple[str, ...]


class Mix(Protocol):
    parts: Sequence[Part]  # In the graph's order.
    wide: Case

    def build(self, kept: Collection[Part]) -> Case:
        """With the inputs and outputs of the user's model."""

    def is_float(self, name: str) -> bool:
        """For a tensor of the wide model."""


def varying(case: Case) -> set[str]:
    """The tensors that depend on an input."""
    readers = (node for name in case.free_inputs for node in case.index.consumers.get(name, ()))
    return case.index.downstream(readers) | case.free_inputs.keys()


def pinned(backend: Backend, case: Case, nodes: Sequence[Node], is_float: Callable[[str], bool]) -> Options | None:
    """The options that keep a builder from narrowing these nodes, or what they pass to each other."""
    nodes = [node for node in nodes if all(map(is_float, node.outputs))]
    ids = {node.id for node in nodes}
    passing = [node for node in nodes if any(child.id in ids for child in case.index.children(node))]
    last = [node for node in nodes if node not in passing and not case.outputs.keys().isdisjoint(node.outputs)]
    return backend.keeping_wide(case.options, nodes, [*passing, *last])


class Layers(Mix):
    """A wide model that the runtime's own options narrow. Only the options change."""

    def __init__(self, case: Case, types: Mapping[str, TypeProto], backend: Backend) -> None:
        self.wide, self._types, self._backend = case, types, backend
        data = varying(case) - descriptions(case)
        self.parts = [
            Part((node,), node.reads, node.outputs)
            for node in case.index.upstream(case.outputs)
            if all(name in data and self.is_float(name) for name in node.outputs)
        ]

    def is_float(self, name: str) -> bool:
        return element_type(self._types.get(name)) == TensorProto.FLOAT

    def build(self, kept: Collection[Part]) -> Case:
        nodes = [part.nodes[0] for part in self.parts if part in kept]
        options = pinned(self._backend, self.wide, nodes, self.is_float) if nodes else None
        return self.wide.replace(options=options) if options else self.wide
