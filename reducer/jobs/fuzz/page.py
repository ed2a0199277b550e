"""`index.html` and `index.md`: a campaign for people. The page has no script and makes no request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import onnx
from google.protobuf.message import DecodeError

from reducer.bundle import wording
from reducer.bundle.drawing import draw
from reducer.bundle.edited import write_stamped
from reducer.bundle.report import Report
from reducer.bundle.templating import render
from reducer.graph.case import Case
from reducer.jobs.fuzz.index import CampaignIndex, Moment

_LEFT, _TOP, _WIDTH, _HEIGHT = 46, 8, 300, 110


class _Card(NamedTuple):
    name: str
    link: str
    report: Report
    message: str
    drawing: str
    is_earlier: bool


class _Plot(NamedTuple):
    label: str
    steps: str
    top: int


class Pages:
    def __init__(self, folder: Path, earlier: dict[Path, Report]) -> None:
        self._folder, self._earlier = folder, earlier
        self._drawings: dict[Path, str] = {}

    def write(self, index: CampaignIndex, reports: dict[Path, Report]) -> None:
        targets: dict[str, list[_Card]] = {}
        for path, report in {**reports, **self._earlier}.items():
            link = quote(os.path.relpath(path / "report.html", self._folder))
            card = _Card(path.name, link, report, _message(report), self._drawing(path, report), path not in reports)
            targets.setdefault(_target(report), []).append(card)
        labels = {
            "findings": "Findings",
            "features": "Operators' features covered",
            "pairs": "Pairs of operators covered",
        }
        page = render(
            "campaign.html.j2",
            index=index,
            targets=targets,
            plots=[_plot(label, field, index.timeline) for field, label in labels.items()],
            style=resources.files("reducer.bundle").joinpath("templates/page.css").read_text(encoding="utf-8"),
        )
        write_stamped(self._folder / "index.html", page)
        rows = [
            [f["folder"], str(f["nodes"]), f["title"], " or ".join("+".join(names) for names in f["optimisers"])]
            for f in index.findings
        ]
        write_stamped(self._folder / "index.md", render("campaign.md.j2", index=index, rows=rows))

    def _drawing(self, path: Path, report: Report) -> str:
        if path not in self._drawings:
            difference = report["failure"]["difference"]
            try:
                case = Case.of(onnx.load(path / "model.onnx", load_external_data=False))
                self._drawings[path] = draw(case, difference["output"] if difference else None)
            except (OSError, DecodeError):  # An earlier finding needs only its report.
                self._drawings[path] = ""
        return self._drawings[path]


def _message(report: Report) -> str:
    backend, said = wording.backend_of(report), wording.actual(report)
    return backend.messages.cause(said) if backend else said


def _target(report: Report) -> str:
    backend = wording.backend_of(report)
    name = backend.title(report["environment"]) if backend else report["runtime"] or "A check of your own"
    return f"{name} {wording.release(report)}".strip()


def _plot(label: str, field: str, timeline: Sequence[Moment]) -> _Plot:
    counts: list[int] = [getattr(moment, field) for moment in timeline]
    end, top = max(timeline[-1].seconds, 0.1), max(*counts, 1)
    steps = "".join(
        f"H{_LEFT + _WIDTH * moment.seconds / end:.1f}V{_TOP + _HEIGHT * (1 - count / top):.1f}"
        for moment, count in zip(timeline, counts, strict=True)
    )
    return _Plot(label, f"M{_LEFT},{_TOP + _HEIGHT}{steps}", top)
