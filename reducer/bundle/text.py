"""A graph as text that a person can read at a glance."""

from __future__ import annotations

import onnx.printer
from onnx import ModelProto

from reducer.graph.case import Case
from reducer.graph.tensor import byte_length
from reducer.graph.weights import model_tensors

_SHOWN_BYTES = 128


def graph_text(case: Case, most_lines: int = 80) -> str:
    """ONNX text syntax, without annotations and without the values of large weights."""
    model = ModelProto.FromString(case.replace(annotations={}).wire)
    for tensor in model_tensors(model):
        if tensor.external_data or (byte_length(tensor.data_type, tensor.dims) or 0) > _SHOWN_BYTES:
            name, dtype, dims = tensor.name, tensor.data_type, list(tensor.dims)
            tensor.Clear()
            tensor.name, tensor.data_type, tensor.data_location = name, dtype, tensor.EXTERNAL
            tensor.dims.extend(dims)
    try:
        text = onnx.printer.to_text(model.graph)
    except (ValueError, RuntimeError):
        text = "\n".join(f"{', '.join(node.outputs)} = {node.op} ({', '.join(node.reads)})" for node in case.nodes)
    lines = [line.rstrip() for line in text.strip().splitlines()]
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [f"... and {len(lines) - most_lines + 1:,} more lines"]
    return "\n".join(lines)
