"""Open a bundle from its report's data alone. Bundles come from strangers, so nothing that one names is run."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.bundle import record
from reducer.graph.case import Case, Profile
from reducer.graph.store import Store
from reducer.jobs.setup.samples import load_cases
from reducer.jobs.setup.settings import NO_REFERENCE, Settings
from reducer.oracle.signature import Filter, Signature
from reducer.oracle.verdict import Failure
from reducer.sandbox.spec import Spec

_REPLAYED_FILES = ("report.json", "model.onnx", "model.onnx.data", "inputs.npz")


@dataclass(frozen=True)
class Replay:
    folder: Path
    report: record.Report
    settings: Settings
    failure: Failure
    runtime: str | None  # The name of the one that it was made on.
    profiles: dict[str, Profile]

    @classmethod
    def open(cls, path: Path, given: Settings, scratch: Path) -> Replay:
        if not path.exists():
            raise ReducerError(f"{path} does not exist")
        folder = path if path.is_dir() else _unpack(path, scratch / "bundle")
        if not (folder / "report.json").is_file():
            raise ReducerError(f"{path} holds no report.json, so it is not a bundle; to check a model, name its file")
        report = record.parse_report((folder / "report.json").read_bytes(), f"report.json in {path}")
        try:
            failure = Failure.from_json({k: v for k, v in report["failure"].items() if k != "signature"})
            profiles = {
                name: Profile(*(tuple(map(int, p[k])) for k in Profile._fields))
                for name, p in report["profile"].items()
            }
            runtime = report["runtime"] and Spec.parse(report["runtime"], portable=True).name
            return cls(folder, report, _settings(report, failure, given, folder), failure, runtime, profiles)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ReducerError(f"report.json in {path} is damaged: {error!r}") from None

    def case(self, runtime: Spec | None, store: Store) -> Case:
        case = load_cases(self.folder / "model.onnx", self.settings, runtime, store)[0]
        return case.replace(profiles=case.profiles or {k: v for k, v in self.profiles.items() if k in case.feeds})

    def signature(self, case: Case) -> Signature:
        """Without frames: offsets into a library differ from one build of it to the next."""
        return Signature.of(replace(self.failure, frames=()), case, Filter(), plain=False)


def _settings(report: record.Report, recorded: Failure, given: Settings, folder: Path) -> Settings:
    """The user's own options win. Of the bundle's runtimes only the portable part is used: never `python=`."""
    given = replace(given, inputs=given.inputs or folder / "inputs.npz")
    if given.external:
        return given
    if not (report["runtime"] or given.runtime):
        raise ReducerError("this bundle was made with its author's own check; give that check again with --check")
    against = report["against"] and Spec.parse(report["against"], portable=True).portable
    if against and given.runtime and against.backend == Spec.parse(given.runtime).backend:
        against = Spec.parse(given.runtime).process.translated(against.name).with_options(against.options)
    return replace(
        given,
        runtime=given.runtime or str(Spec.parse(report["runtime"], portable=True).portable),
        against=given.against or (against and str(against)) or (NO_REFERENCE if recorded.kind == "nan" else None),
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
