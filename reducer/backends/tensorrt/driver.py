"""Build a model with TensorRT, and run the engine through Polygraphy. Features are detected, never inferred."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import sys
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np

from ..cuda_support.device import cuda_of, describe_gpu

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

    task: Task = Task({})

if task.rtx and task.executes:
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
if task.rtx:
    import tensorrt_rtx as trt
else:
    import tensorrt as trt

logger: Any
builder: Any
shared: dict[str, Any] = {}  # The last plan, for a case that differs only in its inputs' values.


def start(task: Task) -> None:
    global logger, builder
    if task.plugins:
        for library in filter(None, os.environ.get("PLUGINS", "").split(os.pathsep)):
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    if task.dynamic_plugins:
        for library in filter(None, os.environ.get("DYNAMIC_PLUGINS", "").split(os.pathsep)):
            builder.get_plugin_registry().load_library(library)
    if task.in_worker:
        find_cuda_runtime([*sys.path, task.packages])


def find_cuda_runtime(folders: list[str]) -> None:
    """Polygraphy finds CUDA's runtime in a toolkit and in the wheel for CUDA 12, but not in the wheel for CUDA 13.

    An interpreter that has none gets that of onnx-reducer's own environment, which is the last of the folders.
    """
    with contextlib.suppress(ImportError):
        from polygraphy import cuda
        from polygraphy.logger import G_LOGGER

        with contextlib.suppress(Exception), G_LOGGER.verbosity(G_LOGGER.CRITICAL):
            cuda.wrapper()
            return
    patterns = [os.path.join(glob.escape(folder), "nvidia", "cu*", "**", "*cudart*") for folder in folders]
    found = [os.path.dirname(file) for pattern in patterns for file in glob.glob(pattern, recursive=True)]
    variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), *found]))


def cannot_execute(task: Task) -> str:
    return "" if describe_gpu() else "there is no GPU"


def versions(task: Task) -> dict[str, str]:
    return {trt.__name__: trt.__version__, **describe_gpu(cuda_of(trt.__name__))}


def check(task: Task) -> None:
    logger.min_severity = getattr(trt.Logger, task.severity)
    release = f"{trt.__name__} {trt.__version__}"
    for flag in [*task.flags, *(["FP16"] if task.best else [])]:
        if not hasattr(trt.BuilderFlag, flag):
            advice = "" if hasattr(trt.BuilderFlag, "FP16") else "; it takes every type from the model, so convert that"
            raise ValueError(f"{release} has no setting {flag.lower()}{advice}")
    ports = [*task.input_formats.values(), *task.output_formats.values()]
    if any(dtype for dtype, _ in ports) and not trt.ITensor.dtype.fset:
        raise ValueError(
            f"{release} takes the types of inputs and outputs from the model; give only a layout, like chw"
        )
    needs = [
        *(("DataType", name) for types in (task.layer_types.values(), *task.layer_outputs.values()) for name in types),
        *(("DataType", dtype) for dtype, _ in ports if dtype),
        *(("TensorFormat", layout) for _, layouts in ports for layout in layouts),
        *(("TacticSource", source) for _, source in task.tactics),
        *([("ILayer", "precision")] if task.layer_types or task.layer_outputs else []),
        *([("ITensor", "dynamic_range")] if task.calibrated else []),
        *([("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")] if task.typed else []),
        *([("IBuilderConfig", "builder_optimization_level")] if task.level is not None else []),
        *([("IBuilderConfig", "set_timing_cache")] if task.timing_cache else []),
    ]
    for home, name in needs:
        if not hasattr(getattr(trt, home, None), name):
            raise ValueError(f"{release} has no setting {name.lower()}")


def run(model: str, inputs: dict[str, Any], task: Task) -> Any:
    if task.reuse and shared.get("build") == task.reuse:
        return execute(shared["plan"], inputs, task)
    task.stage("parse")
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    flags = 0 if explicit_batch is None else 1 << int(explicit_batch)
    if task.typed:
        flags |= 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(flags)
    parser = trt.OnnxParser(network, logger)
    if task.weights_folder:
        parsed = parse_in_place(parser, model, task.weights_folder)
    elif task.on_windows:  # There the parser cannot open a path with accents.
        parsed = parse_in_place(parser, model, os.path.dirname(model))
    else:
        parsed = parser.parse_from_file(model)
    if not parsed:
        raise RuntimeError(parser.get_error(0) if parser.num_errors else "the parser failed")
    task.shape_tensors([x.name for x in map(network.get_input, range(network.num_inputs)) if x.is_shape_tensor])

    task.stage("build")
    config = builder.create_builder_config()
    for flag in task.flags:
        config.set_flag(getattr(trt.BuilderFlag, flag))
    if task.best:
        for flag in best_flags(capability()):
            config.set_flag(getattr(trt.BuilderFlag, flag))
    if not task.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if task.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, task.workspace)
    if task.level is not None:
        config.builder_optimization_level = task.level
    for sign, source in task.tactics:
        if sign == "+":
            config.set_tactic_sources(config.get_tactic_sources() | 1 << int(getattr(trt.TacticSource, source)))
        else:
            config.set_tactic_sources(config.get_tactic_sources() & ~(1 << int(getattr(trt.TacticSource, source))))
    if task.layer_types or task.layer_outputs:
        set_layer_types(network, task.layer_types, task.layer_outputs)
    if task.input_formats:
        set_formats(map(network.get_input, range(network.num_inputs)), task.input_formats)
    if task.output_formats:
        set_formats(map(network.get_output, range(network.num_outputs)), task.output_formats)
    if task.calibrated:
        set_ranges(network, task.calibrated)
    if task.dummy_ranges:
        set_dummy_ranges(network)
    if task.needs_profile:
        add_profile(network, config, inputs, task)
    if task.reuse:
        shared.update(build=None, plan=None)
    if task.keeps_timings or task.timing_cache:
        measured = b""
        if task.timing_cache:
            with open(task.timing_cache if task.in_worker else os.environ["TIMING_CACHE"], "rb") as file:
                measured = file.read()
        if task.keeps_timings:
            measured = measured or (read_shared_cache(task.shared_folder) if task.shares_timings else b"")
        cache = config.create_timing_cache(measured)
        config.set_timing_cache(cache, False)
    plan = builder.build_serialized_network(network, config)
    if task.keeps_timings and not task.timing_cache:
        write_shared_cache(task.shared_folder, bytes(config.get_timing_cache().serialize()))
    if plan is None:
        raise RuntimeError("the build failed")
    if task.reuse:
        shared.update(build=task.reuse, plan=plan)
    if task.executes:
        return execute(plan, inputs, task)


def capability() -> tuple[int, ...]:
    """The GPU's compute capability."""
    cuda, parts = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), (ctypes.c_int(), ctypes.c_int())
    for attribute, part in enumerate(parts, 75):
        cuda.cuDeviceGetAttribute(ctypes.byref(part), attribute, 0)
    return tuple(part.value for part in parts)


