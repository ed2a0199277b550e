"""One verdict on a model, or on a bundle that a reduction wrote."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reducer.baseline import Examination, make_probe
from reducer.errors import DoesNotFail, ReducerError
from reducer.lineup import Lineup, line_up
from reducer.model.case import Case, Profile
from reducer.model.store import Store
from reducer.oracle.signature import Filter, Signature
from reducer.oracle.verdict import Failure
from reducer.progress import Progress
from reducer.report import record
from reducer.sandbox.executor import Executor
from reducer.sandbox.spec import Spec
from reducer.search.journal import Journal
from reducer.settings import NO_REFERENCE, Settings
from reducer.subject import load_cases

_REPLAYED_FILES = ("report.json", "model.onnx", "model.onnx.data", "inputs.npz")


@dataclass(frozen=True)
class Outcome:
    fails: bool
    summary: str
    failure: record.Report | None = None


def check_model(
    source: Any, settings: Settings, lineup: Lineup, executor: Executor, scratch: Path, progress: Progress
) -> Outcome:
    store = Store(scratch / "store")
    found = _examine(
        load_cases(source, settings, lineup.runtime, store), settings, lineup, executor, store, scratch, progress
    )
    return found if isinstance(found, Outcome) else Outcome(True, str(found), record.describe_failure(found))


def check_bundle(path: Path, settings: Settings, executor: Executor, scratch: Path, progress: Progress) -> Outcome:
    """Replay from the report's data alone. Bundles come from strangers, so nothing that one names is run."""
    folder = path if path.is_dir() else _unpack(path, scratch / "bundle")
    if not (folder / "report.json").is_file():
        raise ReducerError(f"{path} holds no report.json, so it is not a bundle; to check a model, name its file")
    report = record.parse_report((folder / "report.json").read_bytes(), f"report.json in {path}")
    try:
        recorded = Failure.from_json({k: v for k, v in report["failure"].items() if k != "signature"})
        profiles = {
            name: Profile(*(tuple(map(int, p[k])) for k in Profile._fields)) for name, p in report["profile"].items()
        }
        settings = _replay_settings(report, recorded, settings, folder)
        runtime = report["runtime"] and Spec.parse(report["runtime"], portable=True).name
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ReducerError(f"report.json in {path} is damaged: {error!r}") from None
    lineup = line_up(settings, executor, reducing=False)
    store = Store(scratch / "store")
    case = load_cases(folder / "model.onnx", settings, lineup.runtime, store)[0]
    case = case.but(profiles=case.profiles or profiles)
    found = _examine([case], settings, lineup, executor, store, scratch, progress)
    if isinstance(found, Outcome):
        return found
    # On another runtime, or with another check, a failure cannot be expected to read the same.
    comparable = lineup.runtime is not None and lineup.runtime.name == runtime
    # Offsets into a library differ from one build of it to the next.
    signature = Signature.of(replace(recorded, frames=()), case, Filter(), plain=False)
    if comparable and not signature.matches(found.failure, case):
        raise ReducerError(f"it fails, but not as recorded.\n  recorded: {signature}\n  now:      {found}")
    return Outcome(True, str(found), record.describe_failure(found))


def _examine(
    cases: list[Case],
    settings: Settings,
    lineup: Lineup,
    executor: Executor,
    store: Store,
    scratch: Path,
    progress: Progress,
) -> Signature | Outcome:
    versions = executor.versions(lineup.runtime) if lineup.runtime else {}
    probe = make_probe(settings, lineup, executor, scratch)
    progress.started(lineup.describe(versions))
    try:
        return Examination(settings, lineup, probe, executor, store, Journal(), progress).run(cases).signature
    except DoesNotFail as passed:
        return Outcome(False, str(passed))


def _replay_settings(report: record.Report, recorded: Failure, given: Settings, folder: Path) -> Settings:
    """The user's own options win. Of the bundle's runtimes only the portable part is used: never `python=`."""
    given = replace(given, inputs=given.inputs or folder / "inputs.npz")
    if given.external:
        return given
    if not (report["runtime"] or given.runtime):
        raise ReducerError("this bundle was made with its author's own check; give that check again with --check")
    against = report["against"] and str(Spec.parse(report["against"], portable=True).portable)
    return replace(
        given,
        runtime=given.runtime or str(Spec.parse(report["runtime"], portable=True).portable),
        against=given.against or against or (NO_REFERENCE if recorded.kind == "nan" else None),
        fail=given.fail or (recorded.kind if recorded.difference and not given.runtime else None),
        atol=report["atol"] if given.atol is None else given.atol,
        rtol=report["rtol"] if given.rtol is None else given.rtol,
        timeout=given.timeout or (report["timeout"] if recorded.kind == "hang" else None),
        repeat=given.repeat or (min(int(report["repeats"]), 50) * 2 if report["repeats"] > 1 else None),
    )


def _unpack(path: Path, folder: Path) -> Path:
    """Copy out the few files that a replay reads, under names of our own choosing."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(info.filename).name: info for info in reversed(archive.infolist())}
            wanted = {name: members[name] for name in _REPLAYED_FILES if name in members}
            if sum(info.file_size for info in wanted.values()) > shutil.disk_usage(folder).free // 2:
                raise ReducerError(f"{path} unpacks to more than half of the free disk space")
            for name, info in wanted.items():
                with archive.open(info) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ReducerError(f"{path} is not a readable zip file: {error}") from None
    return folder
