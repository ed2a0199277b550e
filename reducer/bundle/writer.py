"""Put a case's files into the output folder, each in one step."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from reducer.base.files import replacing, write_text
from reducer.bundle.earlier import earlier_arrays
from reducer.bundle.report import EARLIER, ORIGINAL, REPORT, Report, write_json
from reducer.bundle.workspace import Workspace
from reducer.edits.pair.sides import original_as_written
from reducer.graph.case import Case
from reducer.graph.save import WeightsFile, write_arrays, write_model
from reducer.graph.tensor import Tensor

# Above these, weights go into a file beside the model. Unfinished results all share one.
_INLINE_UNFINISHED = 8 << 20
_INLINE_FINISHED = 100 << 20


class BundleWriter:
    def __init__(self, workspace: Workspace) -> None:
        self.folder = workspace.folder
        self._workspace = workspace
        self._shared_weights = WeightsFile(self.folder / "model.weights")

    def write_unfinished(self, case: Case, report: Report) -> None:
        self.write_report(report)  # First, so that no report calls another model verified.
        self._write_case(case, self._shared_weights, _INLINE_UNFINISHED)
        self._workspace.remove_results(keep=[*_files_of(case), "model.weights"])

    def write_min_good(self, case: Case, path: Path | None) -> Path:
        path = path or self.folder / "min-good.onnx"
        write_model(case, path, WeightsFile(path.with_name(path.name + ".data")), _INLINE_FINISHED)
        write_arrays(case.feeds, path.with_suffix(".npz"))
        return path

    def write_finished(self, case: Case) -> None:
        """The weights get a file of their own, so that none from a larger candidate comes along."""
        weights = WeightsFile(self.folder / "model.onnx.data")
        weights.path.unlink(missing_ok=True)
        self._write_case(case, weights, _INLINE_FINISHED)
        self._workspace.remove_results(keep=[*_files_of(case), weights.path.name])
        self._shared_weights = WeightsFile(self._shared_weights.path)

    def write_script(self, script: str, expected: Mapping[str, Tensor], name: str = "repro.py") -> None:
        write_text(self.folder / name, script)
        if expected:
            with replacing(self.folder / "expected.npz") as partial:
                write_arrays(expected, partial)

    @contextlib.contextmanager
    def trial_of(self, script: str) -> Iterator[Path]:
        """A copy of the bundle in which this script is repro.py."""
        with tempfile.TemporaryDirectory(dir=self._workspace.scratch) as folder:
            for file in filter(Path.is_file, self.folder.iterdir()):
                shutil.copy(file, folder)
            Path(folder, script).replace(Path(folder, "repro.py"))
            yield Path(folder)

    def write_report(self, report: Report) -> None:
        write_json(self.folder / REPORT, report)

    def _write_case(self, case: Case, weights: WeightsFile, inline_limit: int) -> None:
        with replacing(self.folder / "model.onnx") as model, replacing(self.folder / "inputs.npz") as inputs:
            write_model(case, model, weights, inline_limit)
            write_arrays(case.feeds, inputs)
            if case.earlier:
                with replacing(self.folder / EARLIER) as earlier:
                    write_arrays(earlier_arrays(case), earlier)
            if case.original:
                with replacing(self.folder / ORIGINAL) as original:
                    write_model(original_as_written(case), original, weights, inline_limit)


def _files_of(case: Case) -> list[str]:
    return [
        "model.onnx",
        "inputs.npz",
        REPORT,
        *([ORIGINAL] if case.original else []),
        *([EARLIER] if case.earlier else []),
    ]


class BackgroundWriter:
    """Runs the latest write beside the search. One that a newer one overtakes is skipped."""

    def __init__(self) -> None:
        self._next: Callable[[], None] | None = None
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def submit(self, write: Callable[[], None]) -> None:
        self._raise_error()
        with self._lock:
            self._next = write
            if self._thread is None:
                self._thread = threading.Thread(target=self._work)
                self._thread.start()

    def finish(self) -> None:
        """Wait until all is written."""
        if thread := self._thread:
            thread.join()
        self._raise_error()

    def _work(self) -> None:
        while True:
            with self._lock:
                write, self._next = self._next, None
                if write is None:
                    self._thread = None
                    return
            try:
                write()
            except Exception as error:
                self._error = error

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error
