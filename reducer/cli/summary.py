"""What is printed when a command has finished."""

from __future__ import annotations

import shlex
import textwrap
from pathlib import Path
from typing import Any

from rich.console import Console

from reducer.cli.display import say
from reducer.doctor import Diagnosis
from reducer.units import format_bytes, plural


def show_reduction(console: Console, report: dict[str, Any], folder: Path) -> None:
    say(console, "", "\n" + textwrap.indent(report["graph"], "  ") + "\n")
    before, after = (_size(report[key]) for key in ("original", "reduced"))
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
    for finding in report["side_findings"]:
        say(console, "Also met", finding["signature"][:300], "bold yellow")
    say(console, "Wrote", f"{folder}; run it with: python {shlex.quote(str(folder / 'repro.py'))}")


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    width = max(len(health.runtime) for health in diagnosis.runtimes)
    for health in diagnosis.runtimes:
        state, style = ("works", "bold green") if health.works else ("no", "bold red")
        say(console, f"{health.runtime:<{width}} {state:>5}", health.detail, style)
    say(console, "Default runtime", diagnosis.default)
    for warning in diagnosis.warnings:
        say(console, "Warning", warning, "bold yellow")


def _size(size: dict[str, int]) -> str:
    return f"{plural(size['nodes'], 'node')} ({format_bytes(size['model_bytes'] + size['input_bytes'])})"
