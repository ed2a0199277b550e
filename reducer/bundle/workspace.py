"""The output folder: whose it is, who is using it, and its scratch space."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock

from reducer.base.errors import ReducerError
from reducer.base.files import write_text
from reducer.bundle.edited import EDITED_COPY
from reducer.bundle.report import TOOL

_WORK = ".onnx-reduce"
_RESULTS = (
    "model.onnx", "model.onnx.data", "model.weights", "inputs.npz", "expected.npz", "repro.py", "report.json",
    "ISSUE.md", "report.html", "repro.zip", "inputs", "private.json", "side-findings", "min-good.onnx", "min-good.npz",
    "min-good.onnx.data", "workaround.onnx", "workaround.onnx.data", "workaround.json", "workaround.partial.onnx",
    "workaround.partial.onnx.data", "workaround.transformed.onnx", "workaround.transformed.onnx.data", "parts",
    "original.onnx", "earlier.npz", "repro_inner.py", "repro.html",
)  # fmt: skip
_ONLY_WHEN_FINISHED = ("ISSUE.md", "report.html", "repro.zip", "private.json", "workaround.onnx", "workaround.json")
_ALSO_OURS = re.compile(rf"\..+\.partial|previous-\d+|__pycache__|\.DS_Store|{EDITED_COPY}")


class Workspace:
    """Holds a lock on the folder while open. A folder that it made and wrote no result to is removed."""

    def __init__(self, folder: Path, user_files: Iterable[object] = (), shared: bool = False) -> None:
        """A `shared` folder may hold files that are not ours."""
        self._shared = shared
        self.folder = folder
        self.journal = folder / _WORK / "journal.jsonl"
        self.marks = folder / _WORK / "marks.json"
        self.scratch = folder.resolve() / _WORK / "scratch"
        self._lock = filelock.FileLock(folder.absolute() / _WORK / "lock")
        self._made = [path for path in (folder, *folder.parents) if not path.exists()]
        for file in user_files:
            if isinstance(file, (str, os.PathLike)) and folder.resolve() in Path(file).resolve().parents:
                raise ReducerError(f"{file} is inside the output folder {folder}; choose another folder with -o")

    def __enter__(self) -> Workspace:
        if self.folder.exists() and not self.folder.is_dir():
            raise ReducerError(f"the output folder {self.folder} is a file; choose another with -o")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ReducerError(f"cannot make the output folder {self.folder}: {error.strerror}") from None
        self._refuse_foreign_files()
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ReducerError(
                f"another onnx-reduce is using {self.folder}; wait for it, or choose another -o"
            ) from None
        except OSError as error:
            raise ReducerError(f"cannot write to the output folder {self.folder}: {error.strerror}") from None
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(self._lock.lock_file)
        self._lock.release()
        with contextlib.suppress(OSError):
            for folder in (self.folder / _WORK, *self._made):
                folder.rmdir()

    def previous_identity(self) -> str | None:
        """The identity of the run whose results are in the folder."""
        try:
            report = json.loads((self.folder / "report.json").read_bytes())
            return str(report["run"]) if report["tool"] == TOOL else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def is_claimed_by(self, identity: str) -> bool:
        mark = self.folder / _WORK / "run"
        return mark.exists() and mark.read_text(encoding="utf-8") == identity

    def claim(self, identity: str, note: Callable[[str], None]) -> None:
        """For a run that writes no report.json. Another run's results are set aside."""
        is_ours = self.is_claimed_by(identity) or self.previous_identity() == identity
        if not is_ours and (archive := self.set_aside()):
            note(f"an earlier run's files are now in {archive}")
        write_text(self.folder / _WORK / "run", identity)

    def holds_finished_result(self) -> bool:
        return any((self.folder / name).exists() for name in _ONLY_WHEN_FINISHED)

    def set_aside(self, journal: bool = True) -> Path | None:
        """Move a run's results out of the way, and say where to."""
        # Those that mark a result as finished go last, so that what a crash leaves behind is set aside in its turn.
        files = [self.folder / name for name in sorted(_RESULTS, key=_ONLY_WHEN_FINISHED.__contains__)]
        files = [
            path
            for path in [*([self.journal] if journal else []), self.marks, self.folder / _WORK / "run", *files]
            if path.exists()
        ]
        if not files:
            return None
        archive = next(path for n in itertools.count(1) if not (path := self.folder / f"previous-{n}").exists())
        for path in files:
            (archive / path.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
            path.rename(archive / path.relative_to(self.folder))
        return archive

    def remove_results(self, keep: Iterable[str]) -> None:
        for path in (self.folder / name for name in set(_RESULTS).difference(keep)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _refuse_foreign_files(self) -> None:
        marked = (self.folder / _WORK).is_dir() or self.previous_identity() is not None
        names = sorted(entry.name for entry in self.folder.iterdir())
        foreign = [n for n in names if not (_ALSO_OURS.fullmatch(n) or (marked and n in (*_RESULTS, _WORK)))]
        if foreign and not self._shared:
            raise ReducerError(
                f"the output folder {self.folder} holds files that onnx-reduce did not write "
                f"({', '.join(foreign[:3])}); choose an empty or new one with -o"
            )
