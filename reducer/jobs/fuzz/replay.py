"""Run every finding of a folder again, and say which ones the installed release has fixed."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict

from reducer.base.enums import StrEnum
from reducer.base.errors import DoesNotFail, FailsOtherwise, ReducerError
from reducer.base.progress import Progress
from reducer.bundle import wording
from reducer.bundle.report import REPORT
from reducer.sandbox.executor import Executor
from reducer.session.resources import os_errors, scratch_executor
from reducer.session.settings import Settings


class State(StrEnum):
    FAILS = "fails"
    CHANGED = "changed"  # It fails, but not as recorded.
    FIXED = "fixed"
    UNKNOWN = "unknown"


class Replayed(TypedDict):
    folder: str
    title: str
    status: State
    message: str


def holds_findings(path: Path) -> bool:
    """Whether it is a campaign's folder or another folder of bundles, and no bundle itself."""
    return path.is_dir() and not (path / REPORT).exists() and any([*path.glob("index.json"), *path.glob(f"*/{REPORT}")])


def replay_findings(folder: Path, settings: Settings, progress: Progress) -> list[Replayed]:
    found = []
    with os_errors(), scratch_executor(settings.memory) as executor:
        for path in sorted(report.parent for report in folder.glob(f"*/{REPORT}")):
            progress.begin(f"replaying {path.name}")
            found.append(_replay(path, settings, executor))
            progress.checked(len(found))
    return found


def _replay(path: Path, settings: Settings, executor: Executor) -> Replayed:
    """One that cannot be judged does not keep the others from it."""
    from reducer.session.replay import Replay  # It imports onnx, which is slow.

    title = ""
    try:
        replay = Replay.open(path, settings, executor.scratch)
        title = wording.title(replay.report)
        status, message = State.FAILS, replay.run(executor, Progress())[1].signature.brief
    except DoesNotFail as passed:
        status, message = State.FIXED, str(passed)
    except FailsOtherwise as other:
        status, message = State.CHANGED, str(other)
    except ReducerError as error:
        status, message = State.UNKNOWN, str(error)
    return Replayed(folder=path.name, title=title, status=status, message=message)
