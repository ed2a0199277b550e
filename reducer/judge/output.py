"""One output beside its truth: its errors, and those of them that are excused."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from reducer.graph.arithmetic import NARROW, PRODUCTS, ULP
from reducer.graph.containers import owner
from reducer.graph.tensor import FLOATS, Array, Tensor, numpy_type
from reducer.judge.allowance import Allowance, Outputs
from reducer.judge.decisions import Decision
from reducer.judge.errors import HUGE, Truth, is_measure, rms
from reducer.judge.excess import Excess, excess
from reducer.judge.quality import Criteria, loss
from reducer.judge.simulation import KERNEL_ERROR
from reducer.judge.thresholds import FAITHFUL, FAR
from reducer.judge.undefined import depends_on_order
from reducer.subjects.runs import Run


def least_allowed(dtype: int, precision: int) -> tuple[float, float]:
    """The error that needs no measurement: relative to the element, and relative to the output's size."""
    if numpy_type(dtype).kind in "biuO":
        return 0.0, 0.0
    # One rounding is off by up to half a step, and must be faithful.
    return max(KERNEL_ERROR, ULP[precision] / 2 / FAITHFUL if precision in NARROW else 0.0), KERNEL_ERROR


class Output:
    """One output beside its truth. The two have the same type and shape."""

    def __init__(self, allowance: Allowance, name: str, got: Tensor, want: Tensor) -> None:
        self._allowance, self.name, self.got = allowance, name, got
        self.truth = Truth(want, got)
        self.errors = self.truth.errors(got)
        self._whole = owner(name, allowance.case.outputs)
        self.precision = allowance.arithmetic.precision(allowance.case, self._whole)
        self._margins: tuple[Decision, Array, Truth] | None = None
        self._simulated: dict[Run, Array | None] = {}
        self._excused = False

    def at_a_glance(self, floor: float = 0.0) -> Excess:
        """Against the least that any arithmetic is allowed, for which nothing need be run."""
        floor *= self.truth.tensor.dtype in FLOATS
        least = (max(each, floor) for each in least_allowed(self.got.dtype, self.precision))
        return excess(self.errors, [], self.truth.values, *least)

    @property
    def is_far_beyond_one_rounding(self) -> bool:
        """Whether some error is, in terms of its element or of the output's size."""
        one = max(least_allowed(self.got.dtype, self.precision))
        return bool((self.errors > FAR * one * (1 + self.truth.values)).any())

    def excuse(self) -> None:
        """Take out of the errors what the standard leaves open, and replace those of a decision by its margins."""
        if self._excused:
            return
        self._excused, allowance = True, self._allowance
        if (decision := Decision.of(allowance.case, self.name)) and self._by_margins(decision):
            return
        if self._whole in depends_on_order(allowance.case):
            moved = self._errors_of(allowance.reordered)
            self.errors = self.errors if moved is None else np.where(moved > 0, np.float32(0), self.errors)

    @cached_property
    def jumps(self) -> Array | None:
        """How far each element moves when the floats before a step go to either side. None if there is no step."""
        self.excuse()
        runs = self._allowance.pushes if self._allowance.may_jump(self._whole) and not self._margins else []
        pushed = [errors for run in runs if (errors := self._errors_of(run)) is not None]
        return np.max(pushed, axis=0) if pushed else None

    def lasting_errors(self, usable: float, enough: float = -1.0) -> Array:
        """Without those of the few elements that lie at the edge of a step, where either side is right.

        Finding these takes runs, which are saved if the errors are small `enough` as they are.
        """
        self.excuse()
        if self._margins:
            return self._margins[2].scaled(self._margins[1])
        if rms(self.errors) <= enough:
            return self.errors
        at_an_edge = None if self.jumps is None else self.jumps > usable
        return self.errors if at_an_edge is None or 2 * at_an_edge.mean() > 1 else self.errors * ~at_an_edge

    def loss(self, errors: Array, usable: float) -> float:
        """The errors as a multiple of what is of use. Labels are of use while most of them are right."""
        if self._margins:
            return rms(errors) / usable
        return loss(errors, self.truth, usable) if is_measure(self.got.dtype) else 2 * float(errors.mean())

    def excess(
        self,
        draws: Sequence[Run],
        also: Run | None = None,
        spread: float = 1.0,
        floor: float = 0.0,
        jumps: bool = False,
    ) -> Excess:
        """The allowed error is that of the draws, times `spread`. `also` is a run in which no quantiser clips."""
        self.excuse()
        if self._margins:
            return self._excess_of_margins([*draws, *filter(None, [also])], spread, floor)
        simulated = [errors * np.float32(spread) for run in draws if (errors := self._errors_of(run)) is not None]
        errors = self.errors
        if also and (clipped := self._errors_of(also)) is not None:
            if self._is_one_layer:  # What is cut off is known by its sign too: the truth lies between the two runs.
                errors = np.maximum(errors + self.truth.errors(also.outputs[self.name]) - clipped, 0) / 2
            else:
                simulated = [np.hypot(each, clipped) for each in simulated]
        if jumps and self.jumps is not None:
            usable = Criteria().usable(self.precision)
            errors = np.where(self.jumps > usable, np.float32(0), np.maximum(errors - self.jumps, 0))
        if any(each.max(initial=0) >= HUGE for each in simulated):  # Rounding alone gives NaN here.
            ruined = np.max([errors, *simulated], axis=0) >= HUGE
            errors, *simulated = (each * ~ruined for each in (errors, *simulated))
        relative, absolute = least_allowed(self.got.dtype, self.precision)
        floor *= self.truth.tensor.dtype in FLOATS
        return excess(errors, simulated, self.truth.values, max(relative, floor), max(absolute, floor))

    @property
    def _is_one_layer(self) -> bool:
        return sum(node.op in PRODUCTS for node in self._allowance.model.index.upstream([self._whole])) < 2

    def _errors_of(self, run: Run | None) -> Array | None:
        """Of a simulated run, against the exact one. None if it has no output of this shape."""
        if run and run not in self._simulated:
            got, want = (each.outputs.get(self.name) if each else None for each in (run, self._allowance.exact))
            fits = got and want and got.shape == want.shape == self.got.shape
            self._simulated[run] = self.truth.errors(got, want) if got and fits else None
        return self._simulated[run] if run else None

    def _by_margins(self, decision: Decision) -> bool:
        exact = self._allowance.exact
        scores = decision.scores(self._operands(exact)) if exact and not self.truth.block else None
        got, want = self.got.array(), self.truth.array
        if scores is None or not decision.fits(got.size, scores.shape):
            return False
        if decision.is_values:
            store = self._allowance.runner.store
            self.got, wanted = (store.put(decision.in_order(side, scores.shape)) for side in (got, want))
            self.truth = Truth(wanted)
            self.errors = self.truth.errors(self.got)
        else:
            self._margins = (
                decision,
                decision.margins(got, want, scores),
                Truth(self._allowance.runner.store.put(scores)),
            )
        return True

    def _operands(self, run: Run) -> Outputs:
        return {**self._allowance.blueprint.held, **self._allowance.case.feeds, **run.outputs}

    def _excess_of_margins(self, runs: Sequence[Run], spread: float, floor: float) -> Excess:
        assert self._margins
        decision, margins, scores = self._margins
        others = (decision.scores(self._operands(run)) for run in runs)
        errors = [
            np.abs(each - scores.array) for each in others if each is not None and each.shape == scores.array.shape
        ]
        reach = np.maximum(spread * decision.reach(errors) if errors else 0.0, floor * scores.size)
        with np.errstate(all="ignore"):
            worst = min(float(np.where(margins > 0, margins / reach, 0).max(initial=0)), HUGE)
        return Excess(worst, worst, rms(np.asarray(reach)) / (scores.size or 1))
