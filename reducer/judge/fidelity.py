"""Is one step faithful? Its outputs are held against the truth, in units of the allowed error."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from onnx import TensorProto

from reducer.graph.arithmetic import NARROW, PRODUCTS, ULP
from reducer.graph.containers import owner
from reducer.graph.tensor import FLOATS, Array, Tensor, numpy_type
from reducer.judge.allowance import Allowance, Outputs
from reducer.judge.decisions import Decision
from reducer.judge.errors import HUGE, Truth, are_equal, count_non_finite, is_measure, rms
from reducer.judge.excess import Excess, excess
from reducer.judge.quality import Criteria, half_the_digits, loss
from reducer.judge.thresholds import DRAWS, FAITHFUL, FAR, KERNEL_ULPS, MATERIAL, UNFAITHFUL
from reducer.judge.undefined import depends_on_order
from reducer.subjects.runs import Run

_KERNEL = KERNEL_ULPS * ULP[TensorProto.FLOAT]
_BEYOND_MEASURE = Excess(HUGE, HUGE)


class Standing(enum.IntEnum):
    FAITHFUL = enum.auto()
    UNCLEAR = enum.auto()
    UNFAITHFUL = enum.auto()


@dataclass(frozen=True)
class Fidelity:
    standing: Standing = Standing.FAITHFUL
    excesses: Mapping[str, Excess] = field(default_factory=dict)  # For each output that was asked about.
    measured: bool = True  # False if no reference could simulate the arithmetic.

    @property
    def worst(self) -> str:
        return max(self.excesses, key=lambda name: self.excesses[name].least)

    @property
    def excess(self) -> float:
        return max((each.least for each in self.excesses.values()), default=0.0)


def least_allowed(dtype: int, precision: int) -> tuple[float, float]:
    """The error that needs no measurement: relative to the element, and relative to the output's size."""
    if numpy_type(dtype).kind in "biuO":
        return 0.0, 0.0
    # One rounding is off by up to half a step, and must be faithful.
    return max(_KERNEL, ULP[precision] / 2 / FAITHFUL if precision in NARROW else 0.0), _KERNEL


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

    def at_a_glance(self) -> Excess:
        """Against the least that any arithmetic is allowed, for which nothing need be run."""
        return excess(self.errors, [], self.truth.values, *least_allowed(self.got.dtype, self.precision))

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

    def lasting_errors(self, usable: float) -> Array:
        """Without those of the few elements that lie at the edge of a step, where either side is right."""
        self.excuse()
        if self._margins:
            return self._margins[2].scaled(self._margins[1])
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


Ask = Callable[[], Fidelity | None]


