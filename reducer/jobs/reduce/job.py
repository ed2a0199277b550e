"""Open the folder and the workers for a reduction."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reducer.base.progress import Progress
from reducer.bundle.report import Report
from reducer.bundle.workspace import Workspace
from reducer.session.resources import make_executor, os_errors
from reducer.session.runtimes import start_runtimes
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.jobs.reduce.reduction import Reduction


def reduce_into(folder: Path, model: Any, settings: Settings, progress: Progress, look_again: bool = True) -> Report:
    """Write a verified bundle, and return its report."""
    with reduction_in(folder, model, settings, progress) as reduction:
        return reduction.run(model, look_again)


@contextlib.contextmanager
def reduction_in(folder: Path, model: Any, settings: Settings, progress: Progress) -> Iterator[Reduction]:
    with (
        os_errors(),
        Workspace(folder, [model, settings.original, *settings.input_sources, settings.without]) as workspace,
        make_executor(workspace.scratch, settings) as executor,
    ):
        runtimes = start_runtimes(settings, executor)  # Before the slow imports, so that the two overlap.
        from reducer.jobs.reduce.reduction import Reduction
        from reducer.session.session import Session

        yield Reduction(Session.open(settings, runtimes, executor, progress), workspace)
