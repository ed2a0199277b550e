"""Find out how the user's model fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.failure import Failure, Kind, Wrong
from reducer.base.units import plural
from reducer.bundle.generation import Generation
from reducer.graph.case import Case
from reducer.graph.lineage import narrowing
from reducer.judge.causes.decide import BY_OWN_CHECK, decide
from reducer.judge.causes.diagnosis import Chosen, Diagnosis
from reducer.judge.evidence import Answer
from reducer.judge.judge import Judge
from reducer.oracle.guard import Cache
from reducer.oracle.signature import Signature
from reducer.session import guesses, sanity
from reducer.session.further import FurtherChecks
from reducer.session.in_order import failing_sequence
from reducer.session.log_failure import LogFailure
from reducer.session.original import Attempt, OriginalRuns
from reducer.session.record import departing_sample
from reducer.session.session import Session
from reducer.session.settings import Settings
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime


@dataclass(frozen=True)
class Baseline:
    judge: Judge  # The one that sees the failure. It has settled on a reference, and knows the control.
    case: Case
    signature: Signature
    seconds: float
    timeout: float
    attempts: int = 1  # Runs until it failed.
    chosen: Chosen = Chosen.VALUES | Chosen.SHAPES
    is_repro: bool = False
    generation: Generation | None = None
    steps: Sequence[Case] = ()  # Of a generation: those that were judged, the failing one first.

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        """None where the user's own check decides, and nothing can be measured."""
        judge, failure = self.judge, self.signature.failure
        if (runtime := judge.subject.runtime) is None:
            return None
        if not judge.subject.reads_values(failure.stage):
            judge = replace(judge, runner=replace(judge.runner, values_matter=False))
        return Diagnosis(judge, runtime, self.case, failure, self.timeout, self.is_repro, self.chosen)

    @cached_property
    def answer(self) -> Answer:
        """The model's one cause, which every command reports."""
        return decide(self.diagnosis) if self.diagnosis else BY_OWN_CHECK


def find_baseline(session: Session, samples: Sequence[Case], cache: Cache, told: LogFailure | None = None) -> Baseline:
    """Raise `DoesNotFail` if the model passes, and `ReducerError` if that cannot be told."""
    settings, first = session.settings, samples[0]
    runs = OriginalRuns(session, cache, first)
    guesses.announce_shapes(session, first)
    if (
        first.original
        and not narrowing(first, first.original)
        and narrowing(first.original, first) not in (0, narrowing(first))
    ):
        session.progress.note(
            "the original is less precise than the model, so the two may be swapped: --against takes the original"
        )
    session.progress.begin("running the model")
    alone: list[Observation] = []
    for sample in samples if len(samples) > 1 else ():
        if runs.demands.select(seen := runs.observe(sample)):
            break
        alone.append(seen)
    if (
        len(alone) == len(samples)
        and settings.expected is None
        and (sequence := failing_sequence(runs, samples, alone))
    ):
        session.progress.note(
            f"no sample fails alone, but one does after {plural(len(sequence.earlier), 'earlier run')}"
        )
        return find_baseline(session, [sequence], cache, told)
    chosen = len(alone) % len(samples)
    found = chosen if settings.expected is None else departing_sample(runs, samples, chosen)
    attempt = _examine(runs, samples[found], told) if isinstance(found, int) else found
    if not attempt.failure or attempt.is_shared_nan or attempt.failure.code == Wrong.DECLARATION:
        attempt = FurtherChecks(runs, [attempt.case, *samples[1:]], alone).after(attempt)
    baseline = baseline_of(runs, attempt)
    if len(samples) > 1 and (
        number := next((at for at, each in enumerate(samples, 1) if each.feeds == baseline.case.feeds), 0)
    ):
        session.progress.note(f"sample {number} of {len(samples)} fails, and is the one used")
    return with_control(runs, baseline)