def best_flags(gpu: tuple[int, ...]) -> list[str]:
    """Those that trtexec sets for --best on a GPU of this compute capability."""
    wanted = {"FP16": True, "BF16": gpu >= (8, 0), "INT8": gpu != (10, 3)}
    return [flag for flag in wanted if wanted[flag] and hasattr(trt.BuilderFlag, flag)]


def read_shared_cache(folder: str) -> bytes:
    """The workers of one runtime share what they have measured, so that a crash loses none of it."""
    try:
        with open(os.path.join(folder, "timing.cache"), "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def write_shared_cache(folder: str, measured: bytes) -> None:
    partial = os.path.join(folder, f"timing.{os.getpid()}")
    with open(partial, "wb") as file:
        file.write(measured)
    os.replace(partial, os.path.join(folder, "timing.cache"))


def set_layer_types(network: Any, precisions: dict[str, str], outputs: dict[str, list[str]]) -> None:
    """As in trtexec, `*` leaves alone the layers that work on shapes, indices and masks."""
    floats = (trt.DataType.FLOAT, trt.DataType.HALF)
    for layer in map(network.get_layer, range(network.num_layers)):
        results = [layer.get_output(at) for at in range(layer.num_outputs)]
        default = "*" if all(x.dtype in floats and not x.is_shape_tensor for x in results) else None
        if name := precisions.get(layer.name) or precisions.get(default or ""):
            layer.precision = getattr(trt.DataType, name)
        types = outputs.get(layer.name) or outputs.get(default or "", [])
        for at, name in enumerate(types * len(results) if len(types) == 1 else types[: len(results)]):
            layer.set_output_type(at, getattr(trt.DataType, name))


def set_formats(ports: Any, formats: dict[str, Any]) -> None:
    for port in ports:
        is_float = port.dtype in (trt.DataType.FLOAT, trt.DataType.HALF)
        if chosen := formats.get(port.name) or (is_float and formats.get("*")):
            if chosen[0]:
                port.dtype = getattr(trt.DataType, chosen[0])
            port.allowed_formats = sum(1 << int(getattr(trt.TensorFormat, layout)) for layout in chosen[1])


def tensors_of(layer: Any) -> tuple[list[Any], list[Any]]:
    inputs = [x for x in map(layer.get_input, range(layer.num_inputs)) if x is not None]
    return inputs, [layer.get_output(at) for at in range(layer.num_outputs)]


def set_ranges(network: Any, ranges: dict[str, float]) -> None:
    for layer in map(network.get_layer, range(network.num_layers)):
        for x in (x for side in tensors_of(layer) for x in side if x.name in ranges):
            x.set_dynamic_range(-ranges[x.name], ranges[x.name])


def set_dummy_ranges(network: Any) -> None:
    """As trtexec does without a calibration cache. The engine's results then mean nothing."""
    for layer in map(network.get_layer, range(network.num_layers)):
        for side, size in zip(tensors_of(layer), (2.0, 2.0 if layer.type == trt.LayerType.POOLING else 4.0)):
            for x in side:
                if x.dynamic_range is None:
                    x.set_dynamic_range(-size, size)


def parse_in_place(parser: Any, model: str, folder: str) -> bool:
    """The parser looks for weights beside the path that it is given, and does not open the path itself."""
    with open(model, "rb") as file:
        return bool(parser.parse(file.read(), os.path.join(folder, ".", "model.onnx")))


def add_profile(network: Any, config: Any, inputs: dict[str, Any], task: Task) -> None:
    ranges = task.ranges  # Min, opt and max. Any other input keeps the shape of its value.
    profile = builder.create_optimization_profile()
    dynamic = [x for x in map(network.get_input, range(network.num_inputs)) if x.is_shape_tensor or -1 in x.shape]
    for x in dynamic:
        if x.is_shape_tensor:
            profile.set_shape_input(x.name, *ranges.get(x.name, [inputs[x.name].astype(int).ravel().tolist()] * 3))
        else:
            profile.set_shape(x.name, *ranges.get(x.name, [inputs[x.name].shape] * 3))
    if task.data_dependent or dynamic:
        config.add_optimization_profile(profile)


def execute(plan: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("run")
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise RuntimeError("the engine could not be loaded")
    if task.input_formats or task.output_formats:
        outputs = infer_formatted(engine, inputs)
    else:
        from polygraphy.backend.trt import TrtRunner

        if task.narrowed_inputs:
            # Before release 10, an engine has int32 where the model has int64.
            for name in inputs.keys() & map(engine.get_tensor_name, range(engine.num_io_tensors)):
                if narrow := {"INT32": np.int32, "FLOAT": np.float32}.get(engine.get_tensor_dtype(name).name):
                    inputs[name] = inputs[name].astype(narrow)
        with freeing_outputs(TrtRunner(engine)) if task.in_worker else TrtRunner(engine) as runner:
            if task.in_order:
                for earlier in task.earlier_inputs():
                    feeds = {name: value.astype(inputs[name].dtype) for name, value in earlier.items()}
                    outputs = (
                        infer_bytes(runner, feeds, task) if task.rare_types else runner.infer(feeds, check_inputs=False)
                    )
                    task.earlier_outputs(outputs)
            for _ in range(task.runs):
                task.stage("run")
                if task.rare_types:
                    outputs = infer_bytes(runner, inputs, task)
                else:
                    outputs = runner.infer(inputs, check_inputs=False)
            task.finished()
    for name, dtype in task.converted_outputs.items():
        outputs[name] = outputs[name].astype(dtype)
    return dict(outputs)


@contextlib.contextmanager
def freeing_outputs(runner: Any) -> Iterator[Any]:
    """Polygraphy frees the inputs' buffers on the device, and not those of the outputs."""
    with runner:
        try:
            yield runner
        finally:
            for buffer in runner.output_allocator.buffers.values():
                buffer.free()


def layout_of(engine: Any, name: str, shape: Any) -> Any:
    """For each element of a tensor, its position in the engine's buffer."""
    layout, shape = engine.get_tensor_format(name).name, list(shape)
    if layout == "LINEAR":
        return np.arange(np.prod(shape, dtype=int)).reshape(shape)
    axis = len(shape) - (4 if "DHW" in layout else 3)
    width = max(1, engine.get_tensor_components_per_element(name))
    groups, before, after = -(-shape[axis] // width), shape[:axis], shape[axis + 1 :]
    positions = np.arange(np.prod([*before, groups * width, *after], dtype=int))
    if layout.startswith("C"):
        positions = np.moveaxis(positions.reshape([*before, groups, *after, width]), -1, axis + 1)
    else:
        positions = np.moveaxis(positions.reshape([*before, *after, groups * width]), -1, axis)
    return np.take(positions.reshape([*before, groups * width, *after]), range(shape[axis]), axis)


def infer_formatted(engine: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Polygraphy's runner knows few layouts, so the buffers are laid out here."""
    from polygraphy import cuda
    from polygraphy.datatype import DataType

    context, buffers = engine.create_execution_context(), {}
    names = [engine.get_tensor_name(at) for at in range(engine.num_io_tensors)]
    with contextlib.ExitStack() as held:
        for name in sorted(names, key=lambda name: name not in inputs):
            if name in inputs:
                context.set_input_shape(name, inputs[name].shape)
            positions = layout_of(engine, name, context.get_tensor_shape(name))
            dtype = DataType.from_dtype(engine.get_tensor_dtype(name), "tensorrt").numpy()
            host = np.zeros(positions.max(initial=0) + 64, dtype)
            host[positions] = inputs.get(name, 0)
            device = held.enter_context(cuda.DeviceArray.raw((host.nbytes,))).copy_from(host.view(np.uint8))
            on_host = name in inputs and engine.is_shape_inference_io(name)
            context.set_tensor_address(name, host.ctypes.data if on_host else device.ptr)
            buffers[name] = host, device, positions
        stream = held.enter_context(cuda.Stream())
        if not context.execute_async_v3(stream.ptr):
            raise RuntimeError("the engine failed")
        stream.synchronize()
        outputs = {name: device.numpy().view(host.dtype)[at] for name, (host, device, at) in buffers.items()}
    return {name: outputs[name] for name in names if name not in inputs}


def infer_bytes(runner: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    """numpy lacks these types. The .npz files hold bf16 as float32, and narrower ones as a byte for each element."""
    from polygraphy.common import FormattedArray
    from polygraphy.datatype import DataType

    engine, feeds, outputs = runner.engine, {}, {}
    for name in inputs.keys() & map(engine.get_tensor_name, range(engine.num_io_tensors)):
        data = np.ravel(inputs[name])
        if engine.get_tensor_dtype(name).name == "BF16":
            data = (data.view(np.uint32) >> 16).astype(np.uint16)
        elif engine.get_tensor_dtype(name).name in ("INT4", "FP4"):  # Two to a byte, the first in the low half.
            data = np.append(data.view(np.uint8) & 15, np.zeros(data.size % 2, np.uint8))
            data = data[::2] | data[1::2] << 4
        feeds[name] = FormattedArray(data.view(np.uint8), inputs[name].shape)
    for name, raw in runner.infer(feeds, check_inputs=False, return_raw_buffers=True).items():
        dtype, data = engine.get_tensor_dtype(name), np.array(raw.array)
        if dtype.name == "BF16":
            task.declare(name, 16)
            data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        elif dtype.name in ("FP8", "E8M0"):
            task.declare(name, 17 if dtype.name == "FP8" else 24)
        elif dtype.name in ("INT4", "FP4"):
            task.declare(name, 22 if dtype.name == "INT4" else 23, 4)
            data = np.stack([data & 15, data >> 4], -1).ravel()[: int(np.prod(raw.shape))]
        else:
            data = data.view(DataType.from_dtype(dtype, "tensorrt").numpy())
        outputs[name] = data.reshape(tuple(raw.shape))
    return outputs