class StepTest:
    """`spread` is above 1 where the truth has rounding of its own, and `floor` above 0 where that is not known."""

    def __init__(
        self,
        allowance: Allowance,
        got: Outputs,
        want: Outputs,
        clips: bool = False,
        spread: float = 1,
        floor: float = 0,
    ) -> None:
        """With `clips`, what the quantisers' ranges cut off is allowed too: the truth is from before them."""
        self._allowance, self._got, self._want = allowance, got, want
        self._clips, self._spread, self._floor = clips, spread, floor
        self.outputs: dict[str, Output] = {}
        self._jumped: set[str] = set()  # The outputs that needed a step for an excuse.

    def fidelity(self, names: Sequence[str], regions: Ask = lambda: None, is_wary: bool = False) -> Fidelity:
        """More runs are simulated for as long as the answer is open. If it stays so, `regions` are asked.

        A step or much noise can hide a mistake. So they are asked too if only a step excuses the outputs and, with
        `is_wary`, if only much noise does.
        """
        allowance, found = self._allowance, dict[str, Excess]()
        for count in DRAWS:
            draws = allowance.draws(count)
            found |= {name: self._excess(name, draws) for name in names}
            # One draw may be large or small by luck.
            faithful, unfaithful = (1, FAR**2) if len(draws) == 1 else (FAITHFUL, FAR)
            if is_last := count == DRAWS[-1] or len(draws) < count:
                faithful, unfaithful = FAITHFUL, UNFAITHFUL
            if not (names := [name for name in names if found[name].most > faithful]):
                is_hidden = self._may_hide(found, is_wary) and self._outweighs(regions())
                return Fidelity(Standing.UNFAITHFUL if is_hidden else Standing.FAITHFUL, found, bool(draws))
            if any(found[name].least > unfaithful for name in names):
                lenient = self._with_clipping(found, names, draws)
                if any(lenient[name].least > unfaithful for name in names):
                    return Fidelity(Standing.UNFAITHFUL, lenient, bool(draws))
            if is_last:
                break
        found = self._with_clipping(found, names, draws)
        if all(found[name].least <= FAITHFUL for name in names):
            standing = Standing.UNFAITHFUL if self._outweighs(regions()) else Standing.FAITHFUL
        else:
            standing = local.standing if (local := regions()) else Standing.UNCLEAR
        return Fidelity(standing, found, bool(draws))

    def _outweighs(self, local: Fidelity | None) -> bool:
        """Whether a region counts though the whole seems faithful. A converter's is known to move the outputs."""
        return local is not None and local.standing is Standing.UNFAITHFUL and (self._clips or local.excess > FAR)

    def each(self, names: Sequence[str]) -> Fidelity:
        """As `fidelity`, but no output's answer ends the search for another's."""
        found = {name: self.fidelity([name]) for name in names}
        standing = max((each.standing for each in found.values()), default=Standing.FAITHFUL)
        return Fidelity(standing, {name: each.excesses[name] for name, each in found.items()})

    def measured(self, names: Sequence[str], count: int = 1) -> Fidelity:
        """Only the excesses, against so many simulated runs and with no excuse for a step. It passes no verdict."""
        draws = self._allowance.draws(count)
        found = {name: self._excess(name, draws, may_jump=False) for name in names}
        return Fidelity(Standing.FAITHFUL, found, bool(draws))

    def _may_hide(self, found: Mapping[str, Excess], is_wary: bool) -> bool:
        large = (name for name, output in self.outputs.items() if is_wary and output.is_far_beyond_one_rounding)
        return bool(self._jumped) or any(found[name].most > MATERIAL for name in large)

    def _with_clipping(self, found: dict[str, Excess], names: Sequence[str], draws: Sequence[Run]) -> dict[str, Excess]:
        unsaturated = self._allowance.unsaturated if self._clips else None
        return {**found, **{name: self._excess(name, draws, unsaturated) for name in names if unsaturated}}

    def _excess(self, name: str, draws: Sequence[Run], also: Run | None = None, may_jump: bool = True) -> Excess:
        got, want = self._got.get(name), self._want.get(name)
        if got is None or want is None or got.dtype != want.dtype:
            return Excess() if got is want else _BEYOND_MEASURE
        if got.shape != want.shape:
            return Excess() if self._shape_may_vary(name, want, draws) else _BEYOND_MEASURE
        if are_equal(got, want):
            return Excess()
        if name not in self.outputs:
            self.outputs[name] = Output(self._allowance, name, got, want)
        output = self.outputs[name]
        if not draws:
            return output.excess([], floor=half_the_digits(output.precision))
        if count_non_finite(got, want) and len(draws) < DRAWS[1]:
            return Excess(0, math.inf)  # Whether rounding gives NaN is a matter of chance.
        found = output.excess(draws, also, self._spread, self._floor)
        self._jumped.discard(name)
        if may_jump and found.most > FAITHFUL and output.jumps is not None:
            self._jumped.add(name)
            return output.excess(draws, also, self._spread, self._floor, jumps=True)
        return found

    def _shape_may_vary(self, name: str, want: Tensor, draws: Sequence[Run]) -> bool:
        """As the number of boxes does, when a score lies at the threshold."""
        allowance = self._allowance
        runs = [*draws, *allowance.pushes] if allowance.may_jump(owner(name, allowance.case.outputs)) else []
        return any(name in run.outputs and run.outputs[name].shape != want.shape for run in runs)
