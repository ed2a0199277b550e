"""What a pass is. A pass only lists edits; the driver runs them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from reducer.base.failure import Failure
from reducer.edits.base import Edit
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.subjects.runtime import Runtime


class Mode(enum.Enum):
    HALVE = enum.auto()  # Try the edits all together, then in halves, quarters and so on.
    EACH = enum.auto()  # Try them one by one.
    FIRST = enum.auto()  # They are rivals: take the first that works, then ask for a new list.
    LADDER = enum.auto()  # They are ladders: find the lowest rung of each that works.


@dataclass(frozen=True)
class Context:
    best: Candidate
    failure: Failure  # The original's.
    seed: int
    runtime: Runtime | None = None  # Whose options the case has.

    @property
    def hint(self) -> str:
        """Text that may name the nodes at fault."""
        if not self.failure.stops_the_run:
            return ""
        return self.runtime.backend.messages.hint(self.failure) if self.runtime else self.failure.message

    @property
    def case(self) -> Case:
        return self.best.case


@dataclass(frozen=True)
class Ladder:
    """Edits that bring one number from `top` down to anything from 1."""

    name: Hashable
    top: int
    rung: Callable[[int], Edit]


@dataclass(frozen=True)
class Pass:
    name: str
    edits: Callable[[Context], Iterable[Any]]
    mode: Mode


class Tier:
    def __init__(self, *passes: Pass, whole: bool = False) -> None:
        """Unless it is to run `whole`, a tier hands back to the first as soon as one of its passes succeeds."""
        self.passes = passes
        self.whole = whole


class PassList(Protocol):
    """The passes of one search."""

    @property
    def OPENING(self) -> Sequence[Pass]: ...

    @property
    def CLOSING(self) -> Sequence[Pass]: ...

    def tiers(self, nodes: int) -> Sequence[Tier]: ...
