"""Does a workaround hold on new inputs? Calls the runtimes directly, and shares no code with the reducer.

    python corpus/confirm.py TARGET WITNESS MODEL INPUTS FOLDER

Applies what `workaround` wrote into FOLDER as a user would, its printed code included. The outputs must match those
that WITNESS gives for MODEL. With the witness `none`, the model is invalid, and only has to run. Exits 0 if it holds.
"""

from __future__ import annotations

import json
import os
import re
import runpy
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
Arrays = dict[str, Any]
_RUNTIMES = {"ort-cpu": "onnxruntime", "reference": "onnx-reference", "openvino": "openvino"}


def run(runtime: str, path: Path, feeds: Arrays, code: list[str] | None = None) -> Arrays:
    """As a witness if there is no `code`: in float32, and with no optimiser."""
    model = onnx.load(path)
    names = [value.name for value in model.graph.output]
    for value in (value for value in model.graph.input if np.asarray(feeds.get(value.name)).dtype.kind == "V"):
        dtype = onnx.helper.tensor_dtype_to_np_dtype  # An .npz file holds bfloat16 as bits.
        feeds = {**feeds, value.name: feeds[value.name].view(dtype(16)).astype(dtype(value.type.tensor_type.elem_type))}
    if runtime == "onnx-reference":
        return dict(zip(names, import_module("onnx.reference").ReferenceEvaluator(model).run(None, feeds), strict=True))
    if runtime == "openvino":
        core = import_module("openvino").Core()
        *before, last = code or ["core.compile_model(model, 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})"]
        scope = {"core": core, "model": core.read_model(path), "inputs": feeds}
        exec("\n".join([*before, f"compiled = {last}"]), scope)
        ports = zip(scope["compiled"].inputs, feeds.values(), strict=False)
        results = scope["compiled"]([next((feeds[n] for n in port.names if n in feeds), x) for port, x in ports])
        return dict(zip(names, results.to_tuple(), strict=True))
    ort = import_module("onnxruntime")
    options, lines = ort.SessionOptions(), "\n".join(code or ())
    if code is None:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    exec("\n".join(line for line in code or () if line.startswith("options")), {**vars(ort), "options": options})
    disabled = re.findall(r"'(\w+)'", "".join(re.findall(r"disabled_optimizers=.*", lines)))
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=disabled)
    return dict(zip(names, session.run(None, feeds), strict=True))


def builds(path: Path, feeds: Arrays, code: list[str]) -> bool:
    trt = import_module("tensorrt_rtx")
    builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
    network, config = builder.create_network(0), builder.create_builder_config()
    parser, profile = trt.OnnxParser(network, logger), builder.create_optimization_profile()
    if not parser.parse_from_file(str(path)):
        return False
    exec("\n".join(line for line in code if line.startswith("config")), {"config": config, "trt": trt})
    for x in map(network.get_input, range(network.num_inputs)):
        if x.is_shape_tensor:
            profile.set_shape_input(x.name, *[feeds[x.name].ravel().tolist()] * 3)
        else:
            profile.set_shape(x.name, *[feeds[x.name].shape] * 3)
    config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config) is not None


def transformed(tool: str, path: Path, feeds: Arrays, code: list[str]) -> Path:
    output = Path(tempfile.mkdtemp(), "transformed.onnx")
    if tool.startswith("quantize"):
        quantization, samples = import_module("onnxruntime.quantization"), [feeds]
        reader = type("Reader", (), {"get_next": lambda _: samples.pop() if samples else None})()
        call = "".join(code) or f"quantization.{tool.replace('-', '_')}(model, ...)"
        scope = {**vars(quantization), "quantization": quantization, "model": path, "output": output, "reader": reader}
        exec(call.replace("...", "output, reader" if "static" in tool else "output"), scope)
        return output
    module, call = {
        "onnxsim": ("onnxsim", "onnxsim.simplify(model)"),
        "onnxslim": ("onnxslim", "onnxslim.slim(model)"),
        "onnxoptimizer": ("onnxoptimizer", "onnxoptimizer.optimize(model)"),
        "onnxscript": ("onnxscript.optimizer", "onnxscript.optimizer.optimize(model)"),
        "fp16": ("onnxconverter_common.float16", "float16.convert_float_to_float16(model)"),
    }[tool]
    scope = {"float16": import_module(module), "model": onnx.load(path)}
    *before, last = code or [call]
    exec("\n".join([f"import {module}", *before, f"result = {last}"]), scope)
    onnx.save(scope["result"][0] if tool == "onnxsim" else scope["result"], output)
    return output


