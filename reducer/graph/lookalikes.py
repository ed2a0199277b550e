"""Where a repro's nodes lie in the original, and the other places there that look just like them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache

from onnx import NodeProto, TypeProto

from reducer.graph.case import Case
from reducer.graph.index import Index
from reducer.graph.node import Node, walk
from reducer.graph.scopes import all_nodes
from reducer.graph.types import dims_of, element_type

_LARGEST_PATTERN = 100


def originals(original: Case, repro: Case) -> list[NodeProto | None]:
    """What each of the repro's nodes was, in the order of `all_nodes`. Bodies may use one name twice."""
    makers: dict[str, list[NodeProto]] = {}
    for node in [*(n for top in original.nodes for n in walk(top.proto)), *all_nodes(original.shell)]:
        for name in filter(None, node.output):
            makers.setdefault(name, []).append(node)

    def was(node: NodeProto) -> NodeProto | None:
        found = [maker for name in node.output for maker in makers.get(repro.aliases.get(name, name), ())]
        name = repro.aliases.get(node.name, node.name)
        return max(found, key=lambda maker: (maker.op_type == node.op_type, maker.name == name), default=None)

    return [was(node) for node in all_nodes(repro.model())]


def holders(original: Case, repro: Case) -> list[Node]:
    """The top-level nodes that are the repro's, or hold one of them in a body or a function."""
    ours = all_nodes(repro.model())
    names = {repro.aliases.get(name, name) for node in ours for name in node.output if name}
    found = [top for top in original.nodes if any(not names.isdisjoint(node.output) for node in walk(top.proto))]
    # Inlining renames a function's tensors, so only the operators tell which function it was.
    inlined = {node.op_type for node, was in zip(ours, originals(original, repro), strict=True) if was is None}
    if inlined and original.shell.functions:
        found += [top for top in original.nodes if top not in found and inlined <= _called_ops(original, top)]
    return found


def _called_ops(case: Case, top: Node) -> set[str]:
    functions = {(function.domain, function.name): function for function in case.shell.functions}
    own = list(walk(top.proto))
    nodes = list(own)
    for node in nodes:
        if function := functions.pop((node.domain, node.op_type), None):
            nodes += (inner for each in function.node for inner in walk(each))
    return {node.op_type for node in nodes[len(own) :]}


def lookalikes(case: Case, types: Mapping[str, TypeProto], nodes: Collection[Node]) -> set[Node]:
    """These nodes, and their like wherever the same operators, attributes, types and ranks are wired alike."""
    index, wanted = case.index, {node for node in nodes if node.op != "Constant"}

    @cache
    def label(node: Node) -> Hashable:
        declared = [types.get(name) for name in node.proto.input]
        inputs = tuple((element_type(each), len(dims_of(each) or ())) for each in declared)
        settings = sorted(entry.SerializeToString() for entry in node.proto.attribute if not entry.HasField("g"))
        return node.proto.domain, tuple(inner.op_type for inner in walk(node.proto)), inputs, tuple(settings)

    def match(ours: Node, theirs: Node, pairs: dict[Node, Node]) -> dict[Node, Node] | None:
        if ours in pairs:
            return pairs if pairs[ours] is theirs else None
        if label(ours) != label(theirs) or theirs in pairs.values():
            return None
        pairs = {**pairs, ours: theirs}
        for way, neighbour in _links(index, ours):
            if neighbour in pattern:
                tries = (match(neighbour, other, pairs) for same, other in _links(index, theirs) if same == way)
                if not (pairs := next(filter(None, tries), {})):
                    return None
        return pairs

    found, pattern = set(nodes), _pattern(index, wanted)
    if 0 < len(pattern) <= _LARGEST_PATTERN:
        counts = Counter(node.op for node in case.nodes)
        anchor = min(pattern, key=lambda node: (counts[node.op], node.id))
        for pairs in (match(anchor, node, {}) for node in case.nodes if node.op == anchor.op):
            found.update(theirs for ours, theirs in (pairs or {}).items() if ours in wanted)
    return found


def _links(index: Index, node: Node) -> Iterator[tuple[int, Node]]:
    """Each neighbour, with the position of the input that joins the two: from 0 up for a parent, else from -1 down."""
    yield from ((at, index.producer[name]) for at, name in enumerate(node.reads) if name in index.producer)
    for name in node.outputs:
        yield from ((~child.reads.index(name), child) for child in index.consumers.get(name, ()))


def _pattern(index: Index, nodes: set[Node]) -> set[Node]:
    """The largest connected part of these nodes, with those between them that the search bypassed."""
    below = index.downstream(nodes)
    above = index.upstream(name for node in nodes for name in node.outputs)
    left = nodes | {node for node in above if not below.isdisjoint(node.outputs)}
    parts = []
    while left:
        part = [min(left, key=lambda node: node.id)]
        left.remove(part[0])
        for node in part:
            joined = left.intersection(other for _, other in _links(index, node))
            left -= joined
            part += joined
        parts.append(set(part))
    return max(parts, key=len, default=set())
