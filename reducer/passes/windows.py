"""Keep only a small part of a large graph. These are the cheapest candidates, so they come first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from reducer.edits.cut import Cut
from reducer.graph.case import Case
from reducer.graph.node import Node, walk
from reducer.passes.base import Context
from reducer.subjects.messages import names_in

_SMALL_GRAPH = 24
_MOST_SUSPECTS = 3
_WINDOWS = 8
# Fusions span a dozen nodes or so. With this overlap, some window holds such a group whole.
_OVERLAP = 16


def around_hints(context: Context) -> Iterator[Cut]:
    """Growing neighbourhoods of the nodes that the error names."""
    case = context.case
    suspects = _suspects(case, context.failure.message if context.failure.stops_the_run else "")
    size = 1
    while suspects and size <= len(case.nodes) // 4:
        for suspect in suspects:
            yield _keep(case, case.index.around([suspect], size))
        size *= 4


def sliding(context: Context) -> Iterator[Cut]:
    """Overlapping stretches of the graph, from the front, so that each adds a little to the trace."""
    order = context.case.index.order
    if len(order) <= _SMALL_GRAPH:
        return
    stride = max(len(order) // _WINDOWS, _OVERLAP // 2)
    overlap = min(stride, max(_OVERLAP, stride // 8))
    for start in range(0, len(order) - overlap, stride):
        yield _keep(context.case, order[start : start + stride + overlap])


def _keep(case: Case, nodes: Iterable[Node]) -> Cut:
    return Cut(frozenset(case.index.nodes.keys() - {node.id for node in nodes}))


def _suspects(case: Case, hint: str) -> list[Node]:
    if not hint:
        return []
    named: dict[str, Node] = {}
    by_op: dict[str, list[Node]] = {}
    for node in case.index.order:
        for inner in walk(node.proto):
            named.update(dict.fromkeys([inner.name, *inner.output], node))
            by_op.setdefault(inner.op_type, []).append(node)
    found = [named[name] for name in names_in(hint, named) if len(name) > 2 or f"'{name}'" in hint]
    found += [node for op in names_in(hint, by_op) if len(by_op[op]) <= _MOST_SUSPECTS for node in by_op[op]]
    return list(dict.fromkeys(found))[:_MOST_SUSPECTS]
