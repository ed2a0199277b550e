"""A runtime in which one kernel is off by a factor. A copy with other constants is a file for `--runtime`."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

import onnx

OPERATOR, FACTOR = "", 1.0


def skew(model: onnx.ModelProto, operator: str, factor: float) -> None:
    """Multiply each result of an operator. LeakyRelu does so for each sign in turn, and needs no typed constant."""
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == operator:
            names = [*(f"{node.output[0]}/skew{step}" for step in range(4)), node.output[0]]
            node.output[0] = names[0]
            for step in (0, 2):
                nodes.append(onnx.helper.make_node("LeakyRelu", [names[step]], [names[step + 1]], alpha=factor))
                nodes.append(onnx.helper.make_node("Neg", [names[step + 1]], [names[step + 2]]))
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def run(model_path: str, inputs: dict[str, Any]) -> dict[str, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = import_module("onnxruntime")
    model, options = onnx.load(model_path), onnxruntime.SessionOptions()
    skew(model, OPERATOR, FACTOR)
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
