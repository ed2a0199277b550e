"""Failures that lie in how a model is run, and not in what one run of it computes."""

from __future__ import annotations

from reducer.base.failure import Kind
from reducer.base.units import plural
from reducer.cause.inquiry import Answer, Inquiry
from reducer.oracle.evidence import CauseKind


def price(inquiry: Inquiry) -> Answer | None:
    """For too much time or memory, and for nodes that are left to the CPU."""
    failure, runtime, reference = inquiry.failure, inquiry.runtime, inquiry.subject.reference
    product = runtime.backend.product
    if failure.kind is Kind.FALLBACK:
        summary = f"{runtime.name} does not take this use of {failure.code}, so the CPU runs it."
        return Answer(CauseKind.UNSUPPORTED, summary)
    if not (failure.cost and reference):
        return None
    what, evidence = "time" if failure.kind is Kind.SLOW else "memory", [f"Measured: {failure.message}."]
    ours, theirs = inquiry.case.options, reference.options
    chosen = [key for key, value in ours.items() if theirs.get(key) != value]
    if reference.name != runtime.name:
        summary = f"Two runtimes may differ in {what} by design. A run against another release of this one would tell."
        return Answer(CauseKind.UNKNOWN, summary, evidence)
    if (
        chosen
        and inquiry.subject.observe(inquiry.case.replace(options=_without(inquiry, chosen)), inquiry.options).passed
    ):
        summary = f"It needs this much {what} only with your own choice of {', '.join(chosen)}."
        return Answer(CauseKind.RESOURCES, summary, evidence)
    other = "another release" if failure.cost.release else "it does with other settings"
    return Answer(CauseKind.BUG, f"{product} needs far more {what} for a valid model than {other}.", evidence)


def _without(inquiry: Inquiry, keys: list[str]) -> dict[str, str]:
    return {key: value for key, value in inquiry.case.options.items() if key not in keys}


def earlier_runs(inquiry: Inquiry) -> Answer | None:
    """No run may depend on those before it, so the runtime is its own witness."""
    case = inquiry.case
    if case.earlier and any(node.random for node in case.nodes):
        return Answer(CauseKind.UNKNOWN, "The model draws random numbers, so its runs differ by design.")
    if not (case.earlier and inquiry.subject.observe(case.replace(earlier=()), inquiry.options).passed):
        return None
    summary = f"{inquiry.runtime.backend.product} carries state from one run of a model into the next."
    evidence = f"The same inputs pass on a newly loaded model, and fail after {plural(len(case.earlier), 'other run')}."
    return Answer(CauseKind.BUG, summary, [evidence])
