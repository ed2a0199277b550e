"""The entry points that the API and the command line share.

Heavy modules are imported only after the workers have been started, so that the two overlap.
"""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.workspace import Workspace
from reducer.jobs.setup.settings import Settings
from reducer.lineup import line_up
from reducer.sandbox.executor import Executor

if TYPE_CHECKING:
    from reducer.jobs.check import Outcome
    from reducer.jobs.reduce.reduction import Reduction


def reduce_into(folder: Path, model: Any, settings: Settings, progress: Progress) -> dict[str, Any]:
    """Write a verified bundle, and return its report."""
    started = time.monotonic()
    with reduction_in(folder, model, settings, progress) as reduction:
        return reduction.run(model, started)


@contextlib.contextmanager
def reduction_in(folder: Path, model: Any, settings: Settings, progress: Progress) -> Iterator[Reduction]:
    with (
        os_errors(),
        Workspace(folder, [model, *settings.input_sources]) as workspace,
        make_executor(workspace.scratch, settings) as executor,
    ):
        lineup = line_up(settings, executor)
        from reducer.jobs.reduce.reduction import Reduction

        yield Reduction(executor.tuned(settings), lineup, executor, workspace, progress)


def make_executor(scratch: Path, settings: Settings) -> Executor:
    if settings.ray is None:
        return Executor(scratch, settings.memory)
    from reducer.sandbox.cluster import ClusterExecutor

    return ClusterExecutor(scratch, settings)


def check(target: Path, settings: Settings, progress: Progress) -> Outcome:
    with os_errors(), scratch_executor(settings.memory) as (executor, scratch):
        if target.is_dir() or target.suffix.lower() == ".zip":
            from reducer.jobs.check import check_bundle

            return check_bundle(target, settings, executor, scratch, progress)
        lineup = line_up(settings, executor, reducing=False)
        from reducer.jobs.check import check_model

        return check_model(target, settings, lineup, executor, scratch, progress)


@contextlib.contextmanager
def scratch_executor(memory: int | None = None) -> Iterator[tuple[Executor, Path]]:
    with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as name:
        scratch = Path(name).resolve()
        with Executor(scratch, memory) as executor:
            yield executor, scratch


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "; make room and run the same command again, and it will resume" if full else ""
        raise ReducerError(f"{where}{error.strerror or error}{advice}") from error
