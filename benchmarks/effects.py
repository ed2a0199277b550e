"""How large a mistake is beside the honest error, and what two common tests make of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.plain import Arrays

SMALLEST_SLICE = 8
COSINE = 0.99
POLYGRAPHY_TOLERANCE = 1e-5  # The default of both atol and rtol, in Polygraphy 0.53.
UNBOUNDED = 1e30  # This stands for an effect that is not finite, which JSON cannot hold.


def rms(values: NDArray[Any], axes: tuple[int, ...] | None = None) -> NDArray[np.float64]:
    return np.atleast_1d(np.sqrt(np.mean(np.square(values, dtype=np.float64), axis=axes)))


def difference(actual: Arrays, expected: Arrays) -> Arrays:
    return {name: actual[name].astype(np.float64) - value for name, value in expected.items()}


def relative(error: Arrays, truth: Arrays) -> float:
    """The largest error of a whole output, as a share of that output's size."""
    shares = [rms(error[name]).item() / rms(value).item() for name, value in truth.items()]
    return float(np.nan_to_num(shares, nan=UNBOUNDED, posinf=UNBOUNDED).max())


def _ratios(effect: NDArray[Any], honest: NDArray[Any], truth: NDArray[Any]) -> Iterator[tuple[float, str]]:
    ulp = float(np.finfo(np.float32).eps) * rms(truth).item()
    yield rms(effect).item() / max(rms(honest).item(), ulp), "whole"
    for axis, length in enumerate(truth.shape):
        if length > 1 and truth.size // length >= SMALLEST_SLICE:
            others = tuple(other for other in range(truth.ndim) if other != axis)
            errors, sizes = rms(honest, others), rms(truth, others)
            # A slice whose honest error is small by luck must not inflate the ratio.
            typical = np.median(errors) * sizes / max(float(np.median(sizes)), ulp)
            ratios = rms(effect, others) / np.maximum(np.maximum(errors, typical), ulp)
            yield float(ratios.max()), f"axis {axis}, slice {ratios.argmax()}"


def ratio(effect: Arrays, honest: Arrays, truth: Arrays) -> tuple[float, str]:
    """The largest ratio of the effect to the honest error, over whole outputs and their slices, and where it is."""
    if not all(np.isfinite(value).all() for value in honest.values()):
        return 0.0, "the honest model is not finite"
    if not all(np.isfinite(value).all() for value in effect.values()):
        return UNBOUNDED, "not finite"
    return max(
        (found, f"{name}, {where}")
        for name, value in truth.items()
        for found, where in _ratios(effect[name], honest[name], value)
    )


def cosine_passes(actual: Arrays, expected: Arrays) -> bool:
    pairs = ((actual[name].astype(np.float64).ravel(), value.ravel()) for name, value in expected.items())
    return all(a @ b >= COSINE * np.linalg.norm(a) * np.linalg.norm(b) for a, b in pairs)


def polygraphy_passes(actual: Arrays, expected: Arrays) -> bool:
    """Its default check fails an element that exceeds both the absolute and the relative tolerance, or is NaN."""
    return all(
        (np.abs(error) <= POLYGRAPHY_TOLERANCE * np.maximum(1, np.abs(expected[name]))).all()
        for name, error in difference(actual, expected).items()
    )
