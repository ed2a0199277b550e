"""What is printed when a command has finished."""

from __future__ import annotations

import textwrap
from pathlib import Path

from rich.console import Console

from reducer.base.units import format_bytes, plural
from reducer.bundle import wording
from reducer.bundle.report import PRIVATE, Report, Rest, RestOutcome, read_private
from reducer.cli.cause import show_cause
from reducer.cli.display import say
from reducer.jobs.doctor import Checkup
from reducer.sandbox.system import command_text

_MOST_MAPPED = 20
_GITHUB_LIMIT = 25_000_000


def show_reduction(console: Console, report: Report, folder: Path) -> None:
    say(console, "", "\n" + textwrap.indent(report["graph"], "  ") + "\n")
    if "transform" in report and (output := report["transform"]["graph"]):
        say(console, "", "It comes out as:\n\n" + textwrap.indent(output, "  ") + "\n")
    if "pair" in report:
        say(console, "Its original", "")
        say(console, "", "\n" + textwrap.indent(report["pair"]["graph"], "  ") + "\n")
    private = read_private(folder)
    show_cause(console, report["cause"], private["cause"], advise=private.get("has_workaround", True))
    before, after = wording.size(report["original"]), wording.size(report["reduced"])
    say(
        console,
        "Reduced",
        f"{before} to {after}, in {report['seconds']:.1f} s and {plural(report['checks'], 'check')}",
        "bold green",
    )
    failure = report["failure"]
    say(console, "Still fails", " ".join((failure["message"] or failure["signature"]).split())[:600])
    rate = report["rate"]
    often = f" It failed in {rate['failed']} of {plural(rate['runs'], 'run')}." if rate else ""
    claim = (
        "No single edit makes it smaller."
        if report["minimal"]
        else "A smaller one may exist: not every edit was judged."
    )
    say(console, "Verified", f"in a new process.{often} {claim}")
    for label, text in wording.facts(report):
        say(console, label, text[:600])
    nodes = [node for node in private["nodes"] if node["outputs"] != node["original_outputs"] or "source" in node]
    if nodes:
        say(console, "In your model", f"(all of it is in {folder / PRIVATE}, which is not in the zip)")
    for node in nodes[:_MOST_MAPPED]:
        was = node["original_name"] or f"the one that makes {', '.join(node['original_outputs'])}"
        say(console, "", f"  {', '.join(node['outputs'])} = {node['op']}  is  {was}")
        if "source" in node:
            say(console, "", f"      {node['source']}")
    rest = private.get("rest")
    for finding in (each for each in private["side_findings"] if not rest or each["command"] != rest.get("command")):
        say(console, "Also met", f"{finding['signature'][:300]}\n  {finding['command']}", "bold yellow")
    if rest:
        _show_rest(console, rest)
    if "min_good" in private:
        say(console, "Nearest passing model", private["min_good"] or "none was found")
    show_privacy(console, report)
    say(console, "Wrote", f"{folder}; run it with: {command_text(['python', folder / 'repro.py'])}")
    if wording.not_for_upstream(report):
        say(console, "Nothing to file", "this is not the runtime's fault")
    elif not report["withheld"]:
        size = (folder / "repro.zip").stat().st_size
        where = f" at {address}" if (address := wording.tracker(report)) else ""
        say(
            console,
            wording.sending(report),
            f"paste {folder / 'ISSUE.md'} and attach {folder / 'repro.zip'} ({format_bytes(size)}){where}",
        )
        if size > _GITHUB_LIMIT:
            say(console, "Warning", "the zip is over GitHub's limit of 25 MB for an attachment", "bold yellow")


def _show_rest(console: Console, rest: Rest) -> None:
    without = f"without the repro's nodes and their like ({plural(rest.get('nodes', 0), 'node')}), your model"
    if rest["outcome"] is RestOutcome.PASSES:
        say(console, "The rest", f"{without} passes")
    elif rest["outcome"] is RestOutcome.FAILS:
        say(
            console, "The rest", f"{without} still fails: {rest['signature'][:300]}\n  {rest['command']}", "bold yellow"
        )
    elif rest["outcome"] is RestOutcome.UNJUDGED:
        say(console, "The rest", f"{without} gives no verdict: {rest['reason'][:300]}")
    else:
        say(console, "The rest", f"was not run. To look for another failure behind this one:\n  {rest['command']}")


def show_privacy(console: Console, report: Report) -> None:
    left = report["privacy"]
    clean = not (left["values"] or left["names"] or left["metadata"] or left.get("found"))
    say(console, "Privacy", wording.remaining(report), "bold" if clean else "bold yellow")


def show_checkup(console: Console, checkup: Checkup) -> None:
    width = max(len(health.runtime) for health in checkup.runtimes)
    for health in checkup.runtimes:
        state, style = ("works", "bold green") if health.works else ("no", "bold red")
        say(console, f"{health.runtime:<{width}} {state:>5}", health.detail, style)
    say(console, "Default runtime", checkup.default)
    for warning in checkup.warnings:
        say(console, "Warning", warning, "bold yellow")
