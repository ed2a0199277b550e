"""Whether the two sides of a region are written alike, but for precision. Nothing is run."""

from __future__ import annotations

import functools

from reducer.align.alignment import Alignment, Region
from reducer.edits.pair.twins import same_values
from reducer.edits.pair.view import Side, attributes
from reducer.graph.node import Node

_MOST_NODES = 150  # Each is a level of recursion.


def is_alike(alignment: Alignment, region: Region, weights: bool = True) -> bool:
    """Without `weights`, only the operators, their attributes and their wiring count."""
    ours, theirs, links = Side.of(alignment.case), Side.of(alignment.original), alignment.links

    @functools.cache
    def same(name: str, origin: str, top: bool = False) -> bool:
        if not top and name in links:
            return theirs.root(links[name]) == theirs.root(origin)
        if not (weights or name in ours.data or origin in theirs.data):
            return bool(name) == bool(origin)
        if (weight := ours.weight(name)) and (twin := theirs.weight(origin)):
            return same_values(weight, twin)
        name, origin = ours.root(name), theirs.root(origin)
        node, other = ours.case.index.producer.get(name), theirs.case.index.producer.get(origin)
        if not (node and other):
            return name == origin and not (node or other)
        a, b = node.proto, other.proto
        return (
            (a.op_type, a.domain, attributes(node), len(a.input))
            == (b.op_type, b.domain, attributes(other), len(b.input))
            and (node.outputs.index(name), len(node.reads) > len(a.input))
            == (other.outputs.index(origin), len(other.reads) > len(b.input))
            and all(map(same, a.input, b.input))
        )

    if len(region.converted) > _MOST_NODES:
        return False
    return same(region.output, region.origin, top=True)


def operators(side: Side, nodes: tuple[Node, ...]) -> list[str]:
    """Those that compute from the inputs' values."""
    computing = side.computing_ids
    return [node.op for node in nodes if node.id in computing]
