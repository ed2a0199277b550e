"""Find out how the original model fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.failure import Kind, Stage
from reducer.base.units import plural
from reducer.compare.tolerance import default_metric, is_quantised
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.oracle.guard import Cache
from reducer.oracle.recorded import Record, confirm, read_recorded
from reducer.oracle.signature import Signature
from reducer.oracle.simulation import Simulation
from reducer.session import false_alarms, guesses
from reducer.session.in_order import failing_sequence
from reducer.session.log_failure import LogFailure
from reducer.session.original import OriginalRuns
from reducer.session.second_opinion import SecondOpinion
from reducer.session.session import Session
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import Trace


@dataclass(frozen=True)
class Baseline:
    case: Case
    signature: Signature
    seconds: float
    timeout: float
    attempts: int  # Runs until it failed.
    simulation: Simulation | None = None  # If the failure is in the outputs. It runs only when it is asked.


def find_baseline(session: Session, samples: Sequence[Case], cache: Cache, told: LogFailure | None = None) -> Baseline:
    """Raise `DoesNotFail` if the model passes, and `ReducerError` if that cannot be told."""
    settings, runs = session.settings, OriginalRuns(session, cache, samples[0])
    guesses.announce_shapes(session, samples[0])
    if choice := session.subject.settle(samples[0]):
        session.progress.note(choice)
    session.progress.begin("run the original")
    records = read_recorded(settings.expected, samples[0], len(samples)) if settings.expected is not None else []
    alone: list[Observation] = []
    for sample in samples if len(samples) > 1 else ():
        if runs.demands.select(seen := runs.observe(sample)):
            break
        alone.append(seen)
    if len(alone) == len(samples) and not records and (sequence := failing_sequence(runs, samples, alone)):
        session.progress.note(
            f"no sample fails alone, but one does after {plural(len(sequence.earlier), 'earlier run')}"
        )
        return find_baseline(session, [sequence], cache, told)
    chosen = len(alone) % len(samples)
    if records:
        chosen = _departing_sample(runs, records, samples, chosen)
    baseline = _examine(runs, samples[chosen], told)
    if len(samples) > 1:
        session.progress.note(f"sample {chosen + 1} of {len(samples)} fails, and is the one used")
    set_control(runs, baseline)
    return baseline


def _departing_sample(runs: OriginalRuns, records: Sequence[Record], samples: Sequence[Case], first: int) -> int:
    """One whose outputs are not the recorded ones. The model passes only if there is none."""
    passes = []
    for at in dict.fromkeys([first, *range(len(samples))]):
        try:
            confirm(records[at], samples[at], runs.session.subject, runs.session.runner(runs.timeout, Stage.RUN))
        except DoesNotFail as passed:
            passes.append(str(passed))
        else:
            return at
    raise DoesNotFail("\n".join(dict.fromkeys(passes)))


def _examine(runs: OriginalRuns, case: Case, told: LogFailure | None = None) -> Baseline:
    settings, subject = runs.session.settings, runs.session.subject
    seen = runs.observe(case)
    if subject.gives_outputs:
        as_told = told and guesses.follow_log(runs, case, seen, told)
        case, seen = as_told or guesses.revise_profile(runs, *guesses.revise_inputs(runs, case, seen))
        if case.original:
            return _examine_pair(runs, case, seen)
        if seen.invalid and not settings.against:
            seen = _without_reference(runs, case, seen)
    with SecondOpinion(runs, case, seen) as opinion:
        seen, failure, attempts = runs.until_it_fails(case, seen)
        if not failure and (seen := opinion.on(seen)).failures:
            failure, attempts = runs.demands.select(seen), 1
    for note in seen.notes:
        runs.session.progress.note(note)
    if told and not told.is_like(failure, case):
        runs.session.progress.note(
            f"the model {'fails here, but not' if failure else 'does not fail here'} as the log says. That may need "
            "the same inputs, shapes, settings or release; or the log is cut short, or is another model's"
        )
    # Nothing says how long the user's check or a slow builder may take, unless the user does.
    unbounded = subject.runtime.backend.builds_slowly if subject.runtime else bool(settings.check)
    if failure is None or (failure.kind is Kind.HANG and unbounded and not (settings.fail or settings.timeout)):
        raise _no_failure(runs, case, seen, attempts)
    signature = Signature.of(failure, case, subject.messages, runs.demands, plain=subject.tolerance.automatic)
    false_alarms.rule_out_tf32(runs, case, signature)
    simulation = false_alarms.rule_out_noise(runs, case, seen, failure)
    signature = replace(signature, failure=simulation.failure) if simulation else signature
    if subject.rewrites:
        false_alarms.rule_out_broken_tool(runs, case, signature)
        false_alarms.rule_out_ordinary_loss(runs, case, failure)
    signature = false_alarms.rule_out_broken_check(runs, case, signature)
    return Baseline(case, signature, seen.seconds, runs.timeout, attempts, simulation)


def _examine_pair(runs: OriginalRuns, case: Case, seen: Observation) -> Baseline:
    session, subject, alone = runs.session, runs.session.subject, case.replace(original=None)
    if seen.invalid:
        raise ReducerError(f"no reference can run the original model: {seen.invalid}")
    seen, failure, attempts = runs.until_it_fails(case, seen)
    if failure and not failure.in_outputs:
        session.progress.note("the model gives no outputs to compare, so its original is not needed")
        return _examine(runs, alone)
    for note in seen.notes:
        session.progress.note(note)
    if failure is None:
        raise _no_failure(runs, case, seen, attempts)
    simulation = None
    if not default_metric(case, case.original):
        false_alarms.rule_out_tf32(runs, case, Signature.of(failure, case, subject.messages))
        simulation = false_alarms.rule_out_noise(runs, alone, seen, failure)
    elif not any(map(is_quantised, case.ops)):  # What quantising loses is not simulated.
        runner = session.runner(runs.timeout, Stage.RUN)
        simulation = Simulation.of(subject, runner, Candidate(alone, Trace(runner, alone)), failure)
    failure = simulation.failure if simulation else failure
    signature = Signature.of(failure, case, subject.messages, runs.demands, plain=subject.tolerance.automatic)
    return Baseline(case, signature, seen.seconds, runs.timeout, attempts, simulation)


def _without_reference(runs: OriginalRuns, case: Case, seen: Observation) -> Observation:
    runs.session.subject.references = []
    alone = runs.observe(case)
    return replace(alone, notes=(f"no reference can run the model ({seen.invalid})",)) if alone.failures else seen


def set_control(runs: OriginalRuns, baseline: Baseline) -> None:
    """A reference that the user named serves as the control for a failure that it does not share."""
    session, failure = runs.session, baseline.signature.failure
    named = session.subject.reference if session.settings.against and not (failure.difference or failure.cost) else None
    control = Runtime.parse(session.settings.control) if session.settings.control else named
    if control is None:
        return
    session.executor.versions(control.launch)
    key = f"control {baseline.case.key}"
    if runs.cache.get(key) is None:
        options = RunOptions(runs.timeout, compare=failure.in_outputs)
        runs.cache.put(key, [session.subject.objection(control, baseline.case, options)])
    if not (objection := runs.cache.get(key)[0]):
        session.subject.require_pass_on(control)
    elif session.settings.control:
        raise ReducerError(f"the model must pass on the control, but {objection}")
    else:
        session.progress.note(f"{objection}, so smaller models need not pass there")


def _no_failure(runs: OriginalRuns, case: Case, seen: Observation, attempts: int) -> ReducerError:
    settings, subject = runs.session.settings, runs.session.subject
    tested = subject.runtime and subject.runtime.shown
    if seen.inconclusive:
        return ReducerError(seen.inconclusive)
    if seen.invalid and not subject.gives_outputs:
        return ReducerError(f"{seen.invalid}, on the original model")
    if seen.invalid and subject.rewrites:
        return ReducerError(
            f"{tested} cannot be judged on a model that does not run even before it: {seen.invalid}. "
            "Name a runtime that runs it with --against, or `--against none` to do without"
        )
    if seen.invalid:
        return ReducerError(
            f"the model runs on {tested}, but its outputs cannot be judged, because the reference "
            f"cannot run it: {seen.invalid}. Name another with --against, or `--against none` to do without"
        )
    if seen.failures and seen.failures[0].kind is Kind.HANG and not settings.fail:
        return ReducerError(f"no answer in {runs.timeout:.0f} s; raise --timeout, or add --fail hang")
    if seen.failures:
        other = Signature.of(seen.failures[0], case, subject.messages)
        return DoesNotFail(f"the model does not fail in the way asked for. What it does is: {other.shown}")
    often = f" in {attempts} runs" if attempts > 1 else ""
    if not subject.gives_outputs:
        return DoesNotFail(f"the model does not fail: the check passes on it{often}")
    if subject.rewrites:
        return DoesNotFail(f"the model does not fail on {tested}{often}: {_about_output(runs, seen)}.")
    if settings.until:
        return DoesNotFail(f"the model {settings.until}s on {tested}{often}, and was not run.")
    compared = seen.compared and subject.reference and settings.kind in (None, Kind.NAN, Kind.MISMATCH)
    agrees = f", and agrees with {'its original on ' * bool(case.original)}{subject.reference}" if compared else ""
    agrees += ", whose outputs hold NaN or Inf too" if agrees and seen.reference_not_finite else ""
    generated = settings.generates_inputs and case.feeds
    hint = " Its inputs were generated; if values matter, give real ones with --inputs." if generated else ""
    return DoesNotFail(f"the model does not fail on {tested}{often}{agrees}.{hint}")


def _about_output(runs: OriginalRuns, seen: Observation) -> str:
    settings, reference = runs.session.settings, runs.session.subject.reference
    if reference is None or settings.last_stage is Stage.PARSE:
        return "onnx's checker has nothing new against its output, which was not run"
    if settings.until or settings.kind not in (None, Kind.NAN, Kind.MISMATCH):
        return f"its output {'loads' if settings.until else 'runs'} on {reference}"
    both = ", and both give NaN or Inf" * seen.reference_not_finite
    return f"its output agrees with the model on {reference}{both}"
