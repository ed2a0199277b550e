"""A model that did not run may have lost precision too. That shows only once it has been mended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from reducer.base.errors import ReducerError
from reducer.base.failure import ONLY_WHEN_ASKED
from reducer.bundle import causes
from reducer.graph.case import Case
from reducer.graph.lineage import is_narrow
from reducer.jobs.workaround.precision.job import keep_precise
from reducer.jobs.workaround.precision.study import Study, lost_precision
from reducer.jobs.workaround.report import Found, WorkaroundReport, needed_options
from reducer.jobs.workaround.samples import Sample
from reducer.judge.evidence import CauseKind
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline, find_baseline
from reducer.session.session import Session

Save = Callable[[Found], WorkaroundReport]


def with_loss_mended(
    session: Session, first: Baseline, samples: Sequence[Case], found: Found, save: Save
) -> WorkaroundReport:
    """Save `found`, or a further change of it. A failure that is left goes into the proof."""
    report, mended = found.report, _with_workaround(samples, found)
    if not _needs_a_check(session, first, mended[0], found):
        return save(found)
    # The options that chose the first failure would hide any other.
    plain = replace(session.settings, fail_regex=(), fail_code=(), from_log=None, expected=None, control=None)
    session = replace(session, settings=plain if plain.compares else replace(plain, fail=None))
    tested = session.subject.runtime
    if other := next((each for _, each in found.parts if tested and each != tested.for_case(mended[0])), None):
        # The parts are known to compute what the whole model does on that runtime.
        session = replace(session, subject=session.subject.on(other))
        mended = [each.replace(options=other.options) for each in mended]
    if not (second := _failing(session, mended)):
        return save(found)
    report["proof"]["fails"] = f"a full check: {second.signature.brief}"
    session.progress.note(f"the changed model fails in another way: {second.signature.brief}")
    is_lossy = second.answer.kind in (CauseKind.OVERFLOW, CauseKind.ROUNDING) and lost_precision(session, second.case)
    if is_lossy and (change := report["model"]):
        so_far = save(found._replace(report={**report, "interrupted": True}))  # The search may take minutes.
        judged = replace(session, subject=second.judge.subject)
        study = Study(judged, second, mended, causes.record(second.answer), Journal())
        if not session.settings.out_of_time and (precise := keep_precise(session, study, save, change["steps"])):
            return precise
        if session.settings.out_of_time:
            return so_far
    return save(found)


def _with_workaround(samples: Sequence[Case], found: Found) -> list[Case]:
    model, options = found.model or samples[0], needed_options(found.report, samples[0])
    return [Sample(each).fed_to(model).replace(original=each.original, options=options) for each in samples]


def _needs_a_check(session: Session, first: Baseline, mended: Case, found: Found) -> bool:
    """The search has left out the original of a model that gave no outputs, and the rounding that a CPU hides."""
    proof, judged_on = found.report.get("proof"), first.judge.subject.runtime
    if not (proof and proof["on_runtime"] and judged_on):
        return False
    if session.subject.tool or session.settings.generate or first.signature.failure.kind in ONLY_WHEN_ASKED:
        return False
    hides_rounding = is_narrow(mended) and not (session.settings.runtime or judged_on.backend.is_evaluator)
    return hides_rounding or bool(mended.original and not first.case.original)


def _failing(session: Session, samples: Sequence[Case]) -> Baseline | None:
    try:
        baseline = find_baseline(session, samples, Journal())
    except ReducerError:  # It passes, or nothing more can be told.
        return None
    return baseline if baseline.signature.failure.in_outputs else None
