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

from ..cuda_support.device import describe_gpu

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

    task: Task = Task({})

if task.in_worker and task.provider and task.provider not in ort.get_available_providers():
    raise ImportError(f"the installed onnxruntime {ort.__version__} has no {task.provider}")
if task.cuda and hasattr(ort, "preload_dlls"):
    ort.preload_dlls()
if task.tensorrt:
    with contextlib.suppress(ImportError):
        import tensorrt  # The provider finds the pip package's libraries only once it is imported.
if task.webgpu:
    import onnxruntime_ep_webgpu
if task.qnn:
    import onnxruntime_qnn

devices: list[Any]
idle_builder: Any


def start(task: Task) -> None:
    if task.in_worker:
        ort.disable_telemetry_events()
    if task.in_worker and task.tensorrt and "tensorrt" in globals():
        # TensorRT unloads its kernels with its last builder, and the provider makes several for each session.
        global idle_builder
        idle_builder = tensorrt.Builder(tensorrt.Logger(tensorrt.Logger.WARNING))
    if not task.provider:
        global devices
        if task.in_worker and not hasattr(ort, "register_execution_provider_library"):
            raise RuntimeError(f"onnxruntime {ort.__version__} is too old for plugin providers")
        built_in = {device.ep_name for device in ort.get_ep_devices()}
        if task.webgpu:
            ort.register_execution_provider_library("plugin", onnxruntime_ep_webgpu.get_library_path())
        elif task.qnn:
            ort.register_execution_provider_library("QNNExecutionProvider", onnxruntime_qnn.get_library_path())
        else:
            ort.register_execution_provider_library("plugin", os.environ["PROVIDER_LIBRARY"])
        devices = [device for device in ort.get_ep_devices() if device.ep_name not in built_in][:1]
        if not devices:
            raise RuntimeError("the provider finds no device that it supports")


def check(task: Task) -> None:
    if not hasattr(ort.GraphOptimizationLevel, task.level):
        raise ValueError(f"onnxruntime {ort.__version__} has no level {task.level}")


def versions(task: Task) -> dict[str, str]:
    provider = task.provider or devices[0].ep_name
    found = {"onnxruntime": ort.__version__, "provider": provider, "installation": installation()}
    if task.tensorrt and "tensorrt" in globals():
        found["tensorrt"] = tensorrt.__version__
    if task.qnn:
        found["onnxruntime_qnn"] = onnxruntime_qnn.__version__
        found["device"] = devices[0].device.type.name
    cuda = getattr(ort, "cuda_version", "") if task.cuda else "not used"
    return found if task.provider == "CPUExecutionProvider" or task.qnn else {**found, **describe_gpu(cuda)}


def installation() -> str:
    for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            local = metadata.distribution(name).read_text("direct_url.json")
            return "from a wheel file or from source" if local else "released package"
    return "unknown"


