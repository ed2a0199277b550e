"""Cure one failure after the other, each as its cause suggests, until the whole model works."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto

from reducer.base.failure import Kind, Stage
from reducer.bundle import causes
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import narrowing
from reducer.graph.scopes import Site, places
from reducer.jobs.workaround import elsewhere, settings
from reducer.jobs.workaround.around import AroundTool, Filled
from reducer.jobs.workaround.changes import Changes
from reducer.jobs.workaround.failures import examined, next_oracle, reduced
from reducer.jobs.workaround.finder import Finder
from reducer.jobs.workaround.mender import Mended, Mender
from reducer.jobs.workaround.precision.requantise import quantised_share
from reducer.jobs.workaround.report import (
    Found,
    ModelChange,
    Partial,
    Together,
    WorkaroundReport,
    needed_options,
    node_names,
    works,
)
from reducer.jobs.workaround.verifier import Verifier
from reducer.judge.evidence import CauseKind
from reducer.oracle.oracle import Oracle
from reducer.search.driver import OutOfTime
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline
from reducer.session.oracle import make_oracle
from reducer.session.session import Session
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import Trace

_MOST_ROUNDS = 5
_SETTING_FOUND = (
    "a setting cures it. The search goes on for a change of the model; to stop and save the setting, press Ctrl-C"
)
_STAGES = (Stage.PARSE, Stage.BUILD, Stage.RUN)
_LOSSY = (CauseKind.ROUNDING, CauseKind.OVERFLOW)


class RepairLoop:
    def __init__(
        self, session: Session, oracle: Oracle, baseline: Baseline, samples: Sequence[Case], repro: Case | None
    ) -> None:
        """`samples` are the user's, beside the one that fails."""
        original = baseline.case
        others = [each.replace(options=original.options) for each in samples if each.feeds != original.feeds]
        self._session, self._progress, self._original = session, session.progress, original
        self._verifier = Verifier(session, oracle, [original, *others], baseline.seconds)
        self._mender = Mender(session, self._verifier)
        self._changes = Changes(Candidate(original, Trace(oracle.runner, original)))
        self._baseline = replace(baseline, signature=oracle.signature)  # How the changed model fails.
        self._repro, self._is_inner = repro, repro is None
        self._found_by: Finder | None = None
        self._report = WorkaroundReport(
            model=None, setting=None, tried=self._verifier.tried, compared=False, original_seconds=None
        )
        self._partial: tuple[Case, Partial] | None = None
        self._together: tuple[Case, Changes] | None = None
        self._set: Case | None = None  # The user's model, with the setting that is enough alone.

    @classmethod
    def of(cls, session: Session, baseline: Baseline, samples: Sequence[Case] = ()) -> RepairLoop:
        """For a failure that showed within another search. It has not been reduced, and gets no last resort."""
        session.progress.best(baseline.case.size.nodes, baseline.case.size.bytes)
        return cls(session, make_oracle(session, baseline, Journal()), baseline, samples, None)

    def run(self, cause: CauseKind) -> Found:
        report, verifier, found = self._report, self._verifier, None
        self._cause = cause
        try:
            if cause is not CauseKind.BAD_INPUT:
                found = self._cure(cause) or self._by_setting() or (None if self._is_inner else self._last_resort())
        except OutOfTime:
            found = self._by_setting()
            report["out_of_time"] = not found
        if found and found.report["model"] and self._set:
            report["setting"] = settings.described(verifier, self._set)
        if not found and self._partial:
            found = Found(report, self._partial[0])
            report["partial"] = self._partial[1]
        if not works(report) and self._mender.left and self._mender.left.found:
            report["blockers"] = list(map(causes.blocker_record, self._mender.left.found))
        if works(report) or "partial" in report:
            report["compared"] = verifier.expected is not None and verifier.expected.finite
        if works(report) and verifier.expected and not verifier.expected.finite:
            self._progress.note(
                "the model gives NaN or Inf on the reference too, and the workaround does not mend that"
            )
        if found and works(report) and self._session.subject.tool:
            self._note_share(found)
        if works(report) and self._baseline.signature.failure.kind is not Kind.HANG:
            report["original_seconds"] = verifier.time(self._original)
        return found or Found(report)

    def _note_share(self, found: Found) -> None:
        """Of a quantiser's output. A change that hides nodes from the tool works too, but gains less."""
        report, subject = self._report, self._session.subject
        case = (found.model or self._original).replace(options=needed_options(report, self._original))
        made = found.model if "transformed" in report else subject.output_of(case)
        if made and narrowing(made, self._original) == TensorProto.INT8:
            before = subject.output_of(self._original) if self._cause in _LOSSY else None
            report["quantised"] = quantised_share(before) if before else None, quantised_share(made)

    def so_far(self) -> Found | None:
        """For a search that was interrupted: the setting that works, if it has found one."""
        if found := self._by_setting():
            expected = self._verifier.expected
            self._report.update({"compared": bool(expected and expected.finite), "interrupted": True})
        return found

    def passes(self, case: Case) -> bool:
        """For a further change of the result."""
        first = self._original
        return self._verifier.judge(case.replace(original=first.original, options=first.options)).passes

    def _cure(self, cause: CauseKind) -> Found | None:
        """By changes of the model alone. On the way, it notes a setting that would do too."""
        verifier = self._verifier
        verifier.check_time()
        if cause is not CauseKind.INVALID_MODEL and (valid := self._mender.made_valid(self._changes)):
            self._changes, self._baseline = valid, replace(self._baseline, case=valid.case)
        for _ in range(_MOST_ROUNDS):
            is_cheap = not verifier.builds_are_dear and cause is not CauseKind.INVALID_MODEL
            if is_cheap and len(self._changes.steps()) == len(self._mender.formalities):
                self._find_setting(cause)
                if self._set and not self._is_inner:
                    self._progress.note(_SETTING_FOUND)
            if leads := self._mender.mend(cause, self._baseline, self._changes):
                self._partial = (
                    leads[0].case,
                    Partial(steps=leads[0].steps(), failure=str(verifier.judge(leads[0].case))),
                )
            else:
                leads = self._finder().changes(cause in _LOSSY)
                if not (leads and verifier.judge(leads[0].case).passes):
                    self._find_setting(cause)
            if leads and verifier.judge(leads[0].case).passes and (working := self._trimmed(leads[0])):
                self._report["model"], self._report["proof"] = self._described(working), verifier.proof(working.case)
                return Found(self._report, working.case)
            if ((self._set or self._together) and verifier.builds_are_dear) or not self._advance(leads):
                break
            self._cause = cause = self._baseline.answer.kind
            if cause is CauseKind.BAD_INPUT:
                break
        return None

    def _trimmed(self, changes: Changes) -> Changes | None:
        self._progress.begin("finding the fewest changes")
        verifier = self._verifier
        fewest = changes.fewest(verifier.trimming(lambda case: verifier.judge(case).passes))
        return next((each for each in (fewest, changes) if verifier.judge(each.case, fresh=True).passes), None)

    def _find_setting(self, cause: CauseKind) -> None:
        """With the changes so far. That is the answer unless a later round finds changes that need no setting."""
        if self._set or self._together or self._finder().tried_settings:
            return
        self._progress.begin("trying settings")
        finder = self._finder()
        finder.tried_settings = True
        case = settings.find_setting(
            self._verifier, self._changes.case, finder.repro.case, finder.sites, cause in _LOSSY
        )
        self._take_setting(case)

    def _take_setting(self, case: Case | None) -> None:
        if case and self._changes.steps():
            self._together = case, self._changes
        elif case:
            self._set = case

    def _by_setting(self) -> Found | None:
        report, verifier = self._report, self._verifier
        if self._set:
            report["setting"], report["proof"] = settings.described(verifier, self._set), verifier.proof(self._set)
            return Found(report)
        if not self._together:
            return None
        case, changes = self._together
        model = self._described(changes, timed=False)
        report["together"] = Together(model=model, setting=settings.described(verifier, case))
        report["proof"] = verifier.proof(case)
        return Found(report, changes.case)

    def _last_resort(self) -> Found | None:
        verifier, subject, failure = self._verifier, self._session.subject, self._baseline.signature.failure
        if not subject.runtime or failure.cost or self._changes.case.earlier or not verifier.expected:
            return None
        if self._cause in (CauseKind.INVALID_MODEL, CauseKind.BAD_INPUT):  # No runtime owes such a model an answer.
            return None
        return self._around(subject.tool) if subject.tool else self._elsewhere()

    def _around(self, tool: Runtime) -> Found | None:
        self._progress.begin("keeping the faulty nodes out of the tool")
        report, whole = self._report, self._changes.result
        found = AroundTool(self._session, self._verifier, whole, self._baseline).find(self._finder().sites)
        if not found:
            report["works_without"] = tool.shown
        if not isinstance(found, Filled):
            self._take_setting(found)
            return self._by_setting()
        report["transformed"] = {
            "tool": tool.with_options(whole.case.options).shown,
            "nodes": node_names(places(found.gap.missing.model().graph)),
            "of": whole.case.size.nodes,
            "nodes_after": found.model.size.nodes,
            "steps": self._changes.steps(),
            "seconds": found.verifier.time(whole.case),
        }
        report["proof"] = found.verifier.proof(whole.case)
        return Found(report, found.model)

    def _elsewhere(self) -> Found | None:
        self._progress.begin("running the faulty nodes elsewhere")
        verifier, sites, whole = self._verifier, self._finder().sites, self._changes.result
        refused = [place.site for place in self._mender.left.places] if self._mender.left else []
        parts = elsewhere.Parts(verifier, whole)
        some = list(elsewhere.guilty_sets(sites, refused))
        everything: list[Site] = [place.site for place in sites.everywhere if len(place.site) == 1]
        # Before the whole model is given up, a second failure in what stays on the runtime is mended.
        tries = [(guilty, False) for guilty in some] + [(guilty, True) for guilty in some[:1]]
        tries.append((everything, False))
        for guilty, mends in tries:
            verifier.check_time()
            nodes = node_names(place for place in sites.everywhere if place.site in set(guilty))
            is_partial = guilty is not everything and not mends
            if is_partial and (case := elsewhere.by_own_means(verifier, whole.case, sites, guilty)):
                self._take_setting(case)
                self._report["elsewhere"] = {"nodes": nodes, "of": len(whole.case.nodes), "runtime": "the CPU"}
                return self._by_setting()
            if found := parts.attempt(guilty, self._mended_part if mends else None):
                self._report["elsewhere"] = {"nodes": nodes, "of": len(whole.case.nodes), "runtime": found.other.shown}
                self._report["parts"] = {
                    "runtimes": [runtime.shown for _, runtime in found.parts],
                    "steps": [*self._changes.steps(), *found.steps],
                    "seconds": found.seconds,
                    "handed_bytes": found.handed_bytes,
                    "runner_problem": "",
                }
                self._report["proof"] = verifier.proof(whole.case)
                return Found(self._report, whole.case, found.parts)
        return None

    def _mended_part(self, part: Case) -> Mended | None:
        """It needs no steps if it works as it is. None if no change of it does."""
        if not (baseline := examined(self._baseline, part)):
            return [], part
        self._progress.note(f"a part that stays on the runtime fails too: {baseline.signature.brief}")
        found = RepairLoop.of(self._session, baseline).run(baseline.answer.kind)
        return (change["steps"], found.model) if (change := found.report["model"]) and found.model else None

    def _advance(self, leads: Sequence[Changes]) -> bool:
        """Go on from the first that fails no sooner than before. One that fails sooner has done harm."""
        before = self._baseline
        reached = _STAGES[: _STAGES.index(stage)] if (stage := before.signature.failure.stage) in _STAGES else ()
        for lead in leads:
            self._verifier.check_time()
            case = self._verifier.as_it_fails(lead.case)
            if not (after := examined(before, case, self._verifier.second_judge)):
                continue
            signature, failure = after.signature, after.signature.failure
            sooner = failure.stage in reached or (failure.stops_the_run and before.signature.failure.in_outputs)
            if self._partial and self._partial[0] is lead.case:
                self._partial[1]["failure"] = signature.brief
            elif sooner or not self._verifier.is_faithful(lead.steps()[-1]["change"], lead.case):
                continue
            self._progress.note(f"the changed model still fails, so the search goes on: {signature.brief}")
            self._changes = lead if case.key == lead.case.key else lead.then([], case)
            self._repro = self._found_by = None
            self._baseline = after
            self._verifier.oracle = next_oracle(self._session, self._verifier.oracle, after)
            return True
        return False

    def _finder(self) -> Finder:
        """Reduces the changed model, if that has not been done."""
        self._repro = self._repro or reduced(self._session, self._verifier.oracle, self._changes.case)
        self._found_by = self._found_by or Finder(self._verifier, self._changes, self._repro, self._progress)
        return self._found_by

    def _described(self, changes: Changes, timed: bool = True) -> ModelChange:
        steps = changes.steps()
        return {
            "change": "; then ".join(step["change"] for step in steps),
            "nodes": list(dict.fromkeys(node for step in steps for node in step["nodes"])),
            "extra_outputs": [name for name in changes.case.outputs if name not in self._original.outputs],
            "seconds": self._verifier.time(changes.case) if timed else None,
            "steps": steps,
        }
