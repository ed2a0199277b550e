"""A runtime that gives outputs, but at too high a price: in time, in memory, or in nodes that it leaves to the CPU."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.base.failure import Cost, Failure, Kind, Stage
from reducer.base.units import MIB, format_bytes, format_seconds
from reducer.graph.case import Case
from reducer.graph.roles import descriptions
from reducer.graph.scopes import all_nodes
from reducer.sandbox.reply import Reply, Status
from reducer.subjects.backend import Purpose
from reducer.subjects.observation import Observation
from reducer.subjects.pipeline import Pipeline
from reducer.subjects.runs import Run, RunOptions, run_case, workload_of
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Execution, ScriptPlan

DEFAULT_RATIO = 1.5
_FLOORS = {Kind.SLOW: 0.001, Kind.MEMORY: 32e6}
_MOST_ROUNDS, _PATIENCE_SECONDS = 9, 60.0
_ROUND_SECONDS = 0.03  # A side runs for about so long in a round,
_FEWEST_RUNS, _MOST_RUNS = 3, 25  # within these bounds.
_SCRIPT_RUNS = 10
_NOISE = 3.0  # A run whose clock time is this many times its processor time is waiting for something.
_BEYOND_DOUBT = 20.0
_AGAINST_PYTHON = "AGAINST_PYTHON"


@dataclass
class _Times:
    """For each round, the seconds of one side's best run."""

    clock: list[float] = field(default_factory=list)
    processor: list[float] = field(default_factory=list)

    def add(self, reply: Reply) -> None:
        self.clock.append(max(reply.result.get("run_seconds") or reply.stages[Stage.RUN], 1e-6))
        self.processor.append(max(reply.result.get("processor_seconds", 0), 1e-6))


