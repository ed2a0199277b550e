"""Run a model on OpenVINO."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

# Importing OpenVINO sends a usage event, unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino as ov

from ...sandbox.worker.known_good import MODEL

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

core: Any
accepted: list[Any] = []


def start(task: Task) -> None:
    global core
    core = ov.Core()
    if task.extensions:
        for library in filter(None, os.environ.get("EXTENSIONS", "").split(os.pathsep)):
            core.add_extension(library)


def versions(task: Task) -> dict[str, str]:
    build = ov.get_version()
    found = {"openvino": build.partition("-")[0], "build": build}
    found["processor"] = core.get_property("CPU", "FULL_DEVICE_NAME").strip()
    found["default precision"] = core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    found["capabilities"] = " ".join(core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"))
    return found


def check(task: Task) -> None:
    """A device or a property that OpenVINO lacks is no failure of the model."""
    if [task.device, task.config] in accepted:
        return
    try:
        core.compile_model(core.read_model(MODEL), task.device, task.config)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1]
        raise RuntimeError(f"{reason} (the devices here: {', '.join(core.available_devices)})") from None
    accepted.append([task.device, task.config])


def run(model: str, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("parse")
    network = read_with_weights_in(task.weights_folder, model) if task.weights_folder else core.read_model(model)
    task.stage("build")
    if task.static:
        network.reshape(
            {at: ov.PartialShape(list(inputs[name].shape)) for at, name in fed(network, inputs, task).items()}
        )
    if task.on_cpu:
        for op in network.get_ordered_ops():
            is_chosen = any(port.names.intersection(task.on_cpu) for port in op.outputs())
            op.get_rt_info()["affinity"] = "CPU" if is_chosen else task.device
        compiled = core.compile_model(network, "HETERO:" + task.device + ",CPU", task.config)
    else:
        compiled = core.compile_model(network, task.device, task.config)
    request = compiled.create_infer_request()
    if task.containers and not all(isinstance(value, np.ndarray) for value in inputs.values()):
        task.stage("run")  # Unless only a build was asked for.
        task.stage("worker")
        raise RuntimeError("OpenVINO can be fed only tensors; --until build stops before that")
    if task.in_order:
        for earlier in task.earlier_inputs():
            results = request.infer(feeds_for(compiled, earlier, task))
            task.earlier_outputs(dict(zip(task.outputs or map(str, range(len(results))), results.to_tuple())))
    feeds = feeds_for(compiled, inputs, task)
    for _ in range(task.runs):
        task.stage("run")
        results = request.infer(feeds)
    task.finished()
    # Outputs are taken by position, because OpenVINO merges the names of equal tensors.
    names = task.outputs or [port.any_name for port in compiled.outputs]
    outputs = {name: results[at] for at, name in enumerate(names)}
    if task.rare_outputs:
        for name, tensor in zip(names, request.output_tensors):
            kind = tensor.element_type
            if kind.get_type_name() in task.rare_types:
                task.declare(name, task.rare_types[kind.get_type_name()], min(kind.bitwidth, 8))
                outputs[name] = to_array(tensor)
    return outputs


def read_with_weights_in(folder: str, model: str) -> Any:
    """It follows no link out of a model's folder, but takes the current folder for that of a model in memory."""
    with open(model, "rb") as file:
        content, here = file.read(), os.getcwd()
    os.chdir(folder)
    try:
        # It knows ONNX by three different fields at the start, where a candidate may list its opsets.
        return core.read_model(b"\x12\x00\x1a\x00" + content)
    finally:
        os.chdir(here)


def feeds_for(compiled: Any, inputs: dict[str, Any], task: Task) -> dict[int, Any]:
    names = fed(compiled, inputs, task)
    feeds = {at: inputs[name] for at, name in names.items()}
    if task.strings:
        feeds = {at: value.astype(str) if value.dtype == object else value for at, value in feeds.items()}
    if task.rare_inputs:
        for at, name in names.items():
            if name in task.rare_inputs:
                feeds[at] = to_tensor(inputs[name], compiled.input(at).element_type)
    return feeds


def fed(network: Any, inputs: dict[str, Any], task: Task) -> dict[int, str]:
    """Name the input of each port. OpenVINO renames an input that is also an output, so those go by order."""
    named = {at: name for at, port in enumerate(network.inputs) for name in port.names if name in inputs}
    nameless = [at for at in range(len(network.inputs)) if at not in named]
    return {**named, **dict(zip(nameless, [name for name in task.inputs if name not in named.values()]))}


def to_tensor(array: Any, kind: Any) -> Any:
    """numpy has no bf16 or float8. The .npz files hold bf16 as float32, and narrower types as their bits."""
    tensor = ov.Tensor(kind, ov.Shape(array.shape))
    if kind == ov.Type.bf16:
        data = (array.ravel().view(np.uint32) >> 16).astype(np.uint16)
    else:
        bits = np.unpackbits(array.reshape(-1, 1), axis=1, count=kind.bitwidth, bitorder="little")
        data = np.packbits(bits, bitorder="little")
    tensor.data.reshape(-1).view(np.uint8)[:] = data.view(np.uint8)
    return tensor


def to_array(tensor: Any) -> Any:
    data, width = tensor.data.reshape(-1).view(np.uint8), tensor.element_type.bitwidth
    if tensor.element_type == ov.Type.bf16:
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
    bits = np.unpackbits(data, count=tensor.size * width, bitorder="little")
    return np.packbits(bits.reshape(-1, width), axis=1, bitorder="little").reshape(tensor.shape)
