"""The entry points of `explain`, `versions` and `workaround`."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.files import replacing, write_text
from reducer.base.progress import Progress
from reducer.bundle.archive import write_documents
from reducer.bundle.files import Report
from reducer.bundle.privacy import Scrubber
from reducer.bundle.workspace import Workspace
from reducer.entry import os_errors, reduction_in
from reducer.graph.case import Case
from reducer.graph.save import WeightsFile, write_model
from reducer.graph.store import Store
from reducer.jobs.check import examine_bundle
from reducer.jobs.explain.job import explain
from reducer.jobs.setup.oracle import make_oracle
from reducer.jobs.setup.replay import Replay
from reducer.jobs.setup.settings import Settings
from reducer.jobs.versions.job import across_releases
from reducer.jobs.workaround.finder import Workaround
from reducer.lineup import line_up
from reducer.sandbox.executor import Executor
from reducer.sandbox.spec import Spec
from reducer.search.journal import Journal

_INLINE_BYTES = 1 << 30


def explain_bundle(folder: Path, settings: Settings, progress: Progress) -> Report:
    with _opened(folder, settings) as (replay, scratch), Executor(scratch, settings.memory) as executor:
        lineup, store = line_up(replay.settings, executor), Store(scratch / "store")
        baseline = examine_bundle(replay, lineup, executor, store, progress)
        progress.failing(str(baseline.signature))
        oracle = make_oracle(baseline, replay.settings, lineup, executor, store, Journal())
        return _add(replay, baseline.case, "explanation", explain(oracle, baseline.case, progress))


def bisect_bundle(folder: Path, settings: Settings, releases: Sequence[str], progress: Progress) -> Report:
    with _opened(folder, settings) as (replay, scratch):
        if not replay.settings.runtime:
            raise ReducerError("versions needs a runtime, and cannot use a check command")
        case = replay.case(Spec.parse(replay.settings.runtime), Store(scratch / "store"))
        return _add(replay, case, "versions", across_releases(replay, case, releases, scratch, progress))


def work_around(folder: Path, model: Path, settings: Settings, progress: Progress) -> Report:
    """The folder gets the repro's bundle too."""
    started = time.monotonic()
    with reduction_in(folder, model, settings, progress) as reduction:
        reduction.run(model, started)
        history = reduction.history
        found = Workaround(reduction.oracle, history[0].case, history[-1].case, progress).find()
        if found.case:
            with replacing(folder / "workaround.onnx") as partial:
                write_model(found.case, partial, WeightsFile(folder / "workaround.onnx.data"), _INLINE_BYTES)
        write_text(folder / "workaround.json", json.dumps(found.report, indent=2) + "\n")
    return found.report


@contextlib.contextmanager
def _opened(folder: Path, settings: Settings) -> Iterator[tuple[Replay, Path]]:
    if not (folder / "report.json").is_file():
        advice = "unpack it first" if folder.suffix == ".zip" else "name the folder that a reduction wrote"
        raise ReducerError(f"{folder} is not a bundle's folder; {advice}")
    with os_errors(), Workspace(folder, shared=True) as workspace:
        replay = Replay.open(folder, settings, workspace.scratch)
        if replay.report.get("status") != "verified":
            raise ReducerError(f"the reduction in {folder} is unfinished; run its command again, and it will resume")
        yield replay, workspace.scratch


def _add(replay: Replay, case: Case, key: str, found: Report) -> Report:
    found = Scrubber([replay.folder]).fields(found)
    try:
        write_documents(replay.folder, {**replay.report, key: found}, case)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ReducerError(f"report.json in {replay.folder} is damaged: {error!r}") from None
    return found
