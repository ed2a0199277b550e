"""Put the experiments in order. The runtime is blamed last, and only on evidence."""

from __future__ import annotations

from collections.abc import Callable

from reducer.base.errors import debugging
from reducer.cause import conditions, inputs, limits, noise, validity, wrong
from reducer.cause.inquiry import EXPERIMENT_ERRORS, Answer, Inquiry
from reducer.oracle.evidence import CauseKind

BY_OWN_CHECK = Answer(CauseKind.UNKNOWN, "Your own check decides what fails, so no cause was measured.")


def decide(inquiry: Inquiry) -> Answer:
    return measured(_decide, inquiry)


def measured(experiments: Callable[[Inquiry], Answer], inquiry: Inquiry) -> Answer:
    try:
        return experiments(inquiry)
    except EXPERIMENT_ERRORS as error:
        if debugging():
            raise
        return Answer(CauseKind.UNKNOWN, f"An experiment could not be made on this model ({type(error).__name__}).")


def _decide(inquiry: Inquiry) -> Answer:
    objection = validity.objection(inquiry.runner.executor, inquiry.case)
    answer = (
        conditions.price(inquiry)
        or validity.invalid_model(inquiry, objection)
        or conditions.earlier_runs(inquiry)
        or limits.resources(inquiry)
        or inputs.bad_input(inquiry)
        or limits.unsupported(inquiry)
        or noise.overflow_or_rounding(inquiry)
        or wrong.bug_or_rounding(inquiry)
    )
    return validity.doubted(answer, objection)
