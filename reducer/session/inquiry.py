"""Set up the search for a failure's cause."""

from __future__ import annotations

from reducer.cause.conversion import decide_pair
from reducer.cause.decide import decide
from reducer.cause.inquiry import Answer, Inquiry
from reducer.cause.transform import decide_transform
from reducer.session.baseline import Baseline
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner


def inquiry_into(subject: Subject, runner: ReferenceRunner, baseline: Baseline) -> Inquiry | None:
    """Into the whole model. None where the user's own check decides, and nothing can be measured."""
    runtime, case, failure = subject.runtime, baseline.case, baseline.signature.failure
    if runtime is None:
        return None
    return Inquiry(subject, runtime, runner, case, case, failure, baseline.timeout, whole=baseline.simulation)


def cause_of(inquiry: Inquiry) -> Answer:
    if inquiry.subject.rewrites:
        return decide_transform(inquiry)
    return decide_pair(inquiry) if inquiry.case.original else decide(inquiry)
