"""Remove any set of nodes. What remains computes the same values as before."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import TensorProto, ValueInfoProto

from reducer.edits.base import declare_outputs, tidy
from reducer.graph.case import Case, Profile
from reducer.graph.facts import Candidate, Facts
from reducer.graph.node import Node
from reducer.graph.tensor import FLOATS, PACKED, Tensor
from reducer.graph.types import dims_of, is_container, static_shape, value_info


class Feed(enum.Enum):
    """How a removed node's value reaches the nodes that read it. Optimisers treat each way differently."""

    AS_BEFORE = enum.auto()  # A constant if it was computed from constants, an input otherwise.
    FIXED_SHAPES = enum.auto()  # The same, with static dimensions and with shapes and indices as constants.
    CONSTANT = enum.auto()
    INPUT = enum.auto()


@dataclass(frozen=True)
class Cut:
    nodes: frozenset[int]
    feed: Feed = Feed.AS_BEFORE
    # A tensor that loses one of several readers becomes an output, so it stays as unfusable as it was.
    expose_shared: bool = True

    @classmethod
    def apply(cls, edits: Sequence[Cut], base: Candidate) -> Candidate | None:
        case, facts = base
        removed = {node_id for edit in edits for node_id in edit.nodes if node_id in case.index.nodes}
        values = _severed_values(case, removed, facts)
        kept = tuple(node for node in case.nodes if node.id not in removed)
        if not removed or not kept:
            return None
        fixed = constant_tensors(base)
        outputs = {
            name: value
            for name, value in case.outputs.items()
            if name not in case.index.producer or case.index.producer[name].id not in removed
        }
        exposed = [
            name for name in _lost_readers(case, kept, removed, edits[0].expose_shared, fixed) if name not in outputs
        ]
        if not outputs and not exposed:
            exposed = list(max(kept, key=lambda node: case.index.position[node.id]).outputs)
        feed = edits[0].feed
        feeds = {name: value for name, value in values.items() if not _is_constant(value, name in fixed, feed)}
        dynamic = feed is Feed.INPUT or (feed is Feed.AS_BEFORE and case.dynamic)
        profiles = facts.profiles(feeds) if dynamic or (case.profiles and feed is Feed.AS_BEFORE) else {}
        dynamic = dynamic or bool(profiles)
        inputs = {name: declare_input(name, value, facts, dynamic) for name, value in feeds.items()}
        constants = {name: value.named(name) for name, value in values.items() if name not in feeds}
        after = case.replace(
            nodes=kept,
            inputs={**case.inputs, **inputs},
            outputs={**outputs, **declare_outputs(exposed, facts)},
            constants={**case.constants, **constants},
            feeds={**case.feeds, **feeds},
            profiles={**case.profiles, **_fitting(profiles, inputs)},
        )
        return Candidate(tidy(case, after), facts)


def constant_tensors(base: Candidate) -> frozenset[str]:
    """The tensors that a runtime can compute without the inputs."""
    case, facts = base
    if "constant" not in case.memo:
        fixed = set(case.constants).union(sparse.values.name for sparse in case.shell.graph.sparse_initializer)
        for node in case.index.order:
            measures = node.op in ("Shape", "Size") and all(
                static_shape(facts.types.get(name)) is not None for name in node.reads
            )
            if measures or (not node.random and fixed.issuperset(node.reads)):
                fixed.update(node.outputs)
        case.memo["constant"] = frozenset(fixed)
    return frozenset(case.memo["constant"])


def _severed_values(case: Case, removed: set[int], facts: Facts) -> dict[str, Tensor]:
    """Get the values that kept nodes read from removed ones. Producers of non-tensors are taken out of `removed`."""
    producer = case.index.producer
    while True:
        severed = dict.fromkeys(
            name
            for node in case.nodes
            if node.id not in removed
            for name in node.reads
            if name in producer and producer[name].id in removed
        )
        stuck = [name for name in severed if is_container(facts.types.get(name))]
        if not stuck:
            values = facts.values(severed)
            stuck = [name for name in severed if name not in values]
            if not stuck:
                return values
        removed.difference_update(producer[name].id for name in stuck)


def _lost_readers(
    case: Case, kept: Sequence[Node], removed: set[int], shared: bool, fixed: frozenset[str]
) -> list[str]:
    names = []
    for node in kept:
        for name in node.outputs:
            lost = [reader.id in removed for reader in case.index.consumers.get(name, ())]
            if any(lost) and (all(lost) or (shared and name not in fixed)):
                names.append(name)
    return names


def _fitting(profiles: Mapping[str, tuple[bool, Profile]], inputs: Mapping[str, ValueInfoProto]) -> dict[str, Profile]:
    """A profile of shapes for each dynamic input, and one of values for each static one."""
    return {
        name: profile
        for name, (of_values, profile) in profiles.items()
        if of_values == (static_shape(inputs[name].type) is not None)
    }


def _is_constant(value: Tensor, was_constant: bool, feed: Feed) -> bool:
    if feed is Feed.CONSTANT or value.dtype in PACKED:  # numpy cannot hold 4-bit inputs.
        return True
    if feed is Feed.INPUT:
        return False
    describes_shape = len(value.shape) <= 1 and (value.dtype not in FLOATS or value.nbytes <= 32)
    return was_constant or (feed is Feed.FIXED_SHAPES and describes_shape and value.dtype != TensorProto.STRING)


def declare_input(name: str, value: Tensor, facts: Facts, dynamic: bool) -> ValueInfoProto:
    dims = dims_of(facts.types.get(name))
    if not dynamic:
        return value_info(name, value.dtype, value.shape)
    if dims is None or len(dims) != len(value.shape):
        dims = [None] * len(value.shape)
    # A model's own annotations can be wrong; the value is not.
    return value_info(
        name, value.dtype, [n if isinstance(d, int) else d for d, n in zip(dims, value.shape, strict=True)]
    )
