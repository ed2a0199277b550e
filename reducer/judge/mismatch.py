"""Describe how one output differs, as a failure that a script can test for."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from reducer.base.failure import Difference, Failure, Kind, Stage, Wrong
from reducer.graph.case import Case
from reducer.graph.tensor import Array, Tensor, numpy_type, type_name
from reducer.graph.types import dims_of, format_shape
from reducer.judge.errors import Truth, count_non_finite, gaps, is_measure, numbers, rms
from reducer.judge.metric import Metric

_HUGE = 1e300  # Stands for an infinite error, which JSON cannot hold.


def _mismatch(name: str, code: Wrong, how: str, difference: Difference | None = None) -> Failure:
    return Failure(Kind.MISMATCH, Stage.RUN, code, message=f"'{name}' {how}", difference=difference or Difference(name))


def of_form(name: str, got: Tensor | None, want: Tensor | None) -> Failure | None:
    """If the output is missing, or has another type or shape."""
    if got is None or want is None:
        return _mismatch(name, Wrong.SHAPE, "is missing" if got is None else "is missing from the reference")
    if got.dtype != want.dtype:
        return _mismatch(name, Wrong.DTYPE, f"is {type_name(got.dtype)}, expected {type_name(want.dtype)}")
    if got.shape != want.shape:
        return _mismatch(name, Wrong.SHAPE, f"has shape {format_shape(got.shape)}, expected {format_shape(want.shape)}")
    return None


def of_declaration(case: Case, name: str, shape: tuple[int, ...]) -> Failure | None:
    """If the model declares another size than the output has. Exporters write an empty shape for an unknown one."""
    dims = dims_of(case.outputs[name].type) if name in case.outputs else None
    if not dims:
        return None
    sizes = [*shape, *[1] * len(dims)]
    declared = tuple(dim if isinstance(dim, int) else size for dim, size in zip(dims, sizes, strict=False))
    how = f"has shape {format_shape(shape)}, and the model declares {format_shape(dims)}"
    return _mismatch(name, Wrong.DECLARATION, how, Difference(name, declared=declared)) if declared != shape else None


def of_non_finite(name: str, got: Tensor, want: Tensor) -> Failure | None:
    if not (count := count_non_finite(got, want)):
        return None
    size = math.prod(want.shape)
    message = f"'{name}' has NaN or Inf in {count:,} of {size:,} elements where the reference is finite"
    difference = Difference(name, fraction=count / size, all_finite=want.finite)
    return Failure(Kind.NAN, Stage.RUN, Wrong.FINITE_ON_REFERENCE, message=message, difference=difference)


def finite_only_in(name: str, wide: int) -> Failure:
    """For NaN or Inf that every runtime may give, but that is not the true value."""
    message = f"'{name}' holds NaN or Inf, and is finite when computed in {numpy_type(wide)}"
    difference = Difference(name, all_finite=True, finite_in=wide)
    return Failure(Kind.NAN, Stage.RUN, Wrong.FINITE_ON_REFERENCE, message=message, difference=difference)


def without_reference(name: str) -> Failure:
    return Failure(Kind.NAN, Stage.RUN, message=f"'{name}' holds NaN or Inf", difference=Difference(name))


def beyond(name: str, got: Tensor, truth: Truth, atol: float, rtol: float, skips_non_finite: bool) -> Failure | None:
    """If some element is beyond the tolerances of `np.allclose`."""
    actual = truth.of(got)
    gap, allowed = _gaps(actual, truth, skips_non_finite), atol + rtol * truth.magnitudes
    if not (wrong := gap > allowed).any():
        return None
    with np.errstate(all="ignore"):
        ratios = np.where(wrong, np.minimum(gap / allowed, _HUGE), 0)
    at, count, size = np.unravel_index(ratios.argmax(), ratios.shape), int(wrong.sum()), math.prod(got.shape)
    difference = Difference(
        name,
        error=float(gap.max(where=wrong, initial=0)),
        severity=float(ratios.max()),
        fraction=count / wrong.size,
        stepped=not is_measure(got.dtype),
        atol=atol,
        rtol=rtol,
        rms=rms(np.minimum(gap, 1e100)),
        scale=truth.size,
    )
    example = f"{actual[at]!s} instead of {truth.array[at]!s}"
    how = f"is wrong in {count:,} of {size:,} elements, such as {example}" if size > 1 else f"is {example}"
    return _mismatch(name, Wrong.VALUES, how, difference)


def severity(got: Tensor, truth: Truth, atol: float, rtol: float) -> float:
    """The largest error as a multiple of its tolerance. Where none is allowed, any error is beyond 1."""
    gap, allowed = _gaps(truth.of(got), truth, False), atol + rtol * truth.magnitudes
    with np.errstate(all="ignore"):
        return float(np.where(allowed > 0, gap / allowed, (gap > 0) * (2 + gap)).max(initial=0))


def of_values(name: str, got: Tensor, truth: Truth, tolerance: float, skips_non_finite: bool) -> Failure | None:
    """The script gets this relative tolerance, or a smaller one if the output would come too near to meeting it."""
    if truth.array.dtype.kind in "biuO":
        return beyond(name, got, truth, 0.0, 0.0, skips_non_finite)
    with np.errstate(all="ignore"):
        worst = np.nanmax(_gaps(truth.of(got), truth, skips_non_finite) / (truth.magnitudes + (truth.size or 1)))
    rtol = min(tolerance, float(worst) / 2)
    return beyond(name, got, truth, rtol * (truth.size or 1), rtol, skips_non_finite)


def missing_metric(failure: Failure, metric: Metric, score: float) -> Failure:
    assert failure.difference
    difference = replace(failure.difference, metric=str(metric), score=score)
    return _mismatch(difference.output, Wrong.VALUES, f"has {metric.shown(score)}, which misses {metric}", difference)


def _gaps(actual: Array, truth: Truth, skips_non_finite: bool) -> Array:
    """NaN and Inf may be a failure of their own."""
    gap = gaps(actual, truth.array, truth.tensor.dtype)
    return np.where(np.isfinite(numbers(actual)), gap, 0) if skips_non_finite and actual.dtype != object else gap
