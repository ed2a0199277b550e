"""Edits that reconnect or drop parts of the top-level graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto

from reducer.edits.base import retyped, tidy, without_orphans
from reducer.graph.facts import Candidate
from reducer.graph.types import dims_of, element_type


@dataclass(frozen=True)
class Bypass:
    """Readers of `tensor` read `source`, which lies upstream, and the nodes left without a purpose go."""

    tensor: str
    source: str

    @classmethod
    def apply(cls, edits: Sequence[Bypass], base: Candidate) -> Candidate | None:
        case, facts = base
        producer = case.index.producer
        present = producer.keys() | case.inputs.keys() | case.constants.keys()
        sources = {e.tensor: e.source for e in edits if e.tensor in producer and e.source in present}
        for tensor in sorted(sources, key=lambda name: case.index.position[producer[name].id]):
            sources[tensor] = sources.get(sources[tensor], sources[tensor])
        moved = [sources.get(name, name) for name in case.outputs if sources.get(name, name) in producer]
        outputs = {name: case.outputs.get(name) or ValueInfoProto(name=name) for name in moved}
        if not sources or not outputs:
            return None
        nodes = without_orphans(case, [node.reading(sources) for node in case.nodes], outputs)
        if len(nodes) == len(case.nodes):
            return None
        reshaped = [producer[old] for old, new in sources.items() if not alike(old, new, base)]
        stale = case.index.downstream(reshaped) | (outputs.keys() - case.outputs.keys())
        return retyped(tidy(case, case.replace(nodes=nodes, outputs=outputs)), stale, facts)


def alike(first: str, second: str, base: Candidate) -> bool:
    """Whether two tensors are known to have the same type and shape."""
    a, b = base.facts.types.get(first), base.facts.types.get(second)
    dims = dims_of(a)
    return element_type(a) == element_type(b) and dims is not None and None not in dims and dims == dims_of(b)


@dataclass(frozen=True)
class DropOutput:
    """Drop a graph output, and the nodes that served only it."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[DropOutput], base: Candidate) -> Candidate | None:
        case, facts = base
        dropped = {edit.name for edit in edits}
        outputs = {name: value for name, value in case.outputs.items() if name not in dropped}
        nodes = without_orphans(case, case.nodes, outputs)
        if not outputs or not nodes:
            return None
        return Candidate(tidy(case, case.replace(nodes=nodes, outputs=outputs)), facts)


@dataclass(frozen=True)
class DropUnused:
    """Drop an input or a weight that nothing reads."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[DropUnused], base: Candidate) -> Candidate | None:
        case, facts = base
        dropped = {edit.name for edit in edits}
        shell = type(case.shell)()
        shell.CopyFrom(case.shell)
        del shell.graph.sparse_initializer[:]
        shell.graph.sparse_initializer.extend(
            sparse for sparse in case.shell.graph.sparse_initializer if sparse.values.name not in dropped
        )
        after = case.replace(
            shell=shell,
            inputs={name: value for name, value in case.inputs.items() if name not in dropped},
            constants={name: tensor for name, tensor in case.constants.items() if name not in dropped},
        )
        return Candidate(tidy(case, after), facts)


@dataclass(frozen=True)
class FoldAll:
    """Fold every constant subgraph, in bodies too, with graphsurgeon."""

    @classmethod
    def apply(cls, edits: Sequence[FoldAll], base: Candidate) -> Candidate | None:
        case = base.facts.folded(base.case)
        smaller = case and case.nodes and case.size.rank < base.case.size.rank
        return Candidate(case, base.facts.renewed(case, altered=False)) if smaller and case else None
