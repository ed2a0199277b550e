"""Find the least invasive change that cures one failure of the whole model.

Moves are first tried on the repro, where a check costs little. Those that cure it are carried over to the whole.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from reducer.base.failure import Stage
from reducer.base.progress import Progress
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, Site, places
from reducer.jobs.workaround.changes import Changes
from reducer.jobs.workaround.moves import FP32, KINDS, ON_INPUTS, Move, is_narrow
from reducer.jobs.workaround.report import SettingChange
from reducer.jobs.workaround.sites import Sites
from reducer.jobs.workaround.verifier import Verifier
from reducer.oracle.outcomes import Result, outcome_of
from reducer.search import optimisers
from reducer.search.halving import minimise
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import Trace

_CURES_OF_A_KIND = 3  # Each costs several runs of the whole model.


class Finder:
    def __init__(self, verifier: Verifier, so_far: Changes, repro: Case, progress: Progress) -> None:
        self._verifier = verifier
        self._oracle = verifier.oracle
        self._so_far = so_far
        self._original = so_far.result
        self._repro = Candidate(repro, Trace(self._oracle.runner, repro))
        self._sites = Sites(so_far.case, repro)
        self._progress = progress
        self._curing: set[str] = set()  # The labels of the moves that cure the repro.

    def setting(self) -> SettingChange | None:
        subject, original = self._oracle.subject, self._original.case
        # No option of a builder changes what its parser takes.
        if (runtime := subject.runtime) is None or self._oracle.signature.failure.stage is Stage.PARSE:
            return None
        self._progress.begin("try settings")
        disabled = (
            optimisers.disabling(runtime, original, names)
            for names in optimisers.culprits(self._oracle, self._repro.case)
        )
        varied = (original.replace(options=options) for options in subject.option_variations(original))
        for case in itertools.chain(disabled, self._sparing(runtime), varied):
            if self._verifier.attempt(name := str(runtime.with_options(case.options)), case).passes:
                code, seconds = runtime.backend.option_code(case.options), self._verifier.time(case)
                return {"runtime": name, "options": dict(case.options), "code": code, "seconds": seconds}
        return None

    def _sparing(self, runtime: Runtime) -> Iterator[Case]:
        """With the fewest nodes that a tool must leave as they are: the repro's, those around them, or their like."""
        original, sites = self._original.case, self._sites
        nodes = {place.site: place.node for place in sites.everywhere}

        def spared(chosen: Sequence[Site]) -> Case | None:
            options = runtime.backend.sparing(original, [nodes[site] for site in chosen]) if chosen else None
            return original.replace(options=options) if options else None

        def works(chosen: Sequence[Site]) -> bool:
            return self._verifier.judge(spared(chosen)).passes

        ours = [place.node for place in places(self._repro.case.model().graph)]
        exact = [site for node in ours for site in sites.exact(node)]
        alike = list(dict.fromkeys(site for node in ours for some in sites.widening(node) for site in some))
        for chosen in (exact, sites.around(exact, 3), alike, sites.around(alike, 3)):
            if works(chosen) and (case := spared(minimise(chosen, works))):
                yield case
                return
        if case := spared(exact):  # So that it is listed as tried.
            yield case

    def changes(self) -> list[Changes]:
        """The one with which the whole model works. Or else those after which another failure may be what is left.

        Of these, the ones that end this failure come first. Two wrong results look alike, so the others follow that
        cure the repro, each made wherever it might be needed.
        """
        ending: dict[str, Changes] = {}
        hopeful: dict[str, Changes] = {}
        for label, moves in self._plans():
            self._progress.begin(label)
            changed = self._so_far.moved(moves)
            if not changed or not self._oracle.guard.is_valid(changed.case, self._original.case):
                continue
            counted = f"{label} ({len(moves)} places)" if len(moves) > 1 else label
            outcome = self._verifier.attempt(counted, changed.case)
            if outcome.passes:
                return [changed]
            if outcome.result is Result.DIFFERENT:
                ending.setdefault(label, changed)
            elif outcome.result is Result.SAME and label in self._curing:
                hopeful[label] = changed
        return [*ending.values(), *hopeful.values()]

    def _plans(self) -> Iterator[tuple[str, list[Move]]]:
        ours = list(places(self._repro.case.model().graph))
        for kind, words in KINDS.items():
            if kind == FP32:
                yield from self._precision_plans(ours)
                continue
            moves = [
                (p, Move(kind, p.site, at))
                for p in reversed(ours)
                for at in range(len(p.node.input) if kind in ON_INPUTS else 1)
            ]
            cures: list[Move] = []
            for place, move in moves:
                if len(cures) < _CURES_OF_A_KIND and self._cures_repro(move, f"{place.node.op_type}: {words}"):
                    cures.append(move)
                    for sites in self._sites.widening(place.node):
                        yield f"{place.node.op_type}: {words}", [Move(kind, site, move.position) for site in sites]
        # The repro may have lost what a move needs, such as the reader of an If.
        for kind in ("branches", "count", "unroll"):
            for place in ours:
                for sites in self._sites.widening(place.node) if place.node.op_type in ("If", "Loop") else ():
                    yield f"{place.node.op_type}: {KINDS[kind]}", [Move(kind, site) for site in sites]

    def _precision_plans(self, ours: Sequence[Place]) -> Iterator[tuple[str, list[Move]]]:
        """For a missing or faulty kernel. It may fuse the repro's nodes with others, so the set grows around them."""
        narrow = [place.site for place in self._sites.everywhere if is_narrow(self._original, place)]
        exact = [site for place in ours for site in self._sites.exact(place.node)]
        alike = [site for place in ours for sites in self._sites.widening(place.node) for site in sites]
        for sites in (exact, self._sites.around(exact, 3), self._sites.around(alike, 3), narrow):
            if chosen := [Move(FP32, site) for site in narrow if site in sites]:
                yield f"nodes around the failure: {KINDS[FP32]}", chosen

    def _cures_repro(self, move: Move, label: str) -> bool:
        changed = Move.apply([move], self._repro)
        if not changed or not self._oracle.guard.is_valid(changed.case, self._repro.case):
            return False
        outcome = outcome_of(self._oracle, changed.case, label)
        if outcome.passes:
            self._curing.add(label)
        else:
            self._verifier.note(label, f"on the repro: {outcome}")
        return outcome.passes
