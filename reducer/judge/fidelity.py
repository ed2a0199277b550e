"""Is one step faithful? Its outputs are held against the truth, in units of the allowed error."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from reducer.graph.containers import owner
from reducer.graph.tensor import Tensor
from reducer.judge.allowance import Allowance, Outputs
from reducer.judge.errors import HUGE, are_equal, count_non_finite
from reducer.judge.excess import Excess
from reducer.judge.output import Output
from reducer.judge.quality import half_the_digits
from reducer.judge.thresholds import DRAWS, FAITHFUL, FAR, MATERIAL, UNFAITHFUL
from reducer.subjects.runs import Run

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
