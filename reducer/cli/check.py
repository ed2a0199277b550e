"""`check`: a verdict on one model, a table for several, or the replay of a campaign's findings."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rich.console import Console

from reducer.base.errors import ReducerError
from reducer.base.failure import StepName
from reducer.base.progress import Progress
from reducer.base.units import plural
from reducer.bundle import generation
from reducer.cli import arguments as grammar
from reducer.cli.cause import show_blockers, show_cause, show_checked, show_next
from reducer.cli.display import Display, say
from reducer.exports.source import is_export, is_export_bundle
from reducer.jobs.check import Checked, check_model, models_at_once
from reducer.jobs.fuzz.replay import State, holds_findings, replay_findings
from reducer.sandbox.executor import Executor
from reducer.session.resources import os_errors, scratch_executor
from reducer.session.settings import Settings

Ending = tuple[int, Any]
_STATUSES = {"passes": 0, "fails": 1, "error": 2}
_STYLES = {"passes": "green", "fails": "bold red", "error": "bold yellow"}
_MOST_DETAIL = 160


def run(arguments: argparse.Namespace, console: Console) -> Ending:
    notes: list[str] = []
    settings = grammar.settings_of(arguments, notes.append)
    if arguments.more_models:
        return _several([arguments.model, *arguments.more_models], settings, console, notes)
    if holds_findings(arguments.model):
        return _findings(arguments.model, settings, console, notes)
    results = []
    with Display(console, notes) as display, os_errors(), scratch_executor(settings.memory) as executor:
        display.shows_generation = False
        for name, outcome in _outcomes(arguments.model, settings, executor, display):
            _show(console, outcome, grammar.workaround_command(arguments))
            results.append((name, outcome.to_json()))
    result = _worst(results)
    return _STATUSES[result["status"]], result


def _outcomes(model: Path, settings: Settings, executor: Executor, progress: Progress) -> Any:
    """A script has one for each model that it exports."""
    if is_export(model, settings):
        from reducer.jobs.export.job import check_exports

        return check_exports(model, settings, progress)
    if is_export_bundle(model):
        from reducer.cli.export import replayed

        return [(model.name, replayed(model, settings, progress))]
    return [(model.name, check_model(model, settings, executor, progress))]


def _worst(results: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Of a script's models, the first that fails speaks for all, and each is listed."""
    result = max((each for _, each in results), key=lambda each: _STATUSES[each["status"]])
    return {**result, "models": [{"name": name, **each} for name, each in results]} if results[1:] else result


def _show(console: Console, outcome: Checked, workaround: str) -> None:
    fails = outcome.failure is not None
    say(console, "Fails" if fails else "Passes", outcome.summary, "bold red" if fails else "bold green")
    said = "\n".join([outcome.summary, *(outcome.cause["evidence"][:2] if outcome.cause else ())])
    if outcome.failure and outcome.failure["difference"] and outcome.failure["message"] not in said:
        is_sample = outcome.is_reducible and outcome.generation and not outcome.generation["first_wrong_step"]
        say(console, "", f"  {'In one of the steps, ' if is_sample else ''}{outcome.failure['message']}")
    if outcome.cause:
        show_cause(console, outcome.cause)
    for label, text in generation.lines(outcome.generation) if outcome.generation else ():
        say(console, label, text)
    if not fails:
        unchecked = [line for line in outcome.unchecked if line not in outcome.summary]
        show_checked(console, outcome.outputs, unchecked, is_step=bool(outcome.generation))
    of_export = bool(outcome.cause and outcome.cause.get("step") is StepName.EXPORT)
    show_blockers(console, outcome.blockers, outcome.all_blockers, of_export)
    if outcome.cause and outcome.has_workaround:
        show_next(console, outcome.cause, workaround)


