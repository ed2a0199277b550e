"""One result beside its truth: how it fails, and which step is to blame."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto

from reducer.base.failure import Failure, Kind, StepName, Wrong
from reducer.graph.arithmetic import NARROW, is_quantised
from reducer.graph.caches import cache_pairs
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.lineage import is_narrow, narrowing
from reducer.graph.tensor import FLOATS, Tensor
from reducer.graph.types import element_type
from reducer.judge import mismatch, overflow
from reducer.judge.allowance import Allowance, Outputs
from reducer.judge.apart import nodes_on_runtime
from reducer.judge.errors import HUGE, are_equal, count_non_finite, in_types_of, numbers, rms
from reducer.judge.evidence import CauseKind, InfiniteConstant, OutOfRange
from reducer.judge.fidelity import Fidelity, Standing, StepTest
from reducer.judge.metric import Metric
from reducer.judge.output import Output, least_allowed
from reducer.judge.quality import Criteria, Quality, half_the_digits
from reducer.judge.regions import Regions
from reducer.judge.thresholds import FAITHFUL, UNFAITHFUL
from reducer.judge.undefined import random_outputs
from reducer.subjects.observation import Omission, OutputError, Unchecked
from reducer.subjects.runs import Run

_MOST_REPORTED = 16
_KINDS = {
    Standing.FAITHFUL: CauseKind.ROUNDING,
    Standing.UNCLEAR: CauseKind.UNKNOWN,
    Standing.UNFAITHFUL: CauseKind.BUG,
}


class Origin(enum.Enum):
    """Where the expected outputs come from."""

    WIDE = enum.auto()  # The source in float32, on a reference.
    RUNTIME = enum.auto()  # The source as it is on another runtime, which rounds too.
    RECORD = enum.auto()  # The user's file, whose arithmetic is not known.


@dataclass(frozen=True)
class Blame:
    kind: CauseKind
    step: StepName
    excess: float = 0.0
    overflow: OutOfRange | InfiniteConstant | None = None
    measured: bool = True  # False if the excess is over a fixed tolerance.


@dataclass(eq=False)
class Comparison:
    allowance: Allowance  # Of the model that was run.
    criteria: Criteria
    actual: Outputs
    expected: Outputs
    truth: Run | None = None  # The run that gave `expected`.
    origin: Origin = Origin.WIDE
    source: Case | None = None  # If the model was converted from another.
    as_written: bool = False  # No runtime is under test.
    rerun: Callable[[Case], Run] | None = None  # Runs another model as this one was run.

    def __post_init__(self) -> None:
        self._case = case = self.source or self.allowance.case
        self._random = random_outputs(case) | random_outputs(self.allowance.case)
        ours = {name: value for name, value in self.actual.items() if owner(name, case.outputs) in case.outputs}
        self.actual = self._in_expected_types(ours if self.source else self.actual)
        self._finite_inputs = all(feed.finite for feed in case.feeds.values())
        aliases = {**self.allowance.case.aliases, **case.aliases}
        self._first_names = {name: aliases.get(name, name) for name in case.outputs}
        if skipped := self.criteria.selection.skipped(self._first_names):
            self.actual, self.expected = (
                {name: value for name, value in side.items() if owner(name, case.outputs) not in skipped}
                for side in (self.actual, self.expected)
            )
        self._judged = {name: value for name, value in case.outputs.items() if name not in skipped}
        self._caches = set(cache_pairs(case).values())
        names = (n for n in {**self.expected, **self.actual} if owner(n, case.outputs) not in self._random)
        self._names = sorted(names, key=self._caches.__contains__)

    @cached_property
    def failures(self) -> list[Failure]:
        """Every way in which the outputs fail: a cache last, and else the most specific and the largest first."""
        found = [failure for name in self._names for failure in self._useless(name)] + self._non_finite()
        leads = any(each.difference and each.difference.output not in self._caches for each in found)
        if not (leads or self.criteria.has_tolerance) and self._fidelity[1].standing is not Standing.FAITHFUL:
            name = self._unfaithful_output()
            found += filter(None, [self._wrong_values(name)] if not found or name not in self._caches else [])

        def rank(failure: Failure) -> tuple[bool, bool, bool, float]:
            assert failure.difference
            is_cache = failure.difference.output in self._caches
            return is_cache, failure.kind is not Kind.NAN, failure.wrong_values, -failure.difference.severity

        found.sort(key=rank)
        case, agreeing = self.allowance.case, (n for n in self._names if not self._of_form(n))
        false = (mismatch.of_declaration(case, name, self.actual[name].shape) for name in agreeing)
        return [*found[:_MOST_REPORTED], *filter(None, false)]

    def _unfaithful_output(self) -> str:
        found = self._fidelity[1]
        clear = [n for n, each in found.excesses.items() if n not in self._caches and each.least > UNFAITHFUL]
        name = max(clear, key=lambda each: found.excesses[each].least) if clear else found.worst
        return name if name in self._differing else self._suspects[0]

    def metric(self, name: str) -> Metric | None:
        """The user's for this output, if it suits it."""
        return self.criteria.metric_for(self._first_name(name), self.expected[name])

    def _first_name(self, name: str) -> str:
        return self._first_names.get(owner(name, self._case.outputs), name)

    @property
    def is_faithful(self) -> bool:
        return self._fidelity[1].standing is Standing.FAITHFUL

    @cached_property
    def blame(self) -> Blame:
        """The first unfaithful step. If there is none, the model makes too much of its rounding."""
        first, allowance = self.failures[0], self.allowance
        if first.code == Wrong.DECLARATION:
            name = first.difference.output if first.difference else ""
            if self.source and not mismatch.of_declaration(self.source, name, self.actual[name].shape):
                return Blame(CauseKind.BUG, StepName.CONVERT, measured=False)  # The conversion wrote it.
            return Blame(CauseKind.INVALID_MODEL, StepName.MODEL)
        if first.difference and first.difference.finite_in:
            return self._of_shared_nan(first.difference.output, first.difference.finite_in)
        step, found = self._fidelity
        names = [failure.difference.output for failure in self.failures if failure.difference]
        if found.standing is Standing.FAITHFUL:
            lossy = self.source and narrowing(allowance.case, self.source)
            step = StepName.CONVERT if lossy else StepName.RUN if allowance.arithmetic.types else StepName.MODEL
        large = None
        if step is StepName.CONVERT and self.source and found.standing is not Standing.FAITHFUL:
            observed = overflow.damage(self._converted, self.expected, names)
            large = overflow.in_weights(allowance, self.source, self.expected, names, observed)
        elif first.kind is Kind.NAN or first.wrong_values:
            large = overflow.in_activations(allowance, names, self.actual, self._unrounded)
        if large and self.source and narrowing(allowance.case, self.source):
            step = StepName.CONVERT
        kind = CauseKind.OVERFLOW if large else _KINDS[found.standing]
        if kind is CauseKind.BUG and first.kind is Kind.NAN and step is StepName.RUN and self._may_round_to_nan(names):
            return Blame(CauseKind.ROUNDING, StepName.MODEL)
        return Blame(kind, step, found.excess, large, found.measured)

    def _may_round_to_nan(self, names: list[str]) -> bool:
        """Rounding may lead to an overflow or a zero that no true value has, and the simulated runs never overflow.

        Where it ruins the output anyway, whether it does so is a matter of chance.
        """
        floats = (name for name in names if name in self._outputs and self.precision(name) in NARROW)
        if any(self.allowed(name) > self.criteria.usable(self.precision(name)) for name in floats):
            return True
        run = self.allowance.run_as_written() if self.allowance.narrow_types() else None
        return run is not None and bool(overflow.non_finite(run.outputs, self._unrounded, names))

    @property
    def errors(self) -> list[OutputError]:
        """For each output that was compared. What is allowed is the error from which it would fail."""
        found = []
        for name in (name for name in self._names if not self._of_form(name) and _holds_numbers(self.expected[name])):
            output = self._outputs.get(name)
            usable = self.criteria.usable(self.precision(name))
            if output is None:
                found.append(OutputError(name, 0.0, UNFAITHFUL * self._least_allowed(name)))
            elif self.criteria.has_tolerance:
                atol, rtol = self.criteria.bounds(output.truth, output.precision)
                found.append(OutputError(name, rms(output.errors), atol / (output.truth.size or 1) + rtol))
            else:
                allowed = UNFAITHFUL * self.allowed(name)
                allowed = allowed if self.metric(name) else min(allowed, usable)
                errors = output.lasting_errors(usable, allowed) if name in self._suspects else output.errors
                found.append(OutputError(name, rms(errors), allowed))
        return found

    def allowed(self, name: str) -> float:
        """The root mean square of the error that the arithmetic makes in this output, relative to its size."""
        measured = (each.excesses[name].allowed for each in self._steps.values() if name in each.excesses)
        return max([*measured, self._least_allowed(name)])

    @property
    def unchecked(self) -> list[Unchecked]:
        outputs = self._judged
        seen = {owner(name, outputs) for name in {**self.expected, **self.actual}}
        absent = [n for n, value in outputs.items() if n not in seen and not value.type.HasField("optional_type")]
        is_measured = self.criteria.has_tolerance or all(each.measured for each in self._steps.values())
        groups = {
            Omission.RANDOM: [name for name in outputs if name in self._random],
            Omission.NO_ARRAYS: [] if self.origin is Origin.RECORD else absent,
            Omission.NOT_FINITE: [
                name for name in self._names if name in self.expected and not self.expected[name].finite
            ],
            Omission.NO_METRIC: [n for n in self._names if self._escapes_metric(n)],
            Omission.NOT_MEASURED: [] if is_measured else self._suspects,
        }
        return [Unchecked(why, tuple(names)) for why, names in groups.items() if names]

    @cached_property
    def regions(self) -> Regions:
        assert self.source
        return Regions(self.allowance, self.source, self.expected)

    def precision(self, name: str) -> int:
        return self.allowance.arithmetic.precision(self.allowance.case, owner(name, self._case.outputs))

    def _escapes_metric(self, name: str) -> bool:
        return bool(name in self._outputs and self.criteria.metric_of(self._first_name(name)) and not self.metric(name))

    def _least_allowed(self, name: str) -> float:
        dtype = self.expected[name].dtype
        return max(sum(least_allowed(dtype, self.precision(name))), self._floor * (dtype in FLOATS))

    def _of_form(self, name: str) -> Failure | None:
        return mismatch.of_form(name, self.actual.get(name), self.expected.get(name))

    @cached_property
    def _differing(self) -> list[str]:
        return [n for n in self._names if self._of_form(n) or not are_equal(self.actual[n], self.expected[n])]

    @cached_property
    def _outputs(self) -> dict[str, Output]:
        alike = (name for name in self._differing if not self._of_form(name))
        return {name: Output(self.allowance, name, self.actual[name], self.expected[name]) for name in alike}

    @cached_property
    def _suspects(self) -> list[str]:
        """The outputs that differ by more than any arithmetic may."""
        outputs, floor = self._outputs, self._floor
        return [n for n in self._differing if n not in outputs or outputs[n].at_a_glance(floor).most > FAITHFUL]

    @property
    def _floor(self) -> float:
        """How a record was computed is not known, so it is trusted to only half its digits."""
        return half_the_digits(TensorProto.FLOAT) if self.origin is Origin.RECORD else 0.0

    @cached_property
    def qualities(self) -> dict[str, Quality]:
        """Whether each output is of use, however faithful it is."""
        found = {name: self._quality(name) for name in self._names}
        non_finite = (n for n in self._random & self.actual.keys() & self.expected.keys() if not self.actual[n].finite)
        return found | {name: Quality(math.inf) for name in non_finite if self.expected[name].finite}

    def _quality(self, name: str) -> Quality:
        if name not in self._outputs:
            if self._of_form(name):
                return Quality(math.inf)
            metric = self.metric(name)
            return Quality(0.0, 0.0, metric.best if metric else math.nan)
        output, got, want = self._outputs[name], self.actual[name], self.expected[name]
        if count_non_finite(got, want):
            return Quality(math.inf)
        error = rms(output.errors)
        if self.criteria.has_tolerance:
            bounds = self.criteria.bounds(output.truth, output.precision)
            return Quality(min(mismatch.severity(got, output.truth, *bounds), HUGE) ** 2, error)
        if metric := self.metric(name):
            score = metric.score(got.mapped(), want.mapped())
            lost, allowed = metric.loss(score), metric.loss(metric.bar)
            return Quality(lost / allowed if allowed else 1 + lost if lost else 0.0, error, score)
        usable = self.criteria.usable(output.precision)
        share = output.loss(output.errors, usable) if name in self._suspects else error / usable
        # Only an output that seems to be of no use is worth the runs that may excuse some of its elements.
        return Quality((output.loss(output.lasting_errors(usable), usable) if share > 1 else share) ** 2, error)

    def _useless(self, name: str) -> list[Failure]:
        """What fails whether or not every step is faithful."""
        quality = self.qualities[name]
        if quality.loss <= 1 or name not in self._outputs:
            return list(filter(None, [self._of_form(name)]))
        output, got, want = self._outputs[name], self.actual[name], self.expected[name]
        non_finite = mismatch.of_non_finite(name, got, want) if self._finite_inputs else None
        if self.criteria.has_tolerance:
            bounds = self.criteria.bounds(output.truth, output.precision)
            found = mismatch.beyond(name, got, output.truth, *bounds, self._finite_inputs)
        elif non_finite:  # The finite elements are a failure too, if they are far off.
            usable = self.criteria.usable(output.precision)
            found = mismatch.beyond(name, got, output.truth, usable * output.truth.size, usable, True)
        else:
            found, metric = self._wrong_values(name), self.metric(name)
            if found and metric and not math.isnan(quality.score):
                found = mismatch.missing_metric(found, metric, quality.score)
        return list(filter(None, [non_finite, found]))

    def _wrong_values(self, name: str) -> Failure | None:
        output = self._outputs[name]
        return mismatch.of_values(
            name, output.got, output.truth, half_the_digits(output.precision), self._finite_inputs
        )

    def _non_finite(self) -> list[Failure]:
        """NaN or Inf in a random output, and such as the reference shares but a wider run does not."""
        holding = [name for name, tensor in self.actual.items() if not tensor.finite and name in self.expected]
        if not (holding and self._finite_inputs):
            return []
        random = (name for name in holding if name not in self._names and self.expected[name].finite)
        found = [replace(mismatch.without_reference(name), code=Wrong.FINITE_ON_REFERENCE) for name in random]
        shared = [name for name in holding if not self.expected[name].finite and self.origin is not Origin.RECORD]
        can_restore = is_narrow(self._case) or any(map(is_quantised, self._case.ops))
        for wide in [TensorProto.FLOAT] * can_restore + [TensorProto.DOUBLE] if shared else ():
            allowance = self._of_source()
            run = allowance.run(allowance.restored(wide))
            if finite := [name for name in shared if run and name in run.outputs and run.outputs[name].finite]:
                return found + [mismatch.finite_only_in(name, wide) for name in finite]
        return found

    def _of_source(self) -> Allowance:
        """A new one, which may use another reference, since not every reference has kernels for float64."""
        return Allowance(self.allowance.runner, self._case, self.allowance.arithmetic)

    def _of_shared_nan(self, name: str, wide: int) -> Blame:
        large: OutOfRange | InfiniteConstant | None
        if wide == TensorProto.DOUBLE:
            allowance = self._of_source()
            true = allowance.run(allowance.restored(wide))
            large = overflow.in_activations(allowance, [name], self.actual, true.outputs if true else {}, wide)
        else:
            large = overflow.in_constants(self._case, [owner(name, self._case.outputs)])
        return Blame(CauseKind.OVERFLOW if large else CauseKind.ROUNDING, StepName.MODEL, overflow=large)

    @cached_property
    def _converted(self) -> Outputs:
        """What the converted model computes, but for the rounding of its activations."""
        exact = self.allowance.exact
        return in_types_of(exact.outputs, self.expected, self.allowance.runner.store) if exact else self.actual

    @cached_property
    def _unrounded(self) -> Outputs:
        """What the run is held against. Another reference than the simulation's has the last word on the values."""
        exact = self.allowance.exact
        is_ours = exact and self.truth and self.origin is Origin.WIDE and exact.runtime == self.truth.runtime
        return self._converted if exact and (self.source or is_ours) else self.expected

    @cached_property
    def _steps(self) -> dict[StepName, Fidelity]:
        """Up to the first step that is unfaithful."""
        allowance, names, found = self.allowance, self._suspects, dict[StepName, Fidelity]()
        if not names:
            return found
        rounds_too = self.origin is not Origin.WIDE or any(map(is_quantised, self._case.ops))
        spread = math.sqrt(2) if rounds_too else 1.0
        if self.source and allowance.exact:
            test = StepTest(allowance, self._converted, self.expected, clips=True, spread=spread)
            found[StepName.CONVERT] = test.fidelity(names, lambda: self.regions.fidelity(), is_wary=True)
            if found[StepName.CONVERT].standing is Standing.UNFAITHFUL:
                return found
        spread = spread if self._unrounded is self.expected else 1.0
        test, rerun = StepTest(allowance, self.actual, self._unrounded, spread=spread, floor=self._floor), self.rerun
        if self.as_written:
            found[StepName.RUN] = test.measured(names)
        else:
            is_wary = any(quality.loss > 1 for quality in self.qualities.values())
            found[StepName.RUN] = test.fidelity(names, lambda: rerun and nodes_on_runtime(allowance, rerun), is_wary)
        return found

    @property
    def _fidelity(self) -> tuple[StepName, Fidelity]:
        return max(self._steps.items(), key=lambda each: each[1].standing, default=(StepName.RUN, Fidelity()))

    def _in_expected_types(self, actual: Outputs) -> Outputs:
        """A narrow model's truth is wide, and a converter may change an output's type. A runtime may not."""
        outputs, store = self.allowance.case.outputs, self.allowance.runner.store
        declared = {name: element_type(outputs[name].type) for name in actual.keys() & outputs.keys()}
        if not (self.source or is_narrow(self._case)):
            return actual
        right = {name: value for name, value in actual.items() if declared.get(name) in (None, 0, value.dtype)}
        return {**actual, **in_types_of(right, self.expected, store)}


def _holds_numbers(tensor: Tensor) -> bool:
    """Whether anything in it can be compared."""
    return tensor.finite or any(np.isfinite(numbers(piece)).any() for piece in tensor.pieces())
