"""The documents of a finished bundle, and its zip."""

from __future__ import annotations

import itertools
import os
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from reducer.base.files import replacing
from reducer.bundle import private, wording
from reducer.bundle.edited import write_merged, write_stamped
from reducer.bundle.page import page_text
from reducer.bundle.privacy.marks import Marks
from reducer.bundle.report import REPORT, Report, parse_report, write_json
from reducer.bundle.templating import render
from reducer.graph.case import Case

# Only these, and a backend's attachments, enter the zip.
_SHARED = (
    "model.onnx", "model.onnx.data", "inputs.npz", "expected.npz", "ISSUE.md", "repro.py", "report.json", "report.html",
    "original.onnx", "earlier.npz", "repro_inner.py", "repro.html",
)  # fmt: skip


def write_documents(folder: Path, report: Report, case: Case) -> None:
    """Write all that is made from the report. If a mark of the original is in it, the report then says so."""
    (folder / "repro.zip").unlink(missing_ok=True)
    backend = wording.backend_of(report)
    raw = backend.attachments(case, report["environment"]) if backend else {}
    for name, data in (item for item in raw.items() if not os.path.lexists(folder / item[0])):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    marks = private.read_marks(folder)
    if marks and report["privacy"].pop("found", None):  # The user may have removed them since, so they are sought anew.
        report["withheld"] = False
    _write_texts(folder, report, case, _issue_as_written(folder))
    members = [name for name in (*_SHARED, *raw) if _lies_in(folder, name)]
    issue = _issue(report)
    if marks and not report["withheld"] and _note_marks(folder, members, marks, report):
        report["withheld"] = marks.withholds
        _write_texts(folder, report, case, issue)
    if not report["withheld"]:
        write_zip(folder, members)


def _write_texts(folder: Path, report: Report, case: Case, earlier_issue: str | None) -> None:
    write_merged(folder / "ISSUE.md", _issue(report), earlier_issue)
    write_stamped(folder / "report.html", page_text(report, case))
    write_json(folder / REPORT, report)


def _issue(report: Report) -> str:
    return render("issue.md.j2", report=report, wording=wording)


def _issue_as_written(folder: Path) -> str | None:
    """What ISSUE.md held before the user edited it. It follows from the report that it was made with."""
    if not ((folder / "ISSUE.md").exists() and (folder / REPORT).exists()):
        return None
    return _issue(parse_report((folder / REPORT).read_bytes(), REPORT))


def _note_marks(folder: Path, members: Sequence[str], marks: Marks, report: Report) -> bool:
    """Add each mark that the files hold to the report's list of what remains."""
    found: dict[str, str] = {}
    for name in members:
        for mark in itertools.chain(*marks.found_in(folder / name)):
            found.setdefault(mark, f"{mark} (in {name})")
    if found:
        report["privacy"]["found"] = list(found.values())
    return bool(found)


def write_zip(folder: Path, members: Sequence[str]) -> None:
    with replacing(folder / "repro.zip") as partial, zipfile.ZipFile(partial, "w") as archive:
        for name in members:
            entry = zipfile.ZipInfo(name)  # No time and no owner.
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            entry.file_size = (folder / name).stat().st_size
            with (folder / name).open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)


def _lies_in(folder: Path, name: str) -> bool:
    """In a stranger's folder, a link could lead to any file of this user's."""
    return (folder / name).is_file() and folder.resolve() in (folder / name).resolve().parents
