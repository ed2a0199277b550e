"""The cause of wrong outputs: the judge's blame, once the vote has confirmed the truth."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.failure import StepName, Wrong
from reducer.graph.lineage import narrowing
from reducer.judge.causes import inputs, limits, places, validity
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.judge.comparison import Blame, Comparison
from reducer.judge.evidence import (
    Agrees,
    AgreesWithSource,
    Answer,
    CauseKind,
    Differs,
    Evidence,
    Exceeds,
    InfiniteConstant,
    Measured,
    NoSecondVote,
    Reason,
)
from reducer.judge.overflow import damage
from reducer.judge.thresholds import FAITHFUL, UNFAITHFUL
from reducer.judge.vote import Outcome, Poll, Vote, agrees_elsewhere, voters
from reducer.subjects.subject import Result


def compared(d: Diagnosis) -> tuple[Result, Comparison] | None:
    """The failing comparison. For NaN that the user wants judged with no reference, the default ones give the cause."""
    judge = d.judge if d.judge.subject.references else d.judge.against(d.runner.references)
    found = judge.examined(d.case, d.options)
    return found if found and found[1].failures else None


def wrong_outputs(d: Diagnosis) -> Answer | None:
    if not d.failure.in_outputs:
        return None
    if not (found := compared(d)):
        if d.judge.subject.references:
            return d.answer(Reason.NOT_REPEATABLE)
        return inputs.outside_the_domain(d) or d.answer(Reason.NAN_WITHOUT_REFERENCE)
    result, comparison = found
    blame = comparison.blame
    if blame.kind is CauseKind.INVALID_MODEL:
        return validity.invalid(d, Reason.FALSE_DECLARATION, Measured(comparison.failures[0].message))
    if comparison.failures[0].code == Wrong.DECLARATION:
        reason = Reason.TOOL_WRITES_INVALID if d.judge.subject.tool else Reason.CONVERTER_MISTAKE
        return d.answer(reason, Measured(comparison.failures[0].message), step=blame.step)
    if blame.overflow:
        return _overflow(d, blame)
    if blame.kind is CauseKind.ROUNDING:
        return _rounding(d, comparison, blame)
    if blame.step is StepName.CONVERT:
        return _of_conversion(d, result, comparison, blame)
    return _of_run(d, result, comparison, blame)


def _overflow(d: Diagnosis, blame: Blame) -> Answer:
    assert blame.overflow
    reason = Reason.TOO_LARGE_FOR_INT32 if blame.overflow.dtype == "int32" else Reason.TOO_LARGE
    reason = Reason.INFINITE_CONSTANT if isinstance(blame.overflow, InfiniteConstant) else reason
    return d.answer(reason, blame.overflow, what=blame.overflow.dtype, step=blame.step)


def _rounding(d: Diagnosis, comparison: Comparison, blame: Blame) -> Answer:
    what = "quantisation" if comparison.allowance.is_quantised else "rounding"
    size = places.too_large(comparison)
    if blame.step is StepName.CONVERT:
        return d.answer(Reason.CONVERSION_LOSES, size, *places.losses(comparison), what=what, step=blame.step)
    return d.answer(Reason.AMPLIFIES, size, *places.amplifiers(comparison), what=what, step=blame.step)


def _of_conversion(d: Diagnosis, result: Result, comparison: Comparison, blame: Blame) -> Answer:
    """Both models ran on one reference, which may have a bug that only one of them meets."""
    assert comparison.truth
    reference, source, model = comparison.truth.runtime, result.source, result.model
    if not narrowing(model, source):
        error = damage(comparison.actual, comparison.expected, comparison.expected)
        other = agrees_elsewhere(d.judge, source, model, reference, d.brief.timeout, error)
        # Plain Python is often wrong, so its word alone convicts no tool.
        unconfirmed = reference.backend.is_evaluator and not (
            d.runs_elsewhere and d.runs_elsewhere.runtime != reference
        )
        if other or (unconfirmed and d.judge.subject.tool):
            evidence = AgreesWithSource(str(other.portable)) if other else NoSecondVote()
            answer = d.answer(Reason.RUNNER_MAY_BE_WRONG, evidence, what=str(reference.portable), step=blame.step)
            return replace(answer, who=reference.backend.product)
    reason = Reason.TOOL_MISTAKE if d.judge.subject.tool else Reason.CONVERTER_MISTAKE
    reason = reason if blame.kind is CauseKind.BUG else Reason.NEAR_THE_NOISE
    found = [_excess(comparison, blame), *places.mistake(comparison)]
    return d.answer(reason, *found, step=blame.step)


def _of_run(d: Diagnosis, result: Result, comparison: Comparison, blame: Blame) -> Answer:
    assert comparison.truth
    run, model = result.run, comparison.allowance.case
    if blame.kind is not CauseKind.BUG:
        return d.answer(Reason.NEAR_THE_NOISE, _excess(comparison, blame), step=blame.step)
    if documented := limits.documented_loss(d):
        return documented
    shown = comparison.truth.runtime, comparison.failures[0]
    vote = Poll(d.judge, model, run, d.brief.timeout, shown=shown).vote()
    evidence = [_excess(comparison, blame), *_ballots(vote)]
    if comparison.source:
        evidence.append(AgreesWithSource(str(comparison.truth.runtime.portable)))
    if vote.outcome is not Outcome.OVERRULED and (
        vote.opponents or vote.supporters or len(voters(d.judge, run.runtime, model)) > 1
    ):
        return d.answer(Reason.REFERENCES_DISAGREE, *evidence, step=StepName.RUN)
    return replace(d.answer(Reason.WRONG_RESULT, *evidence, step=StepName.RUN), who=run.runtime.backend.product)


def _excess(comparison: Comparison, blame: Blame) -> Exceeds | None:
    """None if it was a single region or a fixed tolerance that decided."""
    is_telling = blame.measured and blame.excess > (UNFAITHFUL if blame.kind is CauseKind.BUG else FAITHFUL)
    return Exceeds(blame.excess) if is_telling and comparison.failures[0].wrong_values else None


def _ballots(vote: Vote) -> list[Evidence]:
    found: list[Evidence] = []
    for ballot in vote.opponents:
        name = str(ballot.run.runtime.portable)
        if ballot in vote.backers[1:]:
            found.append(Agrees(name, str(vote.backers[0].run.runtime.portable), ballot.by_body))
        elif ballot.failure:
            found.append(Differs(name, ballot.failure.message, ballot.by_body))
    found += [Agrees(str(ballot.run.runtime.portable), "", ballot.by_body) for ballot in vote.supporters]
    return found if len(found) > 1 else [*found, NoSecondVote()]
