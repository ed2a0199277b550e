"""Start from the failure in the user's log, so that a long build need not be repeated first."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reducer.base.units import shortened
from reducer.edits.base import apply
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.oracle.guard import Cache, Guard
from reducer.oracle.signature import Signature
from reducer.passes import windows
from reducer.passes.base import Context
from reducer.session.baseline import Baseline, with_control
from reducer.session.loaded import Loaded
from reducer.session.log_failure import LogFailure
from reducer.session.original import OriginalRuns
from reducer.session.session import Session
from reducer.tracing.trace import Trace


def find_start(loaded: Loaded, cache: Cache) -> tuple[Baseline, Candidate | None]:
    """How the model fails and, where the user's log leads to one, a small part that fails so."""
    session, samples = loaded.session, loaded.samples
    told = LogFailure.read(session, samples[0])
    if told:
        session.progress.note(f"the log says: {shortened(told.signature.shown, 300)}")
    elif session.settings.from_log is not None:
        session.progress.note("the log shows no error or crash, so the whole model is run")
    found = told and _find_window(session, samples[0], cache, told)
    return found or (loaded.baseline(cache, told), None)


def _find_window(session: Session, case: Case, cache: Cache, told: LogFailure) -> tuple[Baseline, Candidate] | None:
    runtime, settings, logged = session.subject.runtime, session.settings, told.signature.failure
    runs = OriginalRuns(session, cache, case)
    session.progress.begin("looking for the log's failure in small parts")
    runner = session.runner(runs.timeout, logged.stage)
    whole, guard = Candidate(case, Trace(runner, case)), Guard(runner, cache)
    context, tried = Context(whole, logged, settings.seed, runtime), set[str]()
    for cut in itertools.chain(windows.around_hints(context), windows.sliding(context)):
        window = apply([cut], whole)
        if window is None or window.case.key in tried:
            continue
        tried.add(window.case.key)
        seen = runs.observe(window.case, until=logged.stage, what="a part of the model")
        failure = runs.demands.select(seen)
        if failure and told.is_like(failure, window.case) and guard.is_valid(window.case, case):
            signature = Signature.of(failure, window.case, session.subject.messages, runs.demands)
            baseline = with_control(runs, Baseline(runs.judge, window.case, signature, seen.seconds, runs.timeout))
            return replace(baseline, case=case), window
    if tried:
        session.progress.note("no small part of the model shows the log's failure, so the whole model is run")
    return None
