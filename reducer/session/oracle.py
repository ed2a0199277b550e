"""Set up the oracle for a failure that has been examined."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.failure import Kind, Stage
from reducer.graph.case import Case
from reducer.judge.causes import validity
from reducer.judge.causes.decide import is_affordable
from reducer.judge.evidence import CauseKind
from reducer.oracle.guard import Cache, KeptCause
from reducer.oracle.oracle import Oracle
from reducer.search.rate import STEADY_RUNS
from reducer.session.baseline import Baseline
from reducer.session.session import Session
from reducer.subjects.runs import RunOptions

# A build's time is not monotone in the model's size, so a candidate gets well more than the original took.
_TIMEOUT_FACTOR = 10
_LEAST_TIMEOUT = 30.0
_LEAST_SLOW_TIMEOUT = 300.0
_LEAST_HANG = 5.0


def make_oracle(session: Session, baseline: Baseline, cache: Cache, start: Case | None = None) -> Oracle:
    """`start` is where the search begins, if not at the whole model."""
    settings, failure, runtime = session.settings, baseline.signature.failure, baseline.judge.subject.runtime
    quick = runtime is not None and not runtime.backend.builds_slowly and not settings.timeout
    timeout = settings.timeout or max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * baseline.seconds)
    if runtime and runtime.backend.builds_slowly and not settings.timeout:
        timeout = max(timeout, _LEAST_SLOW_TIMEOUT)
    trace_timeout = max(baseline.timeout, _LEAST_TIMEOUT)
    if failure.kind is Kind.HANG:
        # Every success costs a whole timeout. The result is verified with the original's.
        timeout = min(baseline.timeout, _LEAST_HANG + baseline.case.size.bytes / 2e7) if quick else baseline.timeout
        trace_timeout = max(timeout, 2.0)
    reuse = runtime is not None and runtime.backend.times_kernels and failure.stage is not Stage.PARSE
    options = RunOptions(timeout, failure.stage, compare=failure.in_outputs, reuse=reuse)
    runner = session.runner(trace_timeout, failure.stage)
    oracle = Oracle(baseline.judge, baseline.signature, options, runner, cache, _kept_cause(baseline, cache, start))
    if runtime and quick and failure.kind is not Kind.HANG:
        oracle.least_timeout = _LEAST_HANG * (3 if runtime.backend.on_gpu else 1)
    oracle.repeats = settings.repeat or (min(STEADY_RUNS, session.subject.most_repeats) if baseline.attempts > 1 else 1)
    return oracle


def _kept_cause(baseline: Baseline, cache: Cache, start: Case | None) -> KeptCause | None:
    """Of a model that is too large or has not been run, only whether it is invalid is found out now."""
    if not (diagnosis := baseline.diagnosis):
        return None
    diagnosis = replace(diagnosis, case=start or baseline.case)
    if cache.get(key := f"cause {diagnosis.case.key}") is None:
        if start is None and is_affordable(baseline.case):
            cache.put(key, [baseline.answer.kind])
        else:
            invalid = validity.invalid_model(diagnosis, validity.objection(diagnosis.runner.executor, diagnosis.case))
            cache.put(key, [invalid and invalid.kind])
    [kind] = cache.get(key)
    return KeptCause(diagnosis, CauseKind(kind) if kind else None)
