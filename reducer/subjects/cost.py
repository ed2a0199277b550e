"""A runtime that gives outputs, but at too high a price: in time, in memory, or in nodes that it leaves to the CPU."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Cost, Failure, Kind, Stage
from reducer.base.units import MIB, format_bytes, format_seconds
from reducer.compare.tolerance import Tolerance
from reducer.graph.case import Case
from reducer.graph.roles import descriptions
from reducer.graph.scopes import all_nodes
from reducer.sandbox.executor import Executor
from reducer.sandbox.reply import Reply
from reducer.subjects.backend import Purpose
from reducer.subjects.observation import Observation
from reducer.subjects.on_runtime import RuntimeSubject
from reducer.subjects.runs import Run, RunOptions, run_case, workload_of
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import ScriptPlan

DEFAULT_RATIO = 1.5
_FLOORS = {Kind.SLOW: 0.001, Kind.MEMORY: 32 * MIB}
_MOST_ROUNDS, _PATIENCE_SECONDS = 9, 60.0
_ROUND_SECONDS = 0.03  # A side runs for about so long in a round,
_FEWEST_RUNS, _MOST_RUNS = 3, 25  # within these bounds.
_STEADY = 1.25  # The best time is believed once another round has come this near.
_SCRIPT_RUNS = 10
_AGAINST_PYTHON = "AGAINST_PYTHON"


class CostSubject(RuntimeSubject):
    """Time or peak memory, against the reference's.

    Other programs only ever add to a run's time. So the two sides take turns, and the best figure of each counts.
    """

    runs_in_order = False

    def __init__(
        self, executor: Executor, runtime: Runtime, references: Sequence[Runtime], kind: Kind, ratio: float
    ) -> None:
        if not references or references[0] == runtime:
            raise ReducerError(f"--fail {kind} needs something else than {runtime} to compare with; give --against")
        super().__init__(executor, runtime, references[:1], Tolerance())
        self._kind, self._ratio = kind, ratio

    def renewed(self) -> CostSubject:
        return CostSubject(self._executor, self.runtime, self.references, self._kind, self._ratio)

    def prefetch(self, case: Case) -> None:
        """Nothing of ours may run beside a measurement."""

    def prepare(self, jobs: int, failure: Failure, seconds: float) -> None:
        """One worker for each side is enough."""

    def checks_at_once(self, jobs: int, until: Stage) -> int:
        return 1

    def cheaper_options(self, case: Case, until: Stage) -> Sequence[dict[str, str]]:
        return ()

    def observe(self, case: Case, options: RunOptions) -> Observation:
        return self._controlled(self._measure(self.runtime.for_case(case), case, options), case, options)

    def _observe_on(self, runtime: Runtime, case: Case, options: RunOptions) -> Observation:
        return self._measure(runtime, case, options)

    def _measure(self, runtime: Runtime, case: Case, options: RunOptions) -> Observation:
        reference, timed = self.references[0], self._kind is Kind.SLOW
        # A process's peak never falls, and kernels that were timed for another model may not be the fastest.
        options = replace(options, until=Stage.RUN, compare=False, reuse=False, purpose=Purpose.MEASURE)
        options = replace(options, runs=_FEWEST_RUNS if timed else 1, fresh=options.fresh or not timed)
        ours, theirs, spent = list[float](), list[float](), 0.0
        while True:
            for side, figures in ((runtime, ours), (reference, theirs)):
                run = run_case(self._executor, side, case, replace(options, timeout=options.timeout * options.runs))
                spent += run.reply.seconds
                if not run.executed and figures is theirs:
                    return Observation(invalid=run.problem, seconds=spent)
                if not run.executed:
                    return replace(self._judge(run, case, options), built_only=False)
                figures.append(self._figure(run))
            cost = Cost(min(ours), min(theirs), self._ratio, _FLOORS[self._kind], self._other_release())
            if not timed or _is_settled(cost, ours, theirs, spent):
                break
            options = replace(options, runs=min(max(int(_ROUND_SECONDS / cost.actual), _FEWEST_RUNS), _MOST_RUNS))
        said = self._describe(cost)
        if cost.margin <= 1:
            least = self._amount(cost.floor)
            return Observation(notes=(f"{said}; over {cost.ratio:g} times and {least} more would fail",), seconds=spent)
        return Observation((Failure(self._kind, Stage.RUN, message=said, cost=cost),), seconds=spent)

    def _figure(self, run: Run) -> float:
        result = run.reply.result
        if self._kind is Kind.MEMORY:
            return max(result["peak_bytes"], MIB)
        return max(result.get("run_seconds") or run.reply.stages[Stage.RUN], 1e-6)

    def _amount(self, figure: float) -> str:
        return format_seconds(figure) if self._kind is Kind.SLOW else format_bytes(figure)

    def _describe(self, cost: Cost) -> str:
        what = "a run takes" if self._kind is Kind.SLOW else "loading and running it take"
        other = f"{self.references[0].portable}{f' ({cost.release})' if cost.release else ''}"
        return (
            f"{what} {self._amount(cost.actual)}, which is {cost.actual / cost.expected:.1f} times "
            f"the {self._amount(cost.expected)} of {other}"
        )

    def _other_release(self) -> str:
        reference = self.references[0]
        if reference.launch.interpreter == self.runtime.launch.interpreter:
            return ""
        return reference.describe(self._executor.versions(reference.launch)) or "in another interpreter"

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        options = RunOptions(0, runs=_SCRIPT_RUNS if self._kind is Kind.SLOW else 1, purpose=Purpose.SCRIPT)
        ours, theirs = (
            ScriptPlan(
                side.backend.driver,
                [side.backend.task(side.for_script, workload_of(side, case, options))],
                list(side.launch.users_variables()),
            )
            for side in (self.runtime.for_case(case), self.references[0])
        )
        return replace(ours, rival=theirs, rival_python=_AGAINST_PYTHON if self._other_release() else "")

    def script_variables(self, case: Case) -> dict[str, str]:
        launch = self.references[0].launch
        python = {_AGAINST_PYTHON: launch.interpreter} if self._other_release() else {}
        return {**launch.users_variables(), **super().script_variables(case), **python}

    def run_script(self, folder: Path, timeout: float, warm: bool) -> Reply:
        ours, theirs = self.runtime.launch, self.references[0].launch
        names = {**theirs.users_variables(), **ours.names, _AGAINST_PYTHON: theirs.interpreter}
        return self._executor.run_script(replace(ours, names=names), folder, timeout * _SCRIPT_RUNS)


def _is_settled(cost: Cost, ours: Sequence[float], theirs: Sequence[float], spent: float) -> bool:
    """Whether more rounds are unlikely to change the verdict. It takes more of them to fail than to pass."""
    if cost.actual <= cost.floor or len(ours) >= _MOST_ROUNDS or (spent > _PATIENCE_SECONDS and len(ours) > 1):
        return True
    if cost.margin <= 1:
        return len(ours) > 1 and replace(cost, actual=statistics.median(ours)).margin <= 1
    steady = len(ours) > 2 and sorted(ours)[1] < _STEADY * cost.actual
    return steady and replace(cost, expected=statistics.median(theirs)).margin > 2


class FallbackSubject(RuntimeSubject):
    """Each operator that the runtime leaves to the CPU is a failure of its own."""

    runs_in_order = False

    def settle(self, case: Case) -> str:
        if not self.runtime.backend.names_fallbacks:
            raise ReducerError(f"--fail fallback needs a provider that can leave nodes to the CPU, not {self.runtime}")
        return ""

    def _judge(self, run: Run, case: Case, options: RunOptions) -> Observation:
        seen = super()._judge(run, case, replace(options, compare=False))
        if seen.failures or seen.obstacle or options.until is Stage.PARSE:
            return seen
        if (left := run.reply.result.get("on_cpu")) is None:
            unsaid = f"this release of {run.runtime.name} does not say which nodes it leaves to the CPU"
            return seen if run.runtime.name != self.runtime.name else replace(seen, inconclusive=unsaid)
        # Sizes are computed on the CPU by design, so those operators come last.
        on_data = {node.op_type for node in all_nodes(case.model()) if descriptions(case).isdisjoint(node.output)}
        ops = sorted({node.split()[0] for node in left}, key=lambda op: (op not in on_data, op))
        failures = (Failure(Kind.FALLBACK, Stage.BUILD, op, message=f"{op} is left to the CPU") for op in ops)
        return replace(seen, failures=tuple(failures))
