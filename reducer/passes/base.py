"""What a pass is. A pass only lists edits; the driver runs them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reducer.model.case import Case
from reducer.model.edits import Edit
from reducer.model.facts import Candidate


class Mode(enum.Enum):
    HALVE = enum.auto()  # Try the edits all together, then in halves, quarters and so on.
    EACH = enum.auto()  # Try them one by one.
    FIRST = enum.auto()  # They are rivals: take the first that works, then ask for a new list.


@dataclass(frozen=True)
class Context:
    best: Candidate
    hint: str  # The failure's message, which may name nodes.
    jobs: int
    seed: int

    @property
    def case(self) -> Case:
        return self.best.case


@dataclass(frozen=True)
class Pass:
    name: str
    edits: Callable[[Context], Iterable[Edit]]
    mode: Mode
