"""The one way from a case to a verdict, which every command takes."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from reducer.base.failure import Failure, Stage
from reducer.base.units import plural, shortened
from reducer.graph.case import Case
from reducer.graph.lineage import is_narrow
from reducer.graph.tensor import Tensor
from reducer.judge import mismatch
from reducer.judge.allowance import Allowance, in_float32
from reducer.judge.arithmetic import Arithmetic
from reducer.judge.comparison import Comparison, Origin
from reducer.judge.errors import same_outputs
from reducer.judge.quality import Criteria
from reducer.subjects.observation import Observation, Omission, Unchecked
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Result, Subject
from reducer.tracing.trace import ReferenceRunner

_REMEMBERED = 6
_MOST_LISTED = 8


class _Memory:
    """The latest values by key. Thread-safe."""

    def __init__(self) -> None:
        self.comparisons: dict[str, tuple[Result, Comparison]] = {}
        self.allowances: dict[tuple[str, Arithmetic], Allowance] = {}
        self.lock = threading.Lock()

    def trim(self) -> None:
        for key in list(self.comparisons)[:-_REMEMBERED]:
            del self.comparisons[key]
        for pair in list(self.allowances)[:-_REMEMBERED]:
            del self.allowances[pair]


@dataclass(frozen=True, eq=False)
class Judge:
    """Immutable and thread-safe."""

    subject: Subject
    runner: ReferenceRunner  # For the simulations.
    criteria: Criteria = field(default_factory=Criteria)
    control: Runtime | None = None  # A failure counts only if the case passes there.
    _memory: _Memory = field(default_factory=_Memory, init=False)

    def against(self, references: Sequence[Runtime]) -> Judge:
        return (
            self
            if list(references) == list(self.subject.references)
            else replace(self, subject=self.subject.against(references))
        )

    def settled_on(self, reference: Runtime) -> Judge:
        """The first reference that could run the user's model is kept for all that follows. No run is repeated."""
        return self._with(subject=self.subject.against([reference]))

    def following(self, failure: Failure) -> Judge:
        """Smaller models are held to the metric of the output that fails."""
        found = failure.difference
        return self._with(criteria=self.criteria.following(found.output)) if found else self

    def controlled_by(self, control: Runtime) -> Judge:
        return self._with(control=control)

    def as_written(self) -> Judge:
        """For the model with the real rounding of its types, which a CPU hides."""

        def simulate(model: Case) -> Run | None:
            return self.allowance(model, []).run_as_written()

        judge = replace(self, subject=self.subject.as_written(simulate))
        judge._memory.allowances = self._memory.allowances
        return judge

    def observe(self, case: Case, options: RunOptions) -> Observation:
        runtime = self.subject.runtime
        if (
            runtime
            and runtime.backend.times_kernels
            and options.compare
            and options.until is Stage.RUN
            and not options.fresh
        ):
            self.prefetch(case)
        execution = self.subject.execute(case, options)
        seen = execution.seen
        if execution.result and options.compare:
            seen = self._with_outputs(seen, execution.result, case, options)
        if seen.failures and (
            problem := self._earlier_problem(case, options) or self._controls_objection(case, options)
        ):
            return Observation(invalid=problem, seconds=seen.seconds)
        return seen

    def observe_run(self, case: Case, run: Run, timeout: float) -> Observation:
        """For outputs that the runtime has given already, as one of several models in a single build."""
        return self._with_outputs(run.observation, Result(case, case, run), case, RunOptions(timeout))

    def prefetch(self, case: Case) -> None:
        """Run the reference beside a build that keeps the GPU busy."""
        if self.subject.references:
            self.subject.expect_soon(self._for_truth(case.original or case))

    def truth(self, source: Case, options: RunOptions) -> Run | None:
        """The source's run in a wide type, whether or not it gave outputs. None if there is no reference."""
        wide = self._for_truth(source)
        run = self.subject.expected(wide, options)
        return run if wide is source or (run and run.executed) else self.subject.expected(source, options)

    def source_of_truth(self, source: Case, options: RunOptions) -> tuple[Runtime, Case] | None:
        """The reference and the model that give `truth`. None if that has no outputs."""
        for model in (self._for_truth(source), source):
            if (run := self.subject.expected(model, options)) and run.executed:
                return run.runtime, model
        return None

    def examined(self, case: Case, options: RunOptions) -> tuple[Result, Comparison] | None:
        """What the latest observation of the case compared. None if it gives no outputs, or there is no truth."""
        if case.key not in self._memory.comparisons:
            self.observe(case, replace(options, until=Stage.RUN, compare=True))
        return self._memory.comparisons.get(case.key)

    def remembered(self, case: Case) -> tuple[Result, Comparison] | None:
        """The same, if that is at hand without another run."""
        return self._memory.comparisons.get(case.key)

    def compare(
        self, model: Case, run: Run, truth: Run, source: Case | None = None, runtimes: Sequence[Runtime] = ()
    ) -> Comparison:
        """`run` is the model's, and `truth` its source's. Their runtimes and `runtimes` declare the arithmetic."""
        is_wide = bool(truth.runtime.backend.reference_rank)
        allowance = self.allowance(
            model, [run.runtime, truth.runtime, *runtimes], truth if is_wide and not source else None
        )
        origin = Origin.WIDE if is_wide else Origin.RUNTIME
        return Comparison(allowance, self.criteria, run.outputs, truth.outputs, truth, origin, source)

    def compare_with_record(
        self, model: Case, run: Run, actual: Mapping[str, Tensor], record: Mapping[str, Tensor]
    ) -> Comparison:
        return Comparison(self.allowance(model, [run.runtime]), self.criteria, actual, record, origin=Origin.RECORD)

    def allowance(self, model: Case, runtimes: Sequence[Runtime], plain: Run | None = None) -> Allowance:
        arithmetic, memory = Arithmetic.of(self.runner.executor, runtimes), self._memory
        with memory.lock:
            if (key := (model.key, arithmetic)) not in memory.allowances:
                memory.allowances[key] = Allowance(self.runner, model, arithmetic, plain)
            found = memory.allowances[key]
            memory.trim()
        return found

    def objection(self, control: Runtime, case: Case, options: RunOptions) -> str:
        """Why the case does not pass on the control, if it does not."""
        judge = replace(self, subject=self.subject.on(control), control=None)
        seen = judge.observe(case.replace(options=control.options), replace(options, until=Stage.RUN, cheaper={}))
        problem = "".join(failure.message or failure.kind for failure in seen.failures[:1]) or seen.obstacle
        return problem and f"it does not pass on {control.shown}: {shortened(problem, 300)}"

    def _with(self, **changes: object) -> Judge:
        judge = replace(self, **changes)  # type: ignore[arg-type]
        object.__setattr__(judge, "_memory", self._memory)
        return judge

    def _for_truth(self, source: Case) -> Case:
        """A runtime that the user has named as the reference runs the source as it is."""
        is_trusted = all(each.backend.reference_rank for each in self.subject.references)
        return in_float32(source, self.runner.store) if is_trusted else source

    def _with_outputs(self, seen: Observation, result: Result, case: Case, options: RunOptions) -> Observation:
        run, source = result.run, result.source
        if reason := run.runtime.backend.why_incomparable(result.model):
            return replace(seen, unchecked=(Unchecked(Omission.OPTIONS, reason=reason),))
        seen = replace(seen, notes=self._notes(run), narrow=is_narrow(result.model))
        truth = run if result.unchanged else self.truth(source, options)
        if truth is None:
            return replace(
                seen, failures=(*_non_finite(case, run), *seen.failures), unchecked=(Unchecked(Omission.NO_REFERENCE),)
            )
        if truth.obstacle:
            return truth.obstacle
        comparison = self._comparison(case, result, truth)
        failures = (*comparison.failures, *seen.failures)
        with self._memory.lock:
            self._memory.comparisons[case.key] = result, comparison
            self._memory.trim()
        # A tool's models run on a reference as they are, which may take another one than their truth does.
        settled = "" if self.subject.tool and run.runtime != truth.runtime else str(truth.runtime)
        seen = replace(seen, failures=failures, reference_not_finite=not (failures or truth.finite), reference=settled)
        seen = replace(seen, seconds=seen.seconds + truth.reply.seconds)
        if failures:
            return seen
        left = tuple(run.reply.result.get("on_cpu", ()))
        untested = [Unchecked(Omission.ON_CPU, left, run.runtime.portable.label)] if left else []
        return replace(seen, outputs=tuple(comparison.errors), unchecked=(*comparison.unchecked, *untested))

    def _comparison(self, case: Case, result: Result, truth: Run) -> Comparison:
        """A repeated run that gives the same outputs is not judged again."""
        run, source = result.run, result.source
        if known := self._memory.comparisons.get(case.key):
            pairs = (known[0].run, run), (known[1].truth, truth)
            is_same = (
                old and old.runtime == new.runtime and same_outputs(old.outputs, new.outputs) for old, new in pairs
            )
            if known[0].model.key == result.model.key and all(is_same):
                return known[1]
        comparison = self.compare(result.model, run, truth, None if result.model is source else source)
        comparison.as_written = result.as_written
        comparison.rerun = partial(run_case, self.runner.executor, run.runtime, options=RunOptions(self.runner.timeout))
        return comparison

    def _notes(self, run: Run) -> tuple[str, ...]:
        runtime = run.runtime
        notes = runtime.backend.remarks(runtime.options, self.runner.executor.versions(runtime.launch))
        if left := run.reply.result.get("on_cpu"):
            counts = Counter(node.split()[0] for node in left).most_common()
            listed = ", ".join(left if len(left) <= _MOST_LISTED else (f"{count} {op}" for op, count in counts))
            notes.append(f"{runtime.portable.label} left {plural(len(left), 'node')} to the CPU: {listed}")
        return tuple(notes)

    def _earlier_problem(self, case: Case, options: RunOptions) -> str:
        """An edit may have made inputs that deserve to fail in an earlier run, where no reference has seen them."""
        runs = (self.subject.expected(earlier, replace(options, fresh=False)) for earlier in case.runs[:-1])
        return next((f"in an earlier run: {run.problem}" for run in runs if run and not run.executed), "")

    def _controls_objection(self, case: Case, options: RunOptions) -> str:
        return self.objection(self.control, case, options) if self.control else ""


def _non_finite(case: Case, run: Run) -> list[Failure]:
    """NaN or Inf from finite inputs, where there is no reference to ask."""
    found = [name for name, tensor in run.outputs.items() if not tensor.finite]
    return [mismatch.without_reference(found[0])] if found and all(feed.finite for feed in case.feeds.values()) else []
