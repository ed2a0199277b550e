"""Run a bundle again, from its report's data alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.base.errors import DoesNotFail, FailsOtherwise, NothingCompared, ReducerError
from reducer.base.failure import COSTS, ONLY_WHEN_ASKED, Failure, Kind
from reducer.base.progress import Progress
from reducer.bundle.earlier import read_earlier
from reducer.bundle.reading import open_bundle
from reducer.bundle.report import (
    EARLIER,
    ORIGINAL,
    Report,
    failure_in,
)
from reducer.graph.case import Case, Profile
from reducer.graph.store import Store
from reducer.judge.evidence import CauseKind
from reducer.oracle.signature import Signature
from reducer.sandbox.executor import Executor
from reducer.sandbox.system import command_text
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline, find_baseline
from reducer.session.runtimes import start_runtimes
from reducer.session.samples import load_cases
from reducer.session.session import Session
from reducer.session.settings import NO_REFERENCE, Settings
from reducer.subjects.messages import MessageReader
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime

_OWN_CODE = "this bundle was made with its author's own code, and a bundle never runs any"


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
        settings, count = self.settings, self.report.get("earlier_runs", 0)
        if in_order := count and settings.inputs == self.folder / "inputs.npz":
            settings = replace(settings, inputs=[*read_earlier(self.folder / EARLIER, count), *settings.input_sources])
        cases = load_cases(self.folder / "model.onnx", settings, runtime, store)
        case = cases[-1].after(cases[:-1]) if in_order else cases[0]
        try:
            recorded = {
                n: Profile(*map(tuple, (p["min"], p["opt"], p["max"]))) for n, p in self.report["profile"].items()
            }
        except KeyError as error:
            raise ReducerError(f"the report in {self.folder} is damaged: a profile lacks its {error}") from None
        return case.replace(profiles=case.profiles or {k: v for k, v in recorded.items() if k in case.feeds})

    def signature(self, case: Case, messages: MessageReader) -> Signature:
        """Without frames: offsets into a library differ from one build of it to the next."""
        return Signature.of(replace(failure_in(self.report), frames=()), case, messages, significant=False)

    def run(self, executor: Executor, progress: Progress, reducing: bool = False) -> tuple[Session, Baseline]:
        """Raise unless it fails as recorded."""
        session = Session.open(self.settings, start_runtimes(self.settings, executor, reducing), executor, progress)
        runtime = session.subject.runtime
        case = self.case(runtime, session.store)
        session.announce()
        if case.earlier and not session.subject.runs_in_order:
            raise ReducerError(
                f"this failure needs earlier runs of one loaded model, which {runtime or 'a check'} lacks"
            )
        recorded = self.signature(case, session.subject.messages)
        try:
            baseline = find_baseline(session, [case], Journal())
        except NothingCompared as error:
            if recorded.failure.in_outputs:
                raise
            raise DoesNotFail(str(error), error.details) from None  # It no longer stops, which is all that is asked.
        # On another runtime, or with another check, a failure cannot be expected to read the same.
        comparable = runtime and runtime.name == (self.report["runtime"] or "").partition(":")[0]
        in_outputs = recorded.failure.in_outputs
        if (in_outputs or recorded.failure.kind in ONLY_WHEN_ASKED) and not recorded.matches(
            baseline.signature.failure, case
        ):
            # One model may show several at once: NaN and wrong values, two operators that fall back, or two peaks.
            found = recorded.find(baseline.judge.observe(case, RunOptions(baseline.timeout, compare=in_outputs)), case)
            baseline = replace(baseline, signature=replace(baseline.signature, failure=found)) if found else baseline
        if comparable and not recorded.matches(baseline.signature.failure, case):
            raise FailsOtherwise(
                f"it fails, but not as recorded.\n  recorded: {recorded.shown}\n  now:      {baseline.signature.shown}"
            )
        return session, baseline


def _require_whole_tool(tool: Runtime, local: Sequence[str]) -> None:
    """Without a keyword that the failure needs, the replay would pass."""
    spec = tool.with_options({**tool.options, **dict.fromkeys(local, "VALUE")}).shown
    if tool.lacks_code:
        raise ReducerError(f"{_OWN_CODE}; name it with {command_text(['--transform', spec])}")
    if local:
        raise ReducerError(
            f"a bundle holds no keyword that may name a file; give {', '.join(local)} again, "
            f"with {command_text(['--transform', spec])}"
        )


def _settings(report: Report, recorded: Failure, given: Settings, folder: Path) -> Settings:
    """The user's own options win. Of the bundle's runtimes only the portable part is used: never `python=`."""
    if given.generate:
        raise ReducerError("--generate needs a whole decoder, and this is a repro")
    given = replace(given, inputs=given.inputs or folder / "inputs.npz")
    if given.original is None and not given.external and (folder / ORIGINAL).is_file():
        given = replace(given, original=folder / ORIGINAL)
    if given.external:
        return given
    if "transform" in report and given.runtime and not Runtime.parse(given.runtime).backend.rewrites:
        if given.against:
            raise ReducerError("this bundle is a transform's, so --runtime and --against name the same; drop one")
        given = replace(given, runtime=None, against=given.runtime)  # As beside --transform.
    if not (report["runtime"] or given.runtime):
        raise ReducerError("this bundle was made with its author's own check; give that check again with --check")
    against = Runtime.parse(report["against"], portable=True).portable if report["against"] else None
    tested = None if given.runtime else Runtime.parse(report["runtime"] or "", portable=True).portable
    if tested and tested.backend.rewrites:
        _require_whole_tool(tested, report.get("local_options", []))
    for flag, runtime in {"--runtime": tested, "--against": None if given.against else against}.items():
        if runtime and runtime.lacks_code:
            raise ReducerError(f"{_OWN_CODE}; name it with {flag} FILE.py or {flag} backend:module=NAME")
    if recorded.cost and recorded.cost.release and not given.against:
        raise ReducerError(
            f"this bundle was measured against {recorded.cost.release}; name an interpreter that has it, "
            f"with --against {against and against.name}:python=PATH"
        )
    # Rounding may have been a failure only because `--fail mismatch` asked for it. The first reports have no cause.
    is_rounding = report["cause"]["kind"] is CauseKind.ROUNDING if "cause" in report else True
    in_outputs = recorded.kind is Kind.NAN or (recorded.wrong_values and is_rounding)
    asked = recorded.kind in ONLY_WHEN_ASKED or (in_outputs and not given.runtime)
    fail = given.fail or (recorded.kind.value if asked else None)
    if against and given.runtime:
        against = against.in_process_of(Runtime.parse(given.runtime))
    compares = (given.against or against) not in (None, NO_REFERENCE) and not given.until
    return replace(
        given,
        runtime=given.runtime or str(tested),
        against=given.against or (str(against) if against else NO_REFERENCE if recorded.kind is Kind.NAN else None),
        fail=fail,
        ratio=given.ratio or (recorded.cost.ratio if recorded.cost and fail in COSTS else None),
        atol=report["atol"] if given.atol is None and not given.metric else given.atol,
        rtol=report["rtol"] if given.rtol is None and not given.metric else given.rtol,
        metric=given.metric or (report.get("metric") if compares and given.atol is given.rtol is None else None),
        outputs=given.outputs or (",".join(report.get("outputs", ())) or None if compares else None),
        timeout=given.timeout or (report["timeout"] if recorded.kind is Kind.HANG else None),
        repeat=given.repeat or (min(int(report["repeats"]), 50) * 2 if report["repeats"] > 1 else None),
    )
