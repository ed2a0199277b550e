"""Whose fault it is, and what to do next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from reducer.base.units import plural, shortened
from reducer.bundle.report import BlockerRecord, Cause
from reducer.cli.display import is_verbose, say
from reducer.judge.evidence import CauseKind

_MOST_OUTPUTS, _MOST_EVIDENCE = 4, 5
_TO_DO = {
    CauseKind.MODEL_CODE: "Change that line, and run this command again.",
    CauseKind.BAD_INPUT: "Correct the input, and run this command again.",
}
_WORKAROUND_FINDS = {
    CauseKind.BUG: "To find a way to ship today",
    CauseKind.UNSUPPORTED: "To find a way round",
    CauseKind.INVALID_MODEL: "To repair the model",
    CauseKind.OVERFLOW: "To find a way round the overflow",
    CauseKind.ROUNDING: "If the loss is acceptable, allow it with --metric. To keep the fewest nodes precise",
    CauseKind.RESOURCES: "To find a setting that works",
}


def show_cause(console: Console, cause: Cause, in_original: Sequence[str] = ()) -> None:
    """Evidence from the user's own model is shown in place of that from the repro, and with -v before it."""
    say(console, "Cause", f"{cause['kind']}. {cause['summary']}", "bold magenta")
    evidence = in_original or cause["evidence"]
    shown = evidence if is_verbose() or len(evidence) <= _MOST_EVIDENCE + 1 else evidence[:_MOST_EVIDENCE]
    for line in shown:
        say(console, "", f"  {shortened(line, 500)}")
    if len(shown) < len(evidence):
        say(console, "", f"  Add -v to see {len(evidence) - len(shown)} more findings.")
    if is_verbose() and (of_repro := [shortened(line, 500) for line in cause["evidence"] if line not in evidence]):
        say(console, "In the repro", "\n  ".join(of_repro))


def show_next(console: Console, cause: Cause, workaround: str) -> None:
    """`workaround` is the command that looks for one."""
    if cause["kind"] in _TO_DO:
        say(console, "Next", _TO_DO[cause["kind"]], "bold cyan")
    elif cause["kind"] in _WORKAROUND_FINDS:
        say(console, "Next", f"{_WORKAROUND_FINDS[cause['kind']]}, run: {workaround}", "bold cyan")


def show_checked(
    console: Console, outputs: Sequence[Mapping[str, Any]], unchecked: Sequence[str], is_step: bool
) -> None:
    """Each output's error beside what was allowed. Of many, the first and those that come nearest to it."""
    shown = [*outputs[:1], *sorted(outputs[1:], key=lambda each: -each["error"] / (each["allowed"] or 1))][
        :_MOST_OUTPUTS
    ]
    width = max((len(each["name"]) for each in shown), default=0)
    if shown:
        where = " within a single step" * is_step
        say(console, "Differences", f"each output's error{where}, as a share of its size")
    for each in (each for each in outputs if each in shown):
        say(console, "", f"  {each['name']:<{width}}  {each['error']:<8.2g} (over {each['allowed']:.2g} would fail)")
    if len(outputs) > len(shown):
        say(
            console,
            "",
            f"  --json also lists {plural(len(outputs) - len(shown), 'output')} with more room to spare.",
        )
    for line in unchecked:
        say(console, "Not checked", line, "bold yellow")


def show_blockers(console: Console, blockers: Sequence[BlockerRecord], complete: bool, is_export: bool = False) -> None:
    if not blockers:
        return
    count = plural(sum(blocker["count"] for blocker in blockers), "call" if is_export else "node")
    say(console, "Not exported" if is_export else "Refused", count, "bold red")
    for blocker in blockers:
        reasons = "\n          ".join(shortened(line, 200) for line in blocker["message"].splitlines())
        say(console, "", f"  {blocker['count']:>5,} {blocker['op']}: {reasons}")
    rest = f"  Without them the rest {'is exported' if is_export else 'builds'}."
    say(console, "", rest if complete else "  More refusals may show once these are gone.")
