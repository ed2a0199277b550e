"""Reduce a model, then look for a workaround, and write both."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.base.files import replacing
from reducer.base.progress import Progress
from reducer.bundle.report import write_json
from reducer.jobs.common.runtimes import start_runtimes
from reducer.jobs.common.settings import Settings
from reducer.jobs.reduce.job import reduction_in
from reducer.jobs.workaround.report import MODEL, PARTIAL_MODEL, WorkaroundReport, works

_INLINE_BYTES = 1 << 30


def work_around(folder: Path, model: Path, settings: Settings, progress: Progress) -> WorkaroundReport:
    started = time.monotonic()
    with reduction_in(folder, model, settings, progress) as reduction:
        from reducer.graph.save import WeightsFile, write_model
        from reducer.jobs.common.bench import Bench
        from reducer.jobs.workaround.course import Course

        reduced = reduction.run(model, started)
        if reduction.reused and (found := _found_before(folder)):
            return found
        oracle, executor = reduction.oracle, reduction.oracle.tracer.executor
        if settings.from_log:  # The whole model has not been timed.
            oracle.options = replace(oracle.options, timeout=max(oracle.options.timeout, reduced["timeout"]))
        bench = Bench.open(settings, start_runtimes(settings, executor), executor, progress)
        bench = replace(bench, subject=oracle.subject)
        course = Course(bench, oracle, reduction.original, reduction.result, reduced["timeout"])
        changed, report = course.run(reduced["cause"]["kind"])
        for name in (MODEL, PARTIAL_MODEL):  # An earlier run's.
            (folder / name).unlink(missing_ok=True)
            (folder / f"{name}.data").unlink(missing_ok=True)
        if changed:
            name = MODEL if works(report) else PARTIAL_MODEL
            with replacing(folder / name) as partial:
                write_model(changed, partial, WeightsFile(folder / f"{name}.data"), _INLINE_BYTES)
        write_json(folder / "workaround.json", report)
    return report


def _found_before(folder: Path) -> WorkaroundReport | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode((folder / "workaround.json").read_bytes(), type=WorkaroundReport)
        if (folder / MODEL).exists() if found["model"] or "together" in found else found["setting"]:
            return found
    return None
