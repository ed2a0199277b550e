"""What `explain` and `versions` print."""

from __future__ import annotations

from pathlib import Path

from rich.console import Console

from reducer.bundle.report import REPORT, Explanation, Releases, parse_report
from reducer.cli.display import say
from reducer.cli.summary import show_privacy
from reducer.exports.source import is_export_bundle

_STYLES = {"passes": "bold green", "same failure": "bold red"}


def show_table(console: Console, found: Explanation | Releases, folder: Path) -> None:
    rows = [[str(cell) for cell in row.values()] for row in found["rows"]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(console, "", "")
    for *cells, outcome in rows:
        label = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
        say(console, f"  {label}", outcome[:120], _STYLES.get(outcome, "bold yellow"))
    say(console, "\nIn short", found["summary"])
    if is_export_bundle(folder):
        say(console, "Added to", f"ISSUE.md in {folder}")
        return
    report = parse_report((folder / REPORT).read_bytes(), str(folder / REPORT))
    if report["withheld"]:
        say(console, "Added to", f"ISSUE.md and report.html in {folder}; --scrub withholds the zip")
        show_privacy(console, report)
    else:
        say(console, "Added to", f"ISSUE.md, report.html and the zip in {folder}")
