"""Find the least invasive change that cures one failure of the whole model.

Each is first tried on the repro, where a check costs little. Only those that cure it are carried over to the whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reducer.base.progress import Progress
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, Site
from reducer.jobs.workaround.changes import Changes
from reducer.jobs.workaround.failures import shows_everywhere
from reducer.jobs.workaround.moves import BARRIERS, FP32, KINDS, ON_INPUTS, REWRITE, Move, is_narrow
from reducer.jobs.workaround.report import Step
from reducer.jobs.workaround.rewrites import spellings
from reducer.jobs.workaround.sites import Sites
from reducer.jobs.workaround.verifier import Verifier
from reducer.jobs.workaround.whole import whole_changes
from reducer.oracle.outcomes import Result
from reducer.tracing.trace import Trace

_CURES_OF_A_KIND = 3  # Each costs several runs of the whole model.
Plan = tuple[str, Changes | None]


class Finder:
    def __init__(self, verifier: Verifier, so_far: Changes, repro: Case, progress: Progress) -> None:
        self._verifier = verifier
        self._oracle = verifier.oracle
        self._so_far = so_far
        self._progress = progress
        self.repro = Candidate(repro, Trace(self._oracle.runner, repro))
        self.sites = Sites(so_far.case, so_far.result.facts.types, repro, shows_everywhere(self._oracle))
        self.tried_settings = False
        self._curing: set[str] = set()  # The labels of the changes that cure the repro.

    def changes(self, lossy: bool) -> list[Changes]:
        """The one with which the whole model works. Or else those after which another failure may be what is left.

        Of these, the ones that end this failure come first. Two wrong results look alike, so the others follow that
        cure the repro, each made wherever it might be needed. A `lossy` failure is one of rounding, which a change
        that only stops a fusion would cure by chance.
        """
        ending: dict[str, Changes] = {}
        hopeful: dict[str, Changes] = {}
        for label, changed in self._plans(lossy):
            self._progress.begin(f"trying a change: {label}")
            if not changed or not self._oracle.guard.is_valid(changed.case, self._so_far.case):
                continue
            if self._oracle.subject.tool and not self._oracle.guard.runs_as_well(changed.case, self._so_far.case):
                continue  # Its output would be judged on a laxer reference than the user's model is.
            # A change that is wrong is found out on the reference, before anything is built.
            if self._verifier.builds_are_dear and not self._verifier.is_faithful(label, changed.case):
                continue
            count = len(changed.moves[-1].moves) if changed.moves else 1
            outcome = self._verifier.attempt(f"{label} ({count} places)" if count > 1 else label, changed.case)
            if outcome.passes:
                return [changed]
            if outcome.result is Result.DIFFERENT:
                ending.setdefault(label, changed)
            elif outcome.result is Result.SAME and label in self._curing:
                hopeful[label] = changed
            self._verifier.check_time()
        return [*ending.values(), *hopeful.values()]

    def _plans(self, lossy: bool) -> Iterator[Plan]:
        """One node alone is a faulty kernel, so another spelling comes first. Several are mostly a faulty fusion."""
        ours = self.sites.ours
        if lossy:
            yield from self._whole_plans(lossy)
        if lossy and self._oracle.subject.tool:  # Any other change would only hide nodes from it, as a setting can.
            return
        for kind in sorted(KINDS, key=lambda kind: len(ours) > 1 or kind != REWRITE):
            if kind == FP32:
                yield from self._precision_plans(ours)
            elif not (lossy and kind in BARRIERS):
                yield from self._node_plans(kind, ours)
        if not lossy:
            yield from self._whole_plans(lossy)
        yield from self._all_rewritten(ours)
        # The repro may have lost what a move needs, such as the reader of an If. So these are not tried on it.
        for kind in ("branches", "count", "unroll"):
            for place in (place for place in ours if place.node.op_type in ("If", "Loop")):
                yield from self._widening(f"{place.node.op_type}: {KINDS[kind]}", place, Move(kind, place.site))

    def _node_plans(self, kind: str, ours: Sequence[Place]) -> Iterator[Plan]:
        cures = 0
        for place in reversed(ours):
            label, node = f"{place.node.op_type}: {KINDS[kind]}", place.node
            for at in range(len(node.input) if kind in ON_INPUTS else len(spellings(node)) if kind == REWRITE else 1):
                if cures < _CURES_OF_A_KIND and self._cures(label, [move := Move(kind, place.site, at)]):
                    cures += 1
                    yield from self._widening(label, place, move)

    def _widening(self, label: str, place: Place, move: Move) -> Iterator[Plan]:
        twins = frozenset(self.sites.twins(place.node))
        for sites in self.sites.widening(place.node):
            yield label, self._so_far.moved([Move(move.kind, site, move.position) for site in sites], twins)

    def _all_rewritten(self, ours: Sequence[Place]) -> Iterator[Plan]:
        """Several of the repro's nodes may each be at fault."""
        label, known = f"every node of the repro: {KINDS[REWRITE]}", [place for place in ours if spellings(place.node)]
        if len(known) > 1 and self._cures(label, [Move(REWRITE, place.site) for place in known]):
            twins = [site for place in known for site in self.sites.twins(place.node)]
            yield label, self._so_far.moved([Move(REWRITE, site) for site in twins], frozenset(twins))

    def _whole_plans(self, lossy: bool) -> Iterator[Plan]:
        """A repro of rounding has other values than the model, so those changes are tried on the model at once."""
        for words, change in whole_changes(self._oracle.runner.executor, self._so_far.case.opset):
            if lossy or self._verifier.cures(words, change(self.repro), self.repro.case):
                self._curing.add(words)
                if (case := change(self._so_far.result)) and case.key != self._so_far.case.key:
                    yield words, self._so_far.then([Step(change=words, nodes=[])], case)
            if lossy:
                return

    def _precision_plans(self, ours: Sequence[Place]) -> Iterator[Plan]:
        """For a missing or faulty kernel. It may fuse the repro's nodes with others, so the set grows around them."""
        label, sites = f"nodes around the failure: {KINDS[FP32]}", self.sites
        if not self._cures(label, [Move(FP32, place.site) for place in ours]):
            return
        narrow = [place.site for place in sites.everywhere if is_narrow(self._so_far.result, place)]
        exact = [site for place in ours for site in sites.exact(place.node)]
        alike = [site for place in ours for some in sites.widening(place.node) for site in some]
        for wanted in map(set[Site], (exact, sites.around(exact, 3), sites.around(alike, 3), narrow)):
            if chosen := [Move(FP32, site) for site in narrow if site in wanted]:
                yield label, self._so_far.moved(chosen)

    def _cures(self, label: str, moves: Sequence[Move]) -> bool:
        changed = Move.apply(moves, self.repro)
        if cures := self._verifier.cures(label, changed.case if changed else None, self.repro.case):
            self._curing.add(label)
        return cures
