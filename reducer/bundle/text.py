"""A graph as text that a person can read at a glance."""

from __future__ import annotations

import contextlib
import re

import onnx.printer
from onnx import TensorProto

from reducer.graph.case import Case
from reducer.graph.tensor import Tensor, byte_length
from reducer.graph.weights import model_tensors

_SHOWN_BYTES = 128
_PRINTED_AS_BITS = {number for name, number in TensorProto.DataType.items() if re.match(r"B?FLOAT(16|8)", name)}
_MARK = -2_071_828_182  # No such bits exist.


def graph_text(case: Case, most_lines: int = 80) -> str:
    """ONNX text syntax to be read, not parsed: large weights lack their values, and 16-bit floats are numbers."""
    model = case.model()
    numbers: list[str] = []
    for tensor in model_tensors(model):
        if tensor.external_data or (byte_length(tensor.data_type, tensor.dims) or 0) > _SHOWN_BYTES:
            name, dtype, dims = tensor.name, tensor.data_type, list(tensor.dims)
            tensor.Clear()
            tensor.name, tensor.data_type, tensor.data_location = name, dtype, tensor.EXTERNAL
            tensor.dims.extend(dims)
        elif tensor.data_type in _PRINTED_AS_BITS:
            with contextlib.suppress(ValueError, TypeError):  # A malformed tensor may be the bug.
                numbers.append(",".join(f"{value:.5g}" for value in Tensor(tensor).array().astype(float).flat))
                tensor.ClearField("raw_data")
                tensor.int32_data[:] = [_MARK + len(numbers) - 1]
    try:
        text = onnx.printer.to_text(model.graph)
        for position, values in enumerate(numbers):
            text = text.replace(f"{{{_MARK + position}}}", f"{{{values}}}")
    except (ValueError, RuntimeError):
        text = "\n".join(f"{', '.join(node.outputs)} = {node.op} ({', '.join(node.reads)})" for node in case.nodes)
    lines = [line.rstrip() for line in text.strip().splitlines()]
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [f"... and {len(lines) - most_lines + 1:,} more lines"]
    return "\n".join(lines)