class _Row(Progress):
    """Among several models, each one's notes go to the JSON, and not between the rows."""

    def __init__(self, display: Display, name: str) -> None:
        self._display, self._name = display, name
        self.notes: list[str] = []

    def started(self, runtime: str) -> None:
        self._display.started(runtime)

    def begin(self, step: str) -> None:
        self._display.begin(f"{self._name}: {step}")

    def note(self, text: str) -> None:
        self.notes.append(text)


def _several(models: Sequence[Path], settings: Settings, console: Console, notes: Sequence[str]) -> Ending:
    """A model that cannot be checked gets its row too, and does not stop the others."""
    results: list[dict[str, Any]] = []
    width = max(len(str(model)) for model in (*models, "Model"))
    with (
        Display(console, notes, unit="model") as display,
        os_errors(),
        scratch_executor(settings.memory) as executor,
        contextlib.ExitStack() as stack,
    ):

        def examine(model: Path) -> dict[str, Any]:
            row = _Row(display, str(model))
            try:
                with os_errors():
                    if holds_findings(model):
                        raise ReducerError("this is a folder of findings; check it by itself")
                    found = _worst([(n, each.to_json()) for n, each in _outcomes(model, settings, executor, row)])
            except ReducerError as error:
                found = {"status": "error", "message": str(error), **error.details}
            return {"model": str(model), **found, "notes": row.notes}

        pool = ThreadPoolExecutor(models_at_once(settings, executor))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        for model, result in zip(models, pool.map(examine, models), strict=True):
            if not results:
                say(console, "", f"{'Model':<{width}}  Result  {'Cause':<13}  Detail")
            results.append(result)
            kind = (result.get("cause") or {}).get("kind", "")
            console.print(f"{model!s:<{width}}  ", end="")
            console.print(f"{result['status']:<6}  ", style=_STYLES[result["status"]], end="")
            say(console, "", f"{kind:<13}  {_detail(result)}")
            display.checked(len(results))
    counts = {status: sum(each["status"] == status for each in results) for status in _STATUSES}
    said = f"{counts['passes']} passed, {counts['fails']} failed" + f", {counts['error']} could not be checked" * bool(
        counts["error"]
    )
    say(console, "Checked", f"{plural(len(results), 'model')}: {said}.")
    if failing := next((each["model"] for each in results if each["status"] == "fails"), None):
        say(console, "Next", f"To see the evidence, check one model alone, such as {failing}.")
    return max(_STATUSES[each["status"]] for each in results), results


def _detail(result: Mapping[str, Any]) -> str:
    if result["status"] == "passes" and (outputs := result["outputs"]):
        first, gaps = outputs[0], len(result["unchecked"])
        text = f"'{first['name']}' is off by {first['error']:.2g}, and over {first['allowed']:.2g} would fail"
        return text + f"; {plural(gaps, 'thing')} not checked, which --json lists" * bool(gaps)
    failure = result.get("failure") or {}
    text = " ".join((failure["message"] if failure.get("difference") else result["message"]).split())
    return text if result["status"] == "error" or len(text) <= _MOST_DETAIL else f"{text[:_MOST_DETAIL]} ..."


def _findings(folder: Path, settings: Settings, console: Console, notes: Sequence[str]) -> Ending:
    with Display(console, notes, unit="finding") as display:
        found = replay_findings(folder, settings, display)
    styles = {State.FIXED: "bold green", State.UNKNOWN: "bold yellow"}
    for each in found:
        said = each["title"] if each["status"] in (State.FAILS, State.FIXED) else each["message"]
        say(console, each["status"].capitalize(), f"{each['folder']}: {said}", styles.get(each["status"], "bold red"))
    counts = {state: sum(each["status"] is state for each in found) for state in State}
    say(console, "Replayed", f"{plural(len(found), 'finding')}: {', '.join(f'{n} {s}' for s, n in counts.items())}")
    status = 1 if counts[State.FAILS] or counts[State.CHANGED] else 2 if counts[State.UNKNOWN] else 0
    return status, {"status": ("passes", "fails", "unknown")[status], "counts": counts, "findings": found}
