"""One verdict on a model, or on a bundle that a reduction wrote."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from reducer.base.errors import DoesNotFail, ReferenceMissesRecord
from reducer.base.failure import Stage
from reducer.base.progress import Progress
from reducer.bundle.report import FailureRecord
from reducer.oracle.evidence import Cause, CauseKind
from reducer.sandbox.executor import Executor
from reducer.session.resources import os_errors, scratch_executor
from reducer.session.runtimes import start_runtimes
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.cause.blockers import Blocker
    from reducer.session.baseline import Baseline
    from reducer.session.session import Session


@dataclass(frozen=True)
class Checked:
    summary: str
    failure: FailureRecord | None = None
    cause: Cause | None = None
    blockers: list[Blocker] = field(default_factory=list)
    all_blockers: bool = False  # With them cut out, the rest is built.
    has_workaround: bool = True  # As the cause's `Answer` says.


def check(target: Path, settings: Settings, progress: Progress) -> Checked:
    examine = _bundle if target.is_dir() or target.suffix.lower() == ".zip" else _model
    with os_errors(), scratch_executor(settings.memory) as executor:
        try:
            return examine(target, settings, executor, progress)
        except DoesNotFail as passed:
            return Checked(str(passed))
        except ReferenceMissesRecord as missed:
            return _against_record(missed)


def _against_record(missed: ReferenceMissesRecord) -> Checked:
    from reducer.bundle import describe
    from reducer.oracle.signature import Signature
    from reducer.subjects.messages import MessageReader

    signature = Signature(missed.failure, frozenset(), frozenset(), MessageReader())
    cause = Cause(kind=CauseKind.UNKNOWN, summary=f"{missed.summary}.", evidence=missed.evidence)
    return Checked(signature.shown, describe.failure(signature), cause)


def _model(path: Path, settings: Settings, executor: Executor, progress: Progress) -> Checked:
    runtimes = start_runtimes(settings, executor, reducing=False)  # Before the slow imports, so that the two overlap.
    from reducer.search.journal import Journal
    from reducer.session.baseline import find_baseline
    from reducer.session.log_failure import LogFailure
    from reducer.session.samples import load_cases
    from reducer.session.session import Session

    session = Session.open(settings, runtimes, executor, progress)
    samples = load_cases(path, settings, runtimes.tested, session.store, progress.note, session.subject.versions)
    if settings.last_stage is Stage.RUN:
        session.subject.prefetch(samples[0])
    session.announce()
    return _diagnosed(session, find_baseline(session, samples, Journal(), LogFailure.read(session, samples[0])))


def _bundle(path: Path, settings: Settings, executor: Executor, progress: Progress) -> Checked:
    from reducer.session.replay import Replay

    replay = Replay.open(path, settings, executor.scratch)
    return _diagnosed(*replay.run(executor, progress), minimal=replay.report.get("minimal", False))


def _diagnosed(session: Session, baseline: Baseline, minimal: bool = False) -> Checked:
    from reducer.bundle import describe
    from reducer.cause.blockers import find_blockers
    from reducer.cause.decide import BY_OWN_CHECK
    from reducer.graph.node import label
    from reducer.graph.source import source_of
    from reducer.passes.windows import named_nodes
    from reducer.session.inquiry import cause_of, inquiry_into

    signature, settings = baseline.signature, session.settings
    checked = Checked(signature.shown, describe.failure(signature), BY_OWN_CHECK.record())
    runner = session.runner(baseline.timeout, signature.failure.stage)
    if not (inquiry := inquiry_into(session.subject, runner, baseline)):
        return checked
    session.progress.begin("find the cause")
    answer = cause_of(replace(inquiry, minimal=minimal))
    named = named_nodes(baseline.case, session.subject.messages.hint(signature.failure))
    sources = [f"The source of {label(node)}: {line}" for node in named if (line := source_of(node.proto))]
    sources = sources if signature.failure.stops_the_run else []
    cause: Cause = {**answer.record(), "evidence": list(dict.fromkeys([*answer.private, *answer.evidence, *sources]))}
    session.progress.begin("find every blocker")
    blockers = find_blockers(inquiry, settings.last_stage)
    checked = replace(checked, cause=cause, has_workaround=answer.has_workaround)
    return replace(checked, blockers=blockers.found, all_blockers=blockers.complete)
