"""Put the experiments in order. The runtime is blamed last, and only on evidence."""

from __future__ import annotations

from reducer.cause import inputs, limits, overflow, validity, wrong
from reducer.cause.inquiry import Answer, Inquiry
from reducer.oracle.evidence import CauseKind

BY_OWN_CHECK = Answer(CauseKind.UNKNOWN, "Your own check decides what fails, so no cause was measured.")


def decide(inquiry: Inquiry) -> Answer:
    objection = validity.objection(inquiry.tracer.executor, inquiry.case)
    answer = (
        validity.invalid_model(inquiry, objection)
        or limits.resources(inquiry)
        or inputs.bad_input(inquiry)
        or limits.unsupported(inquiry)
        or overflow.overflow(inquiry)
        or wrong.bug_or_rounding(inquiry)
    )
    if answer.kind is CauseKind.BUG and objection:
        return Answer(
            CauseKind.UNKNOWN,
            "It looks like a bug, but onnx objects to the model. Mend that, and run this again.",
            [f"onnx says: {objection}", *answer.evidence],
        )
    return answer
