"""Operators that make a tensor from a description."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import numpy_helper

from strategies._draft import Draft, recipe
from strategies._edges import ANY, REALS, STRING, WHOLE
from strategies._tensors import F32, I64, Value

_SPELLINGS: dict[int, str] = {F32: "value_float", I64: "value_int", STRING: "value_string"}


@recipe("Constant")
def _constant(n: Draft) -> None:
    data = n.array(n.shape((0, 0, 1, 1, 2, 3), empty=True), ANY)
    name = _SPELLINGS.get(n.dtype, "") + "s" * data.ndim
    short = n.has(name) and data.size and not n.sometimes("tensor", 4)
    attributes: dict[str, Any] = {name: data} if short else {"value": numpy_helper.from_array(data)}
    n.emit(peak=Value.holding("", data).peak, dims=[data.shape], **attributes)


@recipe("ConstantOfShape", lead="T2")
def _fill(n: Draft) -> None:
    shape, fill = n.shape(empty=True), n.array((1,), ANY)
    value = numpy_helper.from_array(fill) if n.dtype != F32 or n.wants("value") else None
    n.emit(shape, value=value, peak=Value.holding("", fill).peak, dims=[shape])


@recipe("EyeLike", k=(0, 1, -1, 2, -3, 9))
def _eye(n: Draft) -> None:
    n.emit(n.tensor((2,), empty=True), dtype=n.type_of("T2") if n.wants("dtype") else None, peak=1)


@recipe("Range", stash_type=(1,))
def _range(n: Draft) -> None:
    """Each element is exact, so that their number is not a matter of rounding."""
    unit = 0.25 if n.dtype in REALS else 1
    step, count = n.choose("step", (1, 2, 3, -1, -3)) * unit, n.choose("count", (0, 1, 2, 5, 17))
    start = n.array((), (n.least + 64, n.most - 64)).item() if n.dtype in WHOLE else n.g.rng.randint(-8, 8) * unit
    short = n.g.choice(range(round(abs(step) / unit))) * unit  # The limit need not be a multiple of the step away.
    limit = start + (step * count - (short if step > 0 else -short) if count or n.g.chance(0.5) else -step)
    n.emit(np.array(start), np.array(limit), step, peak=abs(start) + 64, dims=[(count,)])
