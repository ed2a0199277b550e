"""Make the smallest program that shows an export's fault, and see that its script shows it alone."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto

from reducer.bundle import causes
from reducer.bundle.privacy.own_code import OwnCode
from reducer.bundle.privacy.scrub import Scrubber
from reducer.bundle.report import TOOL, Privacy, Private, RemainingValue, Status
from reducer.edits.values import original_slots
from reducer.exports.diagnosis import Fault, of_repro
from reducer.exports.examination import Examination
from reducer.exports.program import is_users_own, program_of, values_of
from reducer.exports.reduction import Recording
from reducer.exports.source import Source
from reducer.graph.case import Case
from reducer.graph.save import write_arrays
from reducer.jobs.export.bundle import FORMAT, ExportReport, Repro, Symptom, write_bundle
from reducer.judge.evidence import CauseKind
from reducer.sandbox.worker.exports import AFTER, Question

_USUAL_TOLERANCE = (1e-5, 1e-3)


def write_repro(folder: Path, source: Source, examination: Examination, fault: Fault) -> ExportReport:
    session, recording, answer, failure = examination.session, fault.recording, fault.answer, fault.failure
    repro, case, remaining = None, examination.fed(fault.sample) if examination.model else None, []
    is_upstream = answer.kind in (CauseKind.BUG, CauseKind.UNSUPPORTED)
    if recording and fault.repro and is_upstream and not any(map(is_users_own, fault.repro.case.nodes)):
        smallest = recording.simplified(fault.repro)
        smallest = smallest if (again := of_repro(recording, smallest)).kind is answer.kind else fault.repro
        if repro := _repro(recording, smallest.case, answer.who):
            answer, case = again if again.kind is answer.kind else of_repro(recording, smallest), smallest.case
            failure, remaining = recording.subject.trial(case).failure or failure, _remaining(case)
        else:
            session.progress.note(
                "the reduced program does not fail alike as a script of its own, so there is no repro.py"
            )
    files = [source] if isinstance(source, Path) else []
    scrubber = Scrubber(files, OwnCode.of(files, writes_messages=False), shown=repro["operators"] if repro else ())
    public = causes.public_record(answer if repro else replace(answer, evidence=()))
    report = ExportReport(
        tool=TOOL,
        format=FORMAT,
        run="",
        status=Status.VERIFIED,
        export=repro,
        cause={**public, "evidence": list(map(scrubber.text, public["evidence"]))},
        failure=Symptom(
            kind=failure.kind,
            stage=failure.stage,
            code=failure.code,
            message=scrubber.text(failure.message) if repro else "",
        ),
        environment=environment_of(examination),
        privacy=Privacy(values=remaining, names=[], metadata=[], operators=[]),
        withheld=bool(remaining) and session.settings.scrub,
    )
    whole = causes.record(fault.answer)
    private = Private(cause=whole["evidence"])
    private.update({"source": whole["source"]} if "source" in whole else {})
    write_bundle(folder, report, private, case, session.progress.note)
    return report


def environment_of(examination: Examination) -> dict[str, str]:
    session = examination.session
    reference = session.runtimes.trusted[0]
    return {**examination.worker.versions, "reference": reference.describe(session.executor.versions(reference.launch))}


def _repro(recording: Recording, case: Case, owner: str) -> Repro | None:
    """None unless its script fails in a new process."""
    subject, session = recording.subject, recording.examination.session
    trial = subject.trial(case)
    difference = trial.failure.difference if trial.failure else None
    tolerance = (difference.atol, difference.rtol) if difference and difference.rtol else _USUAL_TOLERANCE
    script = subject.ask("script", case, Question(tolerance=[] if trial.raised else list(tolerance))).answer["text"]
    folder = Path(subject.worker.new_path()).parent
    (folder / "repro.py").write_text(script, encoding="utf-8")
    write_arrays(values_of(case), folder / "inputs.npz")
    session.progress.begin("running repro.py")
    reply = session.executor.run_script(subject.worker.launch, folder, subject.worker.timeout)
    status, is_wrong = reply.result.get("status", 0), trial.failure and trial.failure.in_outputs
    expected = trial.raised["type"] if trial.raised else "AssertionError" if is_wrong else ""
    if "ModuleNotFoundError" in reply.log:
        session.progress.note(f"repro.py could not be tried: {reply.log.strip().splitlines()[-1]}")
    elif not status or (status > 0 and expected not in reply.log):
        return None
    return Repro(
        program=program_of(case),
        types={name: value.dtype for name, value in values_of(case).items()},
        options=subject.options,
        operators=[node.op for node in case.nodes if node.op != AFTER],
        owner=owner,
        script=script,
    )


def _remaining(case: Case) -> list[RemainingValue]:
    """By their names in the script."""
    names = {
        name: f"{letter}{at}"
        for letter, held in (("x", case.feeds), ("w", case.constants))
        for at, name in enumerate(held)
    }
    slots = {slot.name: slot.tensor for run in case.runs for slot in original_slots(run)}
    sizes = {name: math.prod(tensor.shape) for name, tensor in slots.items()}
    return [
        RemainingValue(
            name=names[name], type=TensorProto.DataType.Name(x.dtype).lower(), elements=sizes[name], of=sizes[name]
        )
        for name, x in slots.items()
    ]
