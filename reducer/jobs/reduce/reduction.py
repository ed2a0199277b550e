"""One reduction, from the failing original to a verified bundle."""

from __future__ import annotations

import contextlib
import math
import re
import time
from dataclasses import replace
from typing import Any

from reducer import __version__
from reducer.base.errors import ReducerError
from reducer.base.failure import ONLY_WHEN_ASKED, Failure, Stage
from reducer.bundle import describe
from reducer.bundle.generation import without_texts
from reducer.bundle.report import (
    FORMAT,
    TOOL,
    Moment,
    Report,
    Status,
)
from reducer.bundle.workspace import Workspace
from reducer.bundle.writer import BackgroundWriter, BundleWriter
from reducer.edits.draft import is_sorted
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.reduce import earlier
from reducer.jobs.reduce.finish import Finisher, check_min_good
from reducer.jobs.reduce.rest import SecondLook, load_without
from reducer.judge.evidence import CauseKind
from reducer.oracle.signature import Signature
from reducer.search.driver import Search
from reducer.search.journal import Journal, identity_of
from reducer.session import logged
from reducer.session.baseline import Baseline
from reducer.session.loaded import Loaded
from reducer.session.oracle import make_oracle
from reducer.session.privacy import scrubber_for
from reducer.session.session import Session
from reducer.tracing.trace import Trace


