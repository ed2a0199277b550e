"""Which tensors of a converted model stand for which of its original, and the regions that lie between them.

Nothing is run here, so a link is only a proposal. `divergence` tells which of them the values bear out.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from reducer.edits.pair.view import Side, attributes
from reducer.graph.case import Case
from reducer.graph.node import Node

_SEPARATOR = re.compile(r"[_./:]")


@dataclass(frozen=True, eq=False)
class Region:
    """The nodes of each side that compute one linked tensor from other linked ones. Neighbours may share nodes."""

    output: str  # In the converted model: the last of the tensor's copies, after its casts and its Q/DQ.
    origin: str  # The same tensor in the original.
    converted: tuple[Node, ...]
    original: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Alignment:
    case: Case  # The converted model, which holds its original.
    roots: Mapping[str, str]  # One to one, from converted tensors that are no copy of another.

    @property
    def original(self) -> Case:
        assert self.case.original
        return self.case.original

    @cached_property
    def links(self) -> dict[str, str]:
        """The original's tensor for each linked one of the converted model, copies and inputs included."""
        side = Side.of(self.case)
        found = {copy: origin for root, origin in self.roots.items() for copy in side.copies(root)}
        return found | {name: name for name in self.case.outputs if name in self.case.index.producer}

    @cached_property
    def regions(self) -> list[Region]:
        """In the converted model's topological order. Each graph output ends one."""
        case, original, side = self.case, self.original, Side.of(self.case)
        copies: dict[str, list[str]] = defaultdict(list)
        for name, origin in self.links.items():
            copies[origin].append(name)
        regions = []
        for origin, names in copies.items():
            if origin in original.free_inputs and origin not in original.outputs:
                continue
            output = origin if origin in case.outputs else side.last(names)
            ours = case.index.upstream([output], _Without(self.links, names))
            theirs = original.index.upstream([origin], _Without(copies, [origin]))
            regions += [Region(output, origin, tuple(ours), tuple(theirs))] if ours else []
        return sorted(regions, key=lambda region: case.index.position[region.converted[-1].id])

    def reads(self, region: Region) -> list[str]:
        """The linked tensors from which either side computes it, in the original's names."""
        ours = (self.links[name] for name in _read_by(region.converted) if name in self.links)
        theirs = (name for name in _read_by(region.original) if name in self._origins)
        return list(dict.fromkeys([*ours, *theirs]))

    @cached_property
    def _origins(self) -> frozenset[str]:
        return frozenset(self.links.values())


class _Without:
    """A set less a few of its members, with no copy made."""

    def __init__(self, whole: Mapping[str, object], missing: Iterable[str]) -> None:
        self._whole = whole
        self._missing = set(missing)

    def __contains__(self, name: object) -> bool:
        return name in self._whole and name not in self._missing


def _read_by(nodes: Iterable[Node]) -> list[str]:
    made = {name for node in nodes for name in node.outputs}
    return [name for node in nodes for name in node.reads if name not in made]


def align(case: Case) -> Alignment:
    """By names, and then by structure. `case` holds its original."""
    if "alignment" not in case.memo:
        case.memo["alignment"] = Alignment(case, _Matcher(case).run())
    found: Alignment = case.memo["alignment"]
    return found


class _Matcher:
    def __init__(self, case: Case) -> None:
        assert case.original
        self._ours, self._theirs = Side.of(case), Side.of(case.original)
        self._roots: dict[str, str] = {}
        self._taken: set[str] = set()  # Roots of the original.

    def run(self) -> dict[str, str]:
        case = self._ours.case
        for name in (*case.free_inputs, *case.outputs):
            self._link(name, name)
        self._by_name()
        self._forwards(_exactly)
        self._backwards()
        self._forwards(_exactly)
        self._by_weights()
        self._forwards(_exactly)
        self._backwards()
        self._forwards(_loosely)
        return self._roots

    def _link(self, name: str, origin: str) -> bool:
        root, their_root = self._ours.root(name), self._theirs.root(origin)
        free = root not in self._roots and their_root not in self._taken
        if linked := free and root in self._ours.data and their_root in self._theirs.data:
            self._roots[root] = their_root
            self._taken.add(their_root)
        return linked

    def _by_name(self) -> None:
        ours, theirs = self._ours, self._theirs
        for name in (name for name in ours.data if name in theirs.data):
            self._link(name, name)
        for name in ours.data:  # A suffix counts only on the same operator, since `a_1` is seldom a copy of `a`.
            stems = (name[: found.start()] for found in reversed(list(_SEPARATOR.finditer(name))))
            stem = next((stem for stem in stems if stem in theirs.data), None)
            if stem and stem not in ours.data and ours.op(name) == theirs.op(stem):
                self._link(name, stem)

    def _forwards(self, describe: Callable[[Side, Node, Callable[[str], Hashable]], Hashable]) -> None:
        """Link the nodes that do the same to linked tensors."""
        ours, theirs = self._ours, self._theirs
        for node in ours.computing:
            sources = [self._roots.get(ours.root(name)) for name in node.reads if name in ours.data]
            if node.outputs[0] in self._roots or not all(sources):
                continue
            wanted = describe(ours, node, self._roots.get)
            rivals = (other for other in theirs.readers(sources[0] or "") if other.outputs[0] not in self._taken)
            if twin := next((other for other in rivals if describe(theirs, other, str) == wanted), None):
                self._link_outputs(node, twin)

    def _backwards(self) -> None:
        """Link what equal nodes read, if their outputs are linked."""
        ours, theirs, queue = self._ours, self._theirs, deque(self._roots.items())
        while queue:
            name, origin = queue.popleft()
            node, twin = ours.case.index.producer.get(name), theirs.case.index.producer.get(origin)
            if node and twin and _exactly(ours, node, bool) == _exactly(theirs, twin, bool):
                for a, b in zip(node.proto.input, twin.proto.input, strict=False):
                    if ours.op(a) == theirs.op(b) or sum(read in ours.data for read in node.reads) == 1:
                        queue.extend([(ours.root(a), theirs.root(b))] if self._link(a, b) else [])
                unlinked = [
                    [read for read in map(side.root, each.reads) if read in side.data and read not in linked]
                    for side, each, linked in ((ours, node, self._roots), (theirs, twin, self._taken))
                ]
                if list(map(len, unlinked)) == [1, 1] and self._link(unlinked[0][0], unlinked[1][0]):
                    queue.append((unlinked[0][0], unlinked[1][0]))

    def _by_weights(self) -> None:
        """Link the nodes that are the only ones of their kind, as one with a weight of its own is."""
        found: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for at, side in enumerate((self._ours, self._theirs)):
            for node in side.computing:
                if any(side.weight(name) for name in node.reads):
                    found[_exactly(side, node, bool)][at].append(node)
        for ours, theirs in found.values():
            if len(ours) == len(theirs) == 1:
                self._link_outputs(ours[0], theirs[0])

    def _link_outputs(self, node: Node, twin: Node) -> None:
        for name, origin in zip(node.proto.output, twin.proto.output, strict=False):
            self._link(name, origin)


def _exactly(side: Side, node: Node, known_as: Callable[[str], Hashable]) -> Hashable:
    operands = (known_as(side.root(name)) if name in side.data else side.mark(name) for name in node.proto.input)
    return node.op, attributes(node), tuple(operands)


def _loosely(side: Side, node: Node, known_as: Callable[[str], Hashable]) -> Hashable:
    return node.op, frozenset(known_as(side.root(name)) for name in node.reads if name in side.data)
