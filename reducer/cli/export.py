"""The commands, for a PyTorch export script and for the bundle that one has given."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from reducer.base.errors import FailsOtherwise, ReducerError
from reducer.base.progress import Progress
from reducer.bundle import causes
from reducer.cli.cause import show_blockers, show_cause, show_next
from reducer.cli.display import say
from reducer.cli.workaround import show_workaround
from reducer.exports import worker
from reducer.jobs.check import Checked
from reducer.jobs.workaround.report import works
from reducer.sandbox.system import command_text
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.exports.diagnosis import Fault
    from reducer.exports.examination import Examination
    from reducer.jobs.export.bundle import ExportReport

Ending = tuple[int, Mapping[str, Any]]


def reducing(console: Console, folder: Path, script: Path, workaround: str) -> Callable[[Examination, Fault], Ending]:
    def reduce(examination: Examination, fault: Fault) -> Ending:
        from reducer.bundle.report import read_private
        from reducer.jobs.export.repro import write_repro

        report = write_repro(folder, script, examination, fault)
        if repro := report["export"]:
            program = repro["script"][repro["script"].index("class Model") :].partition("\npath =")[0]
            say(console, "", "\n" + textwrap.indent(program.strip(), "  ") + "\n")
        _show_fault(console, fault)
        _show_bundle(console, report, folder)
        show_next(console, report["cause"], workaround)
        return 2 * report["withheld"], {**report, "output": str(folder), "private": read_private(folder)}

    return reduce


def working_around(console: Console, folder: Path) -> Callable[[Examination, Fault], Ending]:
    def work_around(examination: Examination, fault: Fault) -> Ending:
        from reducer.jobs.export.workaround import export_otherwise

        found = export_otherwise(folder, examination, fault)
        _show_fault(console, fault)
        show_workaround(console, found, folder)
        return int(not works(found)), found

    return work_around


def _show_fault(console: Console, fault: Fault) -> None:
    show_cause(console, causes.record(fault.answer))
    show_blockers(
        console,
        [causes.blocker_record(blocker, most=None) for blocker in fault.blockers],
        fault.has_all_blockers,
        is_export=True,
    )


def _show_bundle(console: Console, report: ExportReport, folder: Path) -> None:
    from reducer.jobs.export.bundle import TRACKERS

    if not (repro := report["export"]):
        if (folder / "inputs.npz").exists():
            say(console, "Wrote", f"{folder / 'inputs.npz'}, with the inputs that show it")
        say(console, "Nothing to file", "there is no repro that shows a fault of the exporter's")
        return
    left = ", ".join(f"{each['name']} ({each['elements']:,} elements)" for each in report["privacy"]["values"])
    said = f"The repro needs your values in {left}." if left else "None of your names, weights or inputs remain."
    say(console, "Privacy", said, "bold yellow" if left else "bold")
    say(console, "Wrote", f"{folder}; run it with: {command_text(['python', folder / 'repro.py'])}")
    if report["withheld"]:
        say(console, "onnx-reduce", "--scrub: no zip was written, as some of the original remains", "bold red")
    else:
        attach = f" and attach {folder / 'repro.zip'}" * ("inputs.npz" in repro["script"])
        say(console, "To file it", f"paste {folder / 'ISSUE.md'}{attach} at {TRACKERS[repro['owner']]}")


def replayed(path: Path, settings: Settings, progress: Progress) -> Checked:
    from reducer.bundle import describe
    from reducer.jobs.export.bundle import read_report
    from reducer.jobs.export.replay import replay
    from reducer.oracle.outcomes import Result

    trial, outcome = replay(path, worker.launch(settings.python), settings, progress)
    if outcome.result is Result.DIFFERENT:
        raise FailsOtherwise(f"the export still fails, but in another way: {outcome.detail}")
    if outcome.result is Result.UNKNOWN:
        raise ReducerError(outcome.detail)
    if not trial.failure:
        return Checked("the export of the repro matches its module")
    summary, cause = causes.symptom_of_export(trial.failure), read_report(path)["cause"]
    return Checked(summary, describe.plain_failure(trial.failure), cause, has_workaround=False)
