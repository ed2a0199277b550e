"""Draw models in batches, judge them, and reduce each new bug into a bundle, within the time budget."""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import strategies
from reducer.base.enums import StrEnum
from reducer.base.errors import ReducerError, debugging
from reducer.base.progress import Progress
from reducer.base.units import plural
from reducer.bundle.report import Report
from reducer.bundle.workspace import Workspace
from reducer.jobs.fuzz import support
from reducer.jobs.fuzz.filing import Filing
from reducer.jobs.fuzz.identity import Bug, is_of, read_bugs
from reducer.jobs.fuzz.index import INDEX, CampaignIndex, Repeat
from reducer.jobs.fuzz.page import Pages
from reducer.jobs.fuzz.source import Source
from reducer.jobs.fuzz.tester import Tester
from reducer.jobs.fuzz.triage import Triage
from reducer.jobs.fuzz.trial import FAULTS, Tally
from reducer.sandbox.executor import CannotDo
from reducer.session.privacy import scrubber_for
from reducer.session.resources import make_executor, os_errors
from reducer.session.runtimes import start_runtimes
from reducer.session.session import Session
from reducer.session.settings import NO_REFERENCE, Settings
from reducer.subjects.runtime import Runtime

_BATCH = 32  # Steering changes only between batches, so timing never changes which models are drawn.
_DRAWN_FOR_A_PLACE = 2  # In a pack. The parser refuses many.
_DEFAULT_SECONDS = 300.0
_SAVE_SECONDS = 2.0
_FILING_SHARE = 0.35  # Of the time, at most, where builds are slow.
_FIRST_FILING_SECONDS = 8.0
_FAULTS_ALLOWED, _MODELS_FOR_A_FAULT = 10, 100


class Work(StrEnum):
    PROBING = "probing"
    TESTING = "testing"
    SORTING = "sorting"
    NEW = "reducing findings"
    IN_VAIN = "reducing in vain"


@dataclass(frozen=True)
class Plan:
    ops: Sequence[str] = ()
    source: Path | None = None
    known: Sequence[Path] = ()
    models: int | None = None


def fuzz(folder: Path, settings: Settings, plan: Plan, progress: Progress) -> CampaignIndex:
    started = settings.started
    ops = sorted({op for words in plan.ops for op in words.split(",") if op})
    if unknown := [op for op in ops if op not in strategies.OPERATORS]:
        raise ReducerError(f"--ops: no model is generated with {', '.join(unknown)}; {_choices(unknown)}")
    if settings.original is not None:
        raise ReducerError("a campaign makes its own models, so --against takes a runtime here, and no model")
    if "=" in (settings.metric or ""):
        raise ReducerError("a campaign makes its own models, so --metric cannot name an output")
    earlier = {path: report for place in plan.known for path, report in read_bugs(place).items()}
    deadline = started + (settings.time_budget or (math.inf if plan.models else _DEFAULT_SECONDS))
    with (
        os_errors(),
        Workspace(folder, [plan.source], shared=True) as workspace,
        make_executor(workspace.scratch, settings) as executor,
    ):
        session = Session.open(settings, start_runtimes(settings, executor), executor, progress)
        assert session.subject.runtime
        executor.warm(session.subject.runtime.launch, session.settings.workers)
        session.announce()
        pool = ThreadPoolExecutor(session.settings.workers)
        try:
            tester = Tester(session, pool, deadline)
            return _Campaign(tester, workspace, replace(plan, ops=ops), earlier, started).run()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _choices(unknown: Sequence[str]) -> str:
    named = {op.lower(): op for op in sorted(strategies.OPERATORS)}
    close = [named[match] for op in unknown for match in difflib.get_close_matches(op.lower(), named, 1, 0.8)]
    return f"choose from {', '.join(named.values())}" + (f". Did you mean {', '.join(close)}?" if close else "")


def _without_private_names(campaign: dict[str, Any]) -> dict[str, Any]:
    """The index may be shared, so it has a digest in the place of a file's name or of a setting that holds a path."""

    def public(spec: str | None) -> str | None:
        portable = spec and spec != NO_REFERENCE and str(Runtime.parse(spec).portable)
        return f"{portable} ({_digest(spec)})" if spec and portable and portable != spec else spec

    source = campaign["--from"] and _digest(campaign["--from"])
    return {**campaign, **{key: public(campaign[key]) for key in ("runtime", "--against")}, "--from": source}


