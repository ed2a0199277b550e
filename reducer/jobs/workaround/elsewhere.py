"""The last resort: run the guilty nodes on another runtime, by the runtime's own means or in parts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from reducer.base.failure import Stage
from reducer.graph.case import Case, Profile
from reducer.graph.containers import owner
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Site
from reducer.graph.tensor import Tensor
from reducer.jobs.workaround.mender import Mended
from reducer.jobs.workaround.parts import ModelPart, split
from reducer.jobs.workaround.report import Step
from reducer.jobs.workaround.samples import Sample
from reducer.jobs.workaround.sites import Sites
from reducer.jobs.workaround.verifier import Verifier
from reducer.oracle.outcomes import Outcome, Result, outcome_in
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime

Mend = Callable[[Case], Mended | None]
_TIMED_RUNS = 5
_WIDENINGS = (0, 1, 4)  # Steps around the guilty nodes, for a runtime that cannot take the cut right beside them.


@dataclass(frozen=True)
class InParts:
    parts: Sequence[tuple[Case, Runtime]]  # Each has the inputs of the sample that failed.
    moved: Sequence[Site]
    other: Runtime
    seconds: float | None  # Of all parts together, without the copies between them.
    handed_bytes: int  # What one run copies from part to part.
    steps: Sequence[Step]  # Made in the parts that stay on the runtime.


def guilty_sets(sites: Sites, refused: Sequence[Site]) -> Iterator[list[Site]]:
    """Ever more nodes, but never all of them."""
    twins = [*refused, *(site for place in sites.ours for site in sites.twins(place.node))]
    alike = [*refused, *(site for place in sites.ours for some in sites.widening(place.node) for site in some)]
    everything = [place.site for place in sites.everywhere]
    seen: list[set[Site]] = [set(), {site[:1] for site in everything}]
    wider = (sites.around(chosen, steps) for chosen in (twins, alike) for steps in _WIDENINGS)
    for chosen in wider:
        if (outermost := {site[:1] for site in chosen}) not in seen:
            seen.append(outermost)
            yield [site for site in everything if site in outermost]


def node_ids(case: Case, sites: Sequence[Site]) -> set[int]:
    """A node in a body goes with the node that holds it."""
    producer = case.index.producer
    return {producer[site[0]].id for site in sites if site[0] in producer}


def by_own_means(verifier: Verifier, whole: Case, sites: Sites, guilty: Sequence[Site]) -> Case | None:
    """The model with a setting under which the runtime itself leaves these nodes to another device."""
    runtime = verifier.oracle.subject.runtime
    assert runtime
    options = runtime.backend.leaving_out(whole, [place.node for place in sites.everywhere if place.site in guilty])
    case = whole.replace(options=options) if options else None
    return case if case and verifier.attempt(runtime.with_options(case.options).shown, case).passes else None


class Parts:
    """Runs the parts in turn, and has the verifier judge what the last gives."""

    def __init__(self, verifier: Verifier, whole: Candidate) -> None:
        subject, runner = verifier.oracle.subject, verifier.oracle.runner
        assert subject.runtime
        self._verifier, self._whole, self._runner = verifier, whole, runner
        self._tested = subject.runtime.for_case(whole.case)
        able = (each for each in (*subject.references, *runner.references) if each.backend.loading_code(each, {}))
        self._others = list({str(each): each for each in able if each != self._tested}.values())
        self._ran: list[tuple[Case, Runtime, Run]] = []

    def attempt(self, guilty: Sequence[Site], mend: Mend | None) -> InParts | None:
        """With `mend`, the parts that stay on the runtime are changed first."""
        case = self._whole.case
        ids = node_ids(case, guilty)
        if not (self._tested.backend.loading_code(self._tested, {}) and (parts := split(self._whole, ids))):
            return None
        others, steps = references.working(self._runner.executor, self._others), list[Step]()
        for other in itertools.islice(others, 1 if mend else None):
            if mend:
                if not (mended := self._mended(parts, other, mend)):
                    return None
                steps, parts = mended
            outcome = self._verifier.on_samples(case, partial(self._judge, parts, other))
            self._verifier.note(f"run {len(ids):,} of {len(case.nodes):,} nodes on {other.shown}", str(outcome))
            if outcome.passes:
                return self._measured(parts, other, guilty, steps)
            if self._ran and self._ran[-1][1] == self._tested and self._ran[-1][2].failure:
                break  # It is the runtime's own part that fails.
        return None

    def _mended(
        self, parts: Sequence[ModelPart], other: Runtime, mend: Mend
    ) -> tuple[list[Step], list[ModelPart]] | None:
        """Each is fed what the other runtime computes. None if one cannot be mended, or if none needs it."""
        if not self._run(parts, other, self._whole.case, builds=False):
            return None
        steps, mended = list[Step](), []
        for part, (fed, _, _) in zip(parts, list(self._ran), strict=True):
            if not (found := ([], fed) if part.elsewhere else mend(fed)):
                return None
            steps += found[0]
            mended.append(ModelPart(found[1].replace(feeds={}, profiles={}), part.elsewhere))
        return (steps, mended) if steps else None

    def _judge(self, parts: Sequence[ModelPart], other: Runtime, fed: Case, sample: Sample) -> Outcome:
        builds = self._verifier.goes_to_subject(sample)
        if not (run := self._run(parts, other, fed, builds)):
            case, _, last = self._ran[-1]
            found = outcome_in(last.observation, self._verifier.oracle.signature, case)
            return Outcome(Result.UNKNOWN, last.problem) if found.passes else found
        return self._verifier.compared(fed, run, sample)

    def _run(self, parts: Sequence[ModelPart], other: Runtime, fed: Case, builds: bool, runs: int = 1) -> Run | None:
        """Where the runtime cannot execute here, its parts are built, and the other one computes their outputs."""
        values: dict[str, Tensor] = dict(fed.feeds)
        options = RunOptions(self._verifier.oracle.options.timeout * runs, Stage.RUN, runs=runs, keeps_engine=True)
        self._ran = []
        for part, is_elsewhere in parts:
            feeds = {name: value for name, value in values.items() if owner(name, part.inputs) in part.inputs}
            case = part.replace(feeds=feeds, profiles=self._profiles(part))
            for runtime in (other,) if is_elsewhere or not builds else (self._tested, other):
                run = run_case(self._runner.executor, runtime, case, options, self._runner.store)
                self._ran.append((case, runtime, run))
                if "not_run" not in run.reply.result:
                    break
            if not run.executed:
                return None
            values |= run.outputs
        outputs = {name: value for name, value in values.items() if owner(name, fed.outputs) in fed.outputs}
        lead = next((run for _, runtime, run in self._ran if runtime == self._tested and run.executed), run)
        return Run(lead.runtime, lead.reply, outputs)  # The tested runtime declares the arithmetic, if it ran.

    def _profiles(self, part: Case) -> dict[str, Profile]:
        whole = self._whole
        inner = whole.facts.profiles([name for name in part.inputs if name not in whole.case.inputs])
        known = {**whole.case.profiles, **{name: profile for name, (_, profile) in inner.items()}}
        return {name: profile for name, profile in known.items() if name in part.inputs}

    def _measured(
        self, parts: Sequence[ModelPart], other: Runtime, guilty: Sequence[Site], steps: Sequence[Step]
    ) -> InParts:
        is_timed = not (self._verifier.builds_are_dear and len(parts) > 2)
        self._run(parts, other, self._whole.case, builds=is_timed, runs=_TIMED_RUNS)
        cases = list({id(case): case for case, _, _ in self._ran}.values())
        times = [run.reply.result.get("run_seconds") for _, _, run in self._ran]
        handed = (feed for case in cases for name, feed in case.feeds.items() if name not in self._whole.case.feeds)
        return InParts(
            [(case, other if part.elsewhere else self._tested) for case, part in zip(cases, parts, strict=True)],
            guilty,
            other,
            sum(filter(None, times)) if is_timed and None not in times else None,
            sum(feed.nbytes for feed in handed),
            steps,
        )
