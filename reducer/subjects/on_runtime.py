"""The subject of most jobs: a model on a runtime, against a reference."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.base.units import plural
from reducer.compare import outputs as compare
from reducer.compare.tolerance import Tolerance
from reducer.edits.precision import restored
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.lineage import wider_types
from reducer.graph.store import Store
from reducer.sandbox.executor import Executor
from reducer.sandbox.pool import Cancelled
from reducer.sandbox.reply import Reply, Status
from reducer.subjects.backend import Options, Purpose
from reducer.subjects.observation import Observation
from reducer.subjects.references import attempts, first_in_time, working
from reducer.subjects.runs import Run, RunOptions, run_case, workload_of
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import ScriptPlan, Subject

_BOTH_NON_FINITE = (
    "the reference gives NaN or Inf too, and no wider run is finite, so they come from the model or its inputs; "
    "to reduce them all the same, add --against none"
)
_REMEMBERED_REFERENCE_RUNS = 8
_WORTH_MORE_WORKERS_SECONDS = 0.1  # Below that, starting them costs more than the whole search.
# The reference may be a CPU, or plain Python, where the runtime is a GPU.
_LEAST_REFERENCE_SECONDS = 600.0


class RuntimeSubject(Subject):
    runtime: Runtime
    gives_outputs = True

    def __init__(
        self, executor: Executor, runtime: Runtime, references: Sequence[Runtime], tolerance: Tolerance
    ) -> None:
        """The first of `references` that can run the original is kept for all that follows."""
        self.runtime = runtime
        self.references = references
        self._others = references[1:]
        self.tolerance = tolerance
        self.messages = runtime.backend.messages
        self._control: Runtime | None = None
        self._executor = executor
        self._expected: dict[str, Run] = {}
        self._coming: dict[str, threading.Thread] = {}
        self._verified: tuple[str, Run | None] = "", None
        self._lock = threading.Lock()

    @property
    def runs_in_order(self) -> bool:
        return self.runtime.backend.runs_in_order

    def title(self) -> str:
        described = self.runtime.describe(self.versions())
        return f"{self.runtime.shown} ({described})" if described else self.runtime.shown

    def renewed(self) -> RuntimeSubject:
        return type(self)(self._executor, self.runtime, self.references, self.tolerance)

    def versions(self) -> dict[str, str]:
        return self._executor.versions(self.runtime.launch)

    def prefetch(self, case: Case) -> None:
        if self.runtime.backend.times_kernels and self.references:
            self._executor.share_memory(2 * (case.weight + case.feed_bytes))
            self._expect_soon(case, RunOptions(_LEAST_REFERENCE_SECONDS))

    def prepare(self, jobs: int, failure: Failure, seconds: float) -> None:
        # After a crash a process is replaced, which one that is ready beside it hides.
        count = jobs if failure.kind is Kind.CRASH else self.checks_at_once(jobs, Stage.BUILD)
        if seconds > _WORTH_MORE_WORKERS_SECONDS or failure.kind is Kind.CRASH:
            self._executor.warm(self.runtime.launch, count)

    def restart(self) -> None:
        self._executor.restart(self.runtime.launch)

    def checks_at_once(self, jobs: int, until: Stage) -> int:
        contended = self.runtime.backend.times_kernels and until is not Stage.PARSE
        return min(jobs, self._executor.builds_at_once(self.runtime.launch)) if contended else jobs

    def cheaper_options(self, case: Case, until: Stage) -> Iterable[Options]:
        return () if until is Stage.PARSE else self.runtime.backend.cheaper_options(case.options, self.versions())

    def unwrapped(self, case: Case) -> tuple[Subject, Case] | None:
        inside = map(self.runtime.for_case(case).translated, self.runtime.backend.underlying())
        if not (runtime := next(working(self._executor, inside), None)):
            return None
        inner = copy.copy(self)
        inner.runtime, inner.messages, inner._verified = runtime, runtime.backend.messages, ("", None)
        return inner, case.replace(options=runtime.options)

    def observe(self, case: Case, options: RunOptions) -> Observation:
        if self.runtime.backend.times_kernels and options.compare and options.until is Stage.RUN and not options.fresh:
            self._expect_soon(case, options)
        run = self._run(case, options)
        seen, result = self._judge(run, case, options), run.reply.result
        if run.executed:
            seen = replace(seen, digests=(*result.get("earlier_digests", ()), result["digest"]))
        if case.earlier and seen.failures and (problem := self._earlier_problem(case, options)):
            return Observation(invalid=problem, seconds=seen.seconds)
        return self._controlled(seen, case, options)

    def _earlier_problem(self, case: Case, options: RunOptions) -> str:
        """An edit may have made inputs that deserve to fail in an earlier run, where no reference has seen them."""
        runs = (self.expected(earlier, replace(options, fresh=False)) for earlier in case.runs[:-1])
        return next((f"in an earlier run: {run.problem}" for run in runs if run and not run.executed), "")

    def _controlled(self, seen: Observation, case: Case, options: RunOptions) -> Observation:
        if seen.failures and self._control and (objection := self.objection(self._control, case, options)):
            return Observation(invalid=objection, seconds=seen.seconds)
        return seen

    def run(self, case: Case, options: RunOptions) -> Run:
        """The case that was just verified is not built again."""
        key, verified = self._verified
        plain = options.purpose is Purpose.CHECK and options.runs == 1
        return verified if verified and key == case.key and plain else self._run(case, options)

    def _run(self, case: Case, options: RunOptions) -> Run:
        case = case.replace(options={**case.options, **options.cheaper}) if options.cheaper else case
        run = run_case(self._executor, self.runtime.for_case(case), case, replace(options, in_order=True))
        if options.fresh and options.until is Stage.RUN:
            self._verified = case.key, run
        return run

    def _expect_soon(self, case: Case, options: RunOptions) -> None:
        """Run the reference beside the build. If that raises, so will the call that needs its answer."""

        def run() -> None:
            with contextlib.suppress(ReducerError, Cancelled, OSError):
                self._run_reference(case, options)

        if case.key not in self._expected and case.key not in self._coming:
            self._coming[case.key] = thread = threading.Thread(target=run, daemon=True)
            thread.start()

    def expected(self, case: Case, options: RunOptions) -> Run | None:
        """A case that is asked about again is not run again."""
        if thread := self._coming.pop(case.key, None):
            thread.join()
        if (known := self._expected.get(case.key)) and not options.fresh:
            return known
        return self._run_reference(case, options)

    def _run_reference(self, case: Case, options: RunOptions) -> Run | None:
        options = replace(options, until=Stage.RUN, timeout=max(options.timeout, _LEAST_REFERENCE_SECONDS))
        runs = list(attempts(self._executor, self.references, case, options))
        if not (runs and runs[-1].executed):
            return runs[0] if runs else None
        with self._lock:
            self.references = [runs[-1].runtime]
            self._expected[case.key] = runs[-1]
            if len(self._expected) > _REMEMBERED_REFERENCE_RUNS:
                del self._expected[next(iter(self._expected))]
        return runs[-1]

    def compare_with(self, reference: Runtime) -> None:
        self.references = [reference]
        self._expected.clear()

    def objection(self, control: Runtime, case: Case, options: RunOptions) -> str:
        seen = self._observe_on(control, case, replace(options, until=Stage.RUN, in_order=True))
        problem = "".join(failure.message or failure.kind for failure in seen.failures[:1]) or seen.obstacle
        return problem and f"it does not pass on {control.shown}: {problem[:300]}"

    def _observe_on(self, runtime: Runtime, case: Case, options: RunOptions) -> Observation:
        return self._judge(run_case(self._executor, runtime, case, options), case, options)

    def require_pass_on(self, control: Runtime) -> None:
        self._control = control

    def option_variations(self, case: Case) -> Iterator[Options]:
        changed = ({**case.options, **change} for change in self.runtime.backend.variations(case))
        yield from (options for options in changed if options != case.options)
        yield from ({k: v for k, v in case.options.items() if k != key} for key in case.options)

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        runtime, reference = self.runtime.for_case(case), self.reference
        on_every_runtime = bool(failure.difference and failure.difference.finite_in)
        compares, backend = failure.in_outputs and reference is not None and not on_every_runtime, runtime.backend
        runtimes = [runtime]
        if compares and reference and reference.backend.joins_scripts and reference.is_related(runtime):
            runtimes += [reference] if reference.launch.interpreter == runtime.launch.interpreter else []
        # A runtime that parses before it builds can do both where it cannot execute.
        executes = failure.stage is Stage.RUN or backend.first_stage is not Stage.PARSE
        workload = workload_of(
            runtime, case, RunOptions(0, Stage.RUN if executes else Stage.BUILD, purpose=Purpose.SCRIPT)
        )
        ours = replace(workload, in_order=bool(case.earlier), lists_fallbacks=failure.kind is Kind.FALLBACK)
        tasks = [each.backend.task(each.for_script, workload if at else ours) for at, each in enumerate(runtimes)]
        return ScriptPlan(
            backend.driver,
            tasks,
            [*runtime.launch.libraries, *runtime.launch.names],
            compares,
            executes,
            backend.logs_errors,
            bool(backend.messages.final_log),
        )

    def run_script(self, folder: Path, timeout: float, warm: bool) -> Reply | None:
        launch = self.runtime.launch
        return self._executor.run_script(launch, folder, timeout, warm and not launch.users_variables())

    def commands(self, case: Case) -> list[str]:
        launch = self.runtime.for_case(case).launch
        blanks = {**dict.fromkeys(launch.names, "NAME"), **dict.fromkeys(launch.withheld, "VALUE")}
        variables = "".join(f"{name}={blanks.get(name, 'PATH')} " for name in self.script_variables(case))
        backend, shape_tensors = self.runtime.backend, None
        if backend.first_stage is Stage.PARSE and any(len(feed.shape) < 2 for feed in case.feeds.values()):
            shape_tensors = self._run(case, RunOptions(_LEAST_REFERENCE_SECONDS, Stage.PARSE)).reply.result.get(
                "shape_tensors"
            )
        return [f"{variables}python repro.py", *backend.commands(self.runtime, case, self.versions(), shape_tensors)]

    def _judge(self, run: Run, case: Case, options: RunOptions) -> Observation:
        reply, name = run.reply, run.runtime.portable.label
        timed = Observation(seconds=reply.seconds, stages=reply.stages)
        if reply.status is Status.MEMORY or (reply.status is Status.ERROR and reply.stage is Stage.WORKER):
            return Observation(inconclusive=f"{name} ran out of memory (see --memory)")
        if failure := run.failure:
            return replace(timed, failures=(failure,))
        if reply.status is not Status.OK:
            return replace(timed, inconclusive=f"{name} reported no error, but our call of it failed: {run.problem}")
        if "not_run" in reply.result:
            reason = f"the model builds, but its engine was not executed: {reply.result['not_run']}"
            return replace(timed, inconclusive=reason, built_only=True)
        if not (run.executed and options.compare):
            return timed
        if reason := run.runtime.backend.why_incomparable(case):
            return replace(timed, notes=(f"the outputs were not compared: {reason}",), compared=False)
        seen = self._judge_outputs(case, run, options)
        notes = [*seen.notes, *run.runtime.backend.remarks(case.options, self.versions())]
        if left := reply.result.get("on_cpu"):
            listed = ", ".join([*left[:8], "..."] if len(left) > 8 else left)
            notes.append(f"{name} left {plural(len(left), 'node')} to the CPU: {listed}")
        return replace(seen, notes=tuple(notes), seconds=seen.seconds + reply.seconds, stages=reply.stages)

    def _judge_outputs(self, case: Case, run: Run, options: RunOptions) -> Observation:
        expected = self.expected(case, options)
        if expected is None:
            return Observation(tuple(compare.non_finite(case, run.outputs)))
        if obstacle := self._without_outputs(expected):
            return obstacle
        failures = compare.differences(case, run.outputs, expected.outputs, self.tolerance)
        notes = []
        if skipped := compare.random_outputs(case):
            failures += [
                replace(failure, code=Wrong.FINITE_ON_REFERENCE)
                for name in sorted(expected.outputs.keys() & run.outputs.keys())
                if owner(name, case.outputs) in skipped and expected.outputs[name].finite
                for failure in compare.non_finite(case, {name: run.outputs[name]})
            ]
            notes.append(f"{len(skipped)} of the outputs depend on random operators, so their values were not compared")
        if unseen := compare.unseen_outputs(case, run.outputs, expected.outputs):
            notes.append(f"these outputs hold no arrays, so they were not compared: {', '.join(unseen)}")
        if not_finite := not (failures or expected.finite):
            failures = self._against_wide_run(case, run, expected.runtime)
            notes += [] if failures else [_BOTH_NON_FINITE]
        return Observation(
            tuple(failures), reference_not_finite=not_finite, notes=tuple(notes), seconds=expected.reply.seconds
        )

    def _without_outputs(self, expected: Run) -> Observation | None:
        if expected.reply.status in (Status.TIMEOUT, Status.MEMORY):
            return Observation(inconclusive=f"the reference cannot run the model: {expected.problem}")
        return None if expected.executed else Observation(invalid=expected.problem)

    def _against_wide_run(self, case: Case, run: Run, reference: Runtime) -> list[Failure]:
        if run.finite or not all(feed.finite for feed in case.feeds.values()):
            return []
        candidates, store = [reference, *self._others], Store(self._executor.scratch / "store")
        for dtype in wider_types(case):
            wide = first_in_time(self._executor, candidates, restored(case, store, dtype))
            if wide and (found := compare.finite_only_when_wide(case, run.outputs, wide.outputs, dtype)):
                return found
        return []
