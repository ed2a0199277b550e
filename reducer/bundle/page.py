"""`report.html`: one file with no script and no request. All text enters it through `escape`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from reducer.base.units import format_bytes, plural
from reducer.bundle import wording
from reducer.bundle.drawing import draw
from reducer.bundle.record import Report
from reducer.graph.case import Case

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page_text(report: Report, case: Case) -> str:
    title, difference = escape(wording.title(report)), report["failure"]["difference"]
    effort = f"{report['seconds']:.1f} s and {plural(report['checks'], 'check')}"
    left = [_heading("Reduced graph"), draw(case, difference and difference["output"])]
    right = [_heading("Failure"), _block(wording.actual(report)), _table([], wording.facts(report))]
    if report.get("differences"):
        right += [_heading("Where the values differ"), _differences(report["differences"])]
    right += [_heading("Size over time"), _chart(report["timeline"], "nodes"), _chart(report["timeline"], "bytes")]
    if report["side_findings"]:
        rows = [(plural(finding["nodes"], "node"), finding["signature"]) for finding in report["side_findings"]]
        right += [_heading("Other failures met on the way"), _table([], rows)]
    right += [_heading("What the zip reveals"), f"<p>{escape(wording.remaining(report))}</p>"]
    below = []
    for heading, summary, head, cells in wording.tables(report):
        below += [_heading(heading), f"<p>{escape(summary)}</p>", _table(head, cells)]
    below += [_heading("Graph as text"), _block(report["graph"])]
    below += [_heading("To reproduce"), _block("\n".join(report["commands"]))]
    below += [_heading("Environment"), _table([], wording.environment(report))]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{resources.files("reducer.bundle").joinpath("page.css").read_text()}</style>
<h1>{title}</h1>
<p class="soft">From {wording.size(report["original"])} to {wording.size(report["reduced"])}, in {effort}.</p>
<main><div>{"".join(left)}</div><div>{"".join(right)}</div></main>
{"".join(below)}
</html>
"""


def _heading(text: str) -> str:
    return f"\n<h2>{escape(text)}</h2>"


def _block(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in head)] * bool(head)
    lines += ["".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _differences(found: Report) -> str:
    step = 500 / len(found["strip"])
    bars = "".join(
        f'<rect class="bad" x="{at * step:.1f}" y="1" width="{step:.1f}" height="14" '
        f'opacity="{0.3 + 0.7 * share:.2f}"/>'
        for at, share in enumerate(map(float, found["strip"]))
        if share
    )
    strip = f'<svg width="500" viewBox="0 0 500 16"><rect y="1" width="500" height="14"/>{bars}</svg>'
    rows = [(row["index"], row["actual"], row["expected"]) for row in found["worst"]]
    legend = '<p class="soft">The output from its first element to its last. Red is wrong.</p>'
    return strip + legend + _table(["Index", "Actual", "Expected"], rows)


def _chart(timeline: Sequence[Report], key: str) -> str:
    """A step curve on a logarithmic scale."""
    sizes, end = [max(1, int(point[key])) for point in timeline], max(float(timeline[-1]["seconds"]), 0.001)
    low, high = min(sizes), max(sizes)
    span = math.log(high / low) or 1
    steps = "".join(
        f"H{80 + 410 * point['seconds'] / end:.1f}V{10 + 54 * math.log(high / size) / span:.1f}"
        for point, size in zip(timeline, sizes, strict=True)
    )
    top, bottom = (plural(n, "node") if key == "nodes" else format_bytes(n) for n in (high, low))
    return (
        f'<svg role="img" aria-label="{key} over time" width="500" viewBox="0 0 500 88">'
        f'<rect x="80" y="4" width="416" height="66"/><path class="curve" d="M80,10{steps}H496"/>'
        f'<text class="detail end" x="75" y="14">{top}</text><text class="detail end" x="75" y="68">{bottom}</text>'
        f'<text class="detail start" x="80" y="83">0</text>'
        f'<text class="detail end" x="496" y="83">{end:.1f} s</text></svg>'
    )
