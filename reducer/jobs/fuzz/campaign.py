"""Draw models in batches, judge them side by side, and reduce each new failure into a bundle."""

from __future__ import annotations

import itertools
import random
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

import strategies
from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.archive import write_documents
from reducer.bundle.report import (
    PRIVATE,
    read_private,
    write_json,
)
from reducer.bundle.workspace import Workspace
from reducer.cause.wrong import within_one_step
from reducer.graph.case import Case
from reducer.graph.profile import shape_flags
from reducer.graph.save import self_contained
from reducer.graph.tensor import Array
from reducer.jobs.common.bench import Bench
from reducer.jobs.common.resources import make_executor, os_errors
from reducer.jobs.common.runtimes import start_runtimes
from reducer.jobs.common.samples import load_cases
from reducer.jobs.common.settings import Settings
from reducer.jobs.fuzz import trial
from reducer.jobs.fuzz.fragments import fragments_of
from reducer.jobs.fuzz.identity import Bug, read_bugs
from reducer.jobs.fuzz.index import CampaignIndex
from reducer.jobs.fuzz.support import unsupported
from reducer.jobs.fuzz.trial import Tally
from reducer.jobs.reduce.reduction import Reduction
from reducer.oracle.evidence import RoundingVerdict
from reducer.oracle.guard import Guard
from reducer.oracle.trace import Tracer
from reducer.sandbox.executor import ClusterLost, Executor
from reducer.sandbox.process import Unavailable
from reducer.search.journal import Journal
from reducer.search.optimisers import culprits

_BATCH = 32  # Steering changes only between batches, so timing never changes which models are drawn.
_DEFAULT_SECONDS = 300.0
_REDUCTION_SECONDS = 40.0
_LEAST_WEIGHT = 0.1


@dataclass(frozen=True)
class Plan:
    ops: Sequence[str] = ()
    source: Path | None = None
    known: Sequence[Path] = ()
    models: int | None = None


def fuzz(folder: Path, settings: Settings, plan: Plan, progress: Progress) -> CampaignIndex:
    ops = sorted({op for words in plan.ops for op in words.split(",") if op})
    if unknown := [op for op in ops if op not in strategies.OPERATORS]:
        raise ReducerError(
            f"--ops: no model is generated with {', '.join(unknown)}; "
            f"choose from {', '.join(sorted(strategies.OPERATORS))}"
        )
    known = [Bug.of(report) for place in plan.known for report in read_bugs(place).values()]
    with (
        os_errors(),
        Workspace(folder, [plan.source], shared=True) as workspace,
        make_executor(workspace.scratch, settings) as executor,
    ):
        return _Campaign(workspace, executor, settings, replace(plan, ops=ops), known, progress).run()


