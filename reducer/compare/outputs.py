"""Compare a runtime's outputs with the reference's, a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from reducer.base.failure import Difference, Failure, Kind, Stage, Wrong
from reducer.compare.tolerance import Tolerance, scale, stepped_tensors
from reducer.edits.pair.sides import converted_to
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS, Array, Tensor, numpy_type, type_name
from reducer.graph.types import format_shape

Outputs = Mapping[str, Tensor]
_HUGE = 1e300  # Stands for an infinite error, which JSON cannot hold.
_MOST_REPORTED = 16
_INTEGERS = frozenset({TensorProto.INT32, TensorProto.INT64})


def random_outputs(case: Case) -> set[str]:
    """The outputs that differ between any two runs."""
    return case.index.downstream(node for node in case.nodes if node.random) & case.outputs.keys()


def unseen_outputs(case: Case, *sides: Outputs) -> list[str]:
    """The outputs of which no side holds an array, such as sparse ones. An optional may be absent."""
    seen = {owner(name, case.outputs) for side in sides for name in side}
    return [
        name for name, value in case.outputs.items() if name not in seen and not value.type.HasField("optional_type")
    ]


def non_finite(case: Case, actual: Outputs) -> list[Failure]:
    """NaN or Inf from finite inputs, where there is no reference to ask."""
    found = [name for name, tensor in actual.items() if not tensor.finite]
    if not found or not _finite_inputs(case):
        return []
    return [Failure(Kind.NAN, Stage.RUN, message=f"'{found[0]}' holds NaN or Inf", difference=Difference(found[0]))]


def finite_only_when_wide(case: Case, actual: Outputs, wide: Outputs, dtype: int) -> list[Failure]:
    """NaN or Inf that every runtime may give, but that are not the true values. `wide` was computed in `dtype`."""
    return [
        Failure(
            Kind.NAN,
            Stage.RUN,
            Wrong.FINITE_ON_REFERENCE,
            message=f"'{name}' holds NaN or Inf, and is finite when computed in {numpy_type(dtype)}",
            difference=Difference(name, all_finite=True, finite_in=dtype),
        )
        for name, tensor in actual.items()
        if not tensor.finite and name in wide and wide[name].finite and _finite_inputs(case)
    ]


def differences(case: Case, actual: Outputs, expected: Outputs, tolerance: Tolerance) -> list[Failure]:
    """Every way in which the outputs differ, the most specific and the plainest first."""
    skipped = random_outputs(case)
    found: list[Failure] = []
    for name in {**expected, **actual}:
        if owner(name, case.outputs) not in skipped:
            found += _compare(case, name, actual.get(name), expected.get(name), tolerance)
    stepped = stepped_tensors(case) if found else set()
    found = [
        replace(
            f,
            difference=f.difference
            and replace(f.difference, stepped=owner(f.difference.output, case.outputs) in stepped),
        )
        for f in found
    ]
    found.sort(key=lambda f: (f.kind is not Kind.NAN, f.wrong_values, -f.difference.severity if f.difference else 0))
    return found[:_MOST_REPORTED]


def in_types_of(actual: Outputs, expected: Outputs, store: Store) -> dict[str, Tensor]:
    """A converter may change an output from one float to another, or from one integer to another."""

    def like(tensor: Tensor, other: Tensor) -> Tensor:
        related = any({tensor.dtype, other.dtype} <= family for family in (FLOATS, _INTEGERS))
        return converted_to(tensor, other.dtype, store) if related else tensor

    return {name: like(tensor, expected.get(name, tensor)) for name, tensor in actual.items()}


def _compare(case: Case, name: str, got: Tensor | None, want: Tensor | None, tolerance: Tolerance) -> list[Failure]:
    def mismatch(code: Wrong, message: str, difference: Difference | None = None) -> Failure:
        return Failure(
            Kind.MISMATCH, Stage.RUN, code, message=f"'{name}' {message}", difference=difference or Difference(name)
        )

    if got is None or want is None:
        return [mismatch(Wrong.SHAPE, "is missing" if got is None else "is missing from the reference")]
    if got.dtype != want.dtype:
        return [mismatch(Wrong.DTYPE, f"is {type_name(got.dtype)}, expected {type_name(want.dtype)}")]
    if got.shape != want.shape:
        return [mismatch(Wrong.SHAPE, f"has shape {format_shape(got.shape)}, expected {format_shape(want.shape)}")]
    atol, rtol = tolerance.bounds(case, name, want)
    metric, score = tolerance.metric_for(want), 0.0
    if metric:
        score = metric.score(got.mapped(), want.mapped())
        if score >= metric.bar and got.finite:
            return []
        if worst_error(got, want, Difference(name, atol=atol, rtol=rtol)) <= 1:
            atol = rtol = 0.0  # The metric is the stricter.
    size, spoilt = math.prod(want.shape), 0
    wrong, error, severity, example = 0, 0.0, 0.0, ""
    nan_counts = not got.finite and _finite_inputs(case)
    for a, b in zip(got.pieces(), want.pieces(), strict=True):
        gap, allowed = errors(a, b, want.dtype, atol, rtol)
        if nan_counts:
            spoilt += int((bad := _spoilt(a, b)).sum())
            gap[bad] = 0
        over = np.flatnonzero(gap > allowed)
        if over.size:
            with np.errstate(all="ignore"):
                ratios = np.minimum(gap[over] / allowed[over], _HUGE)
            wrong, error = wrong + over.size, max(error, float(gap[over].max()))
            if ratios.max() > severity:
                worst = over[ratios.argmax()]
                severity, example = float(ratios.max()), f"{a[worst]!s} for {b[worst]!s}"
    found = []
    if spoilt:
        message = f"'{name}' has NaN or Inf in {spoilt:,} of {size:,} elements where the reference is finite"
        found.append(
            Failure(
                Kind.NAN,
                Stage.RUN,
                Wrong.FINITE_ON_REFERENCE,
                message=message,
                difference=Difference(name, fraction=spoilt / size, all_finite=want.finite),
            )
        )
    if wrong and (metric is None or (score < metric.bar and not spoilt)):
        difference = Difference(
            name, error, severity, wrong / size, atol=atol, rtol=rtol, rms=rms(got, want), scale=size_of(want)
        )
        how = f"is wrong in {wrong:,} of {size:,} elements, such as {example}"
        if metric:
            difference = replace(difference, metric=str(metric), score=score)
            how = f"has {metric.shown(score)}, which misses {metric}"
        found.append(mismatch(Wrong.VALUES, how, difference))
    return found


def worst_error(got: Tensor, want: Tensor, like: Difference) -> float:
    """In the unit of `like.severity`, or absolute where that allows no error."""
    if got.shape != want.shape:
        return _HUGE
    worst = 0.0
    for a, b in zip(got.pieces(), want.pieces(), strict=True):
        gap, allowed = errors(a, b, want.dtype, like.atol, like.rtol)
        with np.errstate(all="ignore"):
            worst = max(worst, float(np.minimum(gap / np.where(allowed > 0, allowed, 1), _HUGE).max()))
    return worst


def size_of(tensor: Tensor) -> float:
    return 0.0 if tensor.dtype == TensorProto.STRING else scale(tensor)


def rms(got: Tensor, want: Tensor) -> float:
    """The error's root mean square."""
    if got.shape != want.shape or want.dtype == TensorProto.STRING:
        return _HUGE
    gaps = (errors(a, b, want.dtype, 0, 0)[0] for a, b in zip(got.pieces(), want.pieces(), strict=True))
    total = sum(float(np.square(np.minimum(gap, 1e100)).sum()) for gap in gaps)
    return math.sqrt(total / math.prod(want.shape)) if total else 0.0


