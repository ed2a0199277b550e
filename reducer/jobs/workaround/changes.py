"""The changes made to the user's model so far, and the model that they give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Site, places
from reducer.jobs.workaround.moves import DECOMPOSE, KINDS, Move
from reducer.jobs.workaround.report import Step, node_names
from reducer.search.halving import minimise


@dataclass(frozen=True)
class Applied:
    """Moves of one kind."""

    moves: Sequence[Move]
    before: Candidate
    twins: frozenset[Site] = frozenset()  # These have the repro's pattern, so their moves stay or go together.


@dataclass(frozen=True)
class Changes:
    result: Candidate
    settled: Sequence[Step] = ()  # These come first, and are not taken back.
    moves: Sequence[Applied] = ()

    @property
    def case(self) -> Case:
        return self.result.case

    def then(self, steps: Sequence[Step], case: Case) -> Changes:
        return Changes(Candidate(case, self.result.facts.renewed(case, altered=False)), [*self.steps(), *steps])

    def moved(self, moves: Sequence[Move], twins: frozenset[Site] = frozenset()) -> Changes | None:
        result = Move.apply(moves, self.result)
        return result and Changes(result, self.settled, [*self.moves, Applied(moves, self.result, twins)])

    def steps(self) -> list[Step]:
        steps = list(self.settled)
        for applied in self.moves:
            sites = {move.site for move in applied.moves}
            where = [place for place in places(applied.before.case.model().graph) if place.site in sites]
            steps.append(Step(change=KINDS[applied.moves[0].kind], nodes=node_names(where)))
        return steps

    def fewest(self, works: Callable[[Case], bool]) -> Changes:
        """Drop each move that is not needed, of whichever round."""
        items = [(number, group) for number, applied in enumerate(self.moves) for group in _groups(applied)]
        return self._only(minimise(items, lambda some: works(self._only(some).case))) if len(items) > 1 else self

    def _only(self, items: Sequence[tuple[int, Sequence[Move]]]) -> Changes:
        changes = Changes(self.moves[0].before, self.settled)
        for number in range(len(self.moves)):
            if moves := [move for at, group in items if at == number for move in group]:
                changes = changes.moved(moves) or changes
        return changes


def _groups(applied: Applied) -> list[Sequence[Move]]:
    if applied.moves[0].kind == DECOMPOSE:
        return [applied.moves]
    together = [move for move in applied.moves if move.site in applied.twins]
    return [*filter(None, [together]), *([move] for move in applied.moves if move.site not in applied.twins)]
