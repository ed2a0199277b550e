"""Run a model on ONNX Runtime."""

from __future__ import annotations

import contextlib
import ctypes
import os
from importlib import metadata
from typing import TYPE_CHECKING, Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import numpy as np
import onnxruntime as ort

from ..cuda.device import describe_gpu

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

    task: Task = Task({})

if task.in_worker and task.provider and task.provider not in ort.get_available_providers():
    raise ImportError(f"the installed onnxruntime {ort.__version__} has no {task.provider}")
if task.cuda and hasattr(ort, "preload_dlls"):
    ort.preload_dlls()
if task.tensorrt:
    with contextlib.suppress(ImportError):
        import tensorrt  # noqa: F401  # The provider finds the pip package's libraries only once it is imported.
if task.webgpu:
    import onnxruntime_ep_webgpu

devices: list[Any]


def start(task: Task) -> None:
    if task.in_worker:
        ort.disable_telemetry_events()
        os.chdir(os.path.abspath(os.sep))  # Older releases look here for the weights of a model given as bytes.
    if not task.provider:
        global devices
        if task.in_worker and not hasattr(ort, "register_execution_provider_library"):
            raise RuntimeError(f"onnxruntime {ort.__version__} is too old for plugin providers")
        built_in = {device.ep_name for device in ort.get_ep_devices()}
        library = onnxruntime_ep_webgpu.get_library_path() if task.webgpu else os.environ["PROVIDER_LIBRARY"]
        ort.register_execution_provider_library("plugin", library)
        devices = [device for device in ort.get_ep_devices() if device.ep_name not in built_in][:1]
        if not devices:
            raise RuntimeError("the provider finds no device that it supports")


def versions(task: Task) -> dict[str, str]:
    provider = task.provider or devices[0].ep_name
    found = {"onnxruntime": ort.__version__, "provider": provider, "installation": installation()}
    return found if task.provider == "CPUExecutionProvider" else {**found, **describe_gpu()}


def installation() -> str:
    for name in ("onnxruntime", "onnxruntime-gpu"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            local = metadata.distribution(name).read_text("direct_url.json")
            return "from a wheel file or from source" if local else "released package"
    return "unknown"


def run(model: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("build")
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, task.level)
    if task.in_worker:
        options.log_severity_level = task.severity
    if task.weights_folder:
        with open(model, "rb") as file:
            model = file.read()
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", task.weights_folder)
    for key, value in task.config.items():
        options.add_session_config_entry(key, value)
    if task.custom_ops:
        for library in filter(None, os.environ.get("CUSTOM_OPS", "").split(os.pathsep)):
            options.register_custom_ops_library(library)
    providers: Any
    if task.provider:
        providers = [(task.provider, task.provider_options)]
    else:
        providers = None
        options.add_provider_for_devices(devices, task.provider_options)
    if task.tensorrt:
        providers.append("CUDAExecutionProvider")
    if task.plugins:
        providers[0][1]["trt_extra_plugin_lib_paths"] = os.environ.get("PLUGINS", "").replace(os.pathsep, ";")
    session = ort.InferenceSession(model, options, providers, enable_fallback=False, disabled_optimizers=task.disabled)
    if task.provider != "CPUExecutionProvider":
        # Asked for a GPU, it may still choose the CPU, or retry there and swallow the error.
        session.disable_fallback()
        if session.get_providers()[0] != (task.provider or devices[0].ep_name):
            raise RuntimeError(f"the provider is not available: onnxruntime chose {session.get_providers()[0]}")
        task.left_to_cpu(nodes_on_cpu(session))
    names = [output.name for output in session.get_outputs()]
    if task.rare_inputs or (task.rare_outputs and any(map(is_rare, session.get_outputs()))):
        return run_with_rare_types(session, inputs, task)
    for _ in range(task.runs):
        task.stage("run")
        outputs = session.run(names, inputs)
    return dict(zip(names, outputs))


def nodes_on_cpu(session: Any) -> list[str]:
    """Where the release can tell."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return []
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == "CPUExecutionProvider"]
    return [f"{node.op_type} {node.name}".strip() for part in parts for node in part.get_nodes()]


def is_rare(output: Any) -> bool:
    rare = ("bfloat16", "float8", "float6", "float4", "int4", "uint4", "int2", "uint2")
    return bool(output.type.lower().startswith(tuple(f"tensor({name}" for name in rare)))


def run_with_rare_types(session: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    """numpy has no bf16 or float8. The .npz files hold bf16 as float32, and narrower types as their bits."""
    task.stage("worker")
    feeds, outputs = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in inputs.items()}, {}
    for name, dtype in task.rare_inputs.items():
        data = np.ravel(inputs[name])
        if dtype == 16:
            data = (data.view(np.uint32) >> 16).astype(np.uint16)
        if task.bits and dtype in dict(task.bits):
            data = np.unpackbits(data[:, None], axis=1, count=dict(task.bits)[dtype], bitorder="little")
            data = np.packbits(data, bitorder="little")
        feeds[name] = ort.OrtValue.ortvalue_from_shape_and_type(list(inputs[name].shape), dtype)
        ctypes.memmove(feeds[name].data_ptr(), data.ctypes.data, data.nbytes)
    for _ in range(task.runs):
        task.stage("run")
        results = session.run_with_ort_values(None, feeds)
    task.stage("worker")
    for output, value in zip(session.get_outputs(), results):
        if value.is_tensor() and value.element_type() < 16:
            outputs[output.name] = value.numpy()
        elif value.is_tensor():
            task.declare(output.name, value.element_type(), dict(task.bits).get(value.element_type(), 8))
            data = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
            if value.element_type() == 16:
                data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
            if task.bits and value.element_type() in dict(task.bits):
                width = dict(task.bits)[value.element_type()]
                data = np.unpackbits(data, count=int(np.prod(value.shape())) * width, bitorder="little")
                data = np.packbits(data.reshape(-1, width), axis=1, bitorder="little")
            outputs[output.name] = data.reshape(value.shape())
    return outputs
