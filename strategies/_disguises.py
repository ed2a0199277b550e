"""Ways to compute a given tensor exactly, so that any operator can follow those that optimisers move and merge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from strategies._builder import Builder
from strategies._tensors import BOOL, Array, Rejected, Value


def disguised(g: Builder, array: Array, source: Callable[[Array], Value]) -> Value:
    """`source` makes an input or a constant."""
    op = g.choice(("Transpose", "Transpose", "Transpose", "Reshape", "Identity", "Concat", "Gather", "Cast", "Mul"))
    plain, dtype = array, helper.np_dtype_to_tensor_dtype(array.dtype)
    operands: list[Value] = []
    attributes: dict[str, Any] = {}
    if op not in g.rules.ops or (op, dtype) in g.rules.avoid or not array.size or not np.isfinite(array).all():
        return source(array)
    if op == "Transpose" and array.ndim > 1:
        last = array.ndim - 1
        attributes["perm"] = g.choice(([0, last, *range(1, last)], g.rng.sample(range(array.ndim), array.ndim)))
        plain = array.transpose(np.argsort(attributes["perm"]))
    elif op == "Reshape":
        plain, operands = array.reshape(-1), [g.constant(array.shape)]
    elif op == "Concat" and array.ndim and len(array) > 1:
        plain, operands, attributes = array[:1], [g.constant(array[1:], dtype)], {"axis": 0}
    elif op == "Gather" and array.ndim:
        plain, operands = array[::-1].copy(), [g.constant(range(len(array))[::-1])]
    elif op == "Cast":
        narrow = g.dtype()
        with np.errstate(all="ignore"):
            other = array.astype(helper.tensor_dtype_to_np_dtype(narrow))
            same = np.array_equal(other.astype(float), array.astype(float)) and abs(other.astype(float)).max() < 2**24
        plain, attributes = other if same else array, {"to": dtype}
    elif op == "Mul" and dtype != BOOL:
        operands = [g.constant(1, dtype)]
    elif op != "Identity":
        return source(array)
    operands.insert(0, source(plain))
    try:
        node, _ = g.infer(op, [True], operands, attributes)
    except Rejected:  # This version of the operator lacks the type.
        return source(array)
    result = Value.holding(node.output[0], array)
    g.append(node, [result], exact=True)
    return result
