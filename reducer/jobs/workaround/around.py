"""The last resort for a tool: it gets the model without the guilty nodes, which are then put back as they were."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from reducer.base.units import plural
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Site
from reducer.jobs.workaround.elsewhere import guilty_sets
from reducer.jobs.workaround.failures import examined, reduced
from reducer.jobs.workaround.gap import Gap
from reducer.jobs.workaround.sites import Sites
from reducer.jobs.workaround.verifier import Verifier
from reducer.search.halving import minimise
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline
from reducer.session.oracle import make_oracle
from reducer.session.session import Session
from reducer.tracing import tools

_MOST_FAILURES = 5


class Filled(NamedTuple):
    gap: Gap
    model: Case
    verifier: Verifier  # It has passed this model as the tool's output.


class AroundTool:
    def __init__(self, session: Session, verifier: Verifier, whole: Candidate) -> None:
        self._session, self._verifier, self._whole = session, verifier, whole
        self._answers: dict[frozenset[int], Case | Filled | None] = {}

    def find(self, baseline: Baseline, sites: Sites) -> Case | Filled | None:
        """A case is the model with a setting under which the tool itself leaves the nodes alone.

        If the rest fails too, the nodes of that failure are left out too.
        """
        earlier, needed = set[int](), set[int]()
        for _ in range(_MOST_FAILURES):
            needed |= self._ids([site for place in sites.ours for site in sites.twins(place.node)])
            following: Baseline | None = None
            for guilty in guilty_sets(sites, ()):
                self._verifier.check_time()
                if self._attempt(ids := earlier | self._ids(guilty)):
                    return self._trimmed(needed & ids, ids - needed)
                if not following and (following := self._failure_of_rest(baseline, ids)):
                    left_out = ids
                    if not baseline.signature.matches(following.signature.failure, following.case):
                        break  # A wider gap helps only against the same failure.
            if not following:
                return None
            earlier, baseline, rest = left_out, following, following.case
            self._session.progress.note(f"the rest of the model fails too: {baseline.signature.brief}")
            repro = reduced(self._session, make_oracle(self._session, baseline, Journal()), rest)
            sites = Sites(rest, self._whole.facts.types, repro)
        return None

    def _ids(self, sites: Sequence[Site]) -> set[int]:
        """A node in a body goes with the node that holds it."""
        producer = self._whole.case.index.producer
        return {producer[site[0]].id for site in sites if site[0] in producer}

    def _trimmed(self, needed: set[int], others: set[int]) -> Case | Filled | None:
        def works(some: list[int]) -> bool:
            return bool(self._attempt(needed.union(some)))

        return self._attempt(needed.union(minimise(sorted(others), self._verifier.trimming(works))))

    def _attempt(self, ids: Collection[int]) -> Case | Filled | None:
        if (key := frozenset(ids)) not in self._answers:
            self._answers[key] = self._by_setting(key) or self._by_gap(key)
        return self._answers[key]

    def _by_setting(self, ids: Collection[int]) -> Case | None:
        case, tool = self._whole.case, self._verifier.oracle.subject.tool
        assert tool
        options = tool.backend.sparing(case, [node.proto for node in case.nodes if node.id in ids])
        spared = case.replace(options=options) if options else None
        return spared if spared and self._verifier.judge(spared).passes else None

    def _by_gap(self, ids: Collection[int]) -> Filled | None:
        if not (gap := Gap.of(self._whole, ids)):
            return None
        label = f"keep {len(gap.missing.nodes):,} of {plural(len(gap.whole.nodes), 'node')} out of the tool"
        if not (made := self._verifier.oracle.subject.output_of(gap.rest)):
            problem = "it fails on the rest"
        elif not (model := gap.filled(made)):
            problem = "they do not fit into what it makes of the rest"
        elif not (problem := tools.objection(self._session.executor, model)):
            verifier = self._verifier.of_output(model)
            return Filled(gap, model, verifier) if verifier.attempt(label, gap.whole).passes else None
        self._verifier.note(label, problem)
        return None

    def _failure_of_rest(self, baseline: Baseline, ids: Collection[int]) -> Baseline | None:
        gap = Gap.of(self._whole, ids)
        return examined(baseline, gap.rest, self._verifier.second_judge) if gap else None