class _Campaign:
    def __init__(
        self,
        workspace: Workspace,
        executor: Executor,
        settings: Settings,
        plan: Plan,
        known: list[Bug],
        progress: Progress,
    ) -> None:
        self._started = time.monotonic()
        self._folder, self._scratch, self._executor = workspace.folder, workspace.scratch, executor
        self._runtimes = start_runtimes(settings, executor)
        assert self._runtimes.tested
        bench = Bench.open(settings, self._runtimes, executor, progress)
        bench.announce()
        self._settings, self._plan, self._progress = bench.settings, plan, progress
        self._runtime, self._store = self._runtimes.tested, bench.store
        timeout = settings.timeout or (30.0 if self._runtime.backend.on_gpu else 10.0)
        self._tracer = Tracer(executor, self._store, list(self._runtimes.tracers), timeout, settings.seed)
        self._judge = trial.Judge(bench.subject, self._tracer, timeout)
        defining = {"runtime": str(self._runtime), "--against": settings.against, "--seed": settings.seed}
        self._index = CampaignIndex.open(
            self._folder, {**defining, "--ops": list(plan.ops), "--from": plan.source and plan.source.name}
        )
        self._reports = read_bugs(self._folder)
        self._known = [*known, *map(Bug.of, self._reports.values())]
        self._ops = set(plan.ops or strategies.OPERATORS)
        self._opsets: list[int] | None = None
        self._fragments: list[ModelProto] = []
        budget = settings.time_budget or (float("inf") if plan.models else _DEFAULT_SECONDS)
        self._deadline, self._earlier_seconds = self._started + budget, self._index.seconds

    def run(self) -> CampaignIndex:
        index, last = self._index, self._plan.models or float("inf")
        if self._plan.source:
            self._study(self._plan.source)
        if index.models:
            self._progress.note(f"resuming after {index.models:,} models")
        self._save()
        with ThreadPoolExecutor(self._settings.workers) as pool:
            try:
                if index.unsupported is None:
                    self._progress.begin("probe what the runtime supports")
                    index.unsupported = unsupported(self._ops, self._opsets, self._case, self._judge.loads, pool)
                while index.models < last and time.monotonic() < self._deadline:
                    self._batch(range(index.models, int(min(index.models + _BATCH, last))), pool)
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                self._save()
        return index

    def _study(self, source: Path) -> None:
        self._progress.begin("cut fragments from the model")
        [case] = load_cases(source, Settings(seed=self._settings.seed), self._runtime, self._store)
        guard = Guard(self._judge.subject(), self._tracer, Journal())
        pieces = fragments_of(case, self._tracer, guard, self._settings.seed)
        self._fragments = [
            p for p in pieces if not self._plan.ops or self._ops.issuperset(n.op_type for n in p.graph.node)
        ]
        self._ops, self._opsets = set(self._plan.ops or case.ops & self._ops), [case.opset]
        if not self._ops:
            raise ReducerError(f"{source} has no operator that models can be generated with")
        self._progress.note(
            f"drawing on {len(self._ops)} operators and {len(self._fragments)} fragments of {source.name}"
        )

    def _batch(self, numbers: range, pool: ThreadPoolExecutor) -> None:
        index, known = self._index, list(self._known)
        drawn = (self._draw(number) for number in numbers)
        running = [case and pool.submit(self._judge.run, case, known) for case in drawn]
        if not any(running) and not index.operators:
            raise ReducerError(
                "no model can be built from these operators that the runtime supports; add some to --ops"
            )
        for future in running:
            if time.monotonic() > self._deadline:
                return
            if future:
                result = future.result()
                index.cover(result.case)
                index.count(self._follow_up(result))
            index.models += 1
            self._progress.checked(index.models)
            self._progress.begin(
                f"{len(self._reports)} found | {len(index.operators)} operators | {len(index.pairs):,} pairs"
            )
        self._save()

    def _draw(self, number: int) -> Case | None:
        seed = f"{self._settings.seed} {number}"
        drawn = strategies.sample(
            seed,
            random.Random(f"size {seed}").randint(2, 10),
            ops=self._ops,
            opsets=self._opsets,
            weights=self._index.weights,
            avoid={(op, dtype) for op, dtype in self._index.unsupported or ()},
            fragments=self._fragments,
        )
        return self._case(*drawn) if drawn else None

    def _case(self, model: ModelProto, inputs: Mapping[str, Array]) -> Case:
        feeds = {name: self._store.put(array) for name, array in inputs.items()}
        return Case.of(model).replace(feeds=feeds, options=self._runtime.options)

    def _follow_up(self, result: trial.Trial) -> Tally:
        if result.failure is None:
            return result.outcome
        # A finding of this same batch may explain it.
        bug = self._judge.known_as(result.case, result.failure, self._known)
        outcome, bug = (Tally.KNOWN, bug) if bug else self._reduce(result.case)
        weights = self._index.weights
        core = bug.core if bug else frozenset()
        for op in core:
            weights[op] = max(_LEAST_WEIGHT, weights.get(op, 1) * 0.8 ** (1 / len(core)))
        return outcome

    def _reduce(self, case: Case) -> tuple[Tally, Bug | None]:
        self._progress.begin(f"{len(self._reports)} found | reducing a failure")
        staging = self._scratch / "finding"
        shutil.rmtree(staging, ignore_errors=True)
        bounds = [flag.partition("=")[2] for flag in shape_flags(case)] if case.profiles else [None, None, None]
        settings = replace(
            self._settings,
            inputs={name: feed.array() for name, feed in case.feeds.items()},
            min_shapes=bounds[0],
            opt_shapes=bounds[1],
            max_shapes=bounds[2],
            time_budget=max(5.0, min(_REDUCTION_SECONDS, self._deadline - time.monotonic())),
        )
        with Workspace(staging) as workspace:
            reduction = Reduction(
                Bench.open(settings, self._runtimes, self._executor, Progress(), workspace.scratch), workspace
            )
            try:
                report = reduction.run(self_contained(case), time.monotonic())
            except (ClusterLost, Unavailable):
                raise
            except ReducerError:
                return Tally.NOT_REPRODUCED, None
            small, failure = reduction.result, Bug.of(report).failure
            if self._runtime.backend.messages.is_refusal(failure) or not self._judge.is_sound(
                self._judge.subject(), small, failure
            ):
                return Tally.INVALID, None
            if ("rounding" in report and report["rounding"]["verdict"] != RoundingVerdict.WRONG) or within_one_step(
                small, failure
            ):
                return Tally.ROUNDING, None
            report |= {"optimisers": culprits(reduction.oracle, small), "side_findings": []}
            bug = Bug.of(report)
            self._known.append(bug)
            if any(bug.is_same(other) for other in self._known[:-1]):
                return Tally.KNOWN, bug
            workspace.journal.unlink()
            shutil.rmtree(staging / "side-findings", ignore_errors=True)
            write_json(staging / PRIVATE, {**read_private(staging), "side_findings": []})
            write_documents(staging, report, small)
        slug = re.sub(r"\W+", "-", f"{failure.kind} {' '.join(sorted(bug.core)[:4])}").lower()
        target = next(
            p for n in itertools.count(len(self._reports) + 1) if not (p := self._folder / f"{n:03}-{slug}").exists()
        )
        self._reports[staging.rename(target)] = report
        self._save()
        self._progress.note(f"{target.name}: {self._index.findings[-1]['title']}")
        return Tally.NEW, bug

    def _save(self) -> None:
        self._index.seconds = self._earlier_seconds + time.monotonic() - self._started
        self._index.save(self._folder, self._reports)
