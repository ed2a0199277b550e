"""Start from the failure in the user's log, so that a long build need not be repeated first."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reducer.edits.base import apply
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.common.baseline import Baseline, set_control
from reducer.jobs.common.bench import Bench
from reducer.jobs.common.logs import read_log
from reducer.jobs.common.original import OriginalRuns
from reducer.oracle.guard import Cache, Guard
from reducer.oracle.signature import Signature
from reducer.oracle.trace import Trace
from reducer.passes import windows
from reducer.passes.base import Context

_MOST_LINES = 20


def find_window(bench: Bench, case: Case, cache: Cache) -> tuple[Baseline, Candidate] | None:
    """A small part of the model that fails as the log says. None if there is none."""
    runtime, settings = bench.subject.runtime, bench.settings
    assert runtime and settings.from_log is not None
    logged = read_log(settings.from_log, runtime)[1].failure
    if logged is None:
        bench.progress.note("the log shows no error or crash, so the whole model is run")
        return None
    runs, wanted = OriginalRuns(bench, cache, case), Signature.of(logged, case, bench.subject.messages)
    bench.progress.note(f"the log says: {wanted.shown[:300]}")
    # Nothing marks where a message ends and the user's own output begins.
    lines = logged.message.splitlines()
    shorter = [replace(logged, message="\n".join(lines[:count])) for count in range(1, len(lines))[:_MOST_LINES]]
    readings = [wanted, *(replace(wanted, failure=failure) for failure in shorter)]
    bench.progress.begin("look for the log's failure in small parts")
    tracer = bench.tracer(runs.timeout, logged.stage)
    whole, guard = Candidate(case, Trace(tracer, case)), Guard(bench.subject, tracer, cache)
    context, tried = Context(whole, logged, settings.seed, runtime), set[str]()
    for cut in itertools.chain(windows.around_hints(context), windows.sliding(context)):
        window = apply([cut], whole)
        if window is None or window.case.key in tried:
            continue
        tried.add(window.case.key)
        seen = runs.observe(window.case, until=logged.stage, what="a part of the model")
        failure = runs.demands.select(seen)
        alike = failure and any(reading.reads_like(failure, window.case) for reading in readings)
        if failure and alike and guard.is_valid(window.case, case):
            signature = Signature.of(failure, window.case, bench.subject.messages, runs.demands)
            baseline = Baseline(window.case, signature, seen.seconds, runs.timeout, 1)
            set_control(runs, baseline)
            return replace(baseline, case=case), window
    bench.progress.note("no small part of the model shows the log's failure, so the whole model is run")
    return None
