"""Find where in the original a node of the repro lies, and the other places that look like it."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import NodeProto

from reducer.graph.case import Case
from reducer.graph.scopes import Place, Site, places


class Sites:
    def __init__(self, original: Case, repro: Case) -> None:
        self.everywhere = list(places(original.model().graph))
        self._aliases = repro.aliases
        self._theirs = _Graph(self.everywhere)
        self._ours = _Graph(list(places(repro.model().graph)))

    def exact(self, node: NodeProto) -> list[Site]:
        names = {self._aliases.get(name, name) for name in node.output}
        return [
            p.site for p in self.everywhere if p.node.op_type == node.op_type and not names.isdisjoint(p.node.output)
        ]

    def widening(self, node: NodeProto) -> Iterator[list[Site]]:
        """Itself; then all with the repro's operators around them, within four steps, within one, and none."""
        found = self.exact(node)
        if found:
            yield found
        for reach in (4, 1, 0):
            more = [p.site for p in self.everywhere if p.site not in found and self._alike(node, p.node, reach)]
            if more:
                found = found + more
                yield found

    def around(self, sites: list[Site], steps: int) -> list[Site]:
        """These nodes, and those up to `steps` before or after them."""
        keys, graph = {site[-1] for site in sites}, self._theirs
        nodes = [place.node for place in self.everywhere if place.site in sites]
        for _ in range(steps):
            near = [other for node in nodes for other in (*graph.parents(node), *graph.children(node))]
            nodes = list({other.output[0]: other for other in near if other.output[0] not in keys}.values())
            keys.update(other.output[0] for other in nodes)
        return [place.site for place in self.everywhere if place.site[-1] in keys]

    def _alike(self, ours: NodeProto, theirs: NodeProto, reach: int) -> bool:
        if ours.op_type != theirs.op_type:
            return False
        return not reach or all(
            any(self._alike(mine, other, reach - 1) for other in step(self._theirs, theirs))
            for step in (_Graph.parents, _Graph.children)
            for mine in step(self._ours, ours)
        )


class _Graph:
    def __init__(self, everywhere: list[Place]) -> None:
        self._producer = {name: place.node for place in everywhere for name in place.node.output if name}
        self._readers: dict[str, list[NodeProto]] = {}
        for place in everywhere:
            for name in filter(None, place.node.input):
                self._readers.setdefault(name, []).append(place.node)

    def parents(self, node: NodeProto) -> list[NodeProto]:
        return [self._producer[name] for name in node.input if name in self._producer]

    def children(self, node: NodeProto) -> list[NodeProto]:
        return [reader for name in node.output for reader in self._readers.get(name, ())]
