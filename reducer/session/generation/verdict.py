"""The verdict on a whole generation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.base.errors import DoesNotFail, FailsAsAWhole, ReducerError
from reducer.base.failure import Difference, Failure, Kind, Stage, StepName, Wrong
from reducer.base.units import percent, plural
from reducer.bundle import causes
from reducer.bundle.generation import Generation
from reducer.graph.case import Case
from reducer.judge.errors import rms
from reducer.judge.evidence import Answer, Reason
from reducer.oracle.guard import Cache
from reducer.session.baseline import Baseline, baseline_of, find_baseline, with_control
from reducer.session.further import FurtherChecks
from reducer.session.generation.prompt import Prompt
from reducer.session.generation.steps import Steps, with_profile
from reducer.session.original import Attempt, OriginalRuns
from reducer.session.session import Session
from reducer.subjects.decoding import Decoded, decode
from reducer.subjects.observation import Omission, Unchecked
from reducer.subjects.runs import RunOptions


@dataclass(frozen=True)
class _Outcome:
    runs: OriginalRuns
    steps: Steps
    failing: Attempt | None
    is_as_written: bool = False


def generated_baseline(session: Session, prompts: Sequence[Prompt], cache: Cache) -> Baseline:
    """The failing step. As `find_baseline`, this raises if there is none."""
    passes: list[DoesNotFail] = []
    for prompt in prompts:
        try:
            return _of_prompt(session, prompt, cache)
        except DoesNotFail as passed:
            passes.append(passed)
    raise min(passes, key=lambda each: each.details.get("generation", {}).get("agreement", 0))


def _of_prompt(session: Session, prompt: Prompt, cache: Cache) -> Baseline:
    runs = OriginalRuns(session, cache, prompt.case)
    session.progress.begin("generating with the reference")
    reference = _reference_loop(runs, prompt)
    if reference is None:  # The usual way says why the model cannot be judged, or how its first step fails.
        return find_baseline(session, [prompt.case], cache)
    if session.subject.runtime and session.subject.runtime.backend.needs_profiles:
        prompt = replace(prompt, case=with_profile(prompt.case, reference))
    for outcome in _outcomes(runs, prompt, reference):
        if outcome.failing:
            return _failing(outcome, outcome.failing)
        if not outcome.steps.is_of_use:
            raise _drifts(outcome, prompt)
    clean = [each for _, each in sorted(outcome.steps.judged.items()) if not each.failure]
    further = FurtherChecks(runs, [each.case for each in clean], [each.seen for each in clean])
    omitted = [Unchecked(Omission.ENCODER, reason=prompt.encoder.name)] if prompt.encoder else []
    omitted += [Unchecked(Omission.GENERATED_PROMPT)] * prompt.is_generated
    if reference.stopped:
        omitted.append(Unchecked(Omission.LATER_STEPS, reason=f"{reference.steps + 1}: {reference.stopped.problem}"))
    try:
        last = clean[-1] if clean else outcome.steps.judged[0]
        return _failing(
            outcome, further.after_generation(replace(last, judge=runs.judge), outcome.is_as_written, omitted)
        )
    except DoesNotFail as passed:
        passed.details["generation"] = outcome.steps.record()
        raise


def _reference_loop(runs: OriginalRuns, prompt: Prompt) -> Decoded | None:
    """None if no reference runs the first step."""
    source = prompt.case.original or prompt.case
    found = runs.judge.source_of_truth(source, RunOptions(runs.timeout))
    if found is None:
        return None
    runtime, model = found
    runs.judge = runs.judge if runs.judge.subject.tool else runs.judge.settled_on(runtime)
    loop = decode(runs.session.executor, runtime, model, prompt.plan, runs.timeout)
    if loop.stopped and loop.steps < min(2, prompt.plan["steps"]):
        raise ReducerError(
            f"the reference runs the first step, and cannot go on from it: {loop.stopped.problem}. "
            "If an output was fed back to the wrong input, name the pairs with --cache"
        )
    return loop


def _outcomes(runs: OriginalRuns, prompt: Prompt, reference: Decoded) -> Iterator[_Outcome]:
    """On the runtime, and then with the real rounding of 16-bit floats, unless the user has named the runtime."""
    steps = Steps(runs, runs.judge, prompt, reference, "a step")
    yield _Outcome(runs, steps, steps.failing())
    if runs.hides_rounding(steps.judged[0]) and not runs.is_runtime_named:
        steps = Steps(runs, runs.judge.as_written(), prompt, reference, "a step as written")
        if failing := steps.failing():
            runs.note_hidden_rounding(runs.judge)
        yield _Outcome(runs, steps, failing, is_as_written=True)


def _failing(outcome: _Outcome, attempt: Attempt) -> Baseline:
    others: list[Case] = [
        each.case for _, each in sorted(outcome.steps.judged.items()) if each.case is not attempt.case
    ]
    baseline = with_control(outcome.runs, baseline_of(outcome.runs, attempt))
    record: Generation = outcome.steps.record()
    return replace(baseline, generation=record, steps=[attempt.case, *others])


def _drifts(outcome: _Outcome, prompt: Prompt) -> ReducerError:
    """Every step is faithful and of use by itself, and their errors add up to too much."""
    drift, name = outcome.steps.drift, prompt.plan["logits"]
    metric, over = outcome.runs.judge.criteria.metric_of(name), f"over {plural(len(drift.errors), 'step')}"
    if metric:
        how = f"has {metric.shown(drift.score(metric))} {over}, which misses {metric}"
    else:
        how = f"is off by {percent(rms(np.array(drift.errors)))} {over}"
    failure = Failure(Kind.MISMATCH, Stage.RUN, Wrong.VALUES, message=f"'{name}' {how}", difference=Difference(name))
    step = StepName.CONVERT if prompt.case.original or outcome.runs.judge.subject.tool else StepName.RUN
    advice = "No single step fails, so there is none to start from. A stricter --metric finds one"
    return FailsAsAWhole(
        causes.record(Answer(Reason.ADDS_UP, step)), failure, advice, generation=outcome.steps.record()
    )
