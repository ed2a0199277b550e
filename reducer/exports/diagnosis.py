"""Whose fault an unfaithful export is, and which line it comes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reducer.base.failure import Failure, Kind, Stage, StepName, Wrong
from reducer.exports.examination import Examination, Miss
from reducer.exports.program import is_users_own
from reducer.exports.reduction import Recording, record
from reducer.exports.samples import Sample
from reducer.exports.trial import Trial, are_near
from reducer.graph.facts import Candidate
from reducer.graph.node import Node
from reducer.judge.evidence import (
    Answer,
    Blocker,
    CauseKind,
    Evidence,
    Line,
    MadeByRules,
    PassesWith,
    Reason,
    Says,
    ShownBy,
    WriteInstead,
)
from reducer.sandbox.worker.exports import Doing, Finding, Question, Raised
from reducer.search.halving import minimise

TORCH, ONNXSCRIPT = "PyTorch", "onnxscript"
_MOST_BLOCKERS = 24
_SLOWER, _LEAST_SECONDS = 10, 120.0  # A part of the module may take so many times the whole's time to export.
_OF_CODE = {
    "state": Reason.KEEPS_STATE,
    "dropout": Reason.DROPS_AT_RANDOM,
    "varies": Reason.TAKES_ANOTHER_PATH,
    "exporting": Reason.TAKES_ANOTHER_PATH,
}


@dataclass(frozen=True)
class Fault:
    answer: Answer
    failure: Failure
    sample: Sample
    recording: Recording | None = None
    repro: Candidate | None = None  # With the user's own values.
    blockers: Sequence[Blocker] = ()
    has_all_blockers: bool = False  # Without them the rest is exported.


def find_fault(examination: Examination) -> Fault | None:
    """None if the export is faithful."""
    if not examination.raised and (unsteady := _unsteady(examination)):
        return unsteady
    if not (miss := examination.miss):
        return None
    examination.session.progress.begin("finding the cause")
    if not miss.trial.raised and (frozen := _frozen(examination, miss)):
        return _of_code(miss, frozen)
    if miss.trial.kind is not CauseKind.BUG:
        reason = Reason.AMPLIFIES if miss.trial.kind is CauseKind.ROUNDING else Reason.NEAR_THE_NOISE
        return _fault(miss, Answer(reason, StepName.EXPORT, what="rounding"))
    recording = record(examination, miss, max(_LEAST_SECONDS, _SLOWER * examination.seconds))
    raised = miss.trial.raised
    if recording and (not raised or _fails_alike(raised, recording.subject.trial(recording.whole.case))):
        return _of_calls(miss, recording)
    return _of_capture(examination, miss, raised) if raised else _unlocated(examination, miss)


def _fault(miss: Miss, answer: Answer) -> Fault:
    assert miss.trial.failure
    shown = [] if miss.trial.raised else [ShownBy(miss.sample.words)]
    return Fault(replace(answer, evidence=[*answer.evidence, *shown]), miss.trial.failure, miss.sample)


def _fails_alike(raised: Raised, trial: Trial) -> bool:
    """Another error may lie behind the one that the user's Python makes."""
    return bool(trial.raised and (raised["phase"] != "capture" or trial.raised["type"] == raised["type"]))


def _unsteady(examination: Examination) -> Fault | None:
    """A module that gives other outputs on a second call has no one model."""
    examination.eager(example := examination.samples.example)
    for sample in (examination.samples.fresh, example):
        if (found := examination.worker.ask("state", sample.values)).raised:
            continue
        if not (findings := found.answer["findings"]):
            return None
        message = "the module gives other outputs for the same inputs on a later call, and the model does not"
        if findings[0]["what"] == "dropout":
            message = "the module's outputs are random"
        trial = Trial(Failure(Kind.MISMATCH, Stage.RUN, Wrong.VALUES, message=message))
        return _of_code(Miss(trial, replace(sample, words="a second call")), findings)
    return None


def _frozen(examination: Examination, miss: Miss) -> list[Finding]:
    """The fewest lines whose values, if they stay the example's, make the module behave as the model does."""
    if miss.sample is examination.samples.example:
        return []
    escapes = examination.worker.ask("escapes", miss.sample.values).answer.get("findings", [])
    assert miss.trial.failure
    does_not_run, truth = miss.trial.failure.stage is Stage.VALIDATE, examination.eager(miss.sample)

    def explains(some: list[Finding]) -> bool:
        frozen = examination.eager(miss.sample, Question(frozen=[each["place"] for each in some]))
        if does_not_run and truth:
            return not frozen or not are_near(frozen, truth)
        return frozen is not None and not examination.judged(miss.sample, frozen).failure

    if escapes and explains(escapes):
        return minimise(escapes, explains)
    return next(([each] for each in escapes[:_MOST_BLOCKERS] if len(escapes) > 1 and explains([each])), [])


def _of_code(miss: Miss, findings: Sequence[Finding], *more: Evidence) -> Fault:
    first = findings[0]
    reason = _OF_CODE.get(first["what"], Reason.FROZEN_SIZE if first["of_sizes"] else Reason.FROZEN_VALUE)
    reason = Reason.CANNOT_CAPTURE if miss.trial.raised else reason
    lines = [Line(each["place"]) for each in findings if each["place"]]
    fault = _fault(miss, Answer(reason, StepName.MODEL, [*lines, *more]))
    advice = WriteInstead(first["what"], first["of_sizes"])
    return replace(fault, answer=replace(fault.answer, evidence=[*fault.answer.evidence, advice]))


