"""The steps from a source to its outputs. Each takes what the one before it left."""

from __future__ import annotations

import shutil
import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import TensorProto

from reducer.base.failure import Failure, Kind, Stage, StepName
from reducer.edits.pair.sides import converted_to
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.load import load_verbatim
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS
from reducer.graph.types import element_type
from reducer.sandbox.reply import Status
from reducer.sandbox.worker.protocol import DATA_SUFFIX
from reducer.subjects.backend import Purpose
from reducer.subjects.messages import clip
from reducer.subjects.observation import Observation
from reducer.subjects.runs import Run, RunOptions, job_for, run_case
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Simulate

if TYPE_CHECKING:
    from reducer.subjects.pipeline import Pipeline

_MOST_EVALUATED_BYTES = 8 << 20
_INTEGERS = {code for name, code in TensorProto.DataType.items() if "INT" in name}


@dataclass(frozen=True)
class State:
    source: Case
    model: Case | None  # None once a step has failed to make one.
    runtime: Runtime | None  # What is to run the model.
    seen: Observation = field(default_factory=Observation)
    run: Run | None = None  # The run of the latest step.
    before: Run | None = None  # The run of the source, on the same runtime.


class Step(ABC):
    name: StepName

    @abstractmethod
    def take(self, pipeline: Pipeline, state: State, options: RunOptions) -> State: ...


class Converted(Step):
    """A conversion that was made elsewhere. The case holds both of its ends, unless it is examined alone."""

    name = StepName.CONVERT

    def take(self, pipeline: Pipeline, state: State, options: RunOptions) -> State:
        return replace(state, source=state.source.original or state.source)


class Rewrite(Step):
    """A tool rewrites the model. Its output is to run on the reference that runs its input."""

    name = StepName.CONVERT

    def take(self, pipeline: Pipeline, state: State, options: RunOptions) -> State:
        case, tool = state.source, pipeline.runtime.for_case(state.source)
        if reason := tool.backend.why_incomparable(case):
            return replace(state, model=None, seen=Observation(inconclusive=reason))
        before = None if options.purpose is Purpose.LIST_OPTIMISERS else pipeline.expected(case, options)
        if before and before.obstacle:
            return replace(state, model=None, seen=before.obstacle)
        run, output = self._rewrite(pipeline, tool, case, options)
        seen = replace(run.observation, seconds=run.reply.seconds + (before.reply.seconds if before else 0))
        if objection := run.reply.result.get("objection", "").strip():
            invalid = Failure(Kind.ERROR, Stage.VALIDATE, objection.partition(":")[0], message=clip(objection))
            seen = replace(seen, failures=(invalid,))
        runtime = before.runtime if before and options.until in (Stage.BUILD, Stage.RUN) else None
        return State(case, output, runtime, seen, run, before)

    def _rewrite(self, pipeline: Pipeline, tool: Runtime, case: Case, options: RunOptions) -> tuple[Run, Case | None]:
        """Run the tool. The file with its output's weights is kept for as long as the returned case."""
        job = job_for(tool, case, options)
        if options.purpose is Purpose.LIST_OPTIMISERS:
            job = replace(job, request={**job.request, "action": "list passes"})
        with pipeline.executor.run(job) as (reply, file):
            if reply.status is not Status.OK or "objection" not in reply.result:
                return Run(tool, reply), None
            folder = file.with_suffix(".kept")
            folder.mkdir()
            for written in filter(Path.exists, (file, file.with_suffix(DATA_SUFFIX))):
                written.replace(folder / written.name)
        store = Store(pipeline.executor.scratch / "store")
        output = _fed_like(case, Case.of(model := load_verbatim(folder / file.name)), store).verbatim(model)
        weakref.finalize(output, shutil.rmtree, folder, ignore_errors=True)
        return Run(tool, reply), output


@dataclass(frozen=True)
class Rewritten(Step):
    """One model that was made earlier stands in for the tool's output, whatever the inputs are."""

    output: Case
    name = StepName.CONVERT

    def take(self, pipeline: Pipeline, state: State, options: RunOptions) -> State:
        before = pipeline.expected(state.source, options)
        if not before or before.obstacle:
            return replace(state, model=None, seen=(before and before.obstacle) or state.seen)
        output = _fed_like(state.source, self.output, Store(pipeline.executor.scratch / "store"))
        return State(state.source, output, before.runtime, before=before)


def _fed_like(case: Case, output: Case, store: Store) -> Case:
    """A tool may drop an input, or change it from one float to another, or from one integer to another."""
    feeds = {name: feed for name, feed in case.feeds.items() if owner(name, case.inputs) in output.inputs}
    for name in feeds.keys() & case.tensor_feeds.keys():
        types = {feeds[name].dtype, dtype := element_type(output.inputs[name].type)}
        if types <= FLOATS or types <= _INTEGERS:
            feeds[name] = converted_to(feeds[name], dtype, store)
    return output.replace(feeds=feeds)


class Execute(Step):
    """A runtime runs the model."""

    name = StepName.RUN

    def take(self, pipeline: Pipeline, state: State, options: RunOptions) -> State:
        if not (state.model and state.runtime):
            return state
        run = self._run(pipeline, state.runtime, state.model, options)
        earlier, seen = state.seen, run.observation
        # Prefer the runtime's error, which the user has seen, unless it calls an invalid model unsupported.
        refused = any(map(run.runtime.backend.messages.is_refusal, seen.failures))
        failures = (*earlier.failures, *seen.failures) if refused else (*seen.failures, *earlier.failures)
        return replace(state, run=run, seen=replace(seen, failures=failures, seconds=earlier.seconds + seen.seconds))

    def _run(self, pipeline: Pipeline, runtime: Runtime, model: Case, options: RunOptions) -> Run:
        return run_case(pipeline.executor, runtime, model, replace(options, in_order=pipeline.runs_in_order))


@dataclass(frozen=True)
class AsWritten(Execute):
    """Every tensor is rounded to its type, as on the evaluator. A reference simulates that far more quickly.

    The final verdict on a repro is the evaluator's own, since that is what its script runs.
    """

    simulate: Simulate
    evaluator: Runtime

    def _run(self, pipeline: Pipeline, runtime: Runtime, model: Case, options: RunOptions) -> Run:
        is_final = options.fresh and model.size.bytes <= _MOST_EVALUATED_BYTES
        simulated = None if is_final else self.simulate(model)
        return simulated or super()._run(pipeline, self.evaluator, model, options)
