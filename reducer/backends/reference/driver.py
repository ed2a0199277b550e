"""Run a model on onnx's evaluator."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx.reference

from ...graph.weights import inline_weights

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task


def start(task: Task) -> None:
    warnings.simplefilter("ignore")


def versions(task: Task) -> dict[str, str]:
    return {"onnx": onnx.__version__}


def run(model: str, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("worker")
    if task.weights_folder:
        proto = onnx.load(model, load_external_data=False)
        inline_weights(proto, task.weights_folder)
    else:
        proto = onnx.load(model)
    for name, dtype in task.rare_inputs.items():
        inputs[name] = from_plain(inputs[name], dtype)
    task.stage("build")
    session: Any = onnx.reference.ReferenceEvaluator(proto)
    if task.in_order:
        for earlier in task.earlier_inputs():
            for name, dtype in task.rare_inputs.items():
                earlier[name] = from_plain(earlier[name], dtype)
            outputs = dict(zip(session.output_names, session.run(None, earlier)))
            task.earlier_outputs({} if task.rare_outputs else outputs)
    for _ in range(task.runs):
        task.stage("run")
        outputs = dict(zip(session.output_names, session.run(None, inputs)))
    task.stage("worker")
    if task.rare_outputs:
        for name, value in outputs.items():
            if isinstance(value, (np.ndarray, np.generic)) and value.dtype.type.__module__ != "numpy":
                task.declare(
                    name, (rare := onnx.helper.np_dtype_to_tensor_dtype(value.dtype)), dict(task.bits).get(rare, 8)
                )
                outputs[name] = value.astype(np.float32) if value.dtype.name == "bfloat16" else value.view(np.uint8)
    return outputs


def from_plain(array: Any, dtype: int) -> Any:
    """numpy has no bf16 or float8. inputs.npz holds bf16 as float32, and narrower types as their bits."""
    wanted = onnx.helper.tensor_dtype_to_np_dtype(dtype)
    return array.view(wanted) if array.dtype == np.uint8 else array.astype(wanted)
