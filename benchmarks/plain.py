"""Runs on plain ONNX Runtime, which share no code with the reducer."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
onnxruntime = import_module("onnxruntime")

Arrays = dict[str, NDArray[Any]]


def load_feed(path: Path) -> Arrays:
    with np.load(path) as file:
        return dict(file)


def run(model: Path | onnx.ModelProto, feed: Arrays, *, optimised: bool = False) -> Arrays:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimised else levels.ORT_DISABLE_ALL
    source = model if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def really_rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give a copy in which every fp16 result is stored in fp16.

    The CPU provider computes a chain of fp16 nodes in fp32, and rounds only at its ends. It copies fp16 as it is, so
    copies break the chain. It takes two, since a lone fp16 node between fp32 ones is widened as well.
    """
    model = onnx.shape_inference.infer_shapes(model)
    halves = {x.name for x in model.graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in halves:
                node.output[index] = f"{name}/unrounded"
                nodes.append(onnx.helper.make_node("Identity", [f"{name}/unrounded"], [f"{name}/rounded"]))
                nodes.append(onnx.helper.make_node("Identity", [f"{name}/rounded"], [name]))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model
