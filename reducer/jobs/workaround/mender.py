"""The changes that a cause itself calls for, which need no repro."""

from __future__ import annotations

import itertools

from reducer.base.failure import Kind, Stage, Wrong
from reducer.edits.draft import is_sorted
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.inputs.generate import Recipe, recipes
from reducer.jobs.workaround.changes import Changes
from reducer.jobs.workaround.lowering import lowered
from reducer.jobs.workaround.repairs.constants import with_right_operands
from reducer.jobs.workaround.repairs.floats import with_casts_converted
from reducer.jobs.workaround.repairs.frozen import thawed
from reducer.jobs.workaround.report import Step, node_names
from reducer.jobs.workaround.unsupported import rewrite_refused
from reducer.jobs.workaround.verifier import Verifier
from reducer.judge.blockers import Blockers
from reducer.judge.causes.validity import objection, repaired
from reducer.judge.evidence import CauseKind, Reason, Repair
from reducer.judge.sizes import InputTrials
from reducer.oracle.outcomes import Result
from reducer.session.baseline import Baseline
from reducer.session.session import Session
from reducer.subjects.runs import RunOptions
from reducer.tracing import tools
from reducer.tracing.trace import Trace

Mended = tuple[list[Step], Case]
_CASTS = "cast to the 16-bit type that its readers expect"
_OPERANDS = "give its operand the type and the rank that the standard demands"
_THAW = "let its shape follow the dynamic dimension, whose size was frozen there"


class Mender:
    def __init__(self, session: Session, verifier: Verifier) -> None:
        self._session, self._verifier, self._progress = session, verifier, session.progress
        self.left: Blockers | None = None  # The refused nodes that could not be rewritten.
        self.formalities: list[Step] = []  # Steps that only satisfy onnx's checker.

    def made_valid(self, changes: Changes) -> Changes | None:
        """For a model that onnx's checker rejects, though the runtime does not mind. None if it is left as it is."""
        if not tools.objection(self._session.executor, changes.case):
            return None
        self.formalities, case = self._repaired(changes.result, false_outputs=False)
        if self.formalities and self._verifier.is_faithful(self.formalities[-1]["change"], case):
            return changes.then(self.formalities, case)
        self.formalities = []
        return None

    def mend(self, cause: CauseKind, baseline: Baseline, changes: Changes) -> list[Changes]:
        failure, verifier = baseline.signature.failure, self._verifier
        verifier.check_time()
        steps, case = list[Step](), changes.case
        if failure.kind is Kind.ERROR and self._session.subject.messages.refuses_whole_model(failure.message):
            steps, case = self._lowered(baseline, case)
        elif cause is CauseKind.INVALID_MODEL and baseline.answer.reason is Reason.FROZEN_DIMENSION:
            steps, case = self._thawed(case)
        elif cause is CauseKind.INVALID_MODEL or (cause is CauseKind.UNKNOWN and verifier.expected is None):
            steps, case = self._repaired(changes.result, failure.code == Wrong.DECLARATION)
            verifier.start_from(case)
        if not steps and baseline.diagnosis and cause in (CauseKind.UNSUPPORTED, CauseKind.UNKNOWN):
            self._progress.begin("rewriting the refused nodes")  # A parser may not say why it refuses one.
            rewritten = rewrite_refused(baseline.diagnosis, verifier)
            steps, case, self.left = rewritten.steps, rewritten.case, rewritten.left
        if not steps or case.key == changes.case.key:
            return []
        verifier.attempt("; ".join(step["change"] for step in steps), case)
        return [changes.then(steps, case)]

    def _repaired(self, base: Candidate, false_outputs: bool) -> Mended:
        """Its declarations alone, if a strict reference then runs it. Otherwise its Casts and operands first."""
        self._progress.begin("repairing the model")
        executor, steps, case = self._session.executor, list[Step](), base.case
        repair = repaired(executor, case, false_outputs)
        run = repair and self._verifier.on_reference(repair[1])
        repairs = [] if repair else [(_CASTS, with_casts_converted)]  # Otherwise it is the declaration that is false.
        repairs += [] if run and not run.runtime.backend.is_evaluator else [(_OPERANDS, with_right_operands)]
        for words, mend in repairs:
            if found := mend(base):
                steps.append(Step(change=words, nodes=list(dict.fromkeys(node_names(found[1])))))
                base = Candidate(case := found[0], base.facts.renewed(case))
        if steps:
            repair = repaired(executor, case, false_outputs)
        if repair and not (repair[0] is Repair.SORT and is_sorted(case)):
            return [*steps, Step(change=str(repair[0]), nodes=[])], repair[1]
        return steps, case

    def _thawed(self, case: Case) -> Mended:
        """At the one size that the original takes, the repair must give its outputs."""
        self._progress.begin("freeing the frozen dimension")
        runner = self._verifier.oracle.runner
        trials = InputTrials(runner, runner.references[0], case, runner.timeout)
        usual = map(trials.generated, (Recipe(), Recipe(length=1)))
        made = itertools.chain(usual, trials.sized_like(trials.run({})), map(trials.generated, recipes(case)))
        if not (arrays := next(filter(trials.takes, made), None)):
            return [], case
        taken = case.replace(
            feeds={**case.feeds, **{name: runner.store.put(x) for name, x in arrays.items()}}, profiles={}
        )
        if not (found := thawed(Candidate(taken, Trace(runner, taken)), case)):
            return [], case
        self._verifier.start_from(found[0], also=[taken])
        return [Step(change=_THAW, nodes=node_names(found[1]))], found[0]

    def _lowered(self, baseline: Baseline, case: Case) -> Mended:
        self._progress.begin("declaring an older version")
        for words, older in lowered(case, only_unchanged=self._verifier.expected is None):
            loads = not objection(self._session.executor, older) and self._loads(baseline, words, older)
            if loads and self._verifier.is_faithful(words, older):
                self._verifier.start_from(older)
                return [Step(change=words, nodes=[])], older
        return [], case

    def _loads(self, baseline: Baseline, words: str, case: Case) -> bool:
        seen = baseline.judge.observe(case, RunOptions(baseline.timeout, Stage.BUILD, compare=False))
        if refused := any(self._session.subject.messages.refuses_whole_model(each.message) for each in seen.failures):
            self._verifier.note(words, Result.SAME)
        return not refused