class Reduction:
    def __init__(self, session: Session, workspace: Workspace) -> None:
        self._session = session
        self._settings = session.settings
        self._progress = session.progress
        self._workspace = workspace
        self._bundle = BundleWriter(workspace)
        self._writer = BackgroundWriter()
        self._timeline: list[Moment] = []
        self._given: Loaded | None = None
        self.reused = False  # The folder held the result already.

    def run(self, source: Any, look_again: bool = False) -> Report:
        """With `look_again`, the rest of the original is then run too."""
        self._looks_again = look_again
        self._prepare(source, resume=True)
        if not (report := self._run()):
            self._progress.note("the earlier result no longer fails, so this run starts afresh")
            self._timeline.clear()
            self._prepare(source, resume=False)
            report = self._run()
        assert report
        to_mend_first = report["cause"]["kind"] in (CauseKind.INVALID_MODEL, CauseKind.BAD_INPUT)
        if self._second_look and self._complete and not to_mend_first:
            self._second_look.take(self.result, self.oracle.repeats)
        return report

    def load(self, source: Any) -> Loaded:
        """The files are read only once."""
        if not self._given:
            check_min_good(self._settings, self._workspace.folder)
            self._given = Loaded.of(self._session, source)
        return self._given

    def _run(self) -> Report | None:
        """None if the journal is of a finished run, and out of date."""
        folder = self._workspace.folder
        try:
            complete = self._search()
            self._writer.finish()
            if earlier.ever_finished(self._journal) and not self._still_fails():
                return None
            if self._earlier and self._earlier.is_as_good_as(self.result, complete):
                self._progress.note(f"{folder} already holds this result, which stays as it is")
                self.reused, self._complete = True, complete
                return self._earlier.report
            complete, failure = self._verify(complete)
        except BaseException:
            with contextlib.suppress(OSError, ReducerError):
                self._writer.finish()
                if not self._on_disk:
                    self._save(self.result)
            raise
        self._complete = complete
        report = self._report(self.result, Status.VERIFIED, failure)
        report["minimal"] = complete and not self._driver.inconclusive
        self._progress.begin("finding the cause and writing the result")
        self._finisher.finish(report, self._driver.history, failure, complete)
        earlier.record(folder, self._journal, self._settings, self.result, complete)
        return report

    @property
    def session(self) -> Session:
        return self._session

    @property
    def workspace(self) -> Workspace:
        return self._workspace

    @property
    def original(self) -> Case:
        return self._baseline.case

    @property
    def baseline(self) -> Baseline:
        return self._baseline

    @property
    def result(self) -> Case:
        return self._driver.best.case

    def _prepare(self, source: Any, resume: bool) -> None:
        session, settings, workspace = self._session, self._settings, self._workspace
        self._scrubber = scrubber_for(settings, [source, workspace.folder])
        loaded = self.load(source)
        case = self._loaded = loaded.samples[0]
        session.executor.share_memory(case.weight + case.feed_bytes)
        if settings.from_log is None and settings.without is None:
            session.prefetch(case)
        session.announce()
        if settings.without is not None:
            loaded = Loaded(session, load_without(session, loaded.samples))
            case = loaded.samples[0]
        self._versions = session.subject.versions()
        self._scrubber.shown.update(word for text in self._versions.values() for word in re.findall(r"\w+", text))
        self._identity = session.identity(loaded.samples)
        self._journal = Journal(workspace.journal if session.subject.sandboxed else None, self._identity, resume)
        if self._journal.resumed:
            self._progress.note(f"resuming, with the answers of {self._journal.resumed} finished checks")
        self._progress.best(case.size.nodes, case.size.bytes)
        if not is_sorted(case):
            self._progress.note("the nodes are not sorted, which breaks the standard")
        self._baseline, window = logged.find_start(loaded, self._journal)
        baseline = self._baseline
        self._progress.failing(baseline.signature.shown)
        self._earlier = earlier.Earlier.find(workspace.folder, self._journal, settings)
        if {identity_of(workspace.journal), workspace.previous_identity()} - {None, self._identity}:
            self._progress.note(
                f"the model, the options or the runtime changed, so this run starts afresh; "
                f"the earlier one's files are now in {workspace.set_aside()}"
            )
        elif not self._earlier:
            self._make_room(also_for="repro.py")  # One that failed its test is there to be edited.
        self._journal.start_writing()
        # While a resumed run catches up, the folder already holds something better than its best.
        self._on_disk: list[int] = ((workspace.folder / "model.onnx").exists() and self._journal.get("on disk")) or []
        self._catching_up = bool(self._on_disk)
        self._set_up_search(baseline, window)
        self._second_look = self._plan_second_look(source) if self._looks_again else None

    def _set_up_search(self, baseline: Baseline, window: Candidate | None) -> None:
        session, settings = self._session, self._settings
        self.oracle = make_oracle(session, baseline, self._journal, window.case if window else None)
        baseline.judge.subject.prepare(settings.workers, baseline.signature.failure, baseline.seconds)
        self._whole = Candidate(baseline.case, Trace(self.oracle.runner, baseline.case))
        self._driver = Search(
            window or self._whole,
            self.oracle,
            self._progress,
            self._on_best,
            jobs=settings.workers,
            seed=settings.seed,
            deadline=settings.deadline,
            keep_names=settings.keep_names,
            on_settled=self._on_settled,
        )
        self._mark(baseline.case)
        if window:
            self._on_best(window)
        self._finisher = Finisher(settings, self.oracle, baseline, self._bundle, self._scrubber)

    def _plan_second_look(self, source: Any) -> SecondLook | None:
        if self._settings.original is not None or self._settings.kind in ONLY_WHEN_ASKED or self.original.earlier:
            return None
        selection = self._baseline.judge.criteria.selection
        if self._settings.generate or selection.chosen or selection.metrics:  # The rest lacks the outputs in question.
            return None
        session, baseline, whole = self._session, self._baseline, self._whole
        if not self.oracle.runner.values_matter:
            whole = Candidate(baseline.case, Trace(session.runner(baseline.timeout, Stage.RUN), baseline.case))
        loaded = self._loaded if self._settings.without else baseline.case
        return SecondLook(session, self._workspace.folder, source, loaded, baseline, whole)

    def _on_settled(self, best: Candidate) -> None:
        """Begin what follows the search."""
        if self._second_look and not self._earlier:
            self._second_look.anticipate(best.case, self.oracle.repeats)
        if self._baseline.signature.failure.in_outputs:  # The cause will want a second opinion.
            for reference in self._session.runtimes.trusted:
                self._session.executor.warm(reference.launch)

    def _verify(self, complete: bool) -> tuple[bool, Failure]:
        """Each time that the result does not hold, the search goes on with more care."""
        remedies = iter([self._abandon_shortcuts, self._driver.recheck, self._use_new_processes])
        while not (failure := self._write_and_verify()):
            if not any(remedy() for remedy in remedies):
                raise ReducerError(self._finisher.problem)
            complete = self._search()
        return complete, failure

    def _still_fails(self) -> bool:
        """A runtime or a check can be mended in ways that the run's identity does not show."""
        self._progress.begin("checking the earlier result again")
        return self.oracle.verify(self.result, self._baseline.timeout) is not None

    def _make_room(self, also_for: str = "") -> None:
        """Called before each write, which a finished result must not be lost to."""
        self._earlier = None
        if self._workspace.holds_finished_result() or (self._workspace.folder / also_for).is_file():
            archive = self._workspace.set_aside(journal=False)
            self._progress.note(f"the earlier result is now in {archive}")

    def _abandon_shortcuts(self) -> bool:
        if taken := self._driver.abandon_shortcuts():
            self._progress.note("the result fails only with the search's shortcuts; going on without them")
        return taken

    def _use_new_processes(self) -> bool:
        self._progress.note("the result does not fail in a new process; now using one for every check")
        self.oracle.options = replace(self.oracle.options, fresh=True)
        self._driver.recheck()
        return True

    def _search(self) -> bool:
        finished = self._driver.run()
        if not finished:
            self._progress.note("the time budget is spent; the same command goes on from here")
        return finished

    def _on_best(self, best: Candidate) -> None:
        self._mark(best.case)
        self._progress.best(best.case.size.nodes, best.case.size.bytes)
        self._catching_up = self._catching_up and not self._beats_disk(best.case)
        if not self._catching_up:
            self._writer.submit(lambda: self._save(best.case))
        elif list(best.case.size.rank) > self._on_disk[:3]:  # The budget is for new work.
            self._driver.deadline = time.monotonic() + (self._settings.time_budget or math.inf)

    def _beats_disk(self, case: Case) -> bool:
        """Only the end of the search can tell that of a result which no budget cut short."""
        return list(case.size) < self._on_disk and not (self._earlier and self._earlier.complete)

    def _mark(self, case: Case) -> None:
        seconds = round(time.monotonic() - self._settings.started, 3)
        self._timeline.append({"seconds": seconds, "nodes": case.size.nodes, "bytes": case.size.bytes})

    def _save(self, case: Case) -> None:
        self._make_room()
        self._bundle.write_unfinished(case, self._report(case, Status.UNFINISHED))
        self._on_disk = list(case.size)
        self._journal.put("on disk", self._on_disk)

    def _write_and_verify(self) -> Failure | None:
        self._progress.begin("verifying the result")
        self._writer.finish()
        case = self._driver.best.case
        self._make_room()
        self._bundle.write_report(self._report(case, Status.UNFINISHED))
        self._on_disk = list(case.size)
        self._journal.put("on disk", self._on_disk)
        return self._finisher.write_and_verify(case)

    def _report(self, case: Case, status: Status, failure: Failure | None = None) -> Report:
        settings, oracle, subject, rate = self._settings, self.oracle, self.oracle.subject, self._driver.rate
        needs_reference = oracle.options.compare or oracle.signature.failure.cost
        runtime, compared = (
            subject.runtime,
            subject.executes_on if subject.tool else subject.reference if needs_reference else None,
        )
        signature = (
            Signature.of(self._scrubber.failure(failure), case, subject.messages) if failure else oracle.signature
        )
        report: Report = {
            "tool": TOOL,
            "format": FORMAT,
            "version": __version__,
            "run": self._identity,
            "status": status,
            "failure": describe.failure(signature),
            "runtime": str(runtime.for_case(case).portable) if runtime else None,
            "local_options": runtime.for_case(case).local_options if runtime and subject.tool else [],
            "against": str(compared.portable) if compared else None,
            "atol": settings.atol,
            "rtol": settings.rtol,
            "metric": str(metric) if (metric := oracle.judge.criteria.metric) else None,
            "earlier_runs": len(case.earlier),
            "profile": {name: {"min": [*p.min], "opt": [*p.opt], "max": [*p.max]} for name, p in case.profiles.items()},
            "timeout": self._baseline.timeout,
            "environment": {**describe.machine(runtime), **self._versions},
            "original": describe.size(self._baseline.case),
            "reduced": describe.reduced_size(case),
            "rate": {"failed": rate.failed, "runs": rate.runs} if rate else None,
            "repeats": oracle.repeats,
            "checks": oracle.checks,
            "seconds": round(time.monotonic() - self._settings.started, 3),
            "timeline": list(self._timeline),
            "side_findings": [],
        }
        first_names = {name: case.aliases.get(name, name) for name in case.outputs}
        if skipped := oracle.judge.criteria.selection.skipped(first_names):
            report["outputs"] = [name for name in case.outputs if name not in skipped]
        if self._baseline.generation:
            report["generation"] = without_texts(self._baseline.generation)
        return report
