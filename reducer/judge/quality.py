"""Whether a result is still of use, however faithful it is."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from reducer.graph.arithmetic import ULP
from reducer.graph.tensor import Array, Tensor
from reducer.judge.errors import Truth, is_measure, rms
from reducer.judge.excess import slice_axes, slice_means
from reducer.judge.metric import Metric
from reducer.judge.selection import Selection
from reducer.judge.thresholds import LOST, MASK, USABLE_IN_8_BITS, USABLE_IN_16_BITS, USABLE_IN_32_BITS

_USABLE: dict[int, float] = {TensorProto.FLOAT: USABLE_IN_32_BITS, TensorProto.FLOAT16: USABLE_IN_16_BITS}


def half_the_digits(precision: int) -> float:
    """A relative tolerance for where none can be measured. `precision` is as `Arithmetic.precision` gives it."""
    return math.sqrt(ULP.get(precision, ULP[TensorProto.BFLOAT16]))


@dataclass(frozen=True)
class Criteria:
    """What the user asks of the outputs. `atol` and `rtol` mean what they do in `np.allclose`, and decide alone."""

    atol: float | None = None
    rtol: float | None = None
    metric: Metric | None = None  # For the outputs that have none of their own.
    strict: bool = False  # A narrow type excuses no more than float32 does.
    selection: Selection = field(default_factory=Selection)

    @property
    def has_tolerance(self) -> bool:
        return self.atol is not None or self.rtol is not None

    @property
    def automatic(self) -> bool:
        return not (self.has_tolerance or self.metric)

    def metric_of(self, output: str) -> Metric | None:
        return self.selection.metrics.get(output, self.metric)

    def metric_for(self, output: str, expected: Tensor) -> Metric | None:
        """None also if the output's metric does not suit its type or its shape."""
        metric, is_text = self.metric_of(output), expected.dtype == TensorProto.STRING
        return (
            metric
            if metric and not is_text and metric.applies_to(expected.shape, not is_measure(expected.dtype))
            else None
        )

    def following(self, output: str) -> Criteria:
        """The outputs that a cut makes are judged as this one is."""
        return replace(self, metric=self.metric_of(output))

    def usable(self, precision: int) -> float:
        """The relative error up to which a result is of use."""
        return USABLE_IN_32_BITS if self.strict else _USABLE.get(precision, USABLE_IN_8_BITS)

    def bounds(self, truth: Truth, precision: int) -> tuple[float, float]:
        """The user's `atol` and `rtol`, with a default for the one that is not given."""
        default = half_the_digits(precision) if truth.array.dtype.kind not in "biuO" else 0.0
        rtol = default if self.rtol is None else self.rtol
        return (min(default, rtol) * truth.size if self.atol is None else self.atol), rtol


class Quality(NamedTuple):
    """Of one output."""

    loss: float  # As a multiple of what is of use, in a unit in which independent errors add up. Up to 1 passes.
    error: float = math.inf  # Relative to the output's size.
    score: float = math.nan  # The figure of the user's metric.


def lost_slice(errors: Array, truth: Truth) -> tuple[int, int] | None:
    """The axis and the position of a slice of which next to nothing is left, such as scores beside large boxes."""
    values = truth.values
    lost = (2 * errors >= values) & (values > 0)
    for axis in slice_axes(values.shape) if lost.any() else ():
        found = (slice_means(lost, axis) >= LOST) & (slice_means(np.square(values), axis) > MASK**-2)
        # Probabilities share one scale, and the small ones are not meant to be read alone.
        if found.any() and not np.allclose(truth.magnitudes.sum(axis), 1, rtol=USABLE_IN_32_BITS):
            return axis, int(found.argmax())
    return None


def loss(errors: Array, truth: Truth, usable: float) -> float:
    """The error as a multiple of what is of use. Above 1 the result is not."""
    whole = rms(errors) / usable
    return max(whole, 1 / (2 * usable)) if lost_slice(errors, truth) else whole
