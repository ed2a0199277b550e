"""Observe a case on a runtime, against a reference."""

from __future__ import annotations

import threading
from dataclasses import replace

from reducer.base.units import plural
from reducer.graph.case import Case
from reducer.oracle import compare
from reducer.oracle.messages import failure_of
from reducer.oracle.runs import Run, explain, run_case
from reducer.oracle.tolerance import Tolerance
from reducer.oracle.verdict import Observation, RunOptions
from reducer.sandbox.executor import Executor
from reducer.sandbox.spec import Spec

NOT_EXECUTED = "the model builds, but its engine was not executed"
BOTH_NON_FINITE = (
    "the reference gives NaN or Inf too, so they come from the model or its inputs; "
    "to reduce them all the same, add --against none"
)
_REMEMBERED_REFERENCE_RUNS = 8
# The reference may be a CPU, or plain Python, where the runtime is a GPU.
_LEAST_REFERENCE_SECONDS = 600.0


class RuntimeProbe:
    def __init__(self, executor: Executor, runtime: Spec, references: list[Spec], tolerance: Tolerance) -> None:
        """The first of `references` that can run the original is kept for all that follows."""
        self.runtime = runtime
        self.references = references
        self.tolerance = tolerance
        self.control: Spec | None = None  # A failure counts only if the model passes here.
        self._executor = executor
        self._expected: dict[str, Run] = {}
        self._lock = threading.Lock()

    @property
    def reference(self) -> Spec | None:
        return self.references[0] if self.references else None

    def observe(self, case: Case, question: RunOptions) -> Observation:
        seen = self._observe(self.runtime.with_options(case.options), case, question)
        if seen.failures and self.control and (objection := self.objection(self.control, case, question)):
            return Observation(invalid=objection, seconds=seen.seconds)
        return seen

    def objection(self, control: Spec, case: Case, question: RunOptions) -> str:
        """Why the case does not pass on the control, if it does not. Where no engine can run, to build is to pass."""
        seen = self._observe(control, case, replace(question, until="run"))
        problem = "".join(f.message or f.kind for f in seen.failures[:1]) or seen.invalid or seen.doubt
        return f"it does not pass on {control}: {problem[:300]}" if problem and NOT_EXECUTED not in problem else ""

    def _observe(self, runtime: Spec, case: Case, question: RunOptions) -> Observation:
        run = run_case(self._executor, runtime, case, question)
        reply = run.reply
        if reply.status == "memory" or (reply.status == "error" and reply.stage == "worker"):
            return Observation(doubt=f"{runtime.name} ran out of memory (see --memory)")
        if reply.status != "ok":
            return Observation((failure_of(reply),), seconds=reply.seconds)
        if "not_run" in reply.result:
            return Observation(doubt=f"{NOT_EXECUTED}: {reply.result['not_run']}", seconds=reply.seconds)
        if not (run.executed and question.compare):
            return Observation(seconds=reply.seconds)
        observation = self._judge_outputs(case, run, question)
        left = reply.result.get("on_cpu", [])
        listed = ", ".join(left[:8]) + ", ..." * (len(left) > 8)
        notes = [f"{runtime.name} left {plural(len(left), 'node')} to the CPU: {listed}"] * bool(left)
        return replace(observation, notes=(*observation.notes, *notes), seconds=observation.seconds + reply.seconds)

    def expected(self, case: Case, question: RunOptions) -> Run | None:
        """Run the case on the first reference that can. A case that is asked about again is not run again."""
        if (known := self._expected.get(case.key)) and not question.fresh:
            return known
        question = replace(question, until="run", timeout=max(question.timeout, _LEAST_REFERENCE_SECONDS))
        runs = []
        for spec in self.references:
            if self._executor.works(spec):
                runs.append(run_case(self._executor, spec, case, question))
                if runs[-1].executed:
                    with self._lock:
                        self.references = [spec]
                        self._expected[case.key] = runs[-1]
                        if len(self._expected) > _REMEMBERED_REFERENCE_RUNS:
                            del self._expected[next(iter(self._expected))]
                    return runs[-1]
        return runs[0] if runs else None

    def _judge_outputs(self, case: Case, run: Run, question: RunOptions) -> Observation:
        expected = self.expected(case, question)
        if expected is None:
            return Observation(tuple(compare.non_finite(case, run.outputs)))
        if expected.reply.status in ("timeout", "memory"):
            return Observation(doubt=f"the reference cannot run the model: {explain(expected.reply)}")
        if not expected.executed:
            return Observation(invalid=explain(expected.reply))
        failures = compare.differences(case, run.outputs, expected.outputs, self.tolerance)
        notes = []
        if skipped := compare.random_outputs(case):
            failures += [
                replace(failure, code="reference")
                for name in sorted(skipped & expected.outputs.keys() & run.outputs.keys())
                if expected.outputs[name].finite
                for failure in compare.non_finite(case, {name: run.outputs[name]})
            ]
            notes.append(f"{len(skipped)} of the outputs depend on random operators, so their values were not compared")
        if not failures and not all(tensor.finite for tensor in expected.outputs.values()):
            notes.append(BOTH_NON_FINITE)
        return Observation(tuple(failures), notes=tuple(notes), seconds=expected.reply.seconds)
