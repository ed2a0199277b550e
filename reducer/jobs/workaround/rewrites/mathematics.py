"""Operators of the standard that have no function body there."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx import TensorProto

from reducer.graph.tensor import Array, numpy_type
from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require

_LARGEST_DET = 4  # Beyond it, expansion by minors loses too many digits.
_LONGEST_DFT = 2048  # The matrix grows with the square.


def _determinant(w: Writer) -> list[str]:
    (x,) = w.inputs(1)
    require(0 < (size := w.size(x, -1)) <= _LARGEST_DET)
    indices = [w.constant(at, TensorProto.INT64) for at in range(size)]
    rows = [w.op("Gather", x, at, axis=-2) for at in indices]
    cells = [[w.op("Gather", row, at, axis=-1) for at in indices] for row in rows]

    def minor(columns: list[int]) -> str:
        row = cells[size - len(columns)]
        if len(columns) == 1:
            return row[columns[0]]
        total, *terms = (w.op("Mul", row[at], minor([other for other in columns if other != at])) for at in columns)
        for number, term in enumerate(terms):
            total = w.op("Add" if number % 2 else "Sub", total, term)
        return total

    return [minor(list(range(size)))]


def _fourier(w: Writer) -> list[str]:
    """One product with a matrix from (sample, part) to (frequency, part)."""
    x, length, given_axis = w.inputs(3)
    inverse, onesided, rank, w.dtype = w.attribute("inverse"), w.attribute("onesided"), w.rank(x), w.type_of(x)
    axis = w.value(given_axis).item() if given_axis else w.attribute("axis", 1 if w.opset < 20 else -2)
    samples, parts = w.size(x, axis), w.size(x, -1)
    period = w.value(length).item() if length else samples
    require(0 < max(samples, period) <= _LONGEST_DFT and not (inverse and onesided))
    matrix: Array = (np.fft.ifft if inverse else np.fft.fft)(np.eye(samples), period)[
        :, : period // 2 + 1 if onesided else None
    ]
    matrix = np.stack([matrix, 1j * matrix][:parts], axis=1)
    matrix = np.stack([matrix.real, matrix.imag], axis=-1).reshape(samples * parts, -1)
    order, kept = [*(at for at in range(rank - 1) if at != axis % rank), axis % rank, rank - 1], [0] * (rank - 2)
    rows = w.op("Reshape", w.op("Transpose", x, perm=order), w.integers(*kept, samples * parts))
    spectrum = w.op("Reshape", w.op("MatMul", rows, w.constant(matrix)), w.integers(*kept, matrix.shape[1] // 2, 2))
    return [w.op("Transpose", spectrum, perm=np.argsort(order).tolist())]


def _bitwise_not(w: Writer) -> list[str]:
    (x,) = w.inputs(1)
    w.dtype = w.type_of(x)
    return [w.op("Sub", w.constant(~np.zeros((), numpy_type(w.dtype))), x)]


def _bitwise(w: Writer, logical: str) -> list[str]:
    """Each element is spread into its bits, along a new axis. The sign's bit has a negative weight."""
    dtype = w.type_of(w.node.input[0])
    require(dtype != TensorProto.UINT64)
    limits = np.iinfo(numpy_type(dtype))
    w.dtype = TensorProto.INT32 if limits.max < 2**31 else TensorProto.INT64
    powers = w.constant([1 << at for at in range(limits.max.bit_length())])
    signs, bits = [], []
    for x in (w.cast(name, w.dtype) for name in w.inputs(2)):
        signs.append(w.op("Less", x, 0))
        rest = w.op("Sub", x, w.op("Where", signs[-1], limits.min, 0))
        bits.append(w.op("Greater", w.op("Mod", w.op("Div", w.along("Unsqueeze", rest, [-1]), powers), 2), 0))
    # Some ReduceSum kernels add integers as floats, and CumSum's do not.
    sums = w.op("CumSum", w.op("Where", w.op(logical, *bits), powers, 0), w.constant(-1, TensorProto.INT64))
    total = w.op("Gather", sums, w.constant(limits.max.bit_length() - 1, TensorProto.INT64), axis=-1)
    return [w.cast(w.op("Add", total, w.op("Where", w.op(logical, *signs), limits.min, 0)), dtype)]


REWRITES: dict[tuple[str, str], Rewrite] = {
    ("", "Det"): _determinant,
    ("", "DFT"): _fourier,
    ("", "BitwiseNot"): _bitwise_not,
    **{("", f"Bitwise{logical}"): partial(_bitwise, logical=logical) for logical in ("And", "Or", "Xor")},
}