def widened(path: Path) -> Path:
    """For a witness. bfloat16 becomes float32, for which the CPU has kernels."""
    model = onnx.load(path)
    del model.graph.value_info[:]  # It may be false, and is never needed.
    graphs = [model.graph]
    for graph in graphs:
        entries = [entry for node in graph.node for entry in node.attribute]
        graphs += (entry.g for entry in entries if entry.HasField("g"))
        for tensor in (*graph.initializer, *(entry.t for entry in entries)):
            if tensor.data_type == onnx.TensorProto.BFLOAT16:
                values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        for entry in (entry for entry in entries if (entry.name, entry.i) == ("to", onnx.TensorProto.BFLOAT16)):
            entry.i = onnx.TensorProto.FLOAT
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
                value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, output := Path(tempfile.mkdtemp(), "wide.onnx"))
    return output


def shipped(target: str, witness: str, model: Path, feeds: Arrays, folder: Path) -> Arrays:
    found, name = json.loads((folder / "workaround.json").read_text()), target.partition(":")[0]
    setting = None if found["model"] else found.get("together", found)["setting"]
    code, witness = setting["code"] if setting else [], "onnxruntime" if witness == "none" else witness
    if "parts" in found and name != "trt-rtx":
        return dict(runpy.run_path(str(folder / "parts/run.py"))["load"]()(feeds))
    if "parts" in found:  # No engine can run here, so the parts that are its own are only built.
        values = dict(feeds)
        for number, runtime in enumerate(found["parts"]["runtimes"]):
            part = folder / f"parts/part-{number}.onnx"
            fed = {value.name: values[value.name] for value in onnx.load(part).graph.input}
            assert not runtime.startswith(name) or builds(part, fed, code), f"{part.name} does not build"
            values |= run(witness, widened(part), fed)
        return values
    path = folder / "workaround.onnx" if found["model"] or "together" in found else model
    path = folder / "workaround.transformed.onnx" if "transformed" in found else path
    onnx.checker.check_model(path, full_check=True)
    if name == "trt-rtx":
        limit = re.findall(r"workspace=(\d+)", "" if setting else target)
        code += [f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {size} << 20)" for size in limit]
        assert builds(path, feeds, code), "it does not build"
        return run(witness, widened(path), feeds)
    if name in _RUNTIMES:
        return run(_RUNTIMES[name], path, feeds, code)
    output = path if "transformed" in found else transformed(name, path, feeds, code)
    halves = {value.name for value in onnx.load(output).graph.input if value.type.tensor_type.elem_type == 10}
    return run(witness, output, {key: x.astype(np.float16) if key in halves else x for key, x in feeds.items()})


def agree(actual: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(agree, actual, expected, [tolerance] * len(actual)))
    if np.shape(actual) != np.shape(expected) or np.asarray(expected).dtype.kind != "f":
        return np.array_equal(actual, expected)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    return np.allclose(actual, expected, tolerance, tolerance * size, equal_nan=True)


def main(target: str, witness: str, model: str, inputs: str, folder: str) -> int:
    rng = np.random.default_rng(2027)
    given = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in np.load(inputs).items()}
    lossy = target.startswith(("quantize", "fp16"))
    for _ in range(3):  # A few floats may be sizes or scales, so they stay as they are.
        feeds = {
            name: np.asarray(x * rng.uniform(0.5, 1.5, x.shape), x.dtype) if x.dtype.kind == "f" and x.size > 8 else x
            for name, x in given.items()
        }
        actual = shipped(target, witness, Path(model), feeds, Path(folder))
        expected = {} if witness == "none" else run(witness, widened(Path(model)), feeds)
        if wrong := [name for name in expected if not agree(actual[name], expected[name], 0.25 if lossy else 0.01)]:
            print(f"the output {wrong[0]} differs")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
