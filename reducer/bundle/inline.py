"""Python statements that hold a small repro's models and arrays, so that it needs no attachment."""

from __future__ import annotations

import base64
import contextlib
import textwrap
from collections.abc import Mapping

import numpy as np
import onnx.parser
import onnx.printer
from onnx import ModelProto, numpy_helper

from reducer.bundle.earlier import earlier_arrays
from reducer.graph.case import Case
from reducer.graph.save import plain, self_contained
from reducer.graph.tensor import Array, Tensor
from reducer.graph.weights import model_tensors

_MOST_MODEL_BYTES = 6000
_MOST_ARRAY_BYTES = 1 << 20
_MOST_CHARACTERS = 12_000


def rebuilding(case: Case, expected: Mapping[str, Tensor]) -> str | None:
    """They write the models into HERE, and define `inputs`, `recorded` and `earlier_runs`. None if that is long."""
    if (
        case.model_bytes + (case.original.model_bytes if case.original else 0) > _MOST_MODEL_BYTES
        or case.feed_bytes + sum(t.nbytes for t in expected.values()) > _MOST_ARRAY_BYTES
    ):
        return None
    sides = {"model.onnx": case, "original.onnx": None if expected else case.original}
    lines = [_model(self_contained(side), file) for file, side in sides.items() if side]
    arrays = {"inputs": case.feeds, "recorded": expected, "earlier_runs": earlier_arrays(case) if case.earlier else {}}
    for variable, tensors in arrays.items():
        items = "".join(f"    {name!r}: {_array(plain(t.array(), t.dtype))},\n" for name, t in tensors.items())
        lines += [f"{variable} = {{\n{items}}}"] if tensors or variable == "inputs" else []
    text = "\n".join(lines)
    return text if len(text) <= _MOST_CHARACTERS else None


def _model(model: ModelProto, file: str) -> str:
    if text := _exact_text(model):
        return f'onnx.save(onnx.parser.parse_model("""\n{text}\n"""), str(HERE / "{file}"))'
    encoded = "\n".join(textwrap.wrap(base64.b64encode(model.SerializeToString()).decode(), 100))
    return f'(HERE / "{file}").write_bytes(base64.b64decode("""\n{encoded}\n"""))'


def _exact_text(model: ModelProto) -> str | None:
    """None where ONNX text loses something, as it may of a malformed model, or where Python would misread it."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RuntimeError, onnx.parser.ParseError):
        lines = [line.rstrip() for line in onnx.printer.to_text(model).strip().splitlines()]
        end = lines.index(">")
        text = "\n".join([f"<{' '.join(line.strip() for line in lines[1:end])}>", *lines[end + 1 :]])
        is_plain = text.isascii() and text.replace("\n", "").isprintable() and "\\" not in text and '"""' not in text
        if is_plain and _canonical(onnx.parser.parse_model(text)) == _canonical(model):
            return text
    return None


def _canonical(model: ModelProto) -> str:
    """The same for two models that differ only in how they store tensors, and in fields that are set but empty."""
    copy = ModelProto.FromString(model.SerializeToString())
    for tensor in model_tensors(copy):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return "\n".join(line for line in str(copy).splitlines() if not line.endswith(': ""') or "put:" in line)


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
