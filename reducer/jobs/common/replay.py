"""Run a bundle again, from its report's data alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind
from reducer.base.progress import Progress
from reducer.bundle.reading import open_bundle
from reducer.bundle.report import (
    ORIGINAL,
    Report,
    failure_in,
)
from reducer.graph.case import Case, Profile
from reducer.graph.store import Store
from reducer.jobs.common.baseline import Baseline, find_baseline
from reducer.jobs.common.bench import Bench
from reducer.jobs.common.runtimes import start_runtimes
from reducer.jobs.common.samples import load_cases
from reducer.jobs.common.settings import NO_REFERENCE, Settings
from reducer.oracle.signature import Signature
from reducer.sandbox.executor import Executor
from reducer.search.journal import Journal
from reducer.subjects.messages import MessageReader
from reducer.subjects.runtime import Runtime


@dataclass(frozen=True)
class Replay:
    folder: Path
    report: Report
    settings: Settings

    @classmethod
    def open(cls, path: Path, given: Settings, scratch: Path) -> Replay:
        folder, report = open_bundle(path, scratch)
        return cls(folder, report, _settings(report, failure_in(report), given, folder))

    def case(self, runtime: Runtime | None, store: Store) -> Case:
        case = load_cases(self.folder / "model.onnx", self.settings, runtime, store)[0]
        try:
            recorded = {
                n: Profile(*map(tuple, (p["min"], p["opt"], p["max"]))) for n, p in self.report["profile"].items()
            }
        except KeyError as error:
            raise ReducerError(f"the report in {self.folder} is damaged: a profile lacks its {error}") from None
        return case.replace(profiles=case.profiles or {k: v for k, v in recorded.items() if k in case.feeds})

    def signature(self, case: Case, messages: MessageReader) -> Signature:
        """Without frames: offsets into a library differ from one build of it to the next."""
        return Signature.of(replace(failure_in(self.report), frames=()), case, messages, plain=False)

    def run(self, executor: Executor, progress: Progress, reducing: bool = False) -> tuple[Bench, Baseline]:
        """Raise unless it fails as recorded."""
        bench = Bench.open(self.settings, start_runtimes(self.settings, executor, reducing), executor, progress)
        runtime = bench.subject.runtime
        case = self.case(runtime, bench.store)
        bench.announce()
        baseline, recorded = find_baseline(bench, [case], Journal()), self.signature(case, bench.subject.messages)
        # On another runtime, or with another check, a failure cannot be expected to read the same.
        comparable = runtime and runtime.name == (self.report["runtime"] or "").partition(":")[0]
        if comparable and not recorded.matches(baseline.signature.failure, case):
            raise ReducerError(
                f"it fails, but not as recorded.\n  recorded: {recorded.shown}\n  now:      {baseline.signature.shown}"
            )
        return bench, baseline


def _settings(report: Report, recorded: Failure, given: Settings, folder: Path) -> Settings:
    """The user's own options win. Of the bundle's runtimes only the portable part is used: never `python=`."""
    given = replace(given, inputs=given.inputs or folder / "inputs.npz")
    if given.original is None and not given.external and (folder / ORIGINAL).is_file():
        given = replace(given, original=folder / ORIGINAL)
    if given.external:
        return given
    if not (report["runtime"] or given.runtime):
        raise ReducerError("this bundle was made with its author's own check; give that check again with --check")
    against = Runtime.parse(report["against"], portable=True).portable if report["against"] else None
    tested = None if given.runtime else Runtime.parse(report["runtime"] or "", portable=True).portable
    for flag, runtime in {"--runtime": tested, "--against": None if given.against else against}.items():
        if runtime and runtime.lacks_code:
            raise ReducerError(
                f"this bundle was made with its author's own code, and a bundle never runs any; name it again with "
                f"{flag} FILE.py or {flag} backend:module=NAME"
            )
    if against and given.runtime:
        against = against.in_process_of(Runtime.parse(given.runtime))
    compares = (given.against or against) not in (None, NO_REFERENCE) and not given.until
    return replace(
        given,
        runtime=given.runtime or str(tested),
        against=given.against or (str(against) if against else NO_REFERENCE if recorded.kind is Kind.NAN else None),
        fail=given.fail or (recorded.kind.value if recorded.difference and not given.runtime else None),
        atol=report["atol"] if given.atol is None and not given.metric else given.atol,
        rtol=report["rtol"] if given.rtol is None and not given.metric else given.rtol,
        metric=given.metric or (report.get("metric") if compares and given.atol is given.rtol is None else None),
        timeout=given.timeout or (report["timeout"] if recorded.kind is Kind.HANG else None),
        repeat=given.repeat or (min(int(report["repeats"]), 50) * 2 if report["repeats"] > 1 else None),
    )
