"""Set up the oracle for a failure that has been examined."""

from __future__ import annotations

from reducer.graph.store import Store
from reducer.jobs.setup.baseline import Baseline
from reducer.jobs.setup.settings import Settings
from reducer.lineup import Lineup
from reducer.oracle.guard import Cache
from reducer.oracle.oracle import Oracle
from reducer.oracle.trace import Tracer
from reducer.oracle.verdict import RunOptions
from reducer.sandbox.executor import Executor
from reducer.search.rate import STEADY_RUNS

# A build's time is not monotone in the model's size, so a candidate gets well more than the original took.
_TIMEOUT_FACTOR = 10
_LEAST_TIMEOUT = 30.0
_LEAST_HANG = 5.0


def make_oracle(
    baseline: Baseline, settings: Settings, lineup: Lineup, executor: Executor, store: Store, cache: Cache
) -> Oracle:
    failure, runtime = baseline.signature.failure, lineup.runtime
    quick = runtime is not None and "trt" not in runtime.name and not settings.timeout
    timeout = settings.timeout or max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * baseline.seconds)
    trace_timeout = max(baseline.timeout, _LEAST_TIMEOUT)
    if failure.kind == "hang":
        # Every success costs a whole timeout. The result is verified with the original's.
        timeout = min(baseline.timeout, _LEAST_HANG + baseline.case.size.bytes / 2e7) if quick else baseline.timeout
        trace_timeout = max(timeout, 2.0)
    question = RunOptions(timeout, failure.stage, compare=failure.kind in ("nan", "mismatch"))
    tracer = Tracer(executor, store, list(lineup.tracers), trace_timeout, settings.seed, failure.stage == "run")
    oracle = Oracle(baseline.probe, baseline.signature, question, tracer, cache)
    if runtime and quick and failure.kind != "hang":
        oracle.least_timeout = _LEAST_HANG * (3 if runtime.on_gpu else 1)
    oracle.repeats = settings.repeat or (STEADY_RUNS if baseline.attempts > 1 else 1)
    return oracle
