"""Find where in the original a node of the repro lies, and the other places that look like it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from onnx import NodeProto, TypeProto

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.scopes import Place, Site, key_of, places
from reducer.graph.types import dims_of, element_type

_REACHES = (4, 1, 0)


class Sites:
    def __init__(self, original: Case, types: Mapping[str, TypeProto], repro: Case, by_sizes: bool = False) -> None:
        """`by_sizes` is for a failure that shows without a run, so that no faulty place can go unseen."""
        draft = Draft(original)
        self.everywhere = list(draft.places.values())
        self.ours = list(places(repro.model().graph))
        self._aliases, self._types, self._by_sizes = repro.aliases, types, by_sizes
        self._held = {slot.name: slot.tensor for slot in draft.slots() if slot.name not in draft.feeds}
        self._theirs, self._ours = _Graph(self.everywhere), _Graph(self.ours)
        self._by_op: dict[str, list[Place]] = {}
        for place in self.everywhere:
            self._by_op.setdefault(place.node.op_type, []).append(place)

    def exact(self, node: NodeProto) -> list[Site]:
        return [place.site for place in self._exact(node)]

    def twins(self, node: NodeProto) -> list[Site]:
        """Itself, and each place with the same pattern, which is mended too whether or not any input shows it there.

        A twin has the repro's operators around it, with the same attributes, types, ranks and single constants. In a
        body, which may never have run, only the attributes and the types and ranks of the constants count. With
        `by_sizes`, its weights also have the same shapes.
        """
        return self._twins(node, self._by_sizes)

    def lookalikes(self, node: NodeProto) -> list[Site]:
        """The twins, whatever the sizes of their weights."""
        return self._twins(node, by_sizes=False)

    def _twins(self, node: NodeProto, by_sizes: bool) -> list[Site]:
        exact, same_op = self._exact(node), self._by_op.get(node.op_type, [])
        known = exact[:1] or same_op  # A node that was lifted out of a body has lost its name.
        reaches = (far for far in _REACHES if any(self._alike(node, each.node, far, _same_operator) for each in known))
        reach = next(reaches, 0)

        def is_twin(place: Place) -> bool:
            def same(ours: NodeProto, theirs: NodeProto) -> bool:
                pair = [each for model in self._exact(ours)[:1] for each in (model.node, theirs)]
                prints = (self._print(each, len(place.site) > 1, by_sizes) for each in pair)
                return _same_operator(ours, theirs) and len(set(prints)) < 2

            return self._alike(node, place.node, reach, same)

        return [place.site for place in same_op if place in exact or is_twin(place)]

    def widening(self, node: NodeProto) -> Iterator[list[Site]]:
        """Its twins; its lookalikes; then all with the repro's operators around them within four steps, one, none."""
        found = dict.fromkeys(self.twins(node))
        if found:
            yield list(found)
        if len(similar := self.lookalikes(node) if self._by_sizes else ()) > len(found):
            yield list(found := dict.fromkeys(similar))
        for reach in _REACHES:
            others = (place for place in self._by_op.get(node.op_type, ()) if place.site not in found)
            if more := [place.site for place in others if self._alike(node, place.node, reach, _same_operator)]:
                found |= dict.fromkeys(more)
                yield list(found)

    def around(self, sites: Iterable[Site], steps: int) -> list[Site]:
        """These nodes, and those up to `steps` before or after them."""
        keys, graph = {site[-1] for site in sites}, self._theirs
        nodes = [place.node for place in self.everywhere if place.site[-1] in keys]
        for _ in range(steps):
            near = [other for node in nodes for other in (*graph.parents(node), *graph.children(node))]
            nodes = list({key_of(other): other for other in near if key_of(other) not in keys}.values())
            keys.update(map(key_of, nodes))
        return [place.site for place in self.everywhere if place.site[-1] in keys]

    def _exact(self, node: NodeProto) -> list[Place]:
        names = {self._aliases.get(name, name) for name in node.output if name}
        return [place for place in self._by_op.get(node.op_type, ()) if not names.isdisjoint(place.node.output)]

    def _print(self, node: NodeProto, in_body: bool, by_sizes: bool) -> Hashable:
        def of_input(name: str) -> Hashable:
            held, declared = self._held.get(name), self._types.get(name)
            if held is None and in_body:
                return None
            if held is None:
                return element_type(declared), len(dims) if (dims := dims_of(declared)) is not None else None
            is_single = not in_body and all(size == 1 for size in held.shape)
            return held.dtype, held.shape if by_sizes else len(held.shape), held.raw() if is_single else None

        attributes = frozenset(entry.SerializeToString() for entry in node.attribute if not entry.HasField("g"))
        return attributes, tuple(map(of_input, node.input))

    def _alike(
        self, ours: NodeProto, theirs: NodeProto, reach: int, same: Callable[[NodeProto, NodeProto], bool]
    ) -> bool:
        return same(ours, theirs) and (
            not reach
            or all(
                any(self._alike(mine, other, reach - 1, same) for other in step(self._theirs, theirs))
                for step in (_Graph.parents, _Graph.children)
                for mine in step(self._ours, ours)
            )
        )


def _same_operator(ours: NodeProto, theirs: NodeProto) -> bool:
    return bool(ours.op_type == theirs.op_type)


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
