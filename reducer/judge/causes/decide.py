"""Put the experiments in order. The runtime is blamed last, and only on evidence."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.errors import debugging
from reducer.base.failure import StepName
from reducer.graph.case import Case
from reducer.judge.causes import conditions, inputs, limits, outputs, stops, tool, validity
from reducer.judge.causes.diagnosis import EXPERIMENT_ERRORS, Diagnosis
from reducer.judge.evidence import Answer, CauseKind, Reason, Says

BY_OWN_CHECK = Answer(Reason.OWN_CHECK, StepName.RUN)
_AFFORDABLE_BYTES = 512 << 20


def is_affordable(case: Case) -> bool:
    """Whether a reduction should spend several runs of this model on its cause, when the repro can tell as well."""
    return case.size.bytes <= _AFFORDABLE_BYTES


def of_repro(whole: Answer | None, repro: Answer) -> Answer:
    """What a bundle says. The whole model's cause holds, and a repro can only settle one that was unknown."""
    if whole is None or whole.kind in (repro.kind, CauseKind.UNKNOWN):
        return repro
    return replace(whole, evidence=repro.evidence if repro.kind is CauseKind.UNKNOWN else ())


def decide(diagnosis: Diagnosis) -> Answer:
    try:
        return _decide(diagnosis)
    except EXPERIMENT_ERRORS as error:
        if debugging():
            raise
        return diagnosis.answer(Reason.NO_EXPERIMENT, what=type(error).__name__)


def _decide(d: Diagnosis) -> Answer:
    objection = validity.objection(d.runner.executor, d.case)
    answer = (
        conditions.price(d)
        or validity.invalid_model(d, objection)
        or conditions.earlier_runs(d)
        or limits.resources(d)
        or outputs.wrong_outputs(d)
        or tool.stopped(d)
        or inputs.rejected_inputs(d)
        or limits.unsupported(d)
        or stops.stopped(d)
    )
    if answer.kind is CauseKind.BUG and objection:  # Nobody is blamed for a model that onnx objects to.
        return replace(
            answer, reason=Reason.BUG_IN_DOUBTFUL_MODEL, evidence=[Says("onnx", objection), *answer.evidence]
        )
    return answer
