"""`check`, a reduction and `workaround`, for an export. A faithful one goes on as an ONNX model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from reducer.base.errors import DoesNotFail, NothingCompared, ReducerError
from reducer.base.progress import Progress
from reducer.base.units import plural
from reducer.bundle import causes
from reducer.bundle.workspace import Workspace
from reducer.exports import worker
from reducer.exports.source import Source
from reducer.jobs.check import Checked, check_model
from reducer.sandbox.worker.exports import Raised
from reducer.session.resources import os_errors, scratch_executor
from reducer.session.runtimes import start_runtimes
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.exports.diagnosis import Fault
    from reducer.exports.examination import Examination

_Result = TypeVar("_Result")


def examinations(source: Source, settings: Settings, progress: Progress) -> Generator[Examination, None, None]:
    """The script waits in each export while the caller works on it."""
    with os_errors(), scratch_executor(settings.memory) as executor:
        torch = worker.Worker(executor, worker.launch(settings.python), settings, source)
        runtimes = start_runtimes(settings, executor)  # Before the slow imports, so that the two overlap.
        from reducer.exports.examination import Examination
        from reducer.jobs.export.replay import title
        from reducer.session.session import Session

        session, number = Session.open(settings, runtimes, executor, progress), 0
        progress.begin("running the script")
        while "export" in (found := torch.go_to(number)).answer:
            export = found.answer["export"]
            progress.exporting(export["name"], title(torch.versions, export["options"].get("dynamo", False)))
            if export["switched_to_eval"]:
                progress.note(
                    "the module is in training mode; TorchScript exports it in evaluation mode, as it is compared"
                )
            yield (examination := Examination(session, torch, found, found.reply.seconds))
            if examination.raised and examination.raised["type"].startswith("SIG"):
                return  # The script would end there.
            number += 1
            progress.begin("running the rest of the script")
        if not number:
            raise ReducerError(_never_exports(source, found.raised))
        if found.raised and not examination.raised:
            progress.note(f"after its export, the script stops with {_described(found.raised)}")


def _never_exports(source: Source, raised: Raised | None) -> str:
    if raised and isinstance(source, Path):
        advice = "\n  Its own arguments go after --, and its interpreter after --python."
        needs_advice = raised["type"] in ("SystemExit", "ModuleNotFoundError")
        return f"{source} stops before it exports, with {_described(raised)}{advice * needs_advice}"
    if raised:
        return f"the module cannot be exported in a worker: {_described(raised)}"
    return f"{source} ran to its end, and never called torch.onnx.export. Its own arguments go after --."


def _described(raised: Raised) -> str:
    return f"{raised['type']}: {raised['message']}" + f"\n  {raised['place']}" * bool(raised["place"])


def check_exports(source: Source, settings: Settings, progress: Progress) -> Iterator[tuple[str, Checked]]:
    """Each model that is exported, by its name."""
    with contextlib.closing(examinations(source, settings, progress)) as found:
        for examination in found:
            from reducer.exports.diagnosis import find_fault

            fault = find_fault(examination)
            yield examination.export["name"], checked(fault) if fault else _later_steps(examination)


def checked(fault: Fault) -> Checked:
    from reducer.bundle import describe

    failure = describe.plain_failure(fault.failure)
    blockers = [causes.blocker_record(blocker, most=None) for blocker in fault.blockers]
    summary = causes.symptom_of_export(fault.failure)
    return Checked(summary, failure, causes.record(fault.answer), blockers, fault.has_all_blockers)


def _later_steps(examination: Examination) -> Checked:
    from reducer.bundle import passes

    session, compared = examination.session, [trial.comparison for _, trial in examination.passed if trial.comparison]
    later = check_model(Path(examination.path), examination.later_settings(), session.executor, session.progress)
    if later.failure:
        return later
    if not any(each.errors for each in compared):
        raise NothingCompared("the model runs, but none of its outputs could be compared with the module's")
    resized = sum(sample.is_resized for sample, _ in examination.passed)
    sizes = f", {resized} of them of other sizes" * bool(resized)
    unchecked = [*passes.omissions(compared[0].unchecked), *later.unchecked]
    if examination.rejects_sizes and not resized:
        unchecked.append("No other size was compared, since the module itself rejects those that were tried.")
    if examination.orders_ties:
        unchecked.append(
            "The model orders equal values in topk or sort otherwise than the module. PyTorch allows both."
        )
    if examination.is_cut_short:
        unchecked.append("More inputs were not tried, for want of time. Give those that matter with --inputs.")
    worst = {
        each.name: each
        for each in sorted((e for c in compared for e in c.errors), key=lambda e: e.error / (e.allowed or 1))
    }
    return replace(
        later,
        summary=f"the export matches the module on {plural(len(compared), 'input')}{sizes}, and {later.summary}",
        outputs=[asdict(worst[each.name]) for each in compared[0].errors],
        unchecked=list(dict.fromkeys(unchecked)),
    )


def on_first_failure(
    folder: Path,
    source: Source,
    settings: Settings,
    progress: Progress,
    of_export: Callable[[Examination, Fault], _Result],
    of_model: Callable[[Path, Settings], _Result],
) -> _Result:
    """Give the first model that fails to one of the two functions. The second raises `DoesNotFail` for a pass."""
    with os_errors(), Workspace(folder, [source, *settings.input_sources]):
        passed = None  # The folder is refused now, and not after the work.
    with contextlib.closing(examinations(source, settings, progress)) as found:
        for examination in found:
            from reducer.exports.diagnosis import find_fault

            if fault := find_fault(examination):
                progress.failing(causes.symptom_of_export(fault.failure))
                return of_export(examination, fault)
            try:
                return of_model(Path(examination.path), examination.later_settings())
            except DoesNotFail as error:
                passed = DoesNotFail(f"the export matches the module, and {error}", error.details)
    assert passed
    raise passed