def _digest(text: str) -> str:
    """It is too short to confirm a guess of the text, and long enough to notice another."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:4]


class _Campaign:
    def __init__(
        self, tester: Tester, workspace: Workspace, plan: Plan, earlier: dict[Path, Report], started: float
    ) -> None:
        settings = tester.session.settings
        self._tester, self._plan, self._progress, self._folder = tester, plan, tester.session.progress, workspace.folder
        defining = {
            "runtime": str(tester.runtime),
            "--against": settings.against,
            "--seed": settings.seed,
            "--metric": settings.metric,
            "--ops": list(plan.ops),
            "--from": plan.source and plan.source.name,
        }
        self._index = index = CampaignIndex.open(self._folder, defining, _without_private_names(defining))
        self._source = Source(tester, index, plan.ops)
        known = self._inherited(earlier)
        known += [Repeat(Bug.of(report), Tally.KNOWN) for report in read_bugs(self._folder).values()]
        self._triage = Triage(tester, index, self._source, known, scrubber_for(settings, [plan.source, self._folder]))
        self._filing = Filing(tester, self._triage, workspace)
        self._pages = Pages(self._folder, earlier)
        self._started, self._earlier_seconds, self._saved = started, index.seconds, -math.inf
        self._faults = 0
        self._filings: list[float] = []  # The seconds of each.

    def run(self) -> CampaignIndex:
        index, last = self._index, self._plan.models or math.inf
        if self._plan.source:
            self._progress.begin("cutting fragments from the model")
            self._progress.note(self._source.study(self._plan.source))
        if index.models:
            self._progress.note(f"resuming after {index.models:,} models")
        if self._filing.reports:
            kept = plural(len(self._filing.reports), "finding")
            self._progress.note(f"keeping {kept} unchecked; `onnx-reduce check {self._folder}` tells what is fixed")
        self._save()
        try:
            self._probe()
            while index.models < last and self._seconds_left > 0:
                with self._despite_faults():
                    self._test(last - index.models)
                with self._despite_faults():
                    self._file_waiting(last=index.models >= last)
            self._triage.give_up()
        finally:
            self._save()
        return index

    @property
    def _seconds_left(self) -> float:
        return self._tester.deadline - time.monotonic()

    def _inherited(self, earlier: dict[Path, Report]) -> list[Repeat]:
        """What campaigns on the same product have found. A new one also starts from their steering."""
        index, backend = self._index, self._tester.runtime.backend
        ours = {path: Bug.of(report) for path, report in earlier.items() if is_of(report, backend)}
        if others := len(earlier) - len(ours):
            self._progress.note(f"--known: ignoring {plural(others, 'finding')} on another runtime or tool")
        known = [Repeat(bug, Tally.KNOWN) for bug in ours.values()]
        for place in dict.fromkeys(path.parent for path in ours if path.parent in self._plan.known):
            if (place / INDEX).exists():
                theirs = CampaignIndex.read(place / INDEX)
                known += theirs.repeats
                index.weights = index.weights if index.drawn else {**index.weights, **theirs.weights}
        return known

    def _probe(self) -> None:
        index = self._index
        if index.opsets is None or index.types is None:
            self._progress.begin("probing the opsets and types")
            with self._doing(Work.PROBING):
                opsets = support.opsets_of(self._tester)
                types = support.types_of(self._tester, opsets)
            if self._seconds_left > 0:  # Else some were not judged.
                index.opsets, index.types = opsets, types

    def _test(self, most: float) -> None:
        index, packer = self._index, self._tester.packer
        count = _DRAWN_FOR_A_PLACE * packer.size if packer else _BATCH
        self._show()
        with self._doing(Work.TESTING):
            trials = self._tester.trials(self._source.draw(int(min(count, most))))
        if self._seconds_left <= 0:
            trials = [trial for trial in trials if trial.outcome is not Tally.NOT_JUDGED]
        with self._doing(Work.SORTING):
            for trial in trials:
                support.learn(index, trial)
                if trial.outcome not in (Tally.REFUSED, Tally.NOT_JUDGED):
                    index.cover(trial.case)
            self._triage.sort(trials)
        index.models += len(trials)
        self._progress.checked(index.models)
        if time.monotonic() > self._saved + _SAVE_SECONDS:
            self._save()

    def _file_waiting(self, last: bool) -> None:
        while self._may_file(last) and (suspect := self._triage.next_suspect()):
            self._show("reducing a failure")
            began = time.monotonic()
            folder = self._filing.file(suspect)
            self._filings.append(time.monotonic() - began)
            self._spend(Work.NEW if folder else Work.IN_VAIN, self._filings[-1])
            if folder:
                self._save()
                self._progress.note(f"{folder.name}: {self._index.findings[-1]['title']}")

    def _may_file(self, last: bool) -> bool:
        """Slow builds get a share of the time, and the end of it if that is all that those waiting can have."""
        left, elapsed = self._seconds_left, time.monotonic() - self._started
        if not self._tester.packer:
            return left > 0
        usual = sum(self._filings) / len(self._filings) if self._filings else _FIRST_FILING_SECONDS
        closing = left < min(usual * len(self._triage.waiting), _FILING_SHARE * (elapsed + left) / 2) + usual
        return left > usual and (last or closing or sum(self._filings) < _FILING_SHARE * elapsed)

    @contextlib.contextmanager
    def _despite_faults(self) -> Iterator[None]:
        """A model that is odd enough to trip our own code must not cost the user a long run, unless most do."""
        try:
            yield
        except (CannotDo, *FAULTS) as error:
            self._faults += 1
            if debugging() or self._faults > _FAULTS_ALLOWED + self._index.models / _MODELS_FOR_A_FAULT:
                raise
            self._progress.note(f"skipping models that onnx-reduce cannot handle ({type(error).__name__}: {error})")

    @contextlib.contextmanager
    def _doing(self, work: Work) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._spend(work, time.monotonic() - began)

    def _spend(self, work: Work, seconds: float) -> None:
        self._index.spent[work.value] = round(self._index.spent.get(work.value, 0) + seconds, 3)

    def _show(self, step: str = "") -> None:
        coverage = f"{len(self._index.operators)} operators and {len(self._index.pairs):,} pairs"
        self._progress.begin(f"{step or f'testing {coverage}'}, {len(self._filing.reports)} found")

    def _save(self) -> None:
        self._saved = time.monotonic()
        self._index.seconds = self._earlier_seconds + self._saved - self._started
        self._index.save(self._folder, self._filing.reports)
        self._pages.write(self._index, self._filing.reports)
