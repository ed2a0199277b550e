"""One verdict on a model, or on a bundle that a reduction wrote."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reducer.base.errors import DoesNotFail, FailsAsAWhole
from reducer.base.failure import COSTS, Stage
from reducer.base.progress import Progress
from reducer.bundle import causes
from reducer.bundle.generation import Generation
from reducer.bundle.report import BlockerRecord, Cause, FailureRecord
from reducer.judge.evidence import CauseKind, SourceLine
from reducer.sandbox.executor import Executor
from reducer.session.resources import os_errors, scratch_executor
from reducer.session.runtimes import default_runtime, start_runtimes, start_voter
from reducer.session.settings import Settings
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from reducer.session.baseline import Baseline
    from reducer.session.session import Session


@dataclass(frozen=True)
class Checked:
    summary: str
    failure: FailureRecord | None = None
    cause: Cause | None = None
    blockers: list[BlockerRecord] = field(default_factory=list)
    all_blockers: bool = False  # With them cut out, the rest is built.
    has_workaround: bool = True
    outputs: list[Any] = field(default_factory=list)  # Each is an `OutputRecord`.
    unchecked: list[str] = field(default_factory=list)
    generation: Generation | None = None
    is_reducible: bool = True

    def to_json(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("failure", "cause", "blockers", "outputs", "unchecked")}
        found |= {"generation": self.generation} if self.generation else {}
        return {"status": "fails" if self.failure else "passes", "message": self.summary, **found}


def check(target: Any, settings: Settings, progress: Progress) -> Checked:
    """`target` is a bundle's path, or a model in any form that `load_model` takes."""
    with os_errors(), scratch_executor(settings.memory) as executor:
        return check_model(target, settings, executor, progress)


def models_at_once(settings: Settings, executor: Executor) -> int:
    """By default one for each core, unless they would share a GPU, a measurement or the user's own command."""
    if settings.external or settings.kind in COSTS:
        return 1
    runtime = Runtime.parse(settings.runtime) if settings.runtime else default_runtime(executor)
    return settings.jobs or (1 if runtime.backend.on_gpu else settings.workers)


def check_model(target: Any, settings: Settings, executor: Executor, progress: Progress) -> Checked:
    is_bundle = isinstance(target, Path) and (target.is_dir() or target.suffix.lower() == ".zip")
    try:
        return (_bundle if is_bundle else _model)(target, settings, executor, progress)
    except DoesNotFail as passed:
        return Checked(str(passed), **passed.details)
    except FailsAsAWhole as missed:
        return _as_a_whole(missed)


def _as_a_whole(missed: FailsAsAWhole) -> Checked:
    from reducer.bundle import describe

    failure = describe.plain_failure(missed.failure)
    return Checked(
        failure["signature"], failure, has_workaround=missed.has_workaround, is_reducible=False, **missed.details
    )


def _model(path: Any, settings: Settings, executor: Executor, progress: Progress) -> Checked:
    runtimes = start_runtimes(settings, executor, reducing=False)  # Before the slow imports, so that the two overlap.
    if isinstance(path, Path) and path.is_file() and not (settings.against or settings.original):
        start_voter(runtimes, executor, path.stat().st_size)
    from reducer.search.journal import Journal
    from reducer.session.further import begin_vote
    from reducer.session.loaded import Loaded
    from reducer.session.log_failure import LogFailure
    from reducer.session.session import Session

    session = Session.open(settings, runtimes, executor, progress)
    loaded = Loaded.of(session, path)
    if settings.last_stage is Stage.RUN:
        session.prefetch(loaded.samples[0])
        begin_vote(session, loaded.samples[0])
    session.announce()
    return _diagnosed(session, loaded.baseline(Journal(), LogFailure.read(session, loaded.samples[0])))


def _bundle(path: Path, settings: Settings, executor: Executor, progress: Progress) -> Checked:
    from reducer.session.replay import Replay

    replay = Replay.open(path, settings, executor.scratch)
    return _diagnosed(*replay.run(executor, progress), is_repro=True)


def _diagnosed(session: Session, baseline: Baseline, is_repro: bool = False) -> Checked:
    from reducer.bundle import describe, passes
    from reducer.graph.node import label
    from reducer.graph.source import source_of
    from reducer.judge.blockers import find_blockers
    from reducer.passes.windows import named_nodes

    session.progress.begin("finding the cause")
    baseline = replace(baseline, is_repro=is_repro)
    signature, answer, diagnosis = baseline.signature, baseline.answer, baseline.diagnosis
    if signature.failure.stops_the_run:
        named = named_nodes(baseline.case, session.subject.messages.hint(signature.failure))
        sources = [SourceLine(label(node), line) for node in named if (line := source_of(node.proto))]
        answer = replace(answer, evidence=[*answer.evidence, *sources])
    checked = Checked(signature.shown, describe.failure(signature), causes.record(answer))
    checked = replace(checked, has_workaround=causes.has_workaround(answer), generation=baseline.generation)
    if (
        diagnosis
        and signature.failure.in_outputs
        and (found := diagnosis.judge.examined(baseline.case, diagnosis.options))
    ):
        outputs = [asdict(each) for each in found[1].errors]
        checked = replace(checked, outputs=outputs, unchecked=passes.omissions(found[1].unchecked))
    if diagnosis is None or answer.kind is CauseKind.INVALID_MODEL:
        return checked
    session.progress.begin("finding every refused node")
    blockers = find_blockers(diagnosis, session.settings.last_stage, session.settings.deadline)
    return replace(checked, blockers=list(map(causes.blocker_record, blockers.found)), all_blockers=blockers.complete)
