"""What `explain` and `versions` print."""

from __future__ import annotations

from pathlib import Path

from rich.console import Console

from reducer.base.units import plural, shortened
from reducer.bundle.report import REPORT, Explanation, Releases, parse_report
from reducer.cli.display import is_verbose, say
from reducer.cli.summary import show_privacy
from reducer.exports.source import is_export_bundle
from reducer.oracle.outcomes import Result

_STYLES = {"passes": "bold green", "same failure": "bold red"}


def show_table(console: Console, found: Explanation | Releases, folder: Path) -> None:
    """Of the many changes that `explain` tries, only those that pass are listed without -v."""
    rows = [[str(cell) for cell in row.values()] for row in found["rows"]]
    shown = [row for row in rows if row[-1] == Result.PASSES or "optimisers" not in found or is_verbose()]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    say(console, "In short", found["summary"])
    for *cells, outcome in shown:
        label = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
        say(console, f"  {label}", shortened(outcome, 120), _STYLES.get(outcome, "bold yellow"))
    if len(shown) < len(rows):
        say(console, "", f"  Add -v to see the {plural(len(rows) - len(shown), 'change')} with which it still fails.")
    if is_export_bundle(folder):
        say(console, "Added to", f"ISSUE.md in {folder}")
        return
    report = parse_report((folder / REPORT).read_bytes(), str(folder / REPORT))
    if report["withheld"]:
        say(console, "Added to", f"ISSUE.md and report.html in {folder}; --scrub withholds the zip")
    else:
        say(console, "Added to", f"ISSUE.md, report.html and the zip in {folder}")
    if report["withheld"] or report["privacy"].get("found"):
        show_privacy(console, report)
