"""A converted model on a runtime, against its original on a reference. A case with no original is judged as ever."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.failure import Failure
from reducer.compare.outputs import differences, in_types_of
from reducer.compare.tolerance import default_metric
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.subjects.backend import Purpose
from reducer.subjects.observation import Observation
from reducer.subjects.on_runtime import RuntimeSubject
from reducer.subjects.runs import Run, RunOptions, run_case, workload_of
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import ScriptPlan

_SCRIPT_SECONDS = 600.0


class PairSubject(RuntimeSubject):
    runs_in_order = False

    def settle(self, case: Case) -> str:
        if not case.original:
            return ""
        metric = default_metric(case, case.original)
        if not metric and default_metric(case.original, case) not in (None, default_metric(case)):
            return (
                "the original is less precise than the model, so the two may be swapped: --against takes the original"
            )
        if not (metric and self.tolerance.automatic):
            return ""
        self.tolerance = replace(self.tolerance, metric=metric)
        return f"judging by --metric {metric}, which suits this conversion"

    def expected(self, case: Case, options: RunOptions) -> Run | None:
        return super().expected(case.original or case, options)

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        """The original runs on the runtime under test if the script cannot run the reference, and it is right there."""
        plan = super().script(case, failure)
        if not (plan.compares and (original := case.original)):
            return plan
        runtime = self.reference if len(plan.tasks) > 1 else self._stand_in(original.replace(options=case.options))
        if runtime is None:
            return plan
        workload = workload_of(runtime, original, RunOptions(0, purpose=Purpose.SCRIPT))
        return replace(plan, tasks=[plan.tasks[0], runtime.backend.task(runtime.for_script, workload)])

    def _stand_in(self, original: Case) -> Runtime | None:
        runtime, options = self.runtime.for_case(original), RunOptions(_SCRIPT_SECONDS)
        run, expected = run_case(self._executor, runtime, original, options), self.expected(original, options)
        right = expected and run.executed and not differences(original, run.outputs, expected.outputs, self.tolerance)
        return runtime if right else None

    def _expect_soon(self, case: Case, options: RunOptions) -> None:
        super()._expect_soon(case.original or case, options)

    def _judge_outputs(self, case: Case, run: Run, options: RunOptions) -> Observation:
        expected = self.expected(case, options) if case.original else None
        if not (expected and expected.executed):
            return super()._judge_outputs(case, run, options)
        outputs = in_types_of(run.outputs, expected.outputs, Store(self._executor.scratch / "store"))
        return super()._judge_outputs(case, Run(run.runtime, run.reply, outputs), options)
