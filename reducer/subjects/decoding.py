"""Run a decoder for several steps on one runtime, and recall the inputs of any of them."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reducer.graph.case import Case
from reducer.graph.tensor import Array, Tensor
from reducer.sandbox.executor import Executor
from reducer.sandbox.reply import Status
from reducer.sandbox.worker.decoding import WHOLE, best_tokens, following
from reducer.sandbox.worker.protocol import Decoding
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime

_STEPS_IN_A_TIMEOUT = 16


@dataclass(frozen=True)
class Decoded:
    plan: Decoding  # With the steps that were finished.
    run: Run | None  # None if there were none.
    stopped: Run | None = None  # The run that failed at the next step, if there was one.

    @property
    def steps(self) -> int:
        return self.plan["steps"]

    def logits(self, step: int) -> Tensor:
        """The logits of the last position, with a row for each sequence of the batch."""
        assert self.run
        return self.run.outputs[str(step)]

    def added(self, step: int) -> dict[str, tuple[int, Tensor]]:
        """For each cache, the axis along which the step has made it grow, and its new part."""
        return self._added.get(step, {})

    @cached_property
    def best(self) -> list[list[int]]:
        return [best_tokens(self.logits(step).array()).tolist() for step in range(self.steps)]

    @property
    def fed(self) -> list[list[int]]:
        """The tokens that followed each step."""
        return [*self.plan["forced"], *self.best[len(self.plan["forced"]) :]]

    def inputs(self, first: Case) -> Iterator[dict[str, Array]]:
        """The inputs of each step, and of the step after the last."""
        feeds = {name: feed.array() for name, feed in first.feeds.items()}
        for step, tokens in enumerate(self.fed[: self.steps]):
            yield feeds
            caches = {
                name: part.array() if axis == WHOLE else np.concatenate([feeds[name], part.array()], axis)
                for name, (axis, part) in self.added(step).items()
            }
            with np.errstate(over="ignore"):
                feeds = following(self.plan, feeds, caches, tokens)
        yield feeds

    @cached_property
    def _added(self) -> dict[int, dict[str, tuple[int, Tensor]]]:
        found: dict[int, dict[str, tuple[int, Tensor]]] = {}
        for key, tensor in self.run.outputs.items() if self.run else ():
            if "/" in key:
                step, axis, name = key.split("/", 2)
                found.setdefault(int(step), {})[name] = int(axis), tensor
        return found


def decode(
    executor: Executor, runtime: Runtime, first: Case, plan: Decoding, timeout: float, forced: Sequence[list[int]] = ()
) -> Decoded:
    """`timeout` is that of one run. Where a step stops the runtime, shorter loops find out which it is."""
    plan, runs = {**plan, "forced": list(forced or plan["forced"])}, dict[int, Run]()

    def stops(steps: int) -> bool:
        options = RunOptions(timeout * (1 + steps / _STEPS_IN_A_TIMEOUT))
        runs[steps] = run_case(executor, runtime, first, replace(options, decoding={**plan, "steps": steps}))
        return not runs[steps].executed

    if not stops(wanted := plan["steps"]):
        return Decoded(plan, runs[wanted])
    if runs[wanted].reply.status in (Status.TIMEOUT, Status.MEMORY):  # A timeout names no step, and is slow to repeat.
        return Decoded({**plan, "steps": 0}, None, runs[wanted])
    stopping = bisect.bisect_left(range(wanted), True, lo=1, key=stops)
    return Decoded({**plan, "steps": stopping - 1}, runs.get(stopping - 1), runs[stopping])
