"""One verdict on a model, or on a bundle that a reduction wrote."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.progress import Progress
from reducer.bundle import record
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.jobs.setup.baseline import Baseline, Examination, make_probe
from reducer.jobs.setup.replay import Replay
from reducer.jobs.setup.samples import load_cases
from reducer.jobs.setup.settings import Settings
from reducer.lineup import Lineup, line_up
from reducer.sandbox.executor import Executor
from reducer.search.journal import Journal


@dataclass(frozen=True)
class Outcome:
    fails: bool
    summary: str
    failure: record.Report | None = None


def check_model(
    source: Any, settings: Settings, lineup: Lineup, executor: Executor, scratch: Path, progress: Progress
) -> Outcome:
    store = Store(scratch / "store")
    try:
        return _fails(
            _examine(load_cases(source, settings, lineup.runtime, store), settings, lineup, executor, store, progress)
        )
    except DoesNotFail as passed:
        return Outcome(False, str(passed))


def check_bundle(path: Path, settings: Settings, executor: Executor, scratch: Path, progress: Progress) -> Outcome:
    replay = Replay.open(path, settings, scratch)
    lineup = line_up(replay.settings, executor, reducing=False)
    try:
        return _fails(examine_bundle(replay, lineup, executor, Store(scratch / "store"), progress))
    except DoesNotFail as passed:
        return Outcome(False, str(passed))


def examine_bundle(replay: Replay, lineup: Lineup, executor: Executor, store: Store, progress: Progress) -> Baseline:
    case = replay.case(lineup.runtime, store)
    baseline = _examine([case], replay.settings, lineup, executor, store, progress)
    # On another runtime, or with another check, a failure cannot be expected to read the same.
    comparable, recorded = lineup.runtime and lineup.runtime.name == replay.runtime, replay.signature(case)
    if comparable and not recorded.matches(baseline.signature.failure, case):
        raise ReducerError(f"it fails, but not as recorded.\n  recorded: {recorded}\n  now:      {baseline.signature}")
    return baseline


def _examine(
    cases: list[Case], settings: Settings, lineup: Lineup, executor: Executor, store: Store, progress: Progress
) -> Baseline:
    versions = executor.versions(lineup.runtime) if lineup.runtime else {}
    probe = make_probe(settings, lineup, executor, store.folder.parent)
    progress.started(lineup.describe(versions))
    return Examination(settings, lineup, probe, executor, store, Journal(), progress).run(cases)


def _fails(baseline: Baseline) -> Outcome:
    return Outcome(True, str(baseline.signature), record.describe_failure(baseline.signature))