def run(model: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("build")
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, task.level)
    if "enable_mem_reuse" in task.switched_off:
        options.enable_mem_reuse = False
    if "enable_mem_pattern" in task.switched_off:
        options.enable_mem_pattern = False
    if "enable_cpu_mem_arena" in task.switched_off:
        options.enable_cpu_mem_arena = False
    if task.threads:
        options.intra_op_num_threads = task.threads
    if task.parallel:
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    if task.in_worker:
        options.log_severity_level = task.severity
    if task.weights_folder:
        model = with_weights_in(task.weights_folder, model, options)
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
        chosen = task.provider_options
        if task.options_in_environment:
            for variable in (name for name in os.environ if name.startswith("PROVIDER_OPTION_")):
                chosen.update([os.environ[variable].split("=", 1)])
        if task.qnn:
            if "backend_type" not in chosen:
                chosen.setdefault("backend_path", onnxruntime_qnn.get_qnn_htp_path())
        options.add_provider_for_devices(devices, chosen)
    if task.tensorrt:
        providers.append("CUDAExecutionProvider")
    if task.plugins:
        providers[0][1]["trt_extra_plugin_lib_paths"] = os.environ.get("PLUGINS", "").replace(os.pathsep, ";")
    if task.profile:
        session = session_for_profile(model, options, providers, inputs, task)
    else:
        session = ort.InferenceSession(
            model, options, providers, enable_fallback=False, disabled_optimizers=task.disabled
        )
    if task.provider != "CPUExecutionProvider":
        # Asked for a GPU, it may still choose the CPU, or retry there and swallow the error.
        session.disable_fallback()
        if session.get_providers()[0] != (task.provider or devices[0].ep_name):
            raise RuntimeError(f"the provider is not available: onnxruntime chose {session.get_providers()[0]}")
        task.left_to_cpu(nodes_on_cpu(session))
    names = [output.name for output in session.get_outputs()]
    outputs: Any
    if task.rare_inputs or (task.rare_outputs and any(map(is_rare, session.get_outputs()))):
        if task.in_order:
            for earlier in task.earlier_inputs():
                outputs = run_with_rare_types(session, earlier, task)
                task.earlier_outputs(outputs)
        return run_with_rare_types(session, inputs, task)
    if task.in_order:
        for earlier in task.earlier_inputs():
            outputs = session.run(names, earlier)
            task.earlier_outputs(dict(zip(names, outputs)))
    for _ in range(task.runs):
        task.stage("run")
        outputs = session.run(names, inputs)
    return dict(zip(names, outputs))


def with_weights_in(folder: str, model: str, options: Any) -> Any:
    """What to give the session for a model whose external data lies below another folder than its own."""
    with open(model, "rb") as file:
        content = file.read()
    if tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 21):
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        return content
    # Older releases ignore that entry, and some of their optimisers need a path. They do follow links.
    mirror = os.path.join(os.path.dirname(model), "mirror")
    os.makedirs(mirror, exist_ok=True)
    for name in set(os.listdir(folder)) - set(os.listdir(mirror)) - {".candidate.onnx"}:
        os.symlink(os.path.join(folder, name), os.path.join(mirror, name))
    with open(os.path.join(mirror, ".candidate.onnx"), "wb") as copy:
        copy.write(content)
    return copy.name


def session_for_profile(model: Any, options: Any, providers: Any, inputs: dict[str, Any], task: Task) -> Any:
    """The provider's options cannot name an input with a colon, and must cover the inputs of every partition too."""
    profile = task.profile  # Min, opt and max.
    if not any(":" in name for name in profile):
        explicit = dict(providers[0][1])
        for at, bound in enumerate(("min", "opt", "max")):
            shapes = (name + ":" + "x".join(map(str, sizes[at])) for name, sizes in profile.items())
            explicit["trt_profile_" + bound + "_shapes"] = ",".join(shapes)
        try:
            chosen = [(providers[0][0], explicit), *providers[1:]]
            session = ort.InferenceSession(
                model, options, chosen, enable_fallback=False, disabled_optimizers=task.disabled
            )
            if session.get_providers()[0] == providers[0][0]:
                return session
        except Exception as error:
            if "profile" not in str(error):
                raise
    # Without them, it widens its own profile to cover each shape that it meets.
    session = ort.InferenceSession(model, options, providers, enable_fallback=False, disabled_optimizers=task.disabled)
    session.disable_fallback()
    for at in (0, 2):
        ends = {name: np.resize(inputs[name], sizes[at]) for name, sizes in profile.items()}
        session.run(None, {**inputs, **ends})
    return session


