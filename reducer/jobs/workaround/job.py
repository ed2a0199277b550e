"""Look for a workaround, and write it. All but a loss of precision is reduced first."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reducer.base.files import replacing, write_text
from reducer.base.progress import Progress
from reducer.bundle.report import write_json
from reducer.jobs.reduce.job import reduction_in
from reducer.jobs.workaround.report import MODEL, PARTIAL_MODEL, WorkaroundReport, works
from reducer.judge.evidence import CauseKind
from reducer.session.runtimes import start_runtimes
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.graph.case import Case
    from reducer.jobs.reduce.reduction import Reduction

_INLINE_BYTES = 1 << 30


def work_around(folder: Path, model: Path, settings: Settings, progress: Progress) -> WorkaroundReport:
    with reduction_in(folder, model, settings, progress) as reduction:
        loaded = _load(reduction, model)
        must_reduce = settings.control or settings.min_good
        if (
            loaded
            and _is_narrowed(reduction, loaded[0])
            and not must_reduce
            and (report := _without_reducing(reduction, loaded))
        ):
            return report
        from reducer.jobs.workaround.precision.job import keep_precise
        from reducer.jobs.workaround.precision.study import Study
        from reducer.jobs.workaround.repair_loop import RepairLoop
        from reducer.session.session import Session

        reduced = reduction.run(model)
        if reduction.reused and (found := _found_before(folder)):
            return found
        oracle, executor, cause = reduction.oracle, reduction.oracle.runner.executor, reduced["cause"]["kind"]
        if settings.from_log:  # The whole model has not been timed.
            oracle.options = replace(oracle.options, timeout=max(oracle.options.timeout, reduced["timeout"]))
        session = Session.open(settings, start_runtimes(settings, executor), executor, progress)
        session = replace(session, subject=oracle.subject)
        if loaded and oracle.signature.failure.in_outputs:
            study = Study(session, reduction.baseline, loaded)
            imprecise = study.narrowed and cause in (CauseKind.OVERFLOW, CauseKind.ROUNDING)
            if (imprecise or study.case.original) and (mended := keep_precise(session, study)):
                return _write(folder, *mended)
        return _write(
            folder, *RepairLoop(session, oracle, reduction.original, reduction.result, reduced["timeout"]).run(cause)
        )


def _load(reduction: Reduction, model: Path) -> list[Case]:
    """The samples. There are none if the user asks about a failure that precision cannot cause."""
    from reducer.session.samples import load_cases

    session, settings, runtime = reduction.session, reduction.session.settings, reduction.session.subject.runtime
    narrowed = settings.fail_regex or settings.fail_code or settings.from_log or settings.expected is not None
    if runtime is None or session.subject.tool or narrowed or not settings.compares:
        return []
    return load_cases(model, settings, runtime, session.store, lambda _: None, session.subject.versions)


def _is_narrowed(reduction: Reduction, case: Case) -> bool:
    from reducer.jobs.workaround.precision.study import lost_precision

    return bool(lost_precision(reduction.session, case))


def _without_reducing(reduction: Reduction, samples: list[Case]) -> WorkaroundReport | None:
    """A loss of precision needs no repro. None if the cause is another, or if no choice of nodes mends it."""
    from reducer.bundle import causes
    from reducer.jobs.workaround.precision.job import keep_precise
    from reducer.jobs.workaround.precision.study import Study
    from reducer.search.journal import Journal
    from reducer.session.baseline import find_baseline

    session, workspace = reduction.session, reduction.workspace
    session.announce()
    run, folder = session.identity(samples), workspace.folder
    # The mark also shows the folder to be ours, as no report.json does that.
    mark = workspace.journal.with_name("precision")
    known = mark.exists() and mark.read_text(encoding="utf-8") == run
    if known and (found := _found_before(folder)) and "precision" in found:
        session.progress.note(f"{folder} already holds this result, which stays as it is")
        return found
    baseline = find_baseline(session, samples, Journal())
    if not baseline.signature.failure.in_outputs or baseline.answer.kind not in (
        CauseKind.OVERFLOW,
        CauseKind.ROUNDING,
    ):
        return None
    if not (mended := keep_precise(session, Study(session, baseline, samples))):
        return None
    if workspace.previous_identity() != run and (archive := workspace.set_aside()):
        session.progress.note(f"an earlier run's files are now in {archive}")
    mark.write_text("", encoding="utf-8")
    mended[1]["cause"] = causes.record(baseline.answer)
    report = _write(folder, *mended)
    if "precision" in report and report["precision"]["minimal"]:
        write_text(mark, run)
    return report


def _write(folder: Path, changed: Case | None, report: WorkaroundReport) -> WorkaroundReport:
    from reducer.graph.save import WeightsFile, write_model
    from reducer.jobs.workaround.precision.page import write_page

    for name in (MODEL, PARTIAL_MODEL):  # An earlier run's.
        (folder / name).unlink(missing_ok=True)
        (folder / f"{name}.data").unlink(missing_ok=True)
    if changed:
        name = MODEL if works(report) else PARTIAL_MODEL
        (folder / name).parent.mkdir(exist_ok=True)
        with replacing(folder / name) as partial:
            write_model(changed, partial, WeightsFile(folder / f"{name}.data"), _INLINE_BYTES)
    if "precision" in report:
        write_page(folder, report)
    write_json(folder / "workaround.json", report)
    return report


def _found_before(folder: Path) -> WorkaroundReport | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode((folder / "workaround.json").read_bytes(), type=WorkaroundReport)
        if (folder / MODEL).exists() if found["model"] or "together" in found else found["setting"]:
            return found
    return None
