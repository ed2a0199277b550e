"""One verdict on a model, or on a bundle that a reduction wrote."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reducer.base.errors import DoesNotFail
from reducer.base.failure import Stage
from reducer.base.progress import Progress
from reducer.bundle.report import FailureRecord
from reducer.jobs.common.resources import os_errors, scratch_executor
from reducer.jobs.common.runtimes import start_runtimes
from reducer.jobs.common.settings import Settings
from reducer.sandbox.executor import Executor

if TYPE_CHECKING:
    from reducer.jobs.common.baseline import Baseline


@dataclass(frozen=True)
class Checked:
    summary: str
    failure: FailureRecord | None = None


def check(target: Path, settings: Settings, progress: Progress) -> Checked:
    examine = _bundle if target.is_dir() or target.suffix.lower() == ".zip" else _model
    with os_errors(), scratch_executor(settings.memory) as executor:
        try:
            signature = examine(target, settings, executor, progress).signature
        except DoesNotFail as passed:
            return Checked(str(passed))
    from reducer.bundle import describe

    return Checked(signature.shown, describe.failure(signature))


def _model(path: Path, settings: Settings, executor: Executor, progress: Progress) -> Baseline:
    runtimes = start_runtimes(settings, executor, reducing=False)  # Before the slow imports, so that the two overlap.
    from reducer.jobs.common.baseline import find_baseline
    from reducer.jobs.common.bench import Bench
    from reducer.jobs.common.samples import load_cases
    from reducer.search.journal import Journal

    bench = Bench.open(settings, runtimes, executor, progress)
    samples = load_cases(path, settings, runtimes.tested, bench.store)
    if settings.last_stage is Stage.RUN:
        bench.subject.prefetch(samples[0])
    bench.announce()
    return find_baseline(bench, samples, Journal())


def _bundle(path: Path, settings: Settings, executor: Executor, progress: Progress) -> Baseline:
    from reducer.jobs.common.replay import Replay

    return Replay.open(path, settings, executor.scratch).run(executor, progress)[1]
