"""What `explain`, `versions` and `workaround` print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from reducer.base.units import plural
from reducer.bundle.report import REPORT, Explanation, Releases, parse_report
from reducer.cli.display import say
from reducer.cli.summary import show_privacy
from reducer.jobs.workaround.report import MODEL, PARTIAL_MODEL, ModelChange, SettingChange, Step, WorkaroundReport

_STYLES = {"passes": "bold green", "same failure": "bold red"}
_MOST_NODES, _SPARE_ROWS = 20, 5
_CAST_PAIRS = (
    "A converter may put Casts to fp16 and back between two of these nodes, which undo the cure. After ONNX Runtime's, "
    "call remove_cascaded_cast_nodes() of onnxruntime.transformers.onnx_model.OnnxModel."
)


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
    if "precision" in found:
        _show_precision(console, found, folder)
        return
    model, setting, joint = found["model"], found["setting"], "Or change"
    if together := found.get("together"):
        model, setting, joint = together["model"], together["setting"], "And change"
    if model:
        say(console, "Change the model", f"{folder / MODEL}{'' if together else _speed(model, found)}", "bold green")
        _show_steps(console, model.get("steps") or [Step(change=model["change"], nodes=model["nodes"])])
    if setting:
        label = f"{joint if model else 'Change'} a setting"
        say(console, label, setting["runtime"] + _speed(setting, found), "bold green")
        for line in setting["code"]:
            say(console, "", f"  {line}")
    compared = (
        "its outputs match the original's on the reference"
        if found["compared"]
        else "no reference could check its outputs"
    )
    if model or setting:
        joined = "and" if found["compared"] else "but"
        say(console, "Verified", f"on the whole model: the failure is gone, {joined} {compared}.")
        return
    if found["tried"]:
        say(console, "No workaround", "none of these made the whole model work:", "bold red")
    else:
        say(console, "No workaround", "no change of the model or of a setting fits this failure", "bold red")
    for entry in found["tried"]:
        say(console, "", f"  {entry['change']}: {entry['outcome'][:160]}")
    if partial := found.get("partial"):
        say(console, "Partly changed", f"{folder / PARTIAL_MODEL} does NOT work yet; {compared}.", "bold yellow")
        _show_steps(console, partial["steps"])
        say(console, "It still fails", partial["failure"], "bold red")
    if blockers := found.get("blockers"):
        say(console, "Not rewritten", plural(sum(blocker["count"] for blocker in blockers), "node"), "bold red")
        for blocker in blockers:
            say(console, "", f"  {blocker['count']:>5,} {blocker['op']}: {blocker['message'][:200]}")


def _show_precision(console: Console, report: WorkaroundReport, folder: Path) -> None:
    from reducer.jobs.workaround.precision import wording

    found, together = report["precision"], report.get("together")
    say(console, "Keep precise", wording.headline(found), "bold green")
    rows = wording.table(found, _SPARE_ROWS)
    shown = [wording.HEAD, *rows[:_MOST_NODES]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    used = [at for at in range(len(widths)) if any(row[at] for row in rows)]
    for row in shown:
        say(console, "", "  " + "  ".join(row[at].ljust(widths[at]) for at in used).rstrip())
    if len(rows) > _MOST_NODES:
        say(console, "", "  ...   report.html and workaround.json list the rest")
    for label, text in wording.facts(report):
        say(console, label, text)
    if report["model"] or together:
        say(console, "Change the model", str(folder / MODEL), "bold green")
    if setting := together["setting"] if together else report["setting"]:
        say(console, f"{'And change' if together else 'Change'} a setting", setting["runtime"], "bold green")
        for line in setting["code"]:
            say(console, "", f"  {line}")
    if (converter := found["converter"]) and converter["names"]:
        say(console, "Or convert again with", f"{converter['argument']}={converter['names']}", "bold green")
        if converter["unnamed"]:
            say(console, "", f"  That lacks {plural(converter['unnamed'], 'node')} with no name; name them first.")
        if converter["neighbours"]:
            say(console, "", f"  {_CAST_PAIRS}")
    say(console, "Plots", f"{folder / 'report.html'}, which holds your model's names")


def _show_steps(console: Console, steps: Sequence[Step]) -> None:
    for step in steps:
        nodes, change = step["nodes"], step["change"]
        say(console, "", f"  For each of these nodes, {change}:" if nodes else f"  The repair: {change}.")
        if len(nodes) > _MOST_NODES:
            counts = Counter(node.split()[0] for node in nodes).most_common()
            nodes = [*(f"{count:,} {op}" for op, count in counts), "workaround.json names them"]
        for node in nodes:
            say(console, "", f"    {node}")


def _speed(change: ModelChange | SettingChange, found: WorkaroundReport) -> str:
    after, before = change["seconds"], found["original_seconds"]
    if after is None:
        return " (run time not measured)"
    return f" (runs in {1000 * after:.3g} ms" + (
        f", {after / before - 1:+.0%} against the original)" if before else ")"
    )
