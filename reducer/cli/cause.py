"""Whose fault it is, and what to do next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from reducer.base.units import plural
from reducer.bundle.report import BlockerRecord, Cause
from reducer.cli.display import say
from reducer.judge.evidence import CauseKind

_MOST_OUTPUTS = 4
_WORKAROUND = "the same command, with `workaround` before the model{dropped},"
_NEXT = {
    CauseKind.BUG: f"{_WORKAROUND} looks for a way to ship today",
    CauseKind.UNSUPPORTED: f"{_WORKAROUND} looks for a way round",
    CauseKind.INVALID_MODEL: f"{_WORKAROUND} tries to repair it; the fault is that of the tool that wrote the model",
    CauseKind.MODEL_CODE: "change that line, and run this again",
    CauseKind.BAD_INPUT: "correct the input, and run this again",
    CauseKind.OVERFLOW: f"{_WORKAROUND} finds the nodes to keep wide",
    CauseKind.ROUNDING: f"{_WORKAROUND} finds the nodes to keep precise; or accept it with --atol, --rtol or --metric",
    CauseKind.RESOURCES: f"{_WORKAROUND} looks for a setting that works",
}


def show_cause(
    console: Console, cause: Cause, in_original: Sequence[str] = (), advise: bool = True, until: bool = False
) -> None:
    """What was found in the user's own model comes before what was found in the repro."""
    say(console, "Cause", f"{cause['kind']}. {cause['summary']}", "bold magenta")
    for line in in_original:
        say(console, "", f"  {line[:500]}")
    if evidence := [line[:500] for line in cause["evidence"] if line not in in_original]:
        say(console, "In the repro" if in_original else "Evidence", "\n  ".join(evidence))
    if advise and cause["kind"] in _NEXT:
        say(console, "Next", _NEXT[cause["kind"]].format(dropped=" and without --until" if until else ""))


def show_checked(console: Console, outputs: Sequence[Mapping[str, Any]], unchecked: Sequence[str]) -> None:
    """Each output's error beside what was allowed. Of many, the first and those that come nearest to it."""
    shown = [*outputs[:1], *sorted(outputs[1:], key=lambda each: -each["error"] / (each["allowed"] or 1))][
        :_MOST_OUTPUTS
    ]
    width = max((len(each["name"]) for each in shown), default=0)
    if shown:
        say(console, "Errors", "relative to each output's size")
    for each in (each for each in outputs if each in shown):
        say(console, "", f"  {each['name']:<{width}}  {each['error']:<8.2g} of {each['allowed']:.2g} allowed")
    if len(outputs) > len(shown):
        say(
            console,
            "",
            f"  {plural(len(outputs) - len(shown), 'more output')}, all further within their limits; --json lists them",
        )
    for line in unchecked:
        say(console, "Not checked", line, "bold yellow")


def show_blockers(console: Console, blockers: Sequence[BlockerRecord], complete: bool, is_export: bool = False) -> None:
    if not blockers:
        return
    count = plural(sum(blocker["count"] for blocker in blockers), "call" if is_export else "node")
    say(console, "Not exported" if is_export else "Refused", count, "bold red")
    for blocker in blockers:
        reasons = "\n          ".join(line[:200] for line in blocker["message"].splitlines())
        say(console, "", f"  {blocker['count']:>5,} {blocker['op']}: {reasons}")
    rest = f"  Without them the rest {'is exported' if is_export else 'builds'}."
    say(console, "", rest if complete else "  More may lie behind these.")
