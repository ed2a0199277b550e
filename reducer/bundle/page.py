"""`report.html`: one file with no script and no request."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from importlib import resources
from typing import NamedTuple

from reducer.base.units import format_bytes, plural
from reducer.bundle import wording
from reducer.bundle.drawing import draw
from reducer.bundle.report import Report
from reducer.bundle.templating import render
from reducer.graph.case import Case


class _Curve(NamedTuple):
    label: str
    steps: str
    top: str
    bottom: str
    seconds: float


def page_text(report: Report, case: Case) -> str:
    difference, differences, timeline = report["failure"]["difference"], report.get("differences"), report["timeline"]
    wrong = difference["output"] if difference else None
    times = [moment["seconds"] for moment in timeline]
    return render(
        "page.html.j2",
        report=report,
        wording=wording,
        style=resources.files("reducer.bundle").joinpath("templates/page.css").read_text(encoding="utf-8"),
        drawing=draw(case, wrong),
        original_drawing=draw(case.original, None, "Its original") if case.original else "",
        worst=[(row["index"], row["actual"], row["expected"]) for row in differences["worst"]] if differences else [],
        curves=[
            _curve("nodes", times, [moment["nodes"] for moment in timeline], lambda nodes: plural(nodes, "node")),
            _curve("bytes", times, [moment["bytes"] for moment in timeline], format_bytes),
        ],
        side_findings=[(plural(found["nodes"], "node"), found["signature"]) for found in report["side_findings"]],
    )


def _curve(label: str, times: Sequence[float], sizes: Sequence[int], describe: Callable[[int], str]) -> _Curve:
    """Steps on a logarithmic scale."""
    sizes, end = [max(1, size) for size in sizes], max(times[-1], 0.001)
    low, high = min(sizes), max(sizes)
    span = math.log(high / low) or 1
    steps = "".join(
        f"H{80 + 410 * seconds / end:.1f}V{10 + 54 * math.log(high / size) / span:.1f}"
        for seconds, size in zip(times, sizes, strict=True)
    )
    return _Curve(label, steps, describe(high), describe(low), end)
