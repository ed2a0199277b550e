"""Rewrite all the nodes that a runtime refuses and that can be rewritten."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, places
from reducer.jobs.workaround.moves import DECOMPOSE, Move
from reducer.jobs.workaround.report import Step, node_names
from reducer.jobs.workaround.rewrites import spellings
from reducer.jobs.workaround.rewrites.wider import in_wider_integer, in_wider_type
from reducer.jobs.workaround.rewrites.writer import Sheet
from reducer.jobs.workaround.verifier import Verifier
from reducer.judge.blockers import Blockers, find_blockers
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.tracing.trace import Trace

EQUIVALENT, WIDER, DEFINITION = WAYS = (
    "write it in other operators",
    "run it in a wider type",
    "replace the operator, everywhere, by its definition in simpler ones",
)
_MOST_DEPTH = 4  # What replaces a node may be refused in turn.
_MOST_ATTEMPTS = 5

Choice = tuple[str, int, str]  # A way, the number of its spelling, and the key of the user's node that it was used on.


@dataclass(frozen=True)
class Rewritten:
    case: Case
    steps: list[Step]
    left: Blockers


def rewrite_refused(diagnosis: Diagnosis, verifier: Verifier) -> Rewritten:
    """A rewrite is taken back if it changes the outputs, or only leads to other nodes that are refused."""
    first, is_faithful = find_blockers(diagnosis, Stage.BUILD), verifier.is_faithful
    unchanged = Rewritten(diagnosis.case, [], first)
    banned: set[Choice] = set()
    for _ in range(_MOST_ATTEMPTS if first.places else 0):
        verifier.check_time()
        attempt, left = Rewriting(diagnosis, first.case, banned), first
        for _ in range(_MOST_DEPTH):
            if not attempt.rewrite(left.places):
                break
            left = find_blockers(replace(diagnosis, case=attempt.case), Stage.BUILD)
        if not attempt.chosen:
            break
        if futile := attempt.origins(left.places):
            banned |= futile
        elif is_faithful("rewrite the refused nodes", attempt.case):
            return Rewritten(attempt.case, attempt.steps(), left)
        else:
            banned |= _unfaithful(diagnosis, first, attempt, is_faithful)
    return unchanged


def _unfaithful(
    diagnosis: Diagnosis, first: Blockers, attempt: Rewriting, is_faithful: Callable[[str, Case], bool]
) -> set[Choice]:
    """Add one kind of operator after the other, and blame those that spoil it."""
    good: set[str] = set()
    for blocker in first.found:
        trial, ops = Rewriting(diagnosis, first.case, attempt.banned), good | {blocker.op}
        chosen = [place for place in first.places if place.node.op_type in ops]
        if trial.rewrite(chosen) and is_faithful(f"rewrite each {blocker.op}", trial.case):
            good = ops
    return {choice for choice, place in attempt.chosen.items() if place.node.op_type not in good} or set(attempt.chosen)


class Rewriting:
    """One attempt, which remembers the user's node that each new one stands for."""

    def __init__(self, diagnosis: Diagnosis, case: Case, banned: Collection[Choice]) -> None:
        self.banned = banned
        self.chosen: dict[Choice, Place] = {}
        self._base = Candidate(case, Trace(diagnosis.runner, case))
        self._origins: dict[str, set[Choice]] = {}
        self._floats: dict[str, str] = {}

    @property
    def case(self) -> Case:
        return self._base.case

    def origins(self, refused: Collection[Place]) -> set[Choice]:
        return {choice for place in refused for choice in self._origins.get(place.site[-1], ())}

    def steps(self) -> list[Step]:
        used = {way: [place for (each, _, _), place in self.chosen.items() if each == way] for way in WAYS}
        return [Step(change=way, nodes=node_names(where)) for way, where in used.items() if where]

    def rewrite(self, refused: Collection[Place]) -> bool:
        """Each in the first way that applies. False if none did."""
        before, waiting = self._base, {place.site: place for place in refused}
        sheet = Sheet(before, self._floats)
        for site, place in sheet.draft.places.items():  # In order, so that a reader finds its inputs rewritten.
            if not (original := waiting.get(site)):
                continue
            others = ((EQUIVALENT, *each) for each in enumerate(spellings(place.node)))
            for way, number, rewrite in [(WIDER, 0, in_wider_integer), *others, (WIDER, 0, in_wider_type)]:
                if (way, number, site[-1]) not in self.banned and (made := sheet.replace(place, rewrite)):
                    self._record(way, [waiting.pop(original.site)], made, number)
                    break
        if len(waiting) < len(refused):
            self._base = sheet.finished() or before
        for op in dict.fromkeys(place.node.op_type for place in waiting.values()):
            self._define([place for place in waiting.values() if place.node.op_type == op])
        return self._base is not before

    def _define(self, alike: list[Place]) -> None:
        if any((DEFINITION, 0, place.site[-1]) in self.banned for place in alike):
            return
        if defined := Move.apply([Move(DECOMPOSE, place.site) for place in alike], self._base):
            old = {place.site[-1] for place in places(self.case.model().graph)} - {place.site[-1] for place in alike}
            self._record(DEFINITION, alike, {place.site[-1] for place in places(defined.case.model().graph)} - old)
            self._base = defined

    def _record(self, way: str, replaced: list[Place], made: Collection[str], number: int = 0) -> None:
        users = {(way, number, place.site[-1]): place for place in replaced if place.site[-1] not in self._origins}
        self.chosen |= users
        self._origins |= dict.fromkeys(made, self.origins(replaced) | users.keys())
