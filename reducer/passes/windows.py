"""Keep only a small part of a large graph. These are the cheapest candidates, so they come first."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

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
_BYTES_LIKE_A_NODE = 1 << 20  # Building for this many weights takes about as long as for one more node.


def around_hints(context: Context) -> Iterator[Cut]:
    """The nodes that the error names; the stretch between them, as a fused region is named by its ends; then more."""
    case = context.case
    suspects = named_nodes(case, context.hint)
    size, most = 1, len(case.nodes) // 4
    while suspects and size <= most:
        for suspect in suspects:
            yield _keep(case, case.index.around([suspect], size))
        if size == 1 and len(suspects) > 1:
            first, *_, last = sorted(case.index.position[suspect.id] for suspect in suspects)
            if last - first < 2 * most:
                yield _keep(case, case.index.order[first : last + 1])
        size *= 4


def sliding(context: Context) -> Iterator[Cut]:
    """Overlapping stretches of the graph, by their chance of holding the bug for the time that they take.

    A fault of a layer that the model repeats shows in any window with that layer. A fault of a rare operator shows only
    where that is. So each kind of operator has the same chance, which its nodes share.
    """
    case, order = context.case, context.case.index.order
    if len(order) <= _SMALL_GRAPH:
        return
    kinds = [[inner.op_type for inner in walk(node.proto)] if node.count > 1 else [node.op] for node in order]
    counts = Counter(itertools.chain.from_iterable(kinds))
    chances = [0.0, *itertools.accumulate(sum(1 / counts[op] for op in ops) for ops in kinds)]
    costs = [0.0, *itertools.accumulate(_cost(case, node) for node in order)]

    def best_first(starts: Iterable[int], length: int) -> list[Sequence[Node]]:
        def promise(start: int) -> float:
            end = min(start + length, len(order))
            return round((chances[end] - chances[start]) / (costs[end] - costs[start] + _SMALL_GRAPH), 9)

        return [order[start : start + length] for start in sorted(starts, key=promise, reverse=True)]

    stride = max(len(order) // _WINDOWS, _OVERLAP // 2)
    overlap = min(stride, max(_OVERLAP, stride // 8))
    if stride + overlap > _SMALL_GRAPH:
        starts = range(0, len(order) - _SMALL_GRAPH + _OVERLAP // 4, _OVERLAP // 4)
        yield _keep(case, best_first(starts, _SMALL_GRAPH)[0])
    yield from (_keep(case, nodes) for nodes in best_first(range(0, len(order) - overlap, stride), stride + overlap))


def _cost(case: Case, node: Node) -> float:
    weight = node.weight + sum(case.constants[name].nbytes for name in node.reads if name in case.constants)
    return node.count + weight / _BYTES_LIKE_A_NODE


def _keep(case: Case, nodes: Iterable[Node]) -> Cut:
    return Cut(frozenset(case.index.nodes.keys() - {node.id for node in nodes}))


def named_nodes(case: Case, hint: str) -> list[Node]:
    """The first few that an error names, by their names or by a rare operator."""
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