def nodes_on_cpu(session: Any) -> list[str] | None:
    """Where the release can tell."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == "CPUExecutionProvider"]
    return [f"{node.op_type} {node.name}".strip() for part in parts for node in part.get_nodes()]


def is_rare(output: Any) -> bool:
    rare = ("bfloat16", "float8", "float6", "float4", "int4", "uint4", "int2", "uint2")
    return bool(output.type.lower().startswith(tuple(f"tensor({name}" for name in rare)))


def run_with_rare_types(session: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    """numpy has no bf16 or float8. The .npz files hold bf16 as float32, and narrower types as their bits."""
    task.stage("worker")
    feeds = dict(inputs)
    outputs: dict[str, Any] = {}
    for name, dtype in task.rare_inputs.items():
        data = np.ravel(inputs[name])
        if dtype == 16:
            data = (data.view(np.uint32) >> 16).astype(np.uint16)
        if task.bits and dtype in dict(task.bits):
            data = np.unpackbits(data[:, None], axis=1, count=dict(task.bits)[dtype], bitorder="little")
            data = np.packbits(data, bitorder="little")
        feeds[name] = ort.OrtValue.ortvalue_from_shape_and_type(list(inputs[name].shape), dtype)
        ctypes.memmove(feeds[name].data_ptr(), data.ctypes.data, data.nbytes)
    if task.odd_outputs:
        # Only `run` can return a sequence or a map, and only `run_with_ort_values` a rare type.
        names = [output.name for output in session.get_outputs() if not output.type.startswith("tensor")]
        task.stage("run")
        outputs.update(zip(names, session.run(names, feeds) if names else ()))
        task.stage("worker")
    for name, value in inputs.items():
        if value is None:
            del feeds[name]
        elif feeds[name] is value:
            feeds[name] = wrapped(value) if task.odd_inputs else ort.OrtValue.ortvalue_from_numpy(value)
    for _ in range(task.runs):
        task.stage("run")
        results = session.run_with_ort_values(None, feeds)
    task.stage("worker")
    for output, value in zip(session.get_outputs(), results):
        if output.name in outputs:
            continue
        if value.element_type() < 16:
            outputs[output.name] = value.numpy()
        else:
            task.declare(output.name, value.element_type(), dict(task.bits).get(value.element_type(), 8))
            width = 16 if value.element_type() == 16 else dict(task.bits).get(value.element_type(), 8)
            size = (int(np.prod(value.shape())) * width + 7) // 8  # Old releases cannot tell it.
            data = np.frombuffer(ctypes.string_at(value.data_ptr(), size), np.uint8)
            if value.element_type() == 16:
                data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
            if task.bits and value.element_type() in dict(task.bits):
                data = np.unpackbits(data, count=int(np.prod(value.shape())) * width, bitorder="little")
                data = np.packbits(data.reshape(-1, width), axis=1, bitorder="little")
            outputs[output.name] = data.reshape(value.shape())
    return outputs


def wrapped(value: Any) -> Any:
    """An OrtValue. The Python API makes none of strings or of a sequence, so a model of one node does."""
    if isinstance(value, dict):
        raise TypeError("onnxruntime's Python API cannot feed a map to a model that has types which numpy lacks")
    if not isinstance(value, list) and value.dtype.kind not in "OUS":
        return ort.OrtValue.ortvalue_from_numpy(value)
    graph, names = b"", b""
    for at, item in enumerate(value if isinstance(value, list) else [value]):
        name = b"x%d" % at
        if item.dtype.kind in "OUS":
            content = field(2, 8) + b"".join(field(6, str(text).encode()) for text in item.flat)
        else:
            dtype = ort.OrtValue.ortvalue_from_numpy(item).element_type()
            content = field(2, dtype) + field(9, item.tobytes())
        graph += field(5, b"".join(field(1, size) for size in item.shape) + content + field(8, name))
        names += field(1, name)
    op = b"Identity" if not isinstance(value, list) else b"SequenceConstruct" if value else b"SequenceEmpty"
    graph += field(1, names + field(2, b"y") + field(4, op)) + field(2, b"g") + field(12, field(1, b"y"))
    model = field(1, 7) + field(7, graph) + field(8, field(2, 13))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    return session.run_with_ort_values(None, {})[0]


def field(number: int, content: Any) -> bytes:
    """One field of a protobuf message: a number or bytes. The onnx package may be missing here."""
    size, encoded = content if isinstance(content, int) else len(content), []
    while size >= 128:
        encoded.append(size & 127 | 128)
        size >>= 7
    if isinstance(content, int):
        return bytes([number << 3, *encoded, size])
    return bytes([number << 3 | 2, *encoded, size]) + bytes(content)
