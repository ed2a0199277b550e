"""Run a model on the user's own code. No bundle names that code, so the environment does."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from importlib import metadata
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

    task: Task = Task({})

for variable, value in task.quiet.items():
    os.environ.setdefault(variable, value)
for package in task.telemetry:
    sys.modules[package] = None  # type: ignore[assignment]
if task.is_module:
    import onnx

own: Any


def start(task: Task) -> None:
    """After the fork, since the code may open a GPU as it is imported."""
    global own
    if task.is_module:
        sys.path.append(os.environ.get("BACKEND_FOLDER", os.getcwd()))
        own = importlib.import_module(os.environ["BACKEND_MODULE"])
        if task.in_worker and not hasattr(own, "prepare"):
            raise RuntimeError(f"the module {own.__name__} lacks prepare(model, device), which ONNX's backends have")
    else:
        sys.path.append(os.path.dirname(os.path.abspath(os.environ["RUNTIME_FILE"])))
        own = runpy.run_path(os.environ["RUNTIME_FILE"], run_name="runtime_file")
        if task.in_worker and not callable(own.get("run")):
            raise RuntimeError("the file must define run(model_path: str, inputs: dict) -> dict")


def versions(task: Task) -> dict[str, str]:
    """The packages that the code itself imports."""
    values = [own, *vars(own).values()] if task.is_module else list(own.values())
    homes = [str(getattr(value, "__module__", None) or getattr(value, "__package__", "")) for value in values]
    releases = {name: release(name) for home in homes for name in [home.partition(".")[0]] if name}
    listed = [f"{name} {number}" for name, number in releases.items() if number and name not in ("numpy", "onnx")]
    return {"packages": ", ".join(listed)}


def release(package: str) -> str:
    """Empty for one that was installed from a folder or a repository, whose name may be confidential."""
    try:
        found = metadata.distribution(package)
        return "" if found.read_text("direct_url.json") else found.version
    except metadata.PackageNotFoundError:
        return ""


def check(task: Task) -> None:
    if task.stops_early:
        raise RuntimeError("its one function loads and runs a model, so there is no earlier stage to stop at")


def run(model: str, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("worker")
    if task.rare_inputs:
        inputs = {**inputs, **{name: from_plain(inputs[name], dtype) for name, dtype in task.rare_inputs.items()}}
    if task.is_module:
        proto = onnx.load(model)
        feeds = [inputs[value.name] for value in proto.graph.input if value.name in inputs]
        task.stage("build")
        prepared = own.prepare(proto, task.device)
        if task.in_order:
            for earlier in task.earlier_inputs():
                for name, dtype in task.rare_inputs.items():
                    earlier[name] = from_plain(earlier[name], dtype)
                outputs = prepared.run([earlier[value.name] for value in proto.graph.input if value.name in earlier])
                task.earlier_outputs({} if task.rare_types else by_name(outputs, proto))
        for _ in range(task.runs):
            task.stage("run")
            outputs = prepared.run(feeds)
        outputs = by_name(outputs, proto)
    else:
        for _ in range(task.runs):
            task.stage("run")
            outputs = own["run"](model, inputs)
        if task.in_worker and not isinstance(outputs, Mapping):
            raise RuntimeError(f"run must return a dict of arrays by name, and not a {type(outputs).__name__}")
    if lacking := [name for name in task.outputs if name not in outputs]:
        raise RuntimeError(f"the result lacks the output '{lacking[0]}'")
    task.stage("worker")
    return {name: to_plain(name, outputs[name], task) for name in task.outputs}


def by_name(outputs: Any, proto: Any) -> Any:
    if isinstance(outputs, Mapping):
        return outputs
    outputs = [outputs] if isinstance(outputs, np.ndarray) else outputs
    return dict(zip([value.name for value in proto.graph.output], outputs))


def from_plain(array: Any, dtype: str) -> Any:
    """The .npz files hold bf16 as float32, and narrower types as their bits."""
    wanted = getattr(importlib.import_module("ml_dtypes"), dtype)
    return array.astype(wanted) if dtype == "bfloat16" else array.view(wanted)


def to_plain(name: str, value: Any, task: Task) -> Any:
    if task.containers and name in task.containers:
        return value
    array = np.asarray(value)
    if task.rare_types and array.dtype.name in task.rare_types:
        task.declare(name, *task.rare_types[array.dtype.name])
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array.view(np.uint8)
    return array