def _examine(runs: OriginalRuns, case: Case, told: LogFailure | None) -> Attempt:
    session, seen = runs.session, runs.observe(case)
    if session.subject.gives_outputs:
        as_told = told and guesses.follow_log(runs, case, seen, told)
        case, seen = as_told or guesses.revise_profile(runs, *guesses.revise_inputs(runs, case, seen))
        if seen.invalid and case.original:
            raise ReducerError(f"no reference can run the original model: {seen.invalid}")
        if seen.invalid and not session.settings.against:
            seen = _without_reference(runs, case, seen)
    attempt = runs.until_it_fails(case, seen)
    if case.original and attempt.failure and not attempt.failure.in_outputs:
        session.progress.note("the model gives no outputs to compare, so its original is not needed")
        return _examine(runs, case.replace(original=None), told)
    for note in attempt.seen.notes:
        session.progress.note(note)
    if told and not told.is_like(attempt.failure, case):
        session.progress.note(
            f"the model {'fails here, but not' if attempt.failure else 'does not fail here'} as the log says. That may "
            "need the same inputs, shapes, settings or release; or the log is cut short, or is another model's"
        )
    _require_verdict(runs, attempt)
    return attempt


def _without_reference(runs: OriginalRuns, case: Case, seen: Observation) -> Observation:
    runs.judge = runs.judge.against([])
    alone = runs.observe(case)
    return replace(alone, notes=(f"no reference can run the model ({seen.invalid})",)) if alone.failures else seen


def _require_verdict(runs: OriginalRuns, attempt: Attempt) -> None:
    """Raise unless the model either passes, or fails in the way that was asked for."""
    settings, subject, seen = runs.session.settings, runs.session.subject, attempt.seen
    # Nothing says how long the user's check or a slow builder may take, unless the user does.
    unbounded = subject.runtime.backend.builds_slowly if subject.runtime else bool(settings.check)
    hangs = seen.failures and seen.failures[0].kind is Kind.HANG and not settings.fail
    if hangs and (not attempt.failure or (unbounded and not settings.timeout)):
        raise ReducerError(f"no answer in {runs.timeout:.0f} s; raise --timeout, or add --fail hang")
    if attempt.failure:
        return
    if seen.inconclusive:
        raise ReducerError(seen.inconclusive)
    if seen.invalid and not subject.runtime:
        raise ReducerError(f"{seen.invalid}, on the original model")
    if seen.invalid and subject.runtime:
        raise ReducerError(
            f"{subject.runtime.shown} cannot be judged, because the reference cannot run the model: {seen.invalid}. "
            "Name one that runs it with --against, or `--against none` to do without"
        )
    if seen.failures:
        other = Signature.of(seen.failures[0], attempt.case, subject.messages)
        raise DoesNotFail(f"the model does not fail in the way asked for. What it does is: {other.shown}")


def baseline_of(runs: OriginalRuns, attempt: Attempt) -> Baseline:
    case, failure = attempt.case, attempt.failure
    assert failure
    judge = attempt.judge.following(failure)
    signature = signature_of(failure, case, judge, runs)
    sanity.require_working_tool(runs, case, signature)
    signature = sanity.telling_from_trivial(runs, case, signature)
    chosen = _chosen(runs.session.settings)
    return Baseline(judge, case, signature, attempt.seen.seconds, runs.timeout, attempt.count, chosen)


def _chosen(settings: Settings) -> Chosen:
    if not settings.generates_inputs:
        return Chosen.VALUES | Chosen.SHAPES
    has_shapes = settings.shapes or settings.min_shapes or settings.opt_shapes or settings.max_shapes
    return (Chosen.VALUES if settings.val_range else Chosen.NOTHING) | (Chosen.SHAPES if has_shapes else Chosen.NOTHING)


def signature_of(failure: Failure, case: Case, judge: Judge, runs: OriginalRuns) -> Signature:
    return Signature.of(failure, case, judge.subject.messages, runs.demands, significant=judge.criteria.automatic)


def with_control(runs: OriginalRuns, baseline: Baseline) -> Baseline:
    """A reference that the user named serves as the control for a failure that it does not share."""
    session, failure, judge = runs.session, baseline.signature.failure, baseline.judge
    named = judge.subject.reference if session.settings.against and not (failure.difference or failure.cost) else None
    control = Runtime.parse(session.settings.control) if session.settings.control else named
    if control is None:
        return baseline
    session.executor.versions(control.launch)
    key = f"control {baseline.case.key}"
    if runs.cache.get(key) is None:
        runs.cache.put(
            key, [judge.objection(control, baseline.case, RunOptions(runs.timeout, compare=failure.in_outputs))]
        )
    if not (objection := runs.cache.get(key)[0]):
        return replace(baseline, judge=judge.controlled_by(control))
    if session.settings.control:
        raise ReducerError(f"the model must pass on the control, but {objection}")
    session.progress.note(f"{objection}, so smaller models need not pass there")
    return baseline
