"""The last resort for a tool: it gets the model without the guilty nodes, which are then put back as they were."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from reducer.base.units import plural
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Site
from reducer.jobs.workaround.elsewhere import guilty_sets, node_ids
from reducer.jobs.workaround.failures import examined, next_oracle, reduced, shows_everywhere
from reducer.jobs.workaround.gap import Gap
from reducer.jobs.workaround.samples import random_among_judged
from reducer.jobs.workaround.sites import Sites
from reducer.jobs.workaround.verifier import Verifier
from reducer.judge.undefined import random_nodes
from reducer.search.halving import minimise
from reducer.session.baseline import Baseline
from reducer.session.session import Session
from reducer.tracing import tools

_MOST_FAILURES = 5


class Filled(NamedTuple):
    gap: Gap
    model: Case
    verifier: Verifier  # It has passed this model as the tool's output.


class AroundTool:
    def __init__(self, session: Session, verifier: Verifier, whole: Candidate, baseline: Baseline) -> None:
        self._session, self._verifier, self._whole, self._baseline = session, verifier, whole, baseline
        # Outputs that depend on these cannot be compared. Without them, at least the rest can be.
        random = random_nodes(whole.case) if random_among_judged(baseline.judge, whole.case) else ()
        self._random = {node.id for node in random}
        self._answers: dict[frozenset[int], Case | Filled | None] = {}

    def find(self, sites: Sites) -> Case | Filled | None:
        """Return a `Case` if one of the tool's own settings leaves the nodes alone, and else the filled gap.

        If the rest fails too, the nodes of that failure are left out too. Otherwise the gap is made wider.
        """
        earlier, needed, baseline = set(self._random), set(self._random), self._baseline
        for number in range(1, _MOST_FAILURES + 1):
            twins, alike = (
                [site for each in sites.ours for site in near(each.node)] for near in (sites.twins, sites.lookalikes)
            )
            faulty = node_ids(self._whole.case, twins)
            needed |= faulty
            if found := self._first(earlier, needed, [twins, alike]):
                return found
            gap = Gap.of(self._whole, left_out := earlier | faulty)
            may_go_on = gap and (left_out != earlier or number == 1) and number < _MOST_FAILURES
            if not (gap and may_go_on and (following := examined(baseline, gap.rest, self._verifier.second_judge))):
                break
            self._session.progress.note(f"the rest of the model fails too: {following.signature.brief}")
            earlier, baseline = left_out, following
            oracle = next_oracle(self._session, self._verifier.oracle, following)
            repro = reduced(self._session, oracle, gap.rest)
            sites = Sites(gap.rest, self._whole.facts.types, repro, shows_everywhere(oracle))
        return self._first(earlier, needed, guilty_sets(sites, ()))

    def _first(self, earlier: set[int], needed: set[int], sets: Iterable[Sequence[Site]]) -> Case | Filled | None:
        """With the first of these sets that works, cut down to what is needed."""
        for guilty in sets:
            self._verifier.check_time()
            if self._attempt(ids := earlier | node_ids(self._whole.case, guilty)):
                return self._trimmed(needed & ids, ids - needed)
        return None

    def _trimmed(self, needed: set[int], others: set[int]) -> Case | Filled | None:
        def works(some: list[int]) -> bool:
            return bool(self._attempt(needed.union(some)))

        return self._attempt(needed.union(minimise(sorted(others), self._verifier.trimming(works))))

    def _attempt(self, ids: Collection[int]) -> Case | Filled | None:
        if (key := frozenset(ids)) not in self._answers:
            gap = Gap.of(self._whole, key)
            is_wrong = gap and self._random and examined(self._baseline, gap.rest, self._verifier.second_judge)
            self._answers[key] = None if is_wrong else self._by_setting(key) or (self._by_gap(gap) if gap else None)
        return self._answers[key]

    def _by_setting(self, ids: Collection[int]) -> Case | None:
        case, tool = self._whole.case, self._verifier.oracle.subject.tool
        assert tool
        options = tool.backend.sparing(case, [node.proto for node in case.nodes if node.id in ids])
        spared = case.replace(options=options) if options else None
        return spared if spared and self._verifier.judge(spared).passes else None

    def _by_gap(self, gap: Gap) -> Filled | None:
        label = f"keep {gap.missing.size.nodes:,} of {plural(gap.whole.size.nodes, 'node')} out of the tool"
        if not (made := self._verifier.oracle.subject.output_of(gap.rest)):
            problem = "it fails on the rest"
        elif lost := gap.rest.outputs.keys() - made.outputs.keys():
            problem = f"it drops the output '{min(lost)}' of the rest"
        elif not (missing := self._in_opset(gap.missing, made.opset)):
            problem = f"it converts the rest to opset {made.opset}, to which onnx cannot convert these nodes"
        elif not (problem := tools.objection(self._session.executor, model := gap.filled(made, missing))):
            verifier = self._verifier.of_output(model)
            return Filled(gap, model, verifier) if verifier.attempt(label, gap.whole).passes else None
        self._verifier.note(label, problem)
        return None

    def _in_opset(self, case: Case, opset: int) -> Case | None:
        return case if case.opset == opset else tools.convert_opset(self._session.executor, case, opset)
