"""Collect a case's sizes, and the ties between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from onnx import TensorProto

from reducer.edits.draft import Draft
from reducer.edits.sizes.rules import View, apply_rule
from reducer.edits.sizes.ties import AXIS, ELEMENT, HIDDEN, Number, Ties
from reducer.graph.containers import owner
from reducer.graph.facts import Candidate
from reducer.graph.roles import descriptions
from reducer.graph.types import dims_of
from reducer.graph.weights import subgraphs

_KEEPS_ELEMENTS = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOST_ELEMENTS = 64


def ties_of(base: Candidate, coarse: bool = False) -> Ties:
    """With `coarse`, sizes that are equal, or multiples of each other, are tied wherever they are."""
    key = f"ties {coarse}"
    if key not in base.case.memo:
        base.case.memo[key] = _Survey(base).run(coarse)
    ties: Ties = base.case.memo[key]
    return ties


class _Survey:
    def __init__(self, base: Candidate) -> None:
        self._base = base
        self._ties = Ties()
        draft = Draft(base.case)
        self._nodes = [place.node for place in draft.places.values()]
        self._producer = {name: node for node in self._nodes for name in node.output}
        self._held = {slot.name: slot.tensor for slot in draft.slots()}
        self._shapes: dict[str, Sequence[int | None]] = {name: tensor.shape for name, tensor in self._held.items()}

    def run(self, coarse: bool) -> Ties:
        ties = self._ties
        self._measure()
        for node in self._nodes:
            apply_rule(View(ties, node, self._axes, self._elements, self._values))
        ties.pin([n for name in descriptions(self._base.case) if self._is_short(name) for n in self._axes(name)])
        if coarse:
            first: dict[int, Number] = {}
            for number in ties.free():
                ties.same(first.setdefault(ties.sizes[number], number), number)
            for large in first:
                for small in itertools.islice((size for size in first if size < large and large % size == 0), 1):
                    ties.require(lambda a, b, times=large // small: a - times * b, first[large], first[small])
        return ties

    def _measure(self) -> None:
        case, facts = self._base
        symbols: dict[object, Number] = {}
        for name in case.tensor_feeds:
            for dim, number in zip(dims_of(case.inputs[name].type) or (), self._axes(name), strict=False):
                if isinstance(dim, str):
                    self._ties.same(symbols.setdefault(dim, number), number)
        for part in (part for part in case.feeds if part not in case.tensor_feeds):  # A container's shrink together.
            for number in self._axes(part):
                alike = owner(part, case.inputs), number.position, self._ties.sizes[number]
                self._ties.same(symbols.setdefault(alike, number), number)
        inner = (value.name for node in self._nodes for body in subgraphs(node) for value in body.input)
        for name in (*self._producer, *inner):  # The facts also know the tensors that were cut away long ago.
            if name not in self._held and (dims := dims_of(facts.types.get(name))) is not None:
                known = (self._ties.sizes[symbols[dim]] if dim in symbols else dim for dim in dims)
                self._shapes[name] = [dim if isinstance(dim, int) else None for dim in known]
        vague = [name for name in case.index.producer if None in self._shapes.get(name, [None])]
        self._shapes.update((name, value.shape) for name, value in facts.values(vague).items())
        for name in self._shapes:
            self._axes(name)

    def _axes(self, name: str) -> list[Number]:
        shape = self._shapes.get(name, ())
        numbers = [Number(AXIS, name, at) for at in range(len(shape))]
        self._ties.sizes.update((n, size) for n, size in zip(numbers, shape, strict=True) if size is not None)
        return numbers

    def _is_short(self, name: str) -> bool:
        return math.prod(size or 1 for size in self._shapes.get(name, ())) <= _MOST_ELEMENTS

    def _values(self, name: str) -> list[int]:
        tensor = self._held.get(name)
        if tensor and tensor.dtype in (TensorProto.INT32, TensorProto.INT64) and self._is_short(name):
            return [int(value) for value in tensor.array().ravel()]
        return []

    def _elements(self, name: str) -> list[Number]:
        """Trace each element of a computed shape back to the constant that holds it, if one does."""
        if values := self._values(name):
            numbers = [Number(ELEMENT, name, at) for at in range(len(values))]
            self._ties.sizes.update((n, size) for n, size in zip(numbers, values, strict=True) if 0 <= size < 1 << 30)
            return numbers
        node = self._producer.get(name) if name else None
        if node and node.op_type in (*_KEEPS_ELEMENTS, "Concat"):
            sources = node.input if node.op_type == "Concat" else node.input[:1]
            return [number for source in sources for number in self._elements(source)]
        count = math.prod(size or 1 for size in self._shapes[name]) if name in self._shapes else 0
        return [Number(HIDDEN, name, at) for at in range(min(count, _MOST_ELEMENTS))]
