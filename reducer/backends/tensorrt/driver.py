"""Build a model with TensorRT, and run the engine through Polygraphy. Features are detected, never inferred."""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ..cuda.device import describe_gpu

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


def start(task: Task) -> None:
    global logger, builder
    if task.plugins:
        for library in filter(None, os.environ.get("PLUGINS", "").split(os.pathsep)):
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")


def cannot_execute(task: Task) -> str:
    return "" if describe_gpu() else "there is no GPU"


def versions(task: Task) -> dict[str, str]:
    return {trt.__name__: trt.__version__, **describe_gpu()}


def check(task: Task) -> None:
    logger.min_severity = getattr(trt.Logger, task.severity)
    release = f"{trt.__name__} {trt.__version__}"
    for flag in task.flags:
        if not hasattr(trt.BuilderFlag, flag):
            advice = "it takes every type from the model, so convert the model instead"
            raise ValueError(f"{release} has no setting {flag.lower()}; {advice}")
    if task.typed and not hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"):
        raise ValueError(f"{release} has no setting typed")
    if task.level is not None and not hasattr(trt.IBuilderConfig, "builder_optimization_level"):
        raise ValueError(f"{release} has no setting level")


def run(model: str, inputs: dict[str, Any], task: Task) -> Any:
    task.stage("parse")
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    flags = 0 if explicit_batch is None else 1 << int(explicit_batch)
    if task.typed:
        flags |= 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(flags)
    parser = trt.OnnxParser(network, logger)
    if task.weights_folder:
        parsed = parse_in_place(parser, model, task.weights_folder)
    else:
        parsed = parser.parse_from_file(model)
    if not parsed:
        raise RuntimeError(parser.get_error(0) if parser.num_errors else "the parser failed")

    task.stage("build")
    config = builder.create_builder_config()
    for flag in task.flags:
        config.set_flag(getattr(trt.BuilderFlag, flag))
    if not task.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if task.workspace:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, task.workspace << 20)
    if task.level is not None:
        config.builder_optimization_level = task.level
    if task.needs_profile:
        add_profile(network, config, inputs, task.ranges)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("the build failed")
    if task.executes:
        return execute(plan, inputs, task)


def parse_in_place(parser: Any, model: str, folder: str) -> bool:
    """The parser looks for weights beside the path that it is given, and does not open the path itself."""
    with open(model, "rb") as file:
        return bool(parser.parse(file.read(), os.path.join(folder, ".", "model.onnx")))


def add_profile(network: Any, config: Any, inputs: dict[str, Any], ranges: dict[str, Any]) -> None:
    """`ranges` has min, opt and max. Any other input keeps the shape of its value."""
    profile = builder.create_optimization_profile()
    dynamic = [x for x in map(network.get_input, range(network.num_inputs)) if x.is_shape_tensor or -1 in x.shape]
    for x in dynamic:
        if x.is_shape_tensor:
            profile.set_shape_input(x.name, *ranges.get(x.name, [inputs[x.name].astype(int).ravel().tolist()] * 3))
        else:
            profile.set_shape(x.name, *ranges.get(x.name, [inputs[x.name].shape] * 3))
    if dynamic:
        config.add_optimization_profile(profile)


def execute(plan: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    task.stage("run")
    from polygraphy.backend.trt import TrtRunner

    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    with TrtRunner(engine) as runner:
        if task.narrowed_inputs:
            # Before release 10, an engine has int32 where the model has int64.
            for name in inputs.keys() & map(engine.get_tensor_name, range(engine.num_io_tensors)):
                if narrow := {"INT32": np.int32, "FLOAT": np.float32}.get(engine.get_tensor_dtype(name).name):
                    inputs[name] = inputs[name].astype(narrow)
        for _ in range(task.runs):
            task.stage("run")
            if task.rare_types:
                outputs = infer_bytes(runner, inputs, task)
            else:
                outputs = runner.infer(inputs, check_inputs=False)
        task.stage("worker")
    for name, dtype in task.narrowed_outputs.items():
        outputs[name] = outputs[name].astype(dtype)
    return dict(outputs)


def infer_bytes(runner: Any, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    """numpy has no bf16 or float8. The .npz files hold bf16 as float32, and float8 as its bits."""
    from polygraphy.common import FormattedArray
    from polygraphy.datatype import DataType

    engine, feeds, outputs = runner.engine, {}, {}
    for name in inputs.keys() & map(engine.get_tensor_name, range(engine.num_io_tensors)):
        data = np.ravel(inputs[name])
        if engine.get_tensor_dtype(name).name == "BF16":
            data = (data.view(np.uint32) >> 16).astype(np.uint16)
        feeds[name] = FormattedArray(data.view(np.uint8), inputs[name].shape)
    for name, raw in runner.infer(feeds, check_inputs=False, return_raw_buffers=True).items():
        dtype, data = engine.get_tensor_dtype(name), np.array(raw.array)
        if dtype.name == "BF16":
            task.declare(name, 16)
            data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        elif dtype.name == "FP8":
            task.declare(name, 17)
        else:
            data = data.view(DataType.from_dtype(dtype, "tensorrt").numpy())
        outputs[name] = data.reshape(tuple(raw.shape))
    return outputs
