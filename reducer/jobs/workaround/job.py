"""Look for a workaround, and write it. All but a loss of precision is reduced first."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reducer.base.errors import NothingCompared, ReferenceMissesRecord
from reducer.base.progress import Progress
from reducer.jobs.reduce.job import reduction_in
from reducer.jobs.workaround.report import WorkaroundReport
from reducer.judge.evidence import CauseKind
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.jobs.reduce.reduction import Reduction


def work_around(folder: Path, model: Any, settings: Settings, progress: Progress) -> WorkaroundReport:
    with reduction_in(folder, model, settings, progress) as reduction:
        from reducer.jobs.workaround.precision.job import keep_precise_at_once
        from reducer.jobs.workaround.training import in_evaluation
        from reducer.jobs.workaround.writing import write

        session, loaded = reduction.session, reduction.load(model)
        may_be_imprecise = _may_be_imprecise(reduction)
        try:
            needs_no_repro = may_be_imprecise and not (settings.control or settings.min_good)
            if needs_no_repro and (report := keep_precise_at_once(loaded, reduction.workspace)):
                return report
            return _after_reducing(reduction, model, may_be_imprecise)
        except (ReferenceMissesRecord, NothingCompared) as stop:
            if not (found := in_evaluation(session, loaded.samples, stop)):
                raise
            reduction.workspace.claim(session.identity(loaded.samples), progress.note)
            return write(folder, found)


def _may_be_imprecise(reduction: Reduction) -> bool:
    """False if the user asks about a failure that precision cannot cause."""
    subject, settings = reduction.session.subject, reduction.session.settings
    narrowed = settings.fail_regex or settings.fail_code or settings.from_log or settings.expected is not None
    return bool(subject.runtime and not subject.tool and not narrowed and settings.compares)


def _after_reducing(reduction: Reduction, model: Any, may_be_imprecise: bool) -> WorkaroundReport:
    from reducer.jobs.workaround.behind import with_loss_mended
    from reducer.jobs.workaround.on_runtime import held_to_runtime
    from reducer.jobs.workaround.precision.job import keep_precise
    from reducer.jobs.workaround.precision.study import Study, lost_precision
    from reducer.jobs.workaround.repair_loop import RepairLoop
    from reducer.jobs.workaround.writing import runner_problem, write, written_before
    from reducer.search.journal import Journal

    reduced, settings, folder = reduction.run(model), reduction.session.settings, reduction.workspace.folder
    if reduction.reused and not settings.trim and (found := written_before(folder)):
        return found
    oracle, baseline, cause = reduction.oracle, reduction.baseline, reduced["cause"]["kind"]
    samples = reduction.load(model).given
    if settings.from_log:  # The whole model has not been timed.
        oracle.options = replace(oracle.options, timeout=max(oracle.options.timeout, reduced["timeout"]))
    session = replace(reduction.session, subject=oracle.subject)
    imprecise = cause in (CauseKind.OVERFLOW, CauseKind.ROUNDING) and lost_precision(session, baseline.case)
    may_choose = may_be_imprecise and oracle.signature.failure.in_outputs and not settings.out_of_time
    if may_choose and (imprecise or baseline.case.original):
        study = Study(session, baseline, samples, reduced["cause"], Journal())
        if report := keep_precise(reduction.session, study, lambda found: write(folder, found)):
            return report
    given = [] if settings.generates_inputs else samples
    loop = RepairLoop(session, oracle, baseline, given, reduction.result)
    try:
        result = loop.run(cause)
    except KeyboardInterrupt:
        if setting := loop.so_far():
            write(folder, setting)
        raise
    result = held_to_runtime(reduction.session, baseline, given or [baseline.case], result, loop.passes)
    report = with_loss_mended(reduction.session, baseline, samples, result, lambda found: write(folder, found))
    if result.parts and (problem := runner_problem(session.executor, folder, result)):
        report["parts"]["runner_problem"] = problem
        return write(folder, result)
    return report
