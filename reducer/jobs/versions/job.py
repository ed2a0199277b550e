"""Bisect a runtime's releases for the one that broke a repro and the one that fixed it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from reducer.base.errors import NotInstallable, ReducerError
from reducer.base.progress import Progress
from reducer.bundle import wording
from reducer.bundle.report import (
    Releases,
)
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.jobs.versions import environments
from reducer.jobs.versions.bisection import bisect_releases
from reducer.oracle.outcomes import Outcome, Result, outcome_in
from reducer.oracle.verdict import log_check
from reducer.sandbox.executor import Executor
from reducer.sandbox.process import Unavailable
from reducer.session.finished import finished_bundle, rewrite
from reducer.session.privacy import scrubber_for
from reducer.session.replay import Replay
from reducer.session.runtimes import start_runtimes
from reducer.session.session import Session, default_timeout
from reducer.session.settings import NO_REFERENCE, Settings
from reducer.subjects import registry
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime


def bisect_bundle(
    folder: Path, settings: Settings, chosen: Sequence[str], interpreters: Sequence[str], progress: Progress
) -> Releases:
    with finished_bundle(folder, settings) as (replay, scratch):
        if not replay.settings.runtime:
            raise ReducerError("versions needs a runtime, and cannot use a check command")
        runtime = Runtime.parse(replay.settings.runtime)
        runtime, ready = _releases_in(interpreters, runtime, scratch, progress)
        case = replay.case(runtime, Store(scratch / "store"))
        scrubber = scrubber_for(replay.settings, [folder, *interpreters], case.names | case.ops)
        found = scrubber.fields(_across_releases(replay, runtime, case, chosen, ready, scratch, progress))
        rewrite(replay, {**replay.report, "versions": found}, case)
    return found


def _across_releases(
    replay: Replay,
    runtime: Runtime,
    case: Case,
    chosen: Sequence[str],
    ready: Mapping[str, str],
    scratch: Path,
    progress: Progress,
) -> Releases:
    """`ready` has the interpreters that need no installing, by release."""
    if not (runtime.backend.package or (ready and not chosen)):
        able = ", ".join(name for name, backend in registry.backends().items() if backend.package)
        raise ReducerError(f"versions knows the releases of {able}, and not of {runtime.name}")
    package = Requirement(runtime.backend.package).name if runtime.backend.package else runtime.backend.product
    # With interpreters, nothing is installed unasked.
    made_on, chosen = "" if ready else wording.release(replay.report), [*ready, *chosen]
    progress.started(f"{runtime}, on releases of {package}")

    def outcome(release: str) -> Outcome:
        if release in ready:
            return _run(replay, case, runtime, {"python": ready[release]}, scratch / release)
        return _install_and_run(replay, case, runtime, release, scratch)

    return bisect_releases(
        package, made_on, chosen, ready, outcome, replay.settings, progress, runtime.backend.releases
    )


def _releases_in(
    interpreters: Sequence[str], runtime: Runtime, scratch: Path, progress: Progress
) -> tuple[Runtime, dict[str, str]]:
    """The runtime to try, and its release in each interpreter. Where they lack a wrapper, what it wraps will do."""
    problem = None
    progress.begin("starting the interpreters")
    with Executor(scratch / "interpreters") as executor:
        for tried in (runtime, *map(runtime.translated, runtime.backend.underlying())):
            launches = [
                Runtime(tried.name, {**tried.process.settings, "python": python}).launch for python in interpreters
            ]
            for launch in launches:
                executor.warm(launch)
            try:
                releases = [tried.backend.release(executor.versions(launch)) for launch in launches]
            except Unavailable as error:
                problem = problem or error
                continue
            if len(set(releases)) < len(releases) or not all(releases):
                raise ReducerError(
                    f"each interpreter must have another release of {tried.name}; they have: {', '.join(releases)}"
                )
            return tried, dict(zip(releases, interpreters, strict=True))
    raise problem or ReducerError("no interpreter starts")


def _install_and_run(replay: Replay, case: Case, runtime: Runtime, release: str, scratch: Path) -> Outcome:
    outcome, backend = Outcome(Result.NOT_INSTALLABLE), runtime.backend
    for old_numpy in (False, True):
        try:
            alone, companions = backend.without_dependencies, backend.companions
            chosen = backend.settings_for(release)
            chosen = chosen or {
                "python": str(environments.interpreter(backend.package, release, old_numpy, alone, companions))
            }
            return _run(replay, case, runtime, chosen, scratch / f"{release}-{old_numpy}")
        except NotInstallable:
            break
        except Unavailable:
            outcome = Outcome(Result.UNKNOWN, "it does not start")
    return outcome


def _run(replay: Replay, case: Case, runtime: Runtime, chosen: Mapping[str, str], scratch: Path) -> Outcome:
    """`chosen` are the settings that choose a release."""
    runtime = Runtime(runtime.name, {**runtime.settings, **chosen})
    settings = replace(replay.settings, runtime=str(runtime))
    if settings.against and settings.against != NO_REFERENCE:
        against = Runtime.parse(settings.against)
        if against.is_related(runtime):
            settings = replace(settings, against=str(Runtime(against.name, {**chosen, **against.settings})))
    with Executor(scratch) as executor:
        session = Session.open(settings, start_runtimes(settings, executor, reducing=False), executor, Progress())
        subject = session.subject
        signature = replay.signature(case, subject.messages)
        options = RunOptions(settings.timeout or default_timeout(case, runtime), compare=signature.failure.in_outputs)
        judge = session.judge(options.timeout, case)
        try:
            runs = [judge.observe(case, options) for _ in range(settings.repeat or 1)]
        except Unavailable:
            raise
        except ReducerError:
            return Outcome(Result.UNKNOWN, "it lacks an option")
    if runtime.name != (replay.report["runtime"] or "").partition(":")[0]:
        alike = (failure for seen in runs for failure in seen.failures if signature.reads_like(failure, case))
        signature = replace(signature, failure=next(alike, signature.failure))
    outcomes = [outcome_in(seen, signature, case) for seen in runs]
    log_check(str(runtime), case, outcomes[0].result, runs[0])
    if any(outcome.result is Result.SAME for outcome in outcomes):
        return Outcome(Result.SAME)
    refused = any(subject.messages.refuses_whole_model(failure.message) for failure in runs[0].failures)
    return Outcome(Result.TOO_OLD) if refused else outcomes[0]
