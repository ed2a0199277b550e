"""Numbers that must change together, and a search for smaller ones that still agree."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

AXIS, ELEMENT, HIDDEN = "<axis>", "<element>", "<hidden>"
_MOST_STEPS = 300


class Number(NamedTuple):
    """A tensor's axis, an element of a tensor that holds sizes, or an attribute of the node that makes `name`."""

    kind: str  # AXIS, ELEMENT, HIDDEN for one that the model does not spell out, or the attribute's name.
    name: str
    position: int


class _Equation(NamedTuple):
    numbers: tuple[Number, ...]  # Those that should give way first come first.
    gap: Callable[..., int]  # Zero when they agree, and monotone in each.


Sizes = Mapping[Number, int]


class Ties:
    """Whatever does not hold for the present sizes is ignored, so a rule may guess."""

    def __init__(self) -> None:
        self.sizes: dict[Number, int] = {}
        self.guessed = False  # Some operator's ties are known only from equal sizes.
        self._parent: dict[Number, Number] = {}
        self._equations: list[_Equation] = []
        self._pinned: list[Number] = []

    def root(self, number: Number) -> Number:
        while number in self._parent:
            self._parent[number] = self._parent.get(self._parent[number], self._parent[number])
            number = self._parent[number]
        return number

    def same(self, first: Number, second: Number) -> None:
        if self.sizes.get(first, 0) == self.sizes.get(second, 1) > 1 and self.root(first) != self.root(second):
            self._parent[self.root(second)] = self.root(first)

    def require(self, gap: Callable[..., int], *numbers: Number) -> None:
        if all(number in self.sizes for number in numbers) and gap(*(self.sizes[n] for n in numbers)) == 0:
            self._equations.append(_Equation(numbers, gap))

    def hidden(self, size: int) -> Number:
        number = Number(HIDDEN, "", len(self.sizes))
        self.sizes[number] = size
        return number

    def pin(self, numbers: Sequence[Number]) -> None:
        self._pinned += numbers

    def free(self) -> list[Number]:
        """One number of each group that can shrink, largest first."""
        pinned = set(map(self.root, self._pinned))
        groups = {self.root(n): n for n in reversed(self.sizes) if self.sizes[n] > 1 and n.kind != HIDDEN}
        return sorted((n for root, n in groups.items() if root not in pinned), key=lambda n: (-self.sizes[n], n))

    def shrink(self, sizes: Sizes, number: Number, size: int) -> Sizes | None:
        """Sizes, by root, in which `number` has `size`, no number has grown and all equations hold."""
        equations = [_Equation(tuple(map(self.root, e.numbers)), e.gap) for e in self._equations]
        steps = iter(range(_MOST_STEPS))

        def settle(now: Sizes, fixed: frozenset[Number]) -> Sizes | None:
            broken = next((e for e in equations if e.gap(*(now[n] for n in e.numbers))), None)
            if broken is None:
                return now
            for other, smaller in _moves(broken, now, fixed):
                if next(steps, None) is None:
                    break
                if found := settle({**now, other: smaller}, fixed | {other}):
                    return found
            return None

        return settle({**sizes, self.root(number): size}, frozenset(map(self.root, [number, *self._pinned])))


def _moves(equation: _Equation, sizes: Sizes, fixed: frozenset[Number]) -> Iterator[tuple[Number, int]]:
    """First each single change that mends the equation, then changes that leave the rest to another number."""
    movable = [n for n in dict.fromkeys(equation.numbers) if n not in fixed and sizes[n] > 1]
    for number in movable:

        def gap(size: int, number: Number = number) -> int:
            return equation.gap(*(size if n == number else sizes[n] for n in equation.numbers))

        sign = 1 if gap(sizes[number]) > gap(1) else -1
        size = 1 + bisect.bisect_left(range(1, sizes[number]), 0, key=lambda s: sign * gap(s))
        if size < sizes[number] and gap(size) == 0:
            yield number, size
    if len(movable) > 1:
        yield from ((number, 1) for number in movable)
