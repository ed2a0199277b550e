"""Export in another way, until the model is faithful and runs."""

from __future__ import annotations

import contextlib
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.bundle import causes
from reducer.bundle.workspace import Workspace
from reducer.exports.diagnosis import Fault
from reducer.exports.examination import Examination
from reducer.exports.program import program_of, values_of
from reducer.exports.source import is_export_bundle
from reducer.jobs.check import check_model
from reducer.jobs.workaround.report import MODEL, Attempt, Found, ModelChange, Proof, Step, WorkaroundReport
from reducer.jobs.workaround.writing import write
from reducer.judge.evidence import Reason
from reducer.sandbox.worker.exports import Alternative, Question
from reducer.session.session import Session
from reducer.tracing import tools

_OF_ANY_EXPORT = (Reason.KEEPS_STATE, Reason.DROPS_AT_RANDOM)


def export_otherwise(folder: Path, examination: Examination, fault: Fault) -> WorkaroundReport:
    """Each way is tried on the repro first, where it costs little."""
    session, repro = examination.session, fault.repro.case if fault.repro else None
    report = WorkaroundReport(model=None, setting=None, tried=[], compared=False, original_seconds=None)
    report["cause"], found = causes.record(fault.answer), None
    about = (values_of(repro), Question(program=program_of(repro))) if repro else (None, None)
    asked = examination.worker.ask("alternatives", *about)
    for way in asked.answer.get("alternatives", []) if fault.answer.reason not in _OF_ANY_EXPORT else ():
        if session.settings.out_of_time:
            report["out_of_time"] = True
            break
        session.progress.begin(f"trying a change: {way['words']}")
        outcome, changed = _on_repro(fault, way), None
        if not outcome:
            outcome, changed = _on_whole(session, examination, way)
        report["tried"].append(Attempt(change=way["words"], outcome=outcome or "passes"))
        if changed and not outcome:
            found, steps = changed.fed(changed.samples.example), [Step(change=way["words"], nodes=[])]
            report["model"] = ModelChange(change=way["words"], nodes=[], extra_outputs=[], seconds=None, steps=steps)
            report["script"], report["compared"], report["proof"] = way["code"], True, _proof(changed)
            break
    with Workspace(folder) as workspace:
        if (
            not is_export_bundle(folder) or (folder / MODEL).exists()
        ):  # A repro stays, and an earlier answer is set aside.
            workspace.claim(f"export {found and found.key}", session.progress.note)
        return write(folder, Found(report, found))


def _on_repro(fault: Fault, way: Alternative) -> str:
    """Why it does not help. The repro's inputs have names of their own."""
    if not (fault.recording and fault.repro):
        return ""
    changes = {key: value for key, value in way["changes"].items() if not key.startswith(("dynamic_", "input_"))}
    trial = fault.recording.subject.with_options(changes).trial(fault.repro.case)
    return f"on the repro: {trial.failure.message}" if trial.failure else ""


def _on_whole(session: Session, examination: Examination, way: Alternative) -> tuple[str, Examination | None]:
    try:
        changed = examination.changed(way["changes"])
        if changed.miss and changed.miss.trial.failure:
            return changed.miss.trial.failure.message, None
        if not changed.passed:
            return "no reference runs the model", None
        later = check_model(Path(changed.path), changed.later_settings(), session.executor, session.progress)
    except ReducerError as error:
        return str(error), None
    return later.summary if later.failure else "", changed


def _proof(changed: Examination) -> Proof:
    samples, objection = [sample for sample, _ in changed.passed], ""
    given, sizes = sum(each.is_given for each in samples), sum(each.is_resized for each in samples)
    case, inputs = changed.fed(samples[0]), changed.later_settings().input_sources
    with contextlib.suppress(ReducerError):
        objection = tools.objection(changed.session.executor, case)[:300]
    return Proof(
        given=given,
        fresh=len(samples) - given - sizes,
        sizes=sizes,
        on_runtime=len(inputs),
        has_inputs=bool(case.feeds),
        objection=objection,
    )
