"""`onnx-reduce`: dispatch, and turn outcomes into exit statuses."""

from __future__ import annotations

import argparse
import json
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console

from reducer import jobs
from reducer.cli import arguments as grammar
from reducer.cli import polygraphy
from reducer.cli.display import Display, make_console, say
from reducer.cli.summary import show_diagnosis, show_reduction
from reducer.doctor import diagnose
from reducer.errors import DoesNotFail, ReducerError
from reducer.lineup import installed
from reducer.report.files import read_private
from reducer.sandbox.spec import Spec
from reducer.settings import Settings

Ending = tuple[int, dict[str, Any]]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = grammar.parse(sys.argv[1:] if argv is None else argv)
    console = make_console(stderr=arguments.json)
    command = {"reduce": _reduce, "check": _check, "demo": _demo, "doctor": _doctor}[arguments.command]
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in previous.items():
        if number != signal.SIGHUP or handler != signal.SIG_IGN:  # nohup keeps its meaning.
            signal.signal(number, _interrupt)
    try:
        status, result = command(arguments, console)
    except DoesNotFail as passed:
        say(console, "Nothing to reduce", str(passed))
        status, result = 3, {"status": "passes", "message": str(passed)}
    except ReducerError as error:
        say(make_console(stderr=True), "onnx-reduce", str(error), "bold red")
        status, result = 2, {"status": "error", "message": str(error)}
    except KeyboardInterrupt as interrupt:
        say(console, "Interrupted", str(interrupt) or "nothing was written", "bold yellow")
        status, result = 130, {"status": "interrupted", "message": str(interrupt)}
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if arguments.json:
        print(json.dumps(result, indent=2))
    return status


def _interrupt(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # A second one ends the program at once, which the journal survives.
    raise KeyboardInterrupt


def _reduce(arguments: argparse.Namespace, console: Console) -> Ending:
    notes: list[str] = []
    settings = grammar.settings_of(arguments, notes.append)
    output = arguments.output or Path(f"{arguments.model.stem}-repro")
    folder = polygraphy.folder_for(output)
    ending = _run(arguments.model, folder, settings, console, notes)
    polygraphy.copy_result(folder, output)
    return ending


def _run(model: Path, folder: Path, settings: Settings, console: Console, notes: Sequence[str] = ()) -> Ending:
    with Display(console, notes) as display:
        try:
            report = jobs.reduce_into(folder, model, settings, display)
        except KeyboardInterrupt:
            if display.has_result and (folder / "model.onnx").exists():
                raise KeyboardInterrupt(f"the best result so far is in {folder}; the same command resumes") from None
            raise
    show_reduction(console, report, folder)
    if report["withheld"]:
        say(
            make_console(stderr=True),
            "onnx-reduce",
            "--scrub: no zip was written, as some of the original remains",
            "bold red",
        )
    return 2 if report["withheld"] else 0, {**report, "output": str(folder), "private": read_private(folder)}


def _check(arguments: argparse.Namespace, console: Console) -> Ending:
    notes: list[str] = []
    settings = grammar.settings_of(arguments, notes.append)
    with Display(console, notes) as display:
        outcome = jobs.check(arguments.model, settings, display)
    say(console, "Fails" if outcome.fails else "Passes", outcome.summary, "bold red" if outcome.fails else "bold green")
    if outcome.failure and outcome.failure["difference"]:
        say(console, "", f"  {outcome.failure['message']}")
    status = "fails" if outcome.fails else "passes"
    return int(outcome.fails), {"status": status, "message": outcome.summary, "failure": outcome.failure}


def _demo(arguments: argparse.Namespace, console: Console) -> Ending:
    from reducer.demo import DEMOS

    with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as folder:
        for demo in (demo for demo in DEMOS if installed(Spec(demo.runtime))):
            model = Path(folder, "demo.onnx")
            demo.write(model)
            try:
                settings = Settings(runtime=demo.runtime, against=demo.against)
                ending = _run(model, arguments.output or Path("demo-repro"), settings, console)
            except DoesNotFail:
                say(console, "Note", f"this release of {demo.runtime} has fixed the demo's bug; trying another")
            else:
                say(console, "About this demo", demo.story)
                return ending
    raise ReducerError("no demo fails on this machine")


def _doctor(arguments: argparse.Namespace, console: Console) -> Ending:
    diagnosis = diagnose(arguments.runtime)
    show_diagnosis(console, diagnosis)
    return 0 if any(health.works for health in diagnosis.runtimes) else 2, asdict(diagnosis)