def _of_capture(examination: Examination, miss: Miss, raised: Raised) -> Fault:
    """The calls alone can be exported, so it is the Python around them that cannot, or the options."""
    said, place = Says("The exporter", f"{raised['type']}: {raised['message']}"), raised["place"]
    if raised["phase"] != "capture" and raised["meaning"] != "data":
        reason = Reason.EXPORT_REFUSES if raised["meaning"] == "refusal" else Reason.EXPORT_RAISES_SOMEWHERE
        return _fault(miss, Answer(reason, StepName.EXPORT, [Line(place or examination.export["place"]), said], TORCH))
    others = [*filter(examination.eager, examination.samples.resized(None))][:2] if raised["meaning"] == "sizes" else []
    asked = (examination.worker.ask("escapes", sample.values) for sample in others)
    escapes = [each for found in asked for each in found.answer.get("findings", []) if each["of_sizes"]]
    if escapes and not place:
        return _of_code(miss, escapes[:1], said)
    what: Doing = "value" if raised["meaning"] == "data" else "number" if raised["meaning"] == "sizes" else "python"
    finding = Finding(place=place or examination.export["place"], what=what, of_sizes=what == "number")
    return _of_code(miss, [finding], said)


def _unlocated(examination: Examination, miss: Miss) -> Fault:
    if findings := examination.worker.ask("difference", miss.sample.values).answer.get("findings"):
        return _of_code(miss, findings)
    return _fault(miss, Answer(Reason.EXPORT_DIFFERS_SOMEWHERE, StepName.EXPORT, [Line(examination.export["place"])]))


def _of_calls(miss: Miss, recording: Recording) -> Fault:
    named = miss.trial.raised["place"] if miss.trial.raised else ""
    repro = recording.located(recording.whole, named)
    guilty, answer = recording.guilty(repro.case, named), of_repro(recording, repro)
    lines = dict.fromkeys(Line(recording.place(node)) for node in (guilty, *repro.case.nodes) if recording.place(node))
    answer = replace(answer, evidence=[*(lines or [Line(recording.examination.export["place"])]), *answer.evidence])
    fault = replace(_fault(miss, answer), recording=recording, repro=repro)
    return _with_blockers(fault, recording, repro) if miss.trial.raised else fault


def of_repro(recording: Recording, repro: Candidate) -> Answer:
    """The first unfaithful step is blamed. The answer holds nothing of the user's."""
    subject, case = recording.subject, repro.case
    trial, op = subject.trial(case), recording.guilty(case).op
    assert trial.failure
    raised, is_dynamo = trial.raised, subject.options.get("dynamo", False)
    said: list[Evidence] = [Says("The exporter", f"{raised['type']}: {raised['message']}")] if raised else []
    if any(map(is_users_own, case.nodes)):
        reason = Reason.OWN_FUNCTION_REFUSED if raised else Reason.OWN_FUNCTION_DIFFERS
        return Answer(reason, StepName.EXPORT if raised else StepName.MODEL, said)
    if raised and raised["meaning"] == "sizes":
        return Answer(Reason.CANNOT_CAPTURE, StepName.MODEL, [*said, WriteInstead("number", of_sizes=True)])
    switch = "optimize" if is_dynamo else "do_constant_folding"
    if subject.options.get(switch, True) and (not raised or raised["phase"] == "other"):
        plain = subject.with_options({switch: False}).trial(case)
        if not (plain.failure or plain.obstacle):
            rules = [MadeByRules(tuple(names))] if (names := subject.rules.get(case.key)) else []
            evidence = [*said, PassesWith(f"{switch}=False"), *rules]
            return Answer(Reason.OPTIMISER_MISTAKE, StepName.OPTIMISE, evidence, ONNXSCRIPT if is_dynamo else TORCH, op)
    if raised:
        reason = Reason.EXPORT_RAISES if raised["meaning"] == "other" else Reason.EXPORT_REFUSES
        return Answer(reason, StepName.EXPORT, said, ONNXSCRIPT if raised["phase"] == "translate" else TORCH, op)
    is_translation = is_dynamo and subject.ask("owner", case).answer.get("owner") == "onnxscript"
    reason = Reason.EXPORT_INVALID if trial.failure.stage is Stage.VALIDATE else Reason.EXPORT_WRONG
    return Answer(reason, StepName.EXPORT, (), ONNXSCRIPT if is_translation else TORCH, op)


def _with_blockers(fault: Fault, recording: Recording, first: Candidate) -> Fault:
    """Each line whose call the exporter fails on. It is cut out, and the rest is exported again."""
    recording.examination.session.progress.begin("finding every call that cannot be exported")
    whole, found = recording.whole, dict[str, list[tuple[int, str]]]()
    repeats = {node_id for edit in recording.repeats(whole.case) for node_id in edit.nodes}
    rest, repro = recording.without(whole, lambda node: node.id in repeats) or whole, first
    for _ in range(_MOST_BLOCKERS):
        guilty, raised = recording.guilty(repro.case), recording.subject.trial(repro.case).raised

        def is_alike(node: Node, guilty: Node = guilty) -> bool:
            return (node.op, recording.line(node)) == (guilty.op, recording.line(guilty))

        said = f"{recording.place(guilty)}\n  {raised['message'] if raised else ''}"
        found.setdefault(guilty.op, []).append((sum(map(is_alike, whole.case.nodes)), said))
        left = recording.without(rest, is_alike)
        is_last = not left or not recording.subject.trial(left.case).raised
        if not left or is_last or recording.examination.session.settings.out_of_time:
            break
        rest, repro = left, recording.located(left)
    return replace(fault, blockers=[Blocker(op, reasons) for op, reasons in found.items()], has_all_blockers=is_last)
