"""What `explain`, `versions` and `workaround` print."""

from __future__ import annotations

from pathlib import Path

from rich.console import Console

from reducer.bundle.report import REPORT, Explanation, Releases, parse_report
from reducer.cli.display import say
from reducer.cli.summary import show_privacy
from reducer.jobs.workaround.report import ModelChange, SettingChange, WorkaroundReport

_STYLES = {"passes": "bold green", "same failure": "bold red"}
_MOST_NODES = 20


def show_table(console: Console, found: Explanation | Releases, folder: Path) -> None:
    rows = [[str(cell) for cell in row.values()] for row in found["rows"]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(console, "", "")
    for *cells, outcome in rows:
        label = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=False))
        say(console, f"  {label}", outcome[:120], _STYLES.get(outcome, "bold yellow"))
    say(console, "\nIn short", found["summary"])
    report = parse_report((folder / REPORT).read_bytes(), str(folder / REPORT))
    if report["withheld"]:
        say(console, "Added to", f"ISSUE.md and report.html in {folder}; --scrub withholds the zip")
        show_privacy(console, report)
    else:
        say(console, "Added to", f"ISSUE.md, report.html and the zip in {folder}")


def show_workaround(console: Console, found: WorkaroundReport, folder: Path) -> None:
    model, setting = found["model"], found["setting"]
    if model:
        say(console, "Change the model", f"{folder / 'workaround.onnx'}{_speed(model, found)}", "bold green")
        say(
            console,
            "",
            f"  For each of these nodes, {model['change']}:" if model["nodes"] else f"  The repair: {model['change']}.",
        )
        for node in model["nodes"][:_MOST_NODES]:
            say(console, "", f"    {node}")
        if len(model["nodes"]) > _MOST_NODES:
            say(console, "", f"    and {len(model['nodes']) - _MOST_NODES} more, listed in workaround.json")
    if setting:
        say(
            console,
            "Or change a setting" if model else "Change a setting",
            setting["runtime"] + _speed(setting, found),
            "bold green",
        )
        for line in setting["code"]:
            say(console, "", f"  {line}")
    if model or setting:
        compared = (
            "and its outputs match the original's on the reference"
            if found["compared"]
            else "but no reference could check its outputs"
        )
        say(console, "Verified", f"on the whole model: the failure is gone, {compared}.")
        return
    if not found["tried"]:
        say(console, "No workaround", "no change of the model or of a setting fits this failure", "bold red")
        return
    say(console, "No workaround", "none of these made the whole model work:", "bold red")
    for entry in found["tried"]:
        say(console, "", f"  {entry['change']}: {entry['outcome'][:160]}")


def _speed(change: ModelChange | SettingChange, found: WorkaroundReport) -> str:
    after, before = change["seconds"], found["original_seconds"]
    if after is None:
        return " (run time not measured)"
    return f" (runs in {1000 * after:.3g} ms" + (
        f", {after / before - 1:+.0%} against the original)" if before else ")"
    )
