"""Revise what we chose for the user. Our own inputs or profile must neither cause a failure nor hide one."""

from __future__ import annotations

from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind, Stage
from reducer.base.units import shortened
from reducer.graph.case import Case
from reducer.graph.profile import STATIC, guessed_profiles, shape_flags
from reducer.graph.tensor import FLOATS
from reducer.inputs.generate import Recipe, describe_shapes, recipes
from reducer.judge.allowance import in_float32
from reducer.judge.sizes import InputTrials
from reducer.sandbox.reply import Status
from reducer.session.log_failure import LogFailure
from reducer.session.original import OriginalRuns
from reducer.session.samples import with_generated_inputs
from reducer.session.session import Session
from reducer.subjects import references
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions

_MOST_SIZES = 6  # Each costs a run of the whole model.
_MOST_FEED_BYTES = 32 << 20


def announce_shapes(session: Session, case: Case) -> None:
    if session.settings.generates_inputs and (shapes := describe_shapes(case)):
        session.progress.note(f"generated inputs of the shapes {shapes}; --shapes sets others")


def follow_log(runs: OriginalRuns, case: Case, seen: Observation, told: LogFailure) -> tuple[Case, Observation] | None:
    """Inputs that show the log's failure are never revised. A log may hint at sizes that it does not give."""
    session, settings, runtime = runs.session, runs.session.settings, runs.session.subject.runtime
    if told.is_like(runs.demands.select(seen), case):
        return case, seen
    at_run = told.signature.failure.stage is settings.last_stage is Stage.RUN
    resizable = settings.generates_inputs and case.dynamic
    if not (at_run and resizable and runtime and not runtime.backend.builds_slowly):
        return None
    for size in told.sizes[:_MOST_SIZES]:
        try:
            other = with_generated_inputs(case, settings, session.store, Recipe(size))
        except ReducerError:  # Over the limit.
            continue
        if other.key == case.key or other.feed_bytes > _MOST_FEED_BYTES:
            continue
        if told.is_like(runs.demands.select(shown := runs.observe(other)), other):
            session.progress.note("generated the inputs anew, with a size from the log's error")
            announce_shapes(session, other)
            return other, shown
    return None


def revise_inputs(runs: OriginalRuns, case: Case, seen: Observation) -> tuple[Case, Observation]:
    session, settings = runs.session, runs.session.settings
    if not settings.generates_inputs or settings.val_range or not _inputs_suspect(runs, case, seen):
        return case, seen
    if _reference_accepts(runs, case) is not False:
        return case, seen
    for recipe in recipes(case):
        try:
            other = with_generated_inputs(case, settings, session.store, recipe)
        except ReducerError:  # These sizes are over the limit, or outside the user's profile.
            continue
        if other.key != case.key and _reference_accepts(runs, other):
            runs.recipe = recipe
            reason = "gives NaN or Inf from" if seen.reference_not_finite else "rejects"
            session.progress.note(f"generated the inputs anew, because the reference {reason} the first ones")
            if describe_shapes(other) != describe_shapes(case):
                announce_shapes(session, other)
            return other, runs.observe(other)
    constrained = case.dynamic or any(feed.dtype not in (*FLOATS, TensorProto.BOOL) for feed in case.feeds.values())
    stopped = next((f for f in seen.failures if f.kind is Kind.ERROR and f.stage is Stage.RUN), None)
    if stopped and constrained and not settings.fail and not _takes_a_quoted_size(runs, case):
        raise ReducerError(
            "the reference rejects every set of generated inputs too, so they may be at fault; give real ones "
            f"with --inputs, or add --fail error to reduce this error: {shortened(stopped.message, 400)}"
        )
    return case, seen


def _takes_a_quoted_size(runs: OriginalRuns, case: Case) -> bool:
    """Then a dimension may be frozen at that size, which is the model's fault and not that of our inputs."""
    runner = runs.judge.runner
    if not (case.dynamic and runner.references):
        return False
    trials = InputTrials(runner, runner.references[0], case, runs.timeout)
    return any(map(trials.takes, trials.sized_like(trials.run({}))))


def revise_profile(runs: OriginalRuns, case: Case, seen: Observation) -> tuple[Case, Observation]:
    """A profile of one shape is as good as static, which hides the failures of dynamic shapes."""
    session = runs.session
    if not seen.built_only or case.profiles or not case.dynamic or session.settings.shapes or STATIC in case.options:
        return case, seen
    for from_one in (True, False):  # Many models cannot take a size of 1.
        ranged = case.replace(profiles=guessed_profiles(case, from_one))
        other = runs.observe(ranged)
        if not other.failures:
            break
        if not session.subject.messages.blames_profile(other.failures[0].message):
            session.progress.note(f"the model builds for fixed shapes, and fails with {' '.join(shape_flags(ranged))}")
            return ranged, other
    return case, seen


def _needs_profiles(runs: OriginalRuns) -> bool:
    runtime = runs.session.subject.runtime
    return runtime is not None and runtime.backend.needs_profiles


def _inputs_suspect(runs: OriginalRuns, case: Case, seen: Observation) -> bool:
    stages = (Stage.BUILD, Stage.RUN) if case.dynamic and _needs_profiles(runs) else (Stage.RUN,)
    stopped = any(failure.stops_the_run and failure.stage in stages for failure in seen.failures)
    return stopped or bool(seen.invalid) or seen.reference_not_finite


def _reference_accepts(runs: OriginalRuns, case: Case) -> bool | None:
    """Whether a reference computes finite outputs from these inputs. None if none can tell.

    It does so in float32, or new inputs would be drawn until an overflow went away.
    """
    key, session = f"accepts {case.key}", runs.session
    if runs.cache.get(key) is None:
        run = references.first_to_load(
            session.executor,
            session.runtimes.trusted,
            in_float32(case.original or case, session.store),
            RunOptions(runs.timeout),
        )
        runs.cache.put(key, [run.finite if run and run.reply.status is not Status.TIMEOUT else None])
    [answer] = runs.cache.get(key)
    return None if answer is None else bool(answer)
