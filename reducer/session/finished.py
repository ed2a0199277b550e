"""Open a finished bundle's folder, to add to its report."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.bundle.archive import write_documents
from reducer.bundle.report import REPORT, Report, Status
from reducer.bundle.wording import blames_converter
from reducer.bundle.workspace import Workspace
from reducer.graph.case import Case
from reducer.session.replay import Replay
from reducer.session.resources import os_errors
from reducer.session.settings import Settings


@contextlib.contextmanager
def finished_bundle(folder: Path, settings: Settings) -> Iterator[tuple[Replay, Path]]:
    """Also yields a scratch folder."""
    if not (folder / REPORT).is_file():
        advice = "unpack it first" if folder.suffix == ".zip" else "name the folder that a reduction wrote"
        raise ReducerError(f"{folder} is not a bundle's folder; {advice}")
    with os_errors(), Workspace(folder, shared=True) as workspace:
        replay = Replay.open(folder, settings, workspace.scratch)
        if replay.report["status"] is not Status.VERIFIED:
            raise ReducerError(f"the reduction in {folder} is unfinished; run its command again, and it will resume")
        if lacking := [
            key
            for key in ("graph", "commands", "snippet", "keep_names", "privacy", "withheld")
            if key not in replay.report
        ]:
            raise ReducerError(f"{REPORT} in {folder} is damaged: it lacks {', '.join(lacking)}")
        if blames_converter(replay.report):
            raise ReducerError(
                f"the converter made the difference in {folder}, so no setting or release of the runtime bears on it"
            )
        yield replay, workspace.scratch


def rewrite(replay: Replay, report: Report, case: Case) -> None:
    try:
        write_documents(replay.folder, report, case)
    except (LookupError, ValueError, ArithmeticError) as error:
        raise ReducerError(f"{REPORT} in {replay.folder} is damaged: {error!r}") from None
