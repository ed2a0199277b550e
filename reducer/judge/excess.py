"""The observed error over the allowed error: for a whole output, for each slice, and at the worst element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reducer.graph.tensor import Array
from reducer.judge.thresholds import FAINTEST, SLICE_ELEMENTS

_TINY = 1e-30  # Squares of float32 are divided by no less.


class Excess(NamedTuple):
    """The simulated errors are put to the same test as the observed one, and the excess is relative to theirs.

    They differ among themselves, so the excess is a range. It narrows as more runs are simulated.
    """

    least: float = 0.0
    most: float = 0.0
    allowed: float = 0.0  # The root mean square of the allowed error.


def excess(error: Array, draws: Sequence[Array], truth: Array, relative: float, absolute: float) -> Excess:
    """`draws` are the errors of simulated runs. An element is allowed at least `absolute + relative * |truth|`.

    All are finite, and in a unit in which the truth's size is about 1.
    """
    if not error.size:
        return Excess()
    scale = _Scale(truth, np.square(absolute + relative * np.abs(truth)))
    squares = [np.square(draw) for draw in draws]
    total = sum(squares, np.zeros_like(scale.floor))
    variance = total / max(len(draws), 1)
    allowed = math.sqrt(_mean(np.maximum(variance, scale.floor)))
    observed = scale.ratios(np.square(error), variance)
    if len(draws) < 2:
        return Excess(float(observed.max()), float(observed.max()), allowed)
    # Among a million elements one is always far out, even in an honest run. This measures how far.
    honest = np.maximum([scale.ratios(own, np.maximum(total - own, 0) / (len(draws) - 1)) for own in squares], 1)
    return Excess(float((observed / honest.max(0)).max()), float((observed / honest.min(0)).max()), allowed)


def slice_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1 and math.prod(shape) >= size * SLICE_ELEMENTS]


def slice_means(values: Array, axis: int) -> Array:
    """One for each position along the axis, in a shape that broadcasts."""
    others = tuple(each for each in range(values.ndim) if each != axis)
    return np.asarray(values.mean(others, np.float64, keepdims=True))


class _Scale:
    """Holds what depends only on the truth."""

    def __init__(self, truth: Array, floor: Array) -> None:
        self.floor = np.asarray(floor + _TINY)
        self._squares = np.square(truth)
        # A zero may be a large value that a Relu cut off, so it counts as one of the usual size.
        sizes = np.where(truth == 0, 1, self._squares)
        self._axes = slice_axes(truth.shape)
        self._floors = [slice_means(self.floor, axis) for axis in self._axes]
        means = (slice_means(sizes, axis) for axis in self._axes)
        self._shares = [np.minimum(mean / (np.median(mean) + _TINY), 1) for mean in means]

    def ratios(self, squares: Array, variance: Array) -> Array:
        """For the whole, for the worst slice along each axis, and for the worst element."""
        whole = _mean(variance)
        faintest = whole * FAINTEST**2
        found = [_mean(squares) / max(whole, _mean(self.floor))]
        usual: Array | float = math.inf if self._axes else float(np.median(variance))
        for axis, floor, share in zip(self._axes, self._floors, self._shares, strict=True):
            # A slice whose simulated error was small by luck is allowed that of others of its size.
            own = slice_means(variance, axis)
            allowed = np.maximum(np.maximum(own, np.median(own) * share), faintest)
            found.append(float((slice_means(squares, axis) / np.maximum(allowed, floor)).max()))
            usual = np.minimum(usual, allowed.astype(squares.dtype))
        in_proportion = self._squares * (whole / (_mean(self._squares) + _TINY))
        allowed = np.maximum(np.maximum(variance, in_proportion), np.maximum(np.maximum(usual, faintest), self.floor))
        with np.errstate(over="ignore"):
            found.append(float((squares / allowed).max()))
        return np.sqrt(np.minimum(found, 1 / _TINY))


def _mean(values: Array) -> float:
    return float(np.mean(values, dtype=np.float64))
