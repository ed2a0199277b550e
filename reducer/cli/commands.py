"""One function for each command. Each returns the exit status, and what `--json` prints."""

from __future__ import annotations

import argparse
import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.units import plural
from reducer.bundle.report import REPORT, Report, parse_report, read_private
from reducer.cli import arguments as grammar
from reducer.cli import export, polygraphy
from reducer.cli.cause import show_cause
from reducer.cli.diagnosis import show_table
from reducer.cli.display import Display, make_console, say
from reducer.cli.summary import show_checkup, show_privacy, show_reduction
from reducer.cli.workaround import show_workaround
from reducer.exports.source import is_export, is_export_bundle
from reducer.jobs.doctor import diagnose
from reducer.jobs.export.job import on_first_failure
from reducer.jobs.reduce.job import reduce_into
from reducer.jobs.workaround.job import work_around
from reducer.jobs.workaround.report import PARTS, model_file, works
from reducer.session.settings import Settings

Ending = tuple[int, Any]


def reduce(arguments: argparse.Namespace, console: Console) -> Ending:
    notes: list[str] = []
    settings = grammar.settings_of(arguments, notes.append)
    output = arguments.output or Path(f"{arguments.model.stem}-repro")
    folder = polygraphy.folder_for(output)
    next_command = grammar.workaround_command(arguments)
    if is_export(script := arguments.model, settings):
        with Display(console, notes) as display:
            of_export = export.reducing(console, folder, script, next_command)
            of_model = partial(_reduced, console, folder, next_command, display)
            return on_first_failure(folder, script, settings, display, of_export, of_model)
    ending = _run(arguments.model, folder, settings, console, notes, next_command)
    polygraphy.copy_result(folder, output)
    return ending


def _run(
    model: Path, folder: Path, settings: Settings, console: Console, notes: Sequence[str] = (), next_command: str = ""
) -> Ending:
    with _reducing(console, notes, folder) as display:
        return _reduced(console, folder, next_command, display, model, settings)


def _reduced(
    console: Console, folder: Path, next_command: str, display: Display, model: Path, settings: Settings
) -> Ending:
    report = reduce_into(folder, model, settings, display)
    show_reduction(console, report, folder, next_command)
    return _unless_withheld(0, report), {**report, "output": str(folder), "private": read_private(folder)}


def _unless_withheld(status: int, report: Report) -> int:
    if not report["withheld"]:
        return status
    message = "--scrub: no zip was written, as some of the original remains"
    say(make_console(stderr=True), "onnx-reduce", message, "bold red")
    return 2


@contextlib.contextmanager
def _reducing(console: Console, notes: Sequence[str], folder: Path, mends: bool = False) -> Iterator[Display]:
    started = time.time()
    with Display(console, notes) as display:
        try:
            yield display
        except KeyboardInterrupt:
            has_repro = display.has_result and (folder / "model.onnx").exists()
            if _is_new(folder / "workaround.json", started) or (has_repro and not mends):
                raise KeyboardInterrupt(f"the best result so far is in {folder}; the same command resumes") from None
            if has_repro:
                said = f"there is no workaround yet. The same command goes on from the repro in {folder}"
                raise KeyboardInterrupt(said) from None
            raise


def _is_new(path: Path, since: float) -> bool:
    return path.exists() and path.stat().st_mtime >= since


def demo(arguments: argparse.Namespace, console: Console) -> Ending:
    from reducer.jobs.demo import demos, write_demo

    with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as folder:
        for runtime, demo in demos():
            model = Path(folder, "demo.onnx")
            write_demo(demo, model)
            try:
                settings = Settings(runtime=runtime.name, against=demo.against)
                ending = _run(model, arguments.output or Path("demo-repro"), settings, console)
            except DoesNotFail:
                say(console, "Note", f"this release of {runtime} has fixed the demo's bug; trying another")
            else:
                say(console, "About this demo", demo.story)
                return ending
    raise ReducerError("no demo fails on this machine")


def doctor(arguments: argparse.Namespace, console: Console) -> Ending:
    checkup = diagnose(arguments.runtime)
    show_checkup(console, checkup)
    return 0 if any(health.works for health in checkup.runtimes) else 2, asdict(checkup)


def explain(arguments: argparse.Namespace, console: Console) -> Ending:
    from reducer.jobs.explain.job import explain_bundle

    if is_export_bundle(arguments.model):
        raise ReducerError("explain varies an ONNX model, and this is the repro of an export; `versions` takes it")
    with Display(console) as display:
        found = explain_bundle(arguments.model, grammar.settings_of(arguments, display.note), display)
    show_table(console, found, arguments.model)
    return 0, found


def versions(arguments: argparse.Namespace, console: Console) -> Ending:
    from reducer.jobs.export.replay import bisect_export
    from reducer.jobs.versions.job import bisect_bundle

    with Display(console) as display:
        found = (bisect_export if is_export_bundle(arguments.model) else bisect_bundle)(
            arguments.model,
            grammar.settings_of(arguments, display.note),
            arguments.releases,
            arguments.interpreters,
            display,
        )
    show_table(console, found, arguments.model)
    return 0, found


def workaround(arguments: argparse.Namespace, console: Console) -> Ending:
    notes: list[str] = []
    settings = grammar.settings_of(arguments, notes.append)
    folder = arguments.output or Path(f"{arguments.model.stem}-repro")
    with _reducing(console, notes, folder, mends=True) as display:
        of_model = partial(_worked_around, console, folder, display)
        if not is_export(script := arguments.model, settings):
            return of_model(arguments.model, settings)
        return on_first_failure(folder, script, settings, display, export.working_around(console, folder), of_model)


def _worked_around(console: Console, folder: Path, display: Display, model: Path, settings: Settings) -> Ending:
    found = work_around(folder, model, settings, display)
    path = folder / REPORT
    report = parse_report(path.read_bytes(), str(path)) if path.exists() else None
    if report is None or "cause" not in report:  # Precision was mended, and no reduction has been finished.
        cause = found.get("cause") or found["precision"]["cause"]
        show_cause(console, cause)
        show_workaround(console, found, folder)
        return 0, {**found, "cause": cause, "privacy": None, "withheld": False}
    show_cause(console, report["cause"], read_private(folder)["cause"])
    show_workaround(console, found, folder)
    show_privacy(console, report)
    if name := PARTS if "parts" in found else model_file(found):
        say(console, "", f"  This concerns the repro only. Your whole model, in {folder / name}, never enters the zip.")
    status = _unless_withheld(0 if works(found) else 1, report)
    return status, {**found, "cause": report["cause"], "privacy": report["privacy"], "withheld": report["withheld"]}


def fuzz(arguments: argparse.Namespace, console: Console) -> Ending:
    from reducer.jobs.fuzz import campaign

    folder, plan = (
        arguments.output or Path("findings"),
        campaign.Plan(arguments.ops, arguments.source, arguments.known, arguments.models),
    )
    with Display(console, unit="model") as display:
        try:
            index = campaign.fuzz(folder, grammar.settings_of(arguments, display.note), plan, display)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"the findings so far are in {folder}; the same command resumes") from None
    say(console, "Ran", index.summary)
    lists = {"not reduced in time": index.unreduced, "disputed": index.disputed, "unsupported": index.limits}
    if others := [f"{len(notes)} {what}" for what, notes in lists.items() if notes]:
        say(console, "Listed apart", ", ".join(others))
    say(console, "Found", f"{plural(len(index.findings), 'distinct bug')}; see {folder / 'index.html'}", "bold green")
    return int(bool(index.findings)), index.to_json()
