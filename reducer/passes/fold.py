"""Fold constants. A shape subgraph can be the bug, so this is tested like any other edit."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.edits.cut import Cut, Feed, constant_tensors
from reducer.edits.rewire import FoldAll
from reducer.passes.base import Context

_MOST_BYTES_TO_LOAD = 64 << 20


def from_trace(context: Context) -> Iterator[Cut]:
    """Each constant tensor that a variable node reads, with all that computes it."""
    index, fixed = context.case.index, constant_tensors(context.best)
    variable = {name for name in index.producer if name not in fixed}
    for name in index.producer:
        if name in fixed and any(not fixed.issuperset(reader.outputs) for reader in index.consumers.get(name, ())):
            yield Cut(frozenset(node.id for node in index.upstream([name], variable)), Feed.CONSTANT, False)


def wholesale(context: Context) -> Iterator[FoldAll]:
    """graphsurgeon also folds inside bodies and parts of dynamic shapes, but it loads every weight."""
    case = context.case
    promising = any(node.count > 1 or node.op == "Shape" for node in case.nodes) or any(from_trace(context))
    if promising and len(case.nodes) > 1 and case.weight <= _MOST_BYTES_TO_LOAD:
        yield FoldAll()
