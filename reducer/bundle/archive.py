"""The documents of a finished bundle, and its zip."""

from __future__ import annotations

import os
import shutil
import zipfile
from pathlib import Path

from reducer.base.files import replacing, write_text
from reducer.bundle import wording
from reducer.bundle.page import page_text
from reducer.bundle.report import REPORT, Report, write_json
from reducer.bundle.templating import render
from reducer.graph.case import Case

_SHARED = (
    "ISSUE.md", "model.onnx", "model.onnx.data", "inputs.npz", "expected.npz", "repro.py", "report.json", "report.html",
)  # fmt: skip


def write_documents(folder: Path, report: Report, case: Case) -> None:
    """Write all that is made from the report. Only the files named here enter the zip."""
    write_text(folder / "ISSUE.md", render("issue.md.j2", report=report, wording=wording))
    write_text(folder / "report.html", page_text(report, case))
    backend = wording.backend_of(report)
    raw = backend.attachments(case, report["environment"]) if backend else {}
    for name, data in (item for item in raw.items() if not os.path.lexists(folder / item[0])):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    write_json(folder / REPORT, report)
    (folder / "repro.zip").unlink(missing_ok=True)
    if report["withheld"]:
        return
    with replacing(folder / "repro.zip") as partial, zipfile.ZipFile(partial, "w") as archive:
        for name in (name for name in (*_SHARED, *raw) if _lies_in(folder, name)):
            entry = zipfile.ZipInfo(name)  # No time and no owner.
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            entry.file_size = (folder / name).stat().st_size
            with (folder / name).open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)


def _lies_in(folder: Path, name: str) -> bool:
    """In a stranger's folder, a link could lead to any file of this user's."""
    return (folder / name).is_file() and folder.resolve() in (folder / name).resolve().parents
