"""Python statements that rebuild a small repro's files, so that it needs no attachment."""

from __future__ import annotations

import base64
import textwrap
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto

from reducer.bundle.earlier import earlier_arrays
from reducer.graph.case import Case
from reducer.graph.save import plain, self_contained
from reducer.graph.tensor import Array, Tensor

_MOST_MODEL_BYTES = 6000
_MOST_ARRAY_BYTES = 1 << 20
_MOST_CHARACTERS = 12_000


def rebuilding(case: Case, expected: Mapping[str, Tensor]) -> str | None:
    """None if the repro is too large for that."""
    if (
        case.model_bytes + (case.original.model_bytes if case.original else 0) > _MOST_MODEL_BYTES
        or case.feed_bytes + sum(t.nbytes for t in expected.values()) > _MOST_ARRAY_BYTES
    ):
        return None
    sides = {"model.onnx": case, "original.onnx": None if expected else case.original}
    lines = [_model(self_contained(side), file) for file, side in sides.items() if side]
    files = {"inputs.npz": case.feeds, **({"expected.npz": expected} if expected else {})}
    for file, tensors in {**files, **({"earlier.npz": earlier_arrays(case)} if case.earlier else {})}.items():
        items = "".join(f"    {name!r}: {_array(plain(t.array(), t.dtype))},\n" for name, t in tensors.items())
        lines.append(f'save(HERE / "{file}", {{\n{items}}})')
    text = "\n".join(lines)
    return text if len(text) <= _MOST_CHARACTERS else None


def _model(model: ModelProto, file: str) -> str:
    """As bytes: an older onnx cannot parse the text that a newer one prints."""
    encoded = "\n".join(textwrap.wrap(base64.b64encode(model.SerializeToString()).decode(), 100))
    return f'(HERE / "{file}").write_bytes(base64.b64decode("""\n{encoded}\n"""))'


def _array(array: Array) -> str:
    def literal(value: np.generic) -> str:
        if array.dtype.kind not in "fc":
            return repr(value.item())
        return str(value) if np.isfinite(value) else f"{'complex' if array.dtype.kind == 'c' else 'float'}('{value}')"

    flat, dtype = array.ravel(), "str" if array.dtype.kind == "U" else f"np.{array.dtype.name.replace('bool', 'bool_')}"
    if flat.size and array.dtype.kind != "U" and (flat == flat[0]).all():
        return f"np.full({array.shape}, {literal(flat[0])}, {dtype})"
    reshape = "" if array.ndim == 1 else f".reshape({array.shape})"
    return f"np.array([{', '.join(map(literal, flat[: _MOST_CHARACTERS // 2]))}], {dtype}){reshape}"
