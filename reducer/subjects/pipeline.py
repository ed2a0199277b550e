"""The subject of most jobs: a source, and the steps that lead from it to outputs.

A runtime, a pair of models and a tool differ only in their steps.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.base.failure import Failure, Kind, Stage, StepName
from reducer.graph.case import Case
from reducer.sandbox.executor import Executor
from reducer.sandbox.reply import Reply
from reducer.sandbox.system import command_text
from reducer.subjects import scripts
from reducer.subjects.backend import Options, Purpose
from reducer.subjects.references import ReferenceRuns, evaluator, working
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime
from reducer.subjects.steps import AsWritten, Converted, Execute, Rewrite, Rewritten, State, Step
from reducer.subjects.subject import Execution, Result, ScriptPlan, Simulate, Subject

_WORTH_MORE_WORKERS_SECONDS = 0.1  # Below that, starting them costs more than the whole search.
_SECONDS = 600.0


def steps_for(runtime: Runtime, has_original: bool = False) -> tuple[Step, ...]:
    if runtime.backend.rewrites:
        return Rewrite(), Execute()
    return (Converted(), Execute()) if has_original else (Execute(),)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pipeline(Subject):
    executor: Executor
    runtime: Runtime = field()
    references: Sequence[Runtime] = field()
    reference_runs: ReferenceRuns
    steps: tuple[Step, ...] = (Execute(),)
    _verified: dict[str, State] = field(default_factory=dict, init=False)  # The last that ran in a new process.
    gives_outputs = True

    @property
    def tool(self) -> Runtime | None:
        return self.runtime if self.runtime.backend.rewrites else None

    @property
    def executes_on(self) -> Runtime | None:
        last = self.steps[-1]
        return last.evaluator if isinstance(last, AsWritten) else self.reference if self.tool else self.runtime

    @property
    def needs_sound_models(self) -> bool:
        return self.tool is not None

    @property
    def runs_in_order(self) -> bool:
        return len(self.steps) == 1 and self.runtime.backend.runs_in_order

    def reads_values(self, until: Stage) -> bool:
        return until is Stage.RUN or self.tool is not None

    def stopping_step(self) -> StepName:
        return StepName.CONVERT if self.tool else StepName.RUN

    def title(self) -> str:
        described = self.runtime.describe(self.versions())
        return f"{self.runtime.shown} ({described})" if described else self.runtime.shown

    def versions(self) -> dict[str, str]:
        found = self.executor.versions(self.runtime.launch)
        if self.tool and (reference := next(working(self.executor, self.references), None)):
            return {**found, "reference": reference.describe(self.executor.versions(reference.launch))}
        return found

    def execute(self, case: Case, options: RunOptions) -> Execution:
        state = self._taken(case, options)
        if not (state.model and state.run and state.run.executed):
            return Execution(state.seen)
        before = state.before and state.before.reply.result["digest"]
        as_written = isinstance(self.steps[-1], AsWritten)
        unchanged = before == state.run.reply.result["digest"] and not as_written
        return Execution(state.seen, Result(state.source, state.model, state.run, unchanged, as_written))

    def run(self, case: Case, options: RunOptions) -> Run | None:
        """Run the case, or reuse the run with which it was just verified."""
        verified = self._verified.get(case.key) if options.purpose is Purpose.CHECK and options.runs == 1 else None
        return (verified if verified and not options.fresh else self._taken(case, options)).run

    def output_of(self, case: Case) -> Case | None:
        """A tool that calibrates does so on the case's earlier runs too."""
        options = RunOptions(_SECONDS, Stage.VALIDATE, in_order=bool(case.earlier))
        return (self._verified.get(case.key) or self._taken(case, options)).model

    def _taken(self, case: Case, options: RunOptions) -> State:
        cheaper = case.replace(options={**case.options, **options.cheaper}) if options.cheaper else case
        state = State(cheaper, cheaper, self.runtime.for_case(cheaper))
        for step in self.steps:
            state = step.take(self, state, options)
        if options.fresh and options.until is Stage.RUN:
            self._verified.clear()
            self._verified[case.key] = state
        return state

    def expected(self, case: Case, options: RunOptions) -> Run | None:
        return self.reference_runs.first(self.references, case, options)

    def known_run(self, reference: Runtime, case: Case) -> Run | None:
        return self.reference_runs.known(reference, case)

    def expect_soon(self, case: Case, voter: Runtime | None = None, seconds: float | None = None) -> None:
        self.reference_runs.begin([voter] if voter else self.references, case, seconds)

    def against(self, references: Sequence[Runtime]) -> Pipeline:
        return replace(self, references=references)

    def on(self, control: Runtime) -> Pipeline:
        """A tool's control is another release or another tool, or else a runtime for the model as it is."""
        return replace(self, runtime=control, steps=steps_for(control) if self.tool else (*self.steps[:-1], Execute()))

    def as_written(self, simulate: Simulate) -> Pipeline:
        last = AsWritten(simulate, evaluator())
        return replace(self, runtime=self.tool or last.evaluator, steps=(*self.steps[:-1], last))

    def with_output(self, output: Case) -> Pipeline:
        return replace(self, steps=(Rewritten(output), *self.steps[1:])) if self.tool else self

    def unwrapped(self, case: Case) -> tuple[Subject, Case] | None:
        inside = map(self.runtime.for_case(case).translated, self.runtime.backend.underlying())
        if not (runtime := next(working(self.executor, inside), None)):
            return None
        return replace(self, runtime=runtime), case.replace(options=runtime.options)

    def prepare(self, jobs: int, failure: Failure, seconds: float) -> None:
        # A spare process hides the time that it takes to replace one that has crashed.
        count = jobs if failure.kind is Kind.CRASH else self.checks_at_once(jobs, Stage.BUILD)
        if seconds > _WORTH_MORE_WORKERS_SECONDS or failure.kind is Kind.CRASH:
            self.executor.warm(self.runtime.launch, count)

    def restart(self) -> None:
        self.executor.restart(self.runtime.launch)

    def checks_at_once(self, jobs: int, until: Stage) -> int:
        contended = self.runtime.backend.times_kernels and until is not Stage.PARSE
        return min(jobs, self.executor.builds_at_once(self.runtime.launch)) if contended else jobs

    def cheaper_options(self, case: Case, until: Stage) -> Iterable[Options]:
        return () if until is Stage.PARSE else self.runtime.backend.cheaper_options(case.options, self.versions())

    def option_variations(self, case: Case) -> Iterator[Options]:
        changed = ({**case.options, **change} for change in self.runtime.backend.variations(case))
        yield from (options for options in changed if options != case.options)
        yield from ({k: v for k, v in case.options.items() if k != key} for key in case.options)

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        runtime = self.runtime.for_case(case)
        if self.tool:
            runs_output = failure.stage not in (Stage.TRANSFORM, Stage.VALIDATE) and self.executes_on
            return scripts.for_tool(
                runtime, self.executes_on, case, self.output_of(case) if runs_output else None, failure
            )
        return scripts.for_runtime(runtime, self.reference, case, failure)

    def script_variables(self, case: Case) -> dict[str, str]:
        runtime = self.executes_on if self.tool else None
        return {**super().script_variables(case), **(runtime.launch.users_variables() if runtime else {})}

    def run_script(self, folder: Path, timeout: float, warm: bool) -> Reply | None:
        launch = self.runtime.launch
        return self.executor.run_script(launch, folder, timeout, warm and not launch.users_variables())

    def commands(self, case: Case) -> list[str]:
        runtime = self.runtime.for_case(case)
        blanks = {**dict.fromkeys(runtime.launch.names, "NAME"), **dict.fromkeys(runtime.launch.withheld, "VALUE")}
        variables = {name: blanks.get(name, "PATH") for name in self.script_variables(case)}
        backend, shape_tensors = runtime.backend, None
        if backend.first_stage is Stage.PARSE and any(len(feed.shape) < 2 for feed in case.feeds.values()):
            parsed = run_case(self.executor, runtime, case, RunOptions(_SECONDS, Stage.PARSE))
            shape_tensors = parsed.reply.result.get("shape_tensors")
        return [
            command_text(["python", "repro.py"], variables),
            *backend.commands(self.runtime, case, self.versions(), shape_tensors),
        ]
