"""A finished result of the same run, which the folder already holds."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from reducer import __version__
from reducer.base.errors import ReducerError
from reducer.bundle.report import PRIVATE, REPORT, Report, parse_report
from reducer.graph.case import Case
from reducer.search.journal import Journal
from reducer.session.settings import Settings

_KEY = "finished"
_FILES = ("model.onnx", "inputs.npz")


@dataclass(frozen=True)
class Earlier:
    report: Report
    size: list[int]
    complete: bool  # No time budget cut it short.

    @classmethod
    def find(cls, folder: Path, journal: Journal, settings: Settings) -> Earlier | None:
        """None unless it is as it was written, and these settings would write the same."""
        entry = journal.get(_KEY)
        if not entry or entry["choices"] != _choices(settings) or not isinstance(settings.min_good, bool):
            return None
        whole = all((folder / name).is_file() for name in (REPORT, *entry["files"]))
        if not whole or entry["digest"] != _digest(folder):
            return None
        try:
            report = parse_report((folder / REPORT).read_bytes(), REPORT)
        except ReducerError:
            return None
        return cls(report, entry["size"], entry["complete"]) if "cause" in report else None

    def is_as_good_as(self, case: Case, complete: bool) -> bool:
        return self.size <= list(case.size) and self.complete >= complete


def record(folder: Path, journal: Journal, settings: Settings, case: Case, complete: bool) -> None:
    journal.put(
        _KEY,
        {
            "choices": _choices(settings),
            "files": [name for name in (*_FILES, PRIVATE, "repro.py", "repro.zip") if (folder / name).exists()],
            "digest": _digest(folder),
            "size": list(case.size),
            "complete": complete,
        },
    )


def ever_finished(journal: Journal) -> bool:
    return journal.get(_KEY) is not None


def _choices(settings: Settings) -> list[object]:
    """What shapes the result, and is no part of the run's identity."""
    return [__version__, settings.keep_names, settings.scrub, bool(settings.min_good), settings.repeat]


def _digest(folder: Path) -> str:
    digest = hashlib.sha1()
    for name in _FILES:
        digest.update((folder / name).read_bytes())
    return digest.hexdigest()
