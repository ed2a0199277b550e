"""The errors of one output, in a unit in which the truth's size is 1."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from onnx import TensorProto

from reducer.edits.pair.sides import converted_to
from reducer.graph.arithmetic import LEVELS
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS, Array, Tensor
from reducer.judge.thresholds import MASK

HUGE = 1e15  # Stands for an infinite error. Its square is finite in float32.
_COMPLEX = (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
_INTEGERS = frozenset({TensorProto.INT32, TensorProto.INT64})
_MOST_ELEMENTS = 1 << 25


def is_measure(dtype: int) -> bool:
    """Narrow integers may be pixels or sound. Wider ones are labels and counts, which are right or wrong."""
    return dtype in FLOATS or dtype in LEVELS or dtype in _COMPLEX


def numbers(array: Array) -> Array:
    return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def are_equal(first: Tensor, second: Tensor) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    pairs = zip(first.pieces(), second.pieces(), strict=True)
    return all(a.tobytes() == b.tobytes() if a.dtype != object else np.array_equal(a, b) for a, b in pairs)


def same_outputs(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(are_equal(first[name], second[name]) for name in first)


def in_types_of(values: Mapping[str, Tensor], others: Mapping[str, Tensor], store: Store) -> dict[str, Tensor]:
    """Each float and each wide integer takes the type of its counterpart, if that is of the same family."""

    def like(tensor: Tensor, other: Tensor) -> Tensor:
        related = any({tensor.dtype, other.dtype} <= family for family in (FLOATS, _INTEGERS))
        return converted_to(tensor, other.dtype, store) if related else tensor

    return {name: like(tensor, others.get(name, tensor)) for name, tensor in values.items()}


def count_non_finite(got: Tensor, want: Tensor) -> int:
    """The elements that are NaN or Inf where the truth is finite."""
    if got.finite or got.shape != want.shape:
        return 0
    pairs = zip(got.pieces(), want.pieces(), strict=True)
    return sum(int((~np.isfinite(numbers(a)) & np.isfinite(numbers(b))).sum()) for a, b in pairs)


def gaps(got: Array, want: Array, dtype: int) -> Array:
    """Each element's absolute error. Runtimes may differ in what they make of an overflow or an undefined result."""
    if dtype == TensorProto.STRING:
        return np.asarray(got != want, np.float64)
    x, y = numbers(got), numbers(want)
    with np.errstate(all="ignore"):
        gap = np.array(np.abs(x - y))
    if dtype in FLOATS or dtype in _COMPLEX:
        if not np.isfinite(gap).all():
            gap = np.where(
                np.isnan(y) | (~np.isfinite(y) & ~np.isfinite(x)), 0, np.nan_to_num(gap, nan=1e300, posinf=1e300)
            )
        return gap
    return np.asarray(np.maximum(gap, got != want))  # float64 cannot tell large integers apart.


class Truth:
    """An output that others are measured against.

    Of one that is too large to hold several times, only the block in which `worst` is furthest off is measured.
    """

    def __init__(self, tensor: Tensor, worst: Tensor | None = None) -> None:
        self.tensor = tensor
        self.block: tuple[slice, ...] = ()
        if worst and math.prod(shape := tensor.shape) > _MOST_ELEMENTS:
            axis = int(np.argmax(shape))
            step = max(shape[axis] * _MOST_ELEMENTS // math.prod(shape), 1)
            blocks = ((*[slice(None)] * axis, slice(at, at + step)) for at in range(0, shape[axis], step))
            self.block = max(blocks, key=lambda b: gaps(worst.mapped()[b], tensor.mapped()[b], tensor.dtype).max())
        self.array = self.of(tensor)

    def of(self, tensor: Tensor) -> Array:
        return np.asarray(tensor.mapped()[self.block] if self.block else tensor.mapped())

    @cached_property
    def magnitudes(self) -> Array:
        if self.tensor.dtype == TensorProto.STRING:
            return np.ones(self.array.shape)
        return np.asarray(np.minimum(np.nan_to_num(np.abs(numbers(self.array)), nan=0, posinf=0), 1e150))

    @cached_property
    def size(self) -> float:
        """The root mean square of the finite elements, without those of a mask."""
        sizes = self.magnitudes[~self._masks]
        return math.sqrt(np.mean(np.square(sizes))) if sizes.size else 0.0

    @cached_property
    def values(self) -> Array:
        """The magnitudes in this unit. Every label counts as 1."""
        if not is_measure(self.tensor.dtype):
            return np.ones(self.array.shape, np.float32)
        return np.asarray(self.magnitudes / self._unit, np.float32)

    def errors(self, got: Tensor, want: Tensor | None = None) -> Array:
        """Against the truth, or against `want` in the truth's unit. A label's error is 1 or 0."""
        gap = gaps(self.of(got), self.of(want) if want else self.array, self.tensor.dtype)
        return self.scaled(gap) if is_measure(self.tensor.dtype) else np.asarray(gap > 0, np.float32)

    def errors_beside_masks(self, got: Tensor) -> Array:
        """A mask's element does its job however it is rounded, even to infinity."""
        return np.where(self._masks & (np.abs(numbers(self.of(got))) >= MASK), np.float32(0), self.errors(got))

    def scaled(self, gap: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.minimum(gap / self._unit, HUGE), np.float32)

    @cached_property
    def _masks(self) -> Array:
        large = self.magnitudes >= MASK
        ordinary = self.magnitudes.max(where=~large, initial=0) if large.any() else 0
        return np.asarray(self.magnitudes > MASK * ordinary if ordinary else np.zeros_like(large))

    @cached_property
    def _unit(self) -> Array | float:
        """A mask's element is its own unit."""
        size = self.size or 1.0
        return np.where(self._masks, self.magnitudes, size) if self._masks.any() else size


def rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values), dtype=np.float64)) if values.size else 0.0


def peak(tensor: Tensor) -> float:
    return max((float(np.abs(numbers(piece)).max(initial=0)) for piece in tensor.pieces()), default=0.0)