class _NoFigure(Exception):
    """The last run did not get far enough to be measured."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CostSubject(Pipeline):
    """Time or peak memory, against the reference's.

    The time is that on the clock. Other programs only ever add to it, so the two sides take turns, and the best figure
    of each counts. On a busy machine even that is off by a factor of two. So the processor's time must bear it out, or
    else the run must lose to the reference's usual time too.
    """

    kind: Kind
    ratio: float
    runs_in_order = False
    most_repeats = 2  # Each check already makes many runs.

    def expect_soon(self, case: Case, voter: Runtime | None = None, seconds: float | None = None) -> None:
        """Start nothing in the background, since that would disturb the measurement."""

    def prepare(self, jobs: int, failure: Failure, seconds: float) -> None:
        """One worker for each side is enough."""

    def checks_at_once(self, jobs: int, until: Stage) -> int:
        return 1

    def cheaper_options(self, case: Case, until: Stage) -> Sequence[dict[str, str]]:
        return ()

    def execute(self, case: Case, options: RunOptions) -> Execution:
        return Execution(self._measure(self.runtime.for_case(case), case, options))

    def _measure(self, runtime: Runtime, case: Case, options: RunOptions) -> Observation:
        # Kernels that were timed for another model may not be the fastest.
        options = replace(options, compare=False, reuse=False, purpose=Purpose.MEASURE)
        runs: list[Run] = []
        try:
            costs = (self._times if self.kind is Kind.SLOW else self._peaks)(runtime, case, options, runs)
        except _NoFigure:
            seen = runs[-1].observation if len(runs) % 2 else Observation(invalid=runs[-1].problem)
            return replace(seen, built_only=False)
        said = {stage: self._describe(stage, cost) for stage, cost in costs.items()}
        failures = tuple(
            Failure(self.kind, stage, message=said[stage], cost=cost)
            for stage, cost in costs.items()
            if cost.margin > 1
        )
        bar = f"to fail, it must take over {self.ratio:g} times as much, and {self._amount(_FLOORS[self.kind])} more"
        notes = () if failures else ("; ".join([*said.values(), bar]),)
        return Observation(failures, notes=notes, seconds=sum(run.reply.seconds for run in runs))

    def _round(self, runtime: Runtime, case: Case, options: RunOptions, runs: list[Run]) -> list[Reply]:
        """Time the subject and then the reference, and add both runs to `runs`."""
        for side in (runtime, self.references[0]):
            runs.append(run := run_case(self.executor, side, case, options))
            if run.failure or run.reply.status is not Status.OK or (self.kind is Kind.SLOW and not run.executed):
                raise _NoFigure
        return [run.reply for run in runs[-2:]]

    def _times(self, runtime: Runtime, case: Case, options: RunOptions, runs: list[Run]) -> dict[Stage, Cost]:
        ours, theirs, count = _Times(), _Times(), _FEWEST_RUNS
        while True:
            timed = replace(options, until=Stage.RUN, runs=count, timeout=options.timeout * _FEWEST_RUNS)
            for side, reply in zip((ours, theirs), self._round(runtime, case, timed, runs), strict=True):
                side.add(reply)
            cost, is_settled = self._weigh(ours, theirs)
            rounds, spent = len(ours.clock), sum(run.reply.seconds for run in runs)
            if is_settled or rounds == _MOST_ROUNDS or (spent > _PATIENCE_SECONDS and rounds > 1):
                return {Stage.RUN: cost}
            count = min(max(int(_ROUND_SECONDS / max(ours.clock[-1], theirs.clock[-1])), _FEWEST_RUNS), _MOST_RUNS)

    def _weigh(self, ours: _Times, theirs: _Times) -> tuple[Cost, bool]:
        """Judge the times so far, and say whether the verdict is clear enough to stop."""
        clock, rounds = self._cost(min(ours.clock), min(theirs.clock)), len(ours.clock)
        work = self._cost(min(ours.processor), min(theirs.processor))
        if clock.actual <= clock.floor:
            return clock, True
        if work.margin > 1 and clock.actual < _NOISE * work.actual:
            clock = replace(clock, borne_out=work.margin)
            return clock, rounds > 2 and clock.margin > 2
        # The processor's time disagrees, perhaps by chance. So the run must lose to the reference's median too.
        usual = replace(clock, expected=statistics.median(theirs.clock))
        return usual, (rounds > 1 and usual.margin <= 1) or (rounds > 2 and usual.margin > _BEYOND_DOUBT)

    def _peaks(self, runtime: Runtime, case: Case, options: RunOptions, runs: list[Run]) -> dict[Stage, Cost]:
        """Measure peak memory in new processes. Loading is measured apart, since a run's peak may hide it."""
        ours, theirs = (
            r.result.get("peaks", {}) for r in self._round(runtime, case, replace(options, fresh=True), runs)
        )
        loads_apart = all(run.runtime.backend.first_stage is not Stage.RUN for run in runs)
        stages = [stage for stage in (Stage.RUN, Stage.BUILD)[: 1 + loads_apart] if stage in ours and stage in theirs]
        return {stage: self._cost(max(ours[stage], MIB), max(theirs[stage], MIB)) for stage in stages}

    def _cost(self, actual: float, expected: float) -> Cost:
        return Cost(actual, expected, self.ratio, _FLOORS[self.kind], self._other_release())

    def _amount(self, figure: float) -> str:
        return format_seconds(figure) if self.kind is Kind.SLOW else format_bytes(figure)

    def _describe(self, stage: Stage, cost: Cost) -> str:
        loading = "loading it takes" if stage is Stage.BUILD else "loading and running it take"
        other = f"{self.references[0].portable}{f' ({cost.release})' if cost.release else ''}"
        return (
            f"{'a run takes' if self.kind is Kind.SLOW else loading} {self._amount(cost.actual)}, which is "
            f"{cost.actual / cost.expected:.1f} times the {self._amount(cost.expected)} of {other}"
        )

    def _other_release(self) -> str:
        reference = self.references[0]
        if reference.launch.interpreter == self.runtime.launch.interpreter:
            return ""
        return reference.describe(self.executor.versions(reference.launch)) or "in another interpreter"

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        options = RunOptions(0, runs=_SCRIPT_RUNS if self.kind is Kind.SLOW else 1, purpose=Purpose.SCRIPT)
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
        return self.executor.run_script(replace(ours, names=names), folder, timeout * _SCRIPT_RUNS)


@dataclass(frozen=True, eq=False, kw_only=True)
class FallbackSubject(Pipeline):
    """Each operator that the runtime leaves to the CPU is a failure of its own."""

    runs_in_order = False

    def execute(self, case: Case, options: RunOptions) -> Execution:
        return Execution(self._observe(self._taken(case, options).run, case, options))

    def _observe(self, run: Run | None, case: Case, options: RunOptions) -> Observation:
        assert run
        seen = run.observation
        if seen.failures or seen.obstacle or options.until is Stage.PARSE:
            return seen
        if (left := run.reply.result.get("on_cpu")) is None:
            unsaid = f"this release of {run.runtime.name} does not say which nodes it leaves to the CPU"
            return replace(seen, inconclusive=unsaid) if self.runtime.backend.names_fallbacks else seen
        # Sizes are computed on the CPU by design, so those operators come last.
        on_data = {node.op_type for node in all_nodes(case.model()) if descriptions(case).isdisjoint(node.output)}
        ops = sorted({node.split()[0] for node in left}, key=lambda op: (op not in on_data, op))
        if self.runtime.backend.must_take_all({}):  # An NPU's provider has the CPU quantise the inputs, by design.
            ops = [op for op in ops if op not in ("QuantizeLinear", "DequantizeLinear")]
        failures = (Failure(Kind.FALLBACK, Stage.BUILD, op, message=f"{op} is left to the CPU") for op in ops)
        return replace(seen, failures=tuple(failures))
