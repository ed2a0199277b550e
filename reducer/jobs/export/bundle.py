"""The folder that holds the repro of an export: a PyTorch program, and the issue for the project that is at fault."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import numpy as np

from reducer.base.errors import ReducerError
from reducer.base.files import write_text
from reducer.bundle.archive import write_zip
from reducer.bundle.edited import write_merged
from reducer.bundle.report import PRIVATE, REPORT, TOOL, Cause, Privacy, Private, Releases, Status, write_json
from reducer.bundle.templating import render
from reducer.bundle.workspace import Workspace
from reducer.exports.program import case_of, values_of
from reducer.exports.source import is_export_bundle, read_member
from reducer.graph.case import Case
from reducer.graph.save import write_arrays
from reducer.graph.store import Store
from reducer.graph.tensor import numpy_type
from reducer.sandbox.worker.exports import Program

FORMAT = 1
TRACKERS = {
    "PyTorch": "https://github.com/pytorch/pytorch/issues",
    "onnxscript": "https://github.com/microsoft/onnxscript/issues",
}
_SHARED = ("repro.py", "inputs.npz", "ISSUE.md", REPORT)


class Repro(TypedDict):
    program: Program
    types: dict[str, int]  # ONNX's, of each array in inputs.npz.
    options: dict[str, Any]  # Of torch.onnx.export.
    operators: list[str]
    owner: str
    script: str


class Symptom(TypedDict):
    kind: str
    stage: str
    code: str
    message: str


class _Always(TypedDict):
    tool: str
    format: int
    run: str
    status: Status
    export: Repro | None  # None where there is nothing to file.
    cause: Cause
    failure: Symptom
    environment: dict[str, str]
    privacy: Privacy
    withheld: bool


class ExportReport(_Always, total=False):
    versions: Releases


def write_bundle(
    folder: Path, report: ExportReport, private: Private, case: Case | None, note: Callable[[str], None]
) -> None:
    """`case` is the repro or, where there is none, the user's model with the inputs that show the failure."""
    report["run"] = hashlib.sha1(json.dumps([report, case and case.key]).encode()).hexdigest()
    with Workspace(folder) as workspace:
        workspace.claim(report["run"], note)
        if case:
            write_arrays(values_of(case) if report["export"] else case.feeds, folder / "inputs.npz")
        write_json(folder / PRIVATE, private)
        with contextlib.suppress(ReducerError):  # What `versions` added to the same result stays.
            report.update({"versions": kept} if (kept := read_report(folder).get("versions")) else {})
        if report["export"] and not (folder / "repro.py").exists():
            write_text(folder / "repro.py", report["export"]["script"])
        write_documents(folder, report)


def write_documents(folder: Path, report: ExportReport) -> None:
    (folder / "repro.zip").unlink(missing_ok=True)
    if report["export"]:
        write_merged(
            folder / "ISSUE.md", _issue(report), _issue(read_report(folder)) if is_export_bundle(folder) else None
        )
    write_json(folder / REPORT, report)
    if report["export"] and not report["withheld"]:
        write_zip(folder, [name for name in _SHARED if not (folder / name).is_symlink()])


def _issue(report: ExportReport) -> str:
    return render("export.md.j2", report=report, repro=report["export"])


def read_report(bundle: Path) -> ExportReport:
    if not is_export_bundle(bundle) or (report := json.loads(read_member(bundle, REPORT))).get("tool") != TOOL:
        raise ReducerError(f"{bundle} holds no report of an export")
    if report.get("format") != FORMAT:
        raise ReducerError(f"{bundle} has format {report.get('format')}, and this release reads {FORMAT}; upgrade it")
    try:
        return msgspec.convert(report, ExportReport)
    except msgspec.ValidationError as error:
        raise ReducerError(f"{REPORT} in {bundle} is damaged: {error}") from None


def read_repro(bundle: Path, report: ExportReport, store: Store) -> tuple[Repro, Case]:
    if not (repro := report["export"]):
        raise ReducerError(
            f"{bundle} holds no repro, since its cause is {report['cause']['kind']}; run the script again"
        )
    try:
        arrays = np.load(io.BytesIO(read_member(bundle, "inputs.npz")))
        values = {name: store.put(arrays[name].astype(numpy_type(dtype))) for name, dtype in repro["types"].items()}
        return repro, case_of(repro["program"], values)
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise ReducerError(f"inputs.npz in {bundle} is missing or damaged: {error}") from None
