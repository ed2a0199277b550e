"""Who produces and who reads each tensor."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property

from reducer.graph.node import Node


class Index:
    """Needs no particular node order, and survives cycles."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.producer = {name: node for node in nodes for name in node.outputs}
        self.consumers: dict[str, list[Node]] = {}
        for node in nodes:
            for name in node.reads:
                self.consumers.setdefault(name, []).append(node)

    def parents(self, node: Node) -> list[Node]:
        return [self.producer[name] for name in node.reads if name in self.producer]

    def children(self, node: Node) -> list[Node]:
        return [child for name in node.outputs for child in self.consumers.get(name, ())]

    @cached_property
    def order(self) -> list[Node]:
        """A topological order that keeps neighbours together.

        Depth first from the ends, deepest parent first: a node's short side branches, such as constants and
        shape arithmetic, then come right before it, wherever the exporter put them.
        """
        depth: dict[int, int] = {}
        for node in _post_order(self.nodes.values(), self.parents):
            depth[node.id] = 1 + max((depth.get(parent.id, 0) for parent in self.parents(node)), default=0)
        ends = [node for node in self.nodes.values() if not self.children(node)]
        return _post_order(
            [*ends, *self.nodes.values()], lambda node: sorted(self.parents(node), key=lambda n: -depth[n.id])
        )

    @cached_property
    def position(self) -> dict[int, int]:
        return {node.id: position for position, node in enumerate(self.order)}

    def upstream(self, names: Iterable[str], known: Container[str] = ()) -> list[Node]:
        """The nodes that compute `names` from `known`, in order."""

        def producers(wanted: Iterable[str]) -> list[Node]:
            return [self.producer[name] for name in wanted if name in self.producer and name not in known]

        nodes = _post_order(producers(names), lambda node: producers(node.reads))
        return sorted(nodes, key=lambda node: self.position[node.id])

    def downstream(self, nodes: Iterable[Node]) -> set[str]:
        """The tensors that these nodes produce or affect."""
        return {name for node in _post_order(nodes, self.children) for name in node.outputs}

    def around(self, centre: Iterable[Node], limit: int) -> list[Node]:
        """Up to `limit` nodes, nearest to `centre` first."""
        found = list(centre)
        seen = {node.id for node in found}
        for node in found:
            if len(found) >= limit:
                break
            for neighbour in self.parents(node) + self.children(node):
                if neighbour.id not in seen:
                    seen.add(neighbour.id)
                    found.append(neighbour)
        return found[:limit]


def _post_order(roots: Iterable[Node], follow: Callable[[Node], Iterable[Node]]) -> list[Node]:
    order: list[Node] = []
    seen: set[int] = set()
    path: list[Node] = []
    stack = [iter(roots)]
    while stack:
        node = next((node for node in stack[-1] if node.id not in seen), None)
        if node is None:
            stack.pop()
            if path:
                order.append(path.pop())
        else:
            seen.add(node.id)
            path.append(node)
            stack.append(iter(follow(node)))
    return order
