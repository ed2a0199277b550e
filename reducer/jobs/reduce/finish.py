"""Write the best case, verify the files as written, and add all that makes them fit to file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Stage
from reducer.bundle import causes, private
from reducer.bundle.archive import write_documents
from reducer.bundle.earlier import read_earlier
from reducer.bundle.privacy.leftovers import leftovers
from reducer.bundle.privacy.marks import Marks
from reducer.bundle.privacy.scrub import Scrubber, anonymous
from reducer.bundle.report import (
    EARLIER,
    INNER_SCRIPT,
    ORIGINAL,
    PAGE,
    PRIVATE,
    Cause,
    Private,
    Report,
    write_json,
)
from reducer.bundle.script import Repro
from reducer.bundle.text import graph_text
from reducer.bundle.writer import BundleWriter
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.load import load_model
from reducer.graph.tensor import Tensor
from reducer.inputs.fit import fit_inputs, read_inputs
from reducer.jobs.reduce.rest import inherited_flags
from reducer.jobs.reduce.unwrapped import Inner, try_unwrapped
from reducer.judge.causes.decide import decide, is_affordable, of_repro
from reducer.judge.evidence import Answer, CauseKind, Reason
from reducer.judge.judge import Judge
from reducer.oracle import findings
from reducer.oracle.evidence import Findings
from reducer.oracle.oracle import Oracle, SideFinding
from reducer.oracle.signature import Signature
from reducer.search.nearest import nearest_passing
from reducer.session.baseline import Baseline
from reducer.session.settings import Settings
from reducer.subjects.backend import Options
from reducer.subjects.roles.filing import Shown
from reducer.subjects.subject import Subject

_START_SECONDS = 30.0
_MOST_EXAMINED_LATE = 200


class _Code(NamedTuple):
    script: str
    snippet: str | None
    expected: Mapping[str, Tensor]  # What the script reads from expected.npz.
    runnable: bool
    page: str | None


def check_min_good(settings: Settings, folder: Path) -> None:
    if not isinstance(settings.min_good, bool):
        path = Path(settings.min_good)
        if taken := next((file for file in (path, path.with_suffix(".npz")) if file.exists()), None):
            raise ReducerError(f"--min-good would overwrite {taken}; remove it, or choose another name")
        if path.parent.resolve() == folder.resolve() or not path.parent.is_dir():
            raise ReducerError(f"--min-good cannot write into {path.parent}; name another folder, or no file at all")


class Finisher:
    def __init__(
        self,
        settings: Settings,
        oracle: Oracle,
        baseline: Baseline,
        bundle: BundleWriter,
        scrubber: Scrubber,
    ) -> None:
        self._settings = settings
        self._subject = oracle.subject
        self._oracle = oracle
        self._runner = oracle.runner
        self._baseline = baseline
        self._bundle = bundle
        self._scrubber = scrubber
        self._snippet: str | None = None
        self._has_page = False
        self._written: Case | None = None
        self.problem = ""  # Why the last verification failed.

    def write_and_verify(self, case: Case) -> Failure | None:
        """Judge the files as written, in processes that have seen nothing else."""
        folder, store = self._bundle.folder, self._runner.store
        self._bundle.write_finished(case)
        written = Case.of(load_model(folder / "model.onnx", store))
        feeds = {name: store.put(array) for name, array in read_inputs(folder / "inputs.npz", written).items()}
        written = written.replace(feeds=feeds, profiles=case.profiles, options=self._options(case))
        if case.earlier:
            runs = (fit_inputs(run, written, EARLIER) for run in read_earlier(folder / EARLIER, len(case.earlier)))
            written = written.after(written.replace(feeds={n: store.put(a) for n, a in run.items()}) for run in runs)
        if case.original:
            original = Case.of(load_model(folder / ORIGINAL, store))
            written = written.replace(original=original.replace(feeds=feeds, aliases=case.original.aliases))
        self._written = written
        self._scrubber.shown.update(case.names, case.ops)
        failure = self._oracle.verify(written, self._baseline.timeout)
        self.problem = f"the result in {folder} could not be made to fail again"
        if failure and (repro := self._repro(self._oracle.judge, written, failure)):
            self._bundle.write_script(repro.script, repro.expected)
            self._snippet, self._has_page = repro.snippet, bool(repro.page)
            if repro.page:
                self._bundle.write_script(repro.page, {}, PAGE)
            if repro.runnable and not self._script_fails(self._subject, folder):
                return None
        return failure

    def finish(self, report: Report, history: Sequence[Candidate], failure: Failure, complete: bool) -> None:
        """Complete the report in place, and write what is made from it."""
        settings, oracle, folder, case = self._settings, self._oracle, self._bundle.folder, history[-1].case
        if self._subject.gives_outputs:
            found = findings.gather(oracle.judge, self._runner, self._written or case, failure, self._baseline.timeout)
            report.update(msgspec.convert(self._scrubber.fields(found), Findings))  # type: ignore[typeddict-item]
        whole, answer = self._causes(case, failure, self._show_unwrapped(report, failure), complete)
        tool, mine_too = self._subject.tool, whole if whole and whole.kind is answer.kind else answer
        # The user's own tool adds names, operators and values that no edit can replace.
        hides_output = bool(settings.scrub and tool and tool.backend.runs_own_code)
        public = causes.public_record(replace(answer, evidence=()) if hides_output else answer)
        report["cause"] = msgspec.convert(self._scrubber.fields(public), Cause)
        left = leftovers(case, self._subject.runtime)
        report |= {
            "graph": graph_text(case),
            "commands": self._subject.commands(self._written or case),
            "snippet": self._snippet,
            "keep_names": settings.keep_names,
            "privacy": left,
            "withheld": settings.scrub
            and bool(left["values"] or (not settings.keep_names and left["names"] + left["metadata"])),
            "side_findings": [
                {
                    "signature": self._scrubber.text(anonymous(self._public(f), self._baseline.case)),
                    "nodes": f.case.size.nodes,
                }
                for f in oracle.side_findings
            ],
        }
        if self._has_page:
            report["page"] = PAGE
        if original := (self._written or case).original:
            blamed = answer.reason is Reason.CONVERTER_MISTAKE
            report["pair"] = {"graph": graph_text(original), "nodes": original.size.nodes, "converter_at_fault": blamed}
        if tool:
            shown = failure.stage is not Stage.TRANSFORM and not hides_output
            output = self._subject.output_of(self._written or case) if shown else None
            report["transform"] = {"graph": self._scrubber.text(graph_text(output)) if output else None}
        met = {str(number): finding for number, finding in enumerate(oracle.side_findings, 1)}
        mine: Private = {
            "cause": causes.sentences(mine_too.evidence),
            "has_workaround": causes.has_workaround(answer),
            "nodes": private.original_nodes(case, self._baseline.case),
            "names": dict(case.aliases),
            "check": list(settings.check) if settings.check else None,
            "variables": self._subject.script_variables(case),
            "log": failure.log,
            "side_findings": private.write_side_findings(folder, met, self._subject.runtime, inherited_flags(settings)),
        }
        if place := causes.source_place(mine_too):
            mine["source"] = place
        if settings.min_good:
            good = nearest_passing(history, oracle)
            path = None if isinstance(settings.min_good, bool) else Path(settings.min_good)
            mine["min_good"] = str(self._bundle.write_min_good(good, path)) if good else None
        write_json(folder / PRIVATE, mine)
        marks = Marks.of(self._baseline.case, case, settings.keep_names) if settings.scrub else Marks(withholds=False)
        marks.add_own(self._scrubber.marks())
        private.write_marks(folder, marks)
        write_documents(folder, report, case.replace(options=self._options(case)))

    def _repro(self, judge: Judge, case: Case, failure: Failure) -> _Code | None:
        subject = judge.subject
        if not (plan := subject.script(case, failure)):
            return None
        options, attempts = self._oracle.verification(self._baseline.timeout)
        repro = Repro(case, self._scrubber.failure(failure), plan, subject.messages, options.timeout, attempts)
        run = judge.truth(case.original or case, replace(options, fresh=False)) if plan.stores_expected else None
        expected = run.outputs if run else {}
        shown, runtime = Shown(case, graph_text(case), repro.failure, repro.fragments, expected), subject.runtime
        page = runtime.backend.page(runtime.for_case(case), subject.versions(), shown) if runtime else None
        return _Code(repro.script(), None if page else repro.snippet(expected), expected, plan.runnable, page)

    def _show_unwrapped(self, report: Report, failure: Failure) -> Inner | None:
        """Where the runtime inside fails alike, the bundle gets a script for that one too, and is addressed to it."""
        case, subject = self._written, self._subject
        assert case
        signature = Signature.of(failure, case, subject.messages)
        said, inner = try_unwrapped(self._oracle.judge, case, signature, self._baseline.timeout)
        if said:
            report["elsewhere"] |= self._scrubber.fields(said)
        if not (
            inner and inner.judge.subject.runtime and (repro := self._repro(inner.judge, inner.case, inner.failure))
        ):
            return None
        self._bundle.write_script(repro.script, repro.expected, INNER_SCRIPT)
        with self._bundle.trial_of(INNER_SCRIPT) as folder:
            if not self._script_fails(inner.judge.subject, folder):
                (self._bundle.folder / INNER_SCRIPT).unlink()
                return None
        report["inner"], self._snippet = inner.judge.subject.runtime.name, repro.snippet
        report["environment"] = {**inner.judge.subject.versions(), **report["environment"]}
        return inner

    def _causes(
        self, case: Case, failure: Failure, inner: Inner | None, complete: bool
    ) -> tuple[Answer | None, Answer]:
        """That of the user's model, unless it is too large to be worth examining, and the one for the bundle."""
        baseline = self._baseline
        if not (whole := baseline.diagnosis):
            return None, baseline.answer
        if not complete and case.size.nodes > _MOST_EXAMINED_LATE:  # The budget is spent, and it has the same cause.
            return baseline.answer, replace(baseline.answer, evidence=())
        written = (self._written or case).replace(aliases=case.aliases)
        ours = replace(whole, judge=self._oracle.judge, case=written, failure=failure, is_repro=True)
        if inner and inner.judge.subject.runtime:
            written = written.replace(options=inner.case.options)
            ours = replace(
                ours, judge=inner.judge, runtime=inner.judge.subject.runtime, case=written, failure=inner.failure
            )
        repro = decide(ours)
        is_about_runtime = repro.kind in (CauseKind.BUG, CauseKind.UNSUPPORTED, CauseKind.RESOURCES)
        is_dear = self._settings.from_log is not None or not is_affordable(baseline.case)
        answer = None if is_dear and is_about_runtime else baseline.answer
        return answer, of_repro(answer, repro)

    def _public(self, finding: SideFinding) -> Signature:
        return replace(finding.signature, failure=self._scrubber.failure(finding.signature.failure))

    def _options(self, case: Case) -> Options:
        runtime = self._subject.runtime
        return runtime.backend.current_options(case) if runtime else case.options

    def _script_fails(self, subject: Subject, folder: Path) -> bool:
        """First where the runtime has started already, which can save a quarter of a minute; then as a user would."""
        options, attempts = self._oracle.verification(self._baseline.timeout)
        for warm in (True, False):
            reply = subject.run_script(folder, options.timeout * (attempts + 1) + _START_SECONDS, warm)
            if reply is None or reply.result.get("status") == 1:
                return True
        said = "".join(f"\n  {line}" for line in reply.log.strip().splitlines()[-5:]) if reply else ""
        self.problem = f"the reduced model fails in our worker, but not when {folder / 'repro.py'} runs it{said}"
        return False