def count_spoilt(got: Tensor, want: Tensor) -> int:
    pairs = zip(got.pieces(), want.pieces(), strict=True) if got.shape == want.shape else ()
    return sum(int(_spoilt(a, b).sum()) for a, b in pairs)


def _spoilt(a: Array, b: Array) -> Array:
    return np.asarray(~np.isfinite(a.astype(np.float64)) & np.isfinite(b.astype(np.float64)))


def errors(a: Array, b: Array, dtype: int, atol: float, rtol: float) -> tuple[Array, Array]:
    """Each element's error, and how much of it is allowed."""
    if dtype == TensorProto.STRING:
        return (a != b).astype(np.float64), np.zeros(a.shape)
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    x, y = a.astype(wide), b.astype(wide)
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(x - y), nan=_HUGE, posinf=_HUGE)
        allowed = atol + rtol * np.nan_to_num(np.abs(y), nan=0.0, posinf=0.0)
    if dtype in FLOATS or wide is np.complex128:
        # Runtimes may differ in what they make of an overflow or an undefined result.
        gap[~np.isfinite(y) & ~np.isfinite(x)] = 0
        gap[np.isnan(y)] = 0
    else:
        gap = np.maximum(gap, a != b)  # float64 cannot tell large integers apart.
    return gap, allowed


def _finite_inputs(case: Case) -> bool:
    return all(feed.finite for feed in case.feeds.values())
