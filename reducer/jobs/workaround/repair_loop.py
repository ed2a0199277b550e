"""Cure one failure after the other, each as its cause suggests, until the whole model works."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from reducer.base.failure import Kind, Stage, Wrong
from reducer.bundle import causes
from reducer.edits.draft import is_sorted
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.workaround.changes import Changes
from reducer.jobs.workaround.finder import Finder
from reducer.jobs.workaround.lowering import lowered
from reducer.jobs.workaround.report import ModelChange, Partial, Step, Together, WorkaroundReport, works
from reducer.jobs.workaround.unsupported import rewrite_refused
from reducer.jobs.workaround.verifier import Verifier
from reducer.judge.blockers import Blockers
from reducer.judge.causes.validity import objection, repaired
from reducer.judge.evidence import CauseKind, Repair
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import Result
from reducer.oracle.signature import Signature
from reducer.search.driver import Search
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline
from reducer.session.oracle import make_oracle
from reducer.session.session import Session
from reducer.subjects.runs import RunOptions
from reducer.tracing.trace import Trace

_MOST_ROUNDS = 5
_STAGES = (Stage.PARSE, Stage.BUILD, Stage.RUN)


class RepairLoop:
    def __init__(self, session: Session, oracle: Oracle, original: Case, repro: Case, timeout: float) -> None:
        self._session = session
        self._progress = session.progress
        self._original = original
        self._verifier = Verifier(oracle, original, session.progress)
        self._changes = Changes(Candidate(original, Trace(oracle.runner, original)))
        self._baseline = Baseline(
            oracle.judge, original, oracle.signature, 0.0, timeout
        )  # How the changed model fails.
        self._repro: Case | None = repro
        self._partial: tuple[Case, Partial] | None = None
        self._together: tuple[Case, Together] | None = None
        self._left: Blockers | None = None

    def run(self, cause: CauseKind) -> tuple[Case | None, WorkaroundReport]:
        """Also returns the changed model, if the report names one."""
        verifier, hangs = self._verifier, self._baseline.signature.failure.kind is Kind.HANG
        report = WorkaroundReport(model=None, setting=None, tried=verifier.tried, compared=False, original_seconds=None)
        if cause not in (CauseKind.BAD_INPUT, CauseKind.INVALID_MODEL):
            report["setting"] = self._finder().setting()
        if cause is not CauseKind.INVALID_MODEL and not is_sorted(self._original):  # This runtime does not mind.
            in_order = self._original.replace(nodes=tuple(self._original.index.order))
            self._changes = self._changes.then([Step(change=str(Repair.SORT), nodes=[])], in_order)
            self._baseline = replace(self._baseline, case=in_order)
        case = self._cure(cause, report)
        if not case and self._together:
            case, report["together"] = self._together
        cured = works(report)
        if not cured and self._partial:
            case, report["partial"] = self._partial
        if not cured and self._left and self._left.found:
            report["blockers"] = list(map(causes.blocker_record, self._left.found))
        if cured and verifier.expected and not verifier.expected.finite:
            self._progress.note(
                "the model gives NaN or Inf on the reference too, and the workaround does not mend that"
            )
        report["compared"] = verifier.expected is not None and verifier.expected.finite
        report["original_seconds"] = verifier.time(self._original) if cured and not hangs else None
        return case, report

    def _cure(self, cause: CauseKind, report: WorkaroundReport) -> Case | None:
        verifier = self._verifier
        for number in range(1, _MOST_ROUNDS + 1):
            if cause is CauseKind.BAD_INPUT:
                break
            leads = self._mend(cause)
            if not leads:
                leads = self._finder().changes()
                alone = leads and verifier.judge(leads[0].case).passes
                # The first round's setting has been looked for already, unless the model was invalid.
                if not (alone or report["setting"]) and (number > 1 or cause is CauseKind.INVALID_MODEL):
                    self._add_setting(report)
            if leads and verifier.judge(leads[0].case).passes:
                self._progress.begin("find the fewest changes")
                fewest = leads[0].fewest(lambda case: verifier.judge(case).passes)
                if working := next((c for c in (fewest, leads[0]) if verifier.judge(c.case, fresh=True).passes), None):
                    report["model"] = self._described(working)
                    return working.case
            if not self._advance(leads):
                break
            cause = self._baseline.answer.kind
        return None

    def _add_setting(self, report: WorkaroundReport) -> None:
        """With the changes so far. That is the answer unless a later round finds changes that need no setting."""
        if self._together or not (setting := self._finder().setting()):
            return
        if self._changes.steps():
            self._together = self._changes.case, Together(model=self._described(self._changes), setting=setting)
        else:
            report["setting"] = setting

    def _mend(self, cause: CauseKind) -> list[Changes]:
        """The change that the cause itself calls for, which needs no repro."""
        failure, steps, case = self._baseline.signature.failure, list[Step](), self._changes.case
        verifier, executor = self._verifier, self._session.executor
        diagnosis = self._baseline.diagnosis
        if failure.kind is Kind.ERROR and self._session.subject.messages.refuses_whole_model(failure.message):
            self._progress.begin("declare an older version")
            for words, older in lowered(case, only_unchanged=verifier.expected is None):
                loads = not objection(executor, older) and self._loads(words, older)
                if loads and verifier.is_faithful(words, older):
                    steps, case = [Step(change=words, nodes=[])], older
                    break
        elif cause is CauseKind.INVALID_MODEL:
            self._progress.begin("repair the model")
            if (repair := repaired(executor, case, failure.code == Wrong.DECLARATION)) and repair[1].key != case.key:
                steps, case = [Step(change=str(repair[0]), nodes=[])], repair[1]
                verifier.start_from(case)
        elif diagnosis and cause in (CauseKind.UNSUPPORTED, CauseKind.UNKNOWN):  # A parser may not say why.
            self._progress.begin("rewrite the refused nodes")
            rewritten = rewrite_refused(diagnosis, verifier.is_faithful)
            steps, case, self._left = rewritten.steps, rewritten.case, rewritten.left
        if not steps:
            return []
        outcome = verifier.attempt("; ".join(step["change"] for step in steps), case)
        changes = self._changes.then(steps, case)
        self._partial = case, Partial(steps=changes.steps(), failure=str(outcome))
        return [changes]

    def _loads(self, words: str, case: Case) -> bool:
        subject = self._session.subject
        seen = self._baseline.judge.observe(case, RunOptions(self._baseline.timeout, Stage.BUILD, compare=False))
        if refused := any(subject.messages.refuses_whole_model(failure.message) for failure in seen.failures):
            self._verifier.note(words, Result.SAME)
        return not refused

    def _advance(self, leads: Sequence[Changes]) -> bool:
        """Go on from the first that fails no sooner than before. One that fails sooner has done harm."""
        subject, before = self._session.subject, self._baseline
        reached = _STAGES[: _STAGES.index(stage)] if (stage := before.signature.failure.stage) in _STAGES else ()
        for lead in leads:
            seen = before.judge.observe(lead.case, RunOptions(before.timeout))
            if not (failure := next(iter(seen.failures), None)):
                continue
            signature = Signature.of(failure, lead.case, subject.messages, significant=before.judge.criteria.automatic)
            sooner = failure.stage in reached or (failure.stops_the_run and before.signature.failure.in_outputs)
            if not lead.moves and self._partial:
                self._partial[1]["failure"] = signature.brief
            elif sooner or not self._verifier.is_faithful(lead.steps()[-1]["change"], lead.case):
                continue
            self._progress.note(f"the changed model still fails, so the search goes on: {signature.brief}")
            self._changes, self._repro = lead, None
            self._baseline = replace(before, case=lead.case, signature=signature, seconds=seen.seconds)
            self._verifier.oracle = make_oracle(self._session, self._baseline, Journal())
            return True
        return False

    def _finder(self) -> Finder:
        """Reduces the changed model, if that has not been done."""
        settings, oracle, case = self._session.settings, self._verifier.oracle, self._changes.case
        if self._repro is None:
            search = Search(
                Candidate(case, Trace(oracle.runner, case)),
                oracle,
                self._progress,
                lambda best: self._progress.best(best.case.size.nodes, best.case.size.bytes),
                jobs=settings.workers,
                seed=settings.seed,
                deadline=time.monotonic() + (settings.time_budget or math.inf),
                keep_names=True,
            )
            search.run()
            self._repro = search.best.case
        return Finder(self._verifier, self._changes, self._repro, self._progress)

    def _described(self, changes: Changes) -> ModelChange:
        steps = changes.steps()
        return {
            "change": "; then ".join(step["change"] for step in steps),
            "nodes": list(dict.fromkeys(node for step in steps for node in step["nodes"])),
            "extra_outputs": [name for name in changes.case.outputs if name not in self._original.outputs],
            "seconds": self._verifier.time(changes.case),
            "steps": steps,
        }
