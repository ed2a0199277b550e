"""Does a model fail as a known case does? Calls the runtime directly, and shares no code with the reducer.

    python corpus/judge.py CASE MODEL [INPUTS]

Exits 1 if it does and 0 if not, so it also serves as another tool's check. Inputs that are not given are
seeded noise. CASE is a name under cases/, or the path of a case.json.
"""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any


def shows(case: str | Path, model: Path, inputs: Path | None = None, python: str | Path = sys.executable) -> bool:
    return matches(_facts(case), outcome(case, model, inputs, python))


def outcome(case: str | Path, model: Path, inputs: Path | None = None, python: str | Path = sys.executable) -> str:
    """All that a new process printed while it ran the model, after the name of the signal that ended it."""
    command = [str(python), __file__, "--run", str(case), str(model), *([str(inputs)] if inputs else [])]
    child = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=1800)
    death = f"RESULT crash {signal.Signals(-child.returncode).name}\n" if child.returncode < 0 else ""
    return death + child.stdout.decode(errors="replace")


def matches(facts: dict[str, Any], text: str) -> bool:
    return f"RESULT {facts['kind']}" in text and re.search(facts["signature"], text) is not None


def _facts(case: str | Path) -> dict[str, Any]:
    path = Path(case) if str(case).endswith(".json") else Path(__file__).parent / "cases" / case / "case.json"
    return dict(json.loads(path.read_text()))


