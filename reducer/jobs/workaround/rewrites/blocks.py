"""Weights that are packed in a few bits each, with a scale for each block. They are unpacked here, once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import TensorProto

from reducer.graph.tensor import Array
from reducer.jobs.workaround.rewrites.writer import MICROSOFT, Rewrite, Writer, require

_FIRST_OPSET_WITH_BLOCKS = 21
_SIGNED = {4: TensorProto.INT4, 8: TensorProto.INT8}


def _unpacked(packed: Array, bits: int) -> Array:
    """In fp32. A uint8 holds several numbers along the last axis, with the first in its low bits."""
    if packed.dtype == np.uint8:
        numbers = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        packed = numbers.reshape(*packed.shape[:-1], -1)
    return packed.astype(np.float32)


def _matmul_n_bits(w: Writer, packed: bool) -> list[str]:
    """`packed` weights keep their size, behind the standard's DequantizeLinear. The others become floats."""
    a, b, scales, zeros, groups, bias = w.inputs(6)
    bits, rows, columns, block = w.attribute("bits", 4), w.attribute("N"), w.attribute("K"), w.attribute("block_size")
    require(bits in (2, 4, 8) and rows and columns and block and not groups and not w.attribute("weight_prepacked"))
    require(not packed or (bits in _SIGNED and w.opset >= _FIRST_OPSET_WITH_BLOCKS))
    blocks, middle, w.dtype = -(-columns // block), 2 ** (bits - 1), w.type_of(scales)

    def unpacked(name: str, count: int) -> Array:
        """With a column for each output."""
        return _unpacked(w.value(name).reshape(rows, -1), bits)[:, :count].T

    steps, scale = unpacked(b, columns) - middle, unpacked(scales, blocks)
    zero = unpacked(zeros, blocks) - middle if zeros else np.zeros_like(scale)
    if packed:
        require(not zeros or w.type_of(zeros) == TensorProto.UINT8)
        given = [w.constant(steps, _SIGNED[bits]), w.constant(scale)]
        given += [w.constant(zero, _SIGNED[bits])] if zero.any() else []
        weights = w.op("DequantizeLinear", *given, axis=0, block_size=block)
    else:
        owners = np.arange(columns) // block
        weights = w.constant((steps - zero[owners]) * scale[owners])
    y = w.op("MatMul", a, weights)
    return [w.op("Add", y, bias) if bias else y]


def _gather_from_blocks(w: Writer) -> list[str]:
    data, indices, scales, zeros = w.inputs(4)
    bits, axis, w.dtype = w.attribute("bits", 4), w.attribute("quantize_axis", 1), w.type_of(scales)
    table = _unpacked(w.value(data), bits)
    blocks = np.arange(table.shape[axis]) // (w.attribute("block_size", 128) or table.shape[axis])
    if zeros:
        table -= _unpacked(w.value(zeros), bits).take(blocks, axis)
    elif w.type_of(data) == TensorProto.UINT8:
        table -= 2 ** (bits - 1)
    table *= w.value(scales).astype(np.float32).take(blocks, axis)
    return [w.op("Gather", w.constant(table), indices, axis=w.attribute("gather_axis", 0))]


ALTERNATIVES: dict[tuple[str, str], Sequence[Rewrite]] = {
    (MICROSOFT, "MatMulNBits"): [partial(_matmul_n_bits, packed=True), partial(_matmul_n_bits, packed=False)],
    (MICROSOFT, "GatherBlockQuantized"): [_gather_from_blocks],
}
