"""What is printed when a command has finished."""

from __future__ import annotations

import textwrap
from pathlib import Path

from rich.console import Console

from reducer.base.units import format_bytes, plural, shortened
from reducer.bundle import wording
from reducer.bundle.causes import adds_to_name
from reducer.bundle.report import PRIVATE, Private, Report, Rest, RestOutcome, read_private
from reducer.cli.cause import show_cause, show_next
from reducer.cli.display import is_verbose, say
from reducer.jobs.doctor import Checkup
from reducer.sandbox.system import command_text

_MOST_MAPPED, _FEW_MAPPED = 20, 3
_GITHUB_LIMIT = 25_000_000


def show_reduction(console: Console, report: Report, folder: Path, workaround: str) -> None:
    """`workaround` is the command that looks for one, if there is such a command."""
    private, failure = read_private(folder), report["failure"]
    before, after = wording.size(report["original"]), wording.size(report["reduced"])
    cost = f"in {report['seconds']:.1f} s and {plural(report['checks'], 'check')}"
    doubt = "" if report["minimal"] else " A smaller one may exist, since not every edit was tried."
    say(console, "Reduced", f"{before} to {after}, {cost}. See {folder / 'report.html'}.{doubt}", "bold green")
    say(console, "Still fails", shortened(" ".join((failure["message"] or failure["signature"]).split()), 600))
    show_cause(console, report["cause"], private["cause"])
    if is_verbose():
        _show_graphs(console, report)
    for label, text in wording.facts(report, with_references=is_verbose()):
        say(console, label, shortened(text, 600))
    _show_nodes(console, report, private, folder)
    _show_other_failures(console, private, folder)
    if "min_good" in private:
        say(console, "Nearest passing model", private["min_good"] or "none was found")
    show_privacy(console, report)
    _show_filing(console, report, folder)
    if workaround and private.get("has_workaround", True):
        show_next(console, report["cause"], workaround)


def _show_graphs(console: Console, report: Report) -> None:
    graphs = {"The repro": report["graph"], "Its original": report["pair"]["graph"] if "pair" in report else None}
    graphs["It comes out as"] = report["transform"]["graph"] if "transform" in report else None
    for label, graph in graphs.items():
        if graph:
            say(console, label, "\n" + textwrap.indent(graph, "  "))


def _show_nodes(console: Console, report: Report, private: Private, folder: Path) -> None:
    nodes = [node for node in private["nodes"] if node["outputs"] != node["original_outputs"] or "source" in node]
    say(console, "Operators", ", ".join(list(report["reduced"]["ops"])[:_MOST_MAPPED]))
    shown = nodes[: _MOST_MAPPED if is_verbose() else _FEW_MAPPED]
    for node in shown:
        was = node["original_name"] or f"that makes {', '.join(node['original_outputs'])}"
        source = f" ({node['source']})" if adds_to_name(node.get("source", ""), was) else ""
        say(console, "", f"  {node['op']} is your node {was}{source}")
    if len(shown) < len(nodes):
        say(console, "", f"  {folder / PRIVATE} names all {len(nodes)} nodes.")


def _show_other_failures(console: Console, private: Private, folder: Path) -> None:
    rest = private.get("rest")
    others = [each for each in private["side_findings"] if not rest or each["command"] != rest.get("command")]
    for finding in others if is_verbose() else ():
        say(console, "Also met", f"{shortened(finding['signature'], 300)}\n  {finding['command']}", "bold yellow")
    if others and not is_verbose():
        said = f"{plural(len(others), 'other failure')}, which may come only from the search's edits."
        say(console, "Also met", f"{said} See {folder / PRIVATE}.", "bold yellow")
    if rest:
        say(console, "Other failures", _rest(rest), "bold yellow" if rest["outcome"] is RestOutcome.FAILS else "bold")


def _rest(rest: Rest) -> str:
    without = f"With this failure's {plural(rest.get('nodes', 0), 'node')} cut out, your model"
    if rest["outcome"] is RestOutcome.PASSES:
        return f"None. {without} passes."
    if rest["outcome"] is RestOutcome.FAILS:
        failure = shortened(rest["signature"], 300)
        return f"{without} still fails: {failure}\n  To reduce that failure, run: {rest['command']}"
    if rest["outcome"] is RestOutcome.UNJUDGED:
        return f"{without} could not be judged: {shortened(rest['reason'], 300)}"
    return f"Another failure may hide behind this one. To look, run: {rest['command']}"


def _show_filing(console: Console, report: Report, folder: Path) -> None:
    if wording.not_for_upstream(report):
        script = command_text(["python", folder / "repro.py"])
        say(console, "Nothing to file", f"This is not the runtime's fault. To see the failure again, run: {script}")
    elif not report["withheld"]:
        size = (folder / "repro.zip").stat().st_size
        where = f" at {address}" if (address := wording.tracker(report)) else ""
        files = f"Paste {folder / 'ISSUE.md'} and attach {folder / 'repro.zip'} ({format_bytes(size)})"
        say(console, wording.sending(report), files + where)
        if size > _GITHUB_LIMIT:
            say(console, "Warning", "The zip is over GitHub's limit of 25 MB for an attachment.", "bold yellow")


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