def _run_onnxruntime(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime as ort

    feeds: dict[str, Any] = {}

    def run(provider: str, level: Any) -> list[Any]:
        settings = ort.SessionOptions()
        settings.graph_optimization_level = level
        session = ort.InferenceSession(model, settings, providers=[provider], enable_fallback=False)
        assert session.get_providers()[0] == provider
        rng = np.random.default_rng(0)
        for x in session.get_inputs():
            dtype = x.type[len("tensor(") : -1].replace("float", "float32").replace("3216", "16")
            noise = rng.standard_normal([size if isinstance(size, int) else 4 for size in x.shape])
            feeds[x.name] = given[x.name] if x.name in given else np.asarray(noise, dtype)
        return list(session.run(None, feeds))

    if "provider" in options:
        ort.preload_dlls()
    try:
        expected = run("CPUExecutionProvider", ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    except Exception as error:
        return f"{'error' if options.get('reference') == 'none' else 'invalid'}: {error}"
    if options.get("reference") == "evaluator":  # The fault is a kernel's, which the unoptimised run shares.
        from onnx.reference import ReferenceEvaluator

        expected = list(ReferenceEvaluator(model).run(None, feeds))
    try:
        actual = run(options.get("provider", "CPUExecutionProvider"), ort.GraphOptimizationLevel.ORT_ENABLE_ALL)
    except Exception as error:
        return f"error: {error}"
    return _compare(actual, expected, options)


def _run_costs(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    """What loading holds, and the best of many runs, with the optimiser and without."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort
    import psutil

    sessions, held = [], []
    for level in (ort.GraphOptimizationLevel.ORT_DISABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
        settings, before = ort.SessionOptions(), psutil.Process().memory_info().rss
        settings.graph_optimization_level, settings.intra_op_num_threads = level, 1
        sessions.append(ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"]))
        held.append(psutil.Process().memory_info().rss - before)
    if options["cost"] == "memory":
        return "memory: far more when optimised" if held[1] > 2 * held[0] + 10e6 else "passes"
    feeds, best = {x.name: given[x.name] for x in sessions[0].get_inputs()}, [float("inf")] * 2
    for at in (0, 1) * 20:
        started = time.process_time()
        sessions[at].run(None, feeds)
        best[at] = min(best[at], time.process_time() - started)
    return "slow: far slower when optimised" if best[1] > 2 * best[0] + 0.001 else "passes"


def _compare(actual: list[Any], expected: list[Any], options: dict[str, Any]) -> str:
    import numpy as np

    pairs = list(zip(actual, expected, strict=True))
    if any(a.shape != b.shape or a.dtype != b.dtype for a, b in pairs):
        return "mismatch: shape/dtype"
    if any(np.isfinite(b).all() and not np.isfinite(a).all() for a, b in pairs):
        return "nan: NaN only when optimised"
    bounds = options.get("rtol", 1e-2), options.get("atol", 1e-2)
    for a, b in pairs:
        exact = a.dtype.kind != "f"
        if not (np.array_equal(a, b) if exact else np.allclose(a, b, *bounds, equal_nan=True)):
            return "mismatch: values differ"
    return "passes"


def _run_openvino(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import numpy as np
    import onnxruntime as ort
    import openvino as ov

    try:
        compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        feeds = {}
        for x in compiled.inputs:
            name = next((name for name in x.names if name in given), x.any_name)
            noise = np.random.default_rng(0).standard_normal([max(dim.min_length, 1) for dim in x.partial_shape])
            feeds[name] = given[name] if name in given else noise.astype(x.element_type.to_dtype())
        results = compiled(feeds)
    except RuntimeError as error:
        return f"error: {error}"
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    expected = session.run(None, {x.name: {**given, **feeds}[x.name] for x in session.get_inputs()})
    return _compare([results[at] for at in range(len(expected))], expected, options)


def _run_browser(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    browser = import_module("browser")  # It lies beside this script.
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = {x.name: given[x.name] for x in session.get_inputs()}
    with browser.tab() as page:
        try:
            actual = browser.run(page, Path(model).read_bytes(), feeds, options["ep"])
        except Exception as error:
            return f"error: {error}"
    return _compare(actual, session.run(None, feeds), options)


def _run_qnn(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    qnn = import_module("onnxruntime_qnn")
    reference, settings = ort.InferenceSession(model, providers=["CPUExecutionProvider"]), ort.SessionOptions()
    feeds = {x.name: given[x.name] for x in reference.get_inputs()}
    ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    chosen = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": options["soc_model"]}
    settings.add_provider_for_devices(devices[:1], chosen)
    try:
        actual = ort.InferenceSession(model, settings, enable_fallback=False).run(None, feeds)
    except Exception as error:
        return f"error: {error}"
    return _compare(actual, reference.run(None, feeds), options)


def _run_classic_tensorrt(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    """Build, run and compare with the CPU, all through Polygraphy."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime as ort
    from polygraphy.backend import trt
    from polygraphy.exception import PolygraphyException

    try:
        builder, network, parser = trt.network_from_onnx_path(model)
        profile, fed = trt.Profile(), {}
        for x in map(network.get_input, range(network.num_inputs)):
            value = given[x.name] if x.name in given else np.random.default_rng(0).standard_normal(x.shape, np.float32)
            fed[x.name] = value
            profile.add(x.name, *[value.ravel().tolist() if x.is_shape_tensor else value.shape] * 3)
        config = trt.CreateConfig(tf32=bool(options.get("tf32", 1)), profiles=[profile])
        with trt.TrtRunner(trt.engine_from_network((builder, network, parser), config)) as runner:
            types = runner.get_input_metadata(use_numpy_dtypes=False)
            narrowed = {name: np.asarray(fed[name], dtype.numpy()) for name, (dtype, _) in types.items()}
            outputs = {name: np.array(value) for name, value in runner.infer(narrowed, check_inputs=False).items()}
    except PolygraphyException as error:
        return f"error: {error}"
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    expected = session.run(None, {x.name: fed[x.name] for x in session.get_inputs()})
    names = [output.name for output in session.get_outputs()]
    return _compare(
        [outputs[name].astype(want.dtype) for name, want in zip(names, expected, strict=True)], expected, options
    )


def _run_tensorrt(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(model):
        return f"error: {parser.get_error(0)}"
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    if "workspace_bytes" in options:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options["workspace_bytes"])
    ranged = "profile" in options  # Each dynamic size then runs from 1 to twice that of the input.
    dynamic = [x for x in map(network.get_input, range(network.num_inputs)) if -1 in x.shape or x.is_shape_tensor]
    for x in dynamic:
        if x.is_shape_tensor:
            profile.set_shape_input(x.name, *[given[x.name].ravel().tolist()] * 3)
        elif ranged or x.name not in given:
            shape = given[x.name].shape if x.name in given else [4 if dim < 0 else dim for dim in x.shape]
            bounds = [(1, size, 2 * size) if dim < 0 else (dim,) * 3 for dim, size in zip(x.shape, shape, strict=True)]
            profile.set_shape(x.name, *zip(*bounds, strict=True))
        else:
            profile.set_shape(x.name, *[given[x.name].shape] * 3)
    if dynamic:
        config.add_optimization_profile(profile)
    return "error: the build failed" if builder.build_serialized_network(network, config) is None else "passes"


def _run_transform(options: dict[str, Any], model: str, given: Mapping[str, Any]) -> str:
    """The model must be valid and run. Then its output must load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime as ort

    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnx.checker.check_model(model, full_check=True)
        session = ort.InferenceSession(model, settings)
        if given:
            session.run(None, {x.name: given[x.name] for x in session.get_inputs()})
    except Exception as error:
        return f"invalid: {error}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            output = os.path.join(folder, "output.onnx")
            if options["transform"] == "quantize-dynamic":
                import_module("onnxruntime.quantization").quantize_dynamic(model, output)
            elif options["transform"] == "fp16":
                convert = import_module("onnxconverter_common.float16").convert_float_to_float16
                onnx.save(convert(onnx.load(model)), output)
            else:
                onnx.save(import_module("onnxscript.optimizer").optimize(onnx.load(model)), output)
            ort.InferenceSession(output, settings)
    except Exception as error:
        return f"error: {error}"
    return "passes"


def main(arguments: list[str]) -> int:
    if arguments[0] != "--run":
        return int(shows(arguments[0], *map(Path, arguments[1:])))
    import numpy as np

    case, model, *inputs = arguments[1:]
    facts = _facts(case)
    runs = {"onnxruntime": _run_onnxruntime, "openvino": _run_openvino, "tensorrt": _run_classic_tensorrt}
    runs |= {"onnxruntime-web": _run_browser, "onnxruntime-qnn": _run_qnn}
    run = runs.get(facts["runtime"], _run_tensorrt)
    run = _run_transform if "transform" in facts["options"] else run
    run = _run_costs if "cost" in facts["options"] else run
    print("RESULT", run(facts["options"], model, np.load(inputs[0]) if inputs else {}))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
