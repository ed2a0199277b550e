"""Reduce a model, then look for a workaround, and write both."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

import msgspec

from reducer.base.files import replacing
from reducer.base.progress import Progress
from reducer.bundle.report import write_json
from reducer.jobs.common.settings import Settings
from reducer.jobs.reduce.job import reduction_in
from reducer.jobs.workaround.report import WorkaroundReport

_INLINE_BYTES = 1 << 30


def work_around(folder: Path, model: Path, settings: Settings, progress: Progress) -> WorkaroundReport:
    started = time.monotonic()
    with reduction_in(folder, model, settings, progress) as reduction:
        from reducer.graph.save import WeightsFile, write_model
        from reducer.jobs.workaround.finder import WorkaroundFinder

        reduced = reduction.run(model, started)
        if reduction.reused and (found := _found_before(folder)):
            return found
        timeout = reduced["timeout"] if settings.from_log else 0.0
        finder = WorkaroundFinder(reduction.oracle, reduction.original, reduction.result, timeout, progress)
        changed, report = finder.find(reduced["cause"]["kind"])
        if changed:
            with replacing(folder / "workaround.onnx") as partial:
                write_model(changed, partial, WeightsFile(folder / "workaround.onnx.data"), _INLINE_BYTES)
        write_json(folder / "workaround.json", report)
    return report


def _found_before(folder: Path) -> WorkaroundReport | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode((folder / "workaround.json").read_bytes(), type=WorkaroundReport)
        if (folder / "workaround.onnx").exists() if found["model"] else found["setting"]:
            return found
    return None
