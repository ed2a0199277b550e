"""Cut a model into parts that run one after the other, so that some of its nodes can run on another runtime."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from reducer.edits.base import declare_outputs
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.types import is_container


class ModelPart(NamedTuple):
    case: Case  # It has no feeds.
    elsewhere: bool


def split(whole: Candidate, moved: Collection[int]) -> list[ModelPart] | None:
    """`moved` are the ids of the nodes that run elsewhere. None if a part would hand on what is not a tensor."""
    case, index = whole.case, whole.case.index
    levels: dict[int, int] = {}  # The nodes of the odd ones run elsewhere. A constant is copied to each of its readers.
    for node in index.order:
        if node.op != "Constant" or not case.outputs.keys().isdisjoint(node.outputs):
            level = max((levels.get(parent.id, 0) for parent in index.parents(node)), default=0)
            levels[node.id] = level + (level % 2 != (node.id in moved))
    parts = []
    for level in sorted(set(levels.values())):
        own = [node for node in index.order if levels.get(node.id) == level]
        copied = {parent.id: parent for node in own for parent in index.parents(node) if parent.id not in levels}
        nodes = (*copied.values(), *own)
        made = {name for node in nodes for name in node.outputs}
        reads = [name for name in dict.fromkeys(name for node in nodes for name in node.reads) if name not in made]
        outputs = [
            name
            for node in own
            for name in node.outputs
            if name in case.outputs or any(levels[reader.id] != level for reader in index.consumers.get(name, ()))
        ]
        handed = [name for name in (*reads, *outputs) if name in index.producer and name not in case.outputs]
        declared = {**declare_outputs(handed, whole.facts), **case.inputs, **case.outputs}
        if any(is_container(declared[name].type) for name in handed):
            return None
        part = case.replace(
            nodes=nodes,
            inputs={name: declared[name] for name in reads if name not in case.constants or name in case.feeds},
            outputs={name: declared[name] for name in outputs},
            constants={name: case.constants[name] for name in reads if name in case.constants},
            annotations={name: value for name, value in case.annotations.items() if name in made.difference(outputs)},
            feeds={},
            profiles={},
            original=None,
            earlier=(),
        )
        parts += [ModelPart(part, level % 2 == 1)] if outputs else []
    is_whole = case.outputs.keys() <= index.producer.keys() | case.inputs.keys()
    return parts if is_whole else None
