"""Mend a model that has lost too much precision."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec

from reducer.bundle import causes
from reducer.bundle.report import Cause
from reducer.bundle.workspace import Workspace
from reducer.graph.case import Case
from reducer.jobs.workaround.on_runtime import held_to_runtime
from reducer.jobs.workaround.precision import describe
from reducer.jobs.workaround.precision.choice import Choice, choose, split
from reducer.jobs.workaround.precision.requantise import requantised
from reducer.jobs.workaround.precision.study import Study, lost_precision
from reducer.jobs.workaround.precision.trial import Goal
from reducer.jobs.workaround.precision.wording import shown
from reducer.jobs.workaround.report import Found, Step, WorkaroundReport
from reducer.jobs.workaround.writing import write, written_before
from reducer.judge.evidence import CauseKind
from reducer.search.journal import Journal
from reducer.session.loaded import Loaded
from reducer.session.session import Session

_ENOUGH = 0.85  # Of the allowed loss, so that other samples pass too.


def keep_precise_at_once(loaded: Loaded, workspace: Workspace) -> WorkaroundReport | None:
    """A loss of precision needs no repro. None if the cause is another, or if no choice of nodes mends it."""
    session, samples = loaded.session, loaded.samples
    if not lost_precision(session, samples[0]):
        return None
    session.announce()
    run, folder, settings = session.identity(samples), workspace.folder, session.settings
    journal = Journal(workspace.journal.with_name("precision.jsonl"), run)
    is_done = journal.get("trimmed") or (journal.get("found") and not settings.trim)
    if is_done and workspace.is_claimed_by(run) and (report := written_before(folder)):
        session.progress.note(f"{folder} already holds this result, which stays as it is")
        return report
    if journal.resumed:
        session.progress.note(f"resuming, with the answers of {journal.resumed} finished checks")
    baseline = loaded.baseline(journal)
    if journal.get("cause") is None and baseline.signature.failure.in_outputs:
        journal.put("cause", causes.record(baseline.answer))
    cause = journal.get("cause") and msgspec.convert(journal.get("cause"), Cause)
    if not cause or cause["kind"] not in (CauseKind.OVERFLOW, CauseKind.ROUNDING):
        return None
    journal.start_writing()

    def save(found: Found) -> WorkaroundReport:
        workspace.claim(run, session.progress.note)
        return write(folder, found)

    report = keep_precise(session, Study(session, baseline, loaded.given, cause, journal), save)
    if report and not settings.out_of_time:
        journal.put("trimmed" if "precision" not in report or report["precision"]["minimal"] else "found", True)
    return report


def keep_precise(
    session: Session, study: Study, save: Callable[[Found], WorkaroundReport], earlier: Sequence[Step] = ()
) -> WorkaroundReport | None:
    """None unless some choice of nodes mends the model. `save` writes a result, and may be called more than once.

    `session` has the user's own runtime, even if the study is of a simulation. `earlier` steps have given its model.
    """
    progress, metric = session.progress, study.baseline.judge.criteria.metric
    progress.begin("comparing with the wide model")
    if not (goal := study.goal()):
        return None
    real, everyone = study.on_runtime(goal), list(dict.fromkeys([study.failing, *range(len(study.samples))]))
    if real.meets((), everyone, 1.0) or not (before := real.score((), missed := everyone[0])).ran:
        return None
    against = "the original" if study.case.original else "its run in fp32"
    progress.note(
        f"against {against}, the model has {shown(describe.quality(before, 1), str(metric) if metric else None)}"
    )
    tried = [missed] if study.simulates else range(study.given)
    at_first = describe.quality(real.worst((), tried)[0], len(tried))
    given, (steps, study) = study, _prepared(session, study, goal, earlier)

    def is_right(case: Case) -> bool:
        return study.loss(goal, case, everyone) <= 1

    def finished(found: Found, quick: bool = False) -> WorkaroundReport:
        if earlier and "precision" in found.report:  # Converting again would bring back what those steps have mended.
            found.report["precision"]["converter"] = None
        return save(held_to_runtime(session, study.baseline, study.samples, found, None if quick else is_right))

    if steps:
        real = study.on_runtime(goal)
        if real.meets((), everyone, 1.0) and study.holds_afresh(goal, (), missed):
            return finished(describe.unchanged(study, steps, given, missed))

    def saved(choice: Choice, quick: bool = True) -> WorkaroundReport:
        return finished(describe.chosen(study, choice, real, steps, given, at_first, quick), quick)

    if not (choice := choose(study, goal, real, session, saved)):
        progress.note("no choice of nodes to keep precise mends that")
        return None
    progress.begin("measuring the result")
    report = saved(choice)  # Measuring takes a while, and may be interrupted too.
    return report if session.settings.out_of_time else saved(choice, quick=False)


def _prepared(session: Session, study: Study, goal: Goal, earlier: Sequence[Step]) -> tuple[list[Step], Study]:
    """After the changes that cost less than keeping nodes precise, and those that no choice of nodes stands in for."""
    chosen = split(study.given, session.settings.seed)[0]
    is_lossy = study.case.original and study.cause["kind"] is CauseKind.ROUNDING and not study.narrow_type
    if is_lossy and not (session.settings.out_of_time or study.runtime.backend.builds_slowly):
        samples = [study.samples[at] for at in chosen]
        if found := requantised(session, samples, lambda case: study.loss(goal, case, chosen), _ENOUGH):
            return [Step(change=f"quantise the original again, with {found[0]}", nodes=[])], study.with_model(found[1])
    steps, prepared = study.prepared()
    return [*earlier, *steps], prepared
