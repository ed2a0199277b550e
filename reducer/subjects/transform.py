"""A tool that rewrites models. Its output must load, be valid, and compute what its input does on the same runtime."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.base.failure import Failure, Kind, Stage
from reducer.compare import outputs as compare
from reducer.compare.tolerance import Tolerance, default_metric
from reducer.edits.pair.sides import converted_to
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.load import load_verbatim
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS
from reducer.graph.types import element_type
from reducer.sandbox.reply import Reply, Status
from reducer.subjects.backend import Purpose
from reducer.subjects.messages import clip
from reducer.subjects.observation import Observation
from reducer.subjects.on_runtime import RuntimeSubject
from reducer.subjects.pair import PairSubject
from reducer.subjects.references import working
from reducer.subjects.runs import Run, RunOptions, job_for, run_case, workload_of
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Rewriting, ScriptPlan

_SECONDS = 600.0
_RANDOM = "some outputs depend on random operators, so their values were not compared"


@dataclass(frozen=True)
class Rewritten:
    run: Run  # The tool's.
    case: Case | None = None  # Its output, with the same inputs. Its weights live as long as this case.

    @property
    def objection(self) -> str:
        """Of onnx's checker, to the output alone."""
        return self.run.reply.result.get("objection", "")


class TransformSubject(RuntimeSubject):
    """`runtime` is the tool. The reference runs both models, so that only the tool comes between them."""

    needs_sound_models = rewrites = True
    _script_is_runnable = True
    _last: tuple[str, Rewritten] | None = None

    def versions(self) -> dict[str, str]:
        found = super().versions()
        if reference := next(working(self._executor, self.references), None):
            return {**found, "reference": reference.describe(self._executor.versions(reference.launch))}
        return found

    def observe(self, case: Case, options: RunOptions) -> Observation:
        return self._controlled(self._judge_tool(self.runtime.for_case(case), case, options), case, options)

    def _observe_on(self, runtime: Runtime, case: Case, options: RunOptions) -> Observation:
        """A control is another release or another tool, or else a runtime for the model as it is."""
        return (self._judge_tool if runtime.backend.rewrites else super()._observe_on)(runtime, case, options)

    def run(self, case: Case, options: RunOptions) -> Run:
        """The reference's run of the output, or the tool's own if it comes no further."""
        rewritten = self._rewrite(self.runtime.for_case(case), case, options)
        if not (rewritten.case and self.reference and options.until in (Stage.BUILD, Stage.RUN)):
            return rewritten.run
        run, expected = self._run_output(rewritten.case, options), self.expected(case, options)
        return self._comparable(run, case, rewritten.case, expected) if expected else run

    def rewritten(self, case: Case) -> Rewritten:
        last = self._last
        if not (last and last[0] == case.key):
            last = self._last = case.key, self._rewrite(self.runtime.for_case(case), case, RunOptions(_SECONDS))
        return last[1]

    def output_of(self, case: Case) -> Case | None:
        return self.rewritten(case).case

    def as_pair(self, case: Case, output: Case) -> tuple[PairSubject, Case]:
        """The output against the input, as if the user had given the two."""
        assert self.reference
        subject = PairSubject(self._executor, self.reference, self.references, self._tolerance_for(case, output))
        return subject, output.replace(original=case.replace(options={}), options=self.reference.options)

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        tool, reference, written = self.runtime.for_case(case), self.reference, RunOptions(0, purpose=Purpose.SCRIPT)
        task = tool.backend.task(tool, workload_of(tool, case, written))
        rewriting = Rewriting(tool.backend.driver, task, failure.stage)
        launch = tool.launch
        plan = ScriptPlan(libraries=list(launch.users_variables()), withheld=list(launch.withheld), rewriting=rewriting)
        self._script_is_runnable = True
        if failure.stage in (Stage.TRANSFORM, Stage.VALIDATE) or not (reference and (output := self.output_of(case))):
            return plan
        self._script_is_runnable = reference.launch.interpreter == tool.launch.interpreter
        backend, sides = reference.backend, [output, case] if failure.in_outputs else [output]
        return replace(
            plan,
            driver=backend.driver,
            tasks=[backend.task(reference.for_script, workload_of(reference, side, written)) for side in sides],
            libraries=[*plan.libraries, *reference.launch.users_variables()],
            compares=failure.in_outputs,
            reads_log=backend.logs_errors,
        )

    def script_variables(self, case: Case) -> dict[str, str]:
        return {**super().script_variables(case), **(self.reference.launch.users_variables() if self.reference else {})}

    def run_script(self, folder: Path, timeout: float, warm: bool) -> Reply | None:
        """None if it needs the tool and the reference, and no interpreter here has both."""
        return super().run_script(folder, timeout, warm) if self._script_is_runnable else None

    def _judge_tool(self, tool: Runtime, case: Case, options: RunOptions) -> Observation:
        if reason := tool.backend.why_incomparable(case):
            return Observation(inconclusive=reason)
        expected = self.expected(case, options)
        if expected and (obstacle := self._without_outputs(expected)):
            return obstacle
        rewritten = self._rewrite(tool, case, options)
        seen = self._judge(rewritten.run, case, replace(options, compare=False))
        if not (output := rewritten.case):
            return seen
        invalid = [self._invalid(rewritten.objection)] if rewritten.objection else []
        if not (expected and options.until in (Stage.BUILD, Stage.RUN)):
            return replace(seen, failures=tuple(invalid))
        run = self._run_output(output, options)
        ran = self._judge(run, output, replace(options, compare=False))
        failures = list(ran.failures)
        if run.executed and options.compare:
            actual = self._comparable(run, case, output, expected).outputs
            failures = compare.differences(case, actual, expected.outputs, self._tolerance_for(case, output))
        # The runtime's words are those that the user has met, unless they make an invalid model seem a limit.
        refused = any(map(run.runtime.backend.messages.is_refusal, ran.failures))
        return replace(
            ran,
            failures=(*invalid, *failures) if refused else (*failures, *invalid),
            reference_not_finite=not expected.finite,
            notes=(_RANDOM,) if options.compare and compare.random_outputs(case) else (),
            seconds=seen.seconds + ran.seconds + expected.reply.seconds,
        )

    def _rewrite(self, tool: Runtime, case: Case, options: RunOptions) -> Rewritten:
        job = job_for(tool, case, options)
        if options.purpose is Purpose.LIST_OPTIMISERS:
            job = replace(job, request={**job.request, "action": "list passes"})
        with self._executor.run(job) as (reply, file):
            if reply.status is not Status.OK or "objection" not in reply.result:
                return Rewritten(Run(tool, reply))
            path = file.replace(file.with_suffix(".kept"))
        output = self._fed_like(case, Case.of(model := load_verbatim(path))).verbatim(model)
        weakref.finalize(output, path.unlink, missing_ok=True)
        return Rewritten(Run(tool, reply), output)

    def _fed_like(self, case: Case, output: Case) -> Case:
        """A tool may drop an input, or change it from one float to another."""
        feeds = {name: feed for name, feed in case.feeds.items() if owner(name, case.inputs) in output.inputs}
        for name in feeds.keys() & case.tensor_feeds.keys():
            if {feeds[name].dtype, dtype := element_type(output.inputs[name].type)} <= FLOATS:
                feeds[name] = converted_to(feeds[name], dtype, self._store)
        return output.replace(feeds=feeds)

    def _run_output(self, output: Case, options: RunOptions) -> Run:
        assert self.reference
        return run_case(self._executor, self.reference, output, options)

    def _comparable(self, run: Run, case: Case, output: Case, expected: Run) -> Run:
        """Without outputs that the tool has added, and in the input's types if it has narrowed them by design."""
        outputs = {name: value for name, value in run.outputs.items() if owner(name, case.outputs) in case.outputs}
        if default_metric(output, case):
            outputs = compare.in_types_of(outputs, expected.outputs, self._store)
        run.outputs = outputs
        return run

    def _tolerance_for(self, case: Case, output: Case) -> Tolerance:
        """Unless the user has chosen, a model that comes out narrower is judged by the metric that suits it."""
        metric = default_metric(output, case) if self.tolerance.automatic else None
        return replace(self.tolerance, metric=metric) if metric else self.tolerance

    def _invalid(self, objection: str) -> Failure:
        return Failure(Kind.ERROR, Stage.VALIDATE, objection.partition(":")[0], message=clip(objection.strip()))

    @property
    def _store(self) -> Store:
        return Store(self._executor.scratch / "store")
