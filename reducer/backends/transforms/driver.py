"""Put a model through one of the tools."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
import tempfile
from importlib import metadata
from typing import TYPE_CHECKING, Any
from unittest import mock

import onnx

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

    task: Task = Task({})

if task.tool == "onnxsim":
    import onnxsim
elif task.tool == "onnxslim":
    import onnxslim
elif task.tool == "onnxoptimizer":
    import onnxoptimizer
elif task.tool == "onnxscript":
    import onnxscript.optimizer
    import onnxscript.rewriter
elif task.tool == "fp16":
    from onnxconverter_common import float16
elif task.tool == "fp16-ort":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime.transformers import float16
elif task.quantises:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import quantization
elif task.tool == "opset":
    import onnx.version_converter

definitions: dict[str, Any]


def start(task: Task) -> None:
    if task.tool == "file":
        global definitions
        sys.path.append(os.path.dirname(os.path.abspath(os.environ["TRANSFORM_FILE"])))
        definitions = runpy.run_path(os.environ["TRANSFORM_FILE"], run_name="transform_file")
        if task.in_worker and not callable(definitions.get("transform")):
            raise RuntimeError("the file must define transform(model: ModelProto) -> ModelProto")


def versions(task: Task) -> dict[str, str]:
    found = {"onnx": onnx.__version__}
    for module, package in task.packages:
        found[module] = getattr(__import__(module), "__version__", "").lstrip("v") or metadata.version(package)
    return found


def check(task: Task) -> None:
    """A keyword that the tool lacks is the user's mistake, and no failure."""
    if task.keywords and (known := known_keywords(task)) is not None:
        for key in task.keywords.keys() - set(known):
            raise RuntimeError(f"it takes no keyword '{key}'; it takes {', '.join(known) or 'none'}")


def known_keywords(task: Task) -> list[str] | None:
    """None if it takes any."""
    if task.tool == "onnxslim":
        listed = getattr(onnxslim.argparser, "OnnxSlimKwargs", None)
        return list(listed.__annotations__) if listed else None
    function = definitions["transform"] if task.tool == "file" else globals()[task.function[0]]
    for part in task.function[1:]:
        function = getattr(function, part)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters) else [each.name for each in parameters]


def passes(task: Task) -> list[list[str]]:
    """Lists of the passes that can be skipped, finest first."""
    if task.tool == "onnxsim":
        return [onnxsim.onnx_simplifier.C._list_optimizers()]
    if task.tool == "onnxslim":
        from onnxslim.core import optimization, pattern

        stages = getattr(optimization, "OptimizationSettings", {}).keys()
        return [list(pattern.registry.get_fusion_patterns()), list(stages)]
    if task.tool == "onnxoptimizer":
        return [task.keywords.get("passes") or onnxoptimizer.get_fuse_and_elimination_passes()]
    rules = getattr(onnxscript.rewriter, "_DEFAULT_REWRITE_RULES", ())
    return [[rule.name for rule in rules if rule.name], ["UnnamedRules"]]  # It refuses to run with no rule at all.


def transform(path: str, inputs: dict[str, Any], task: Task) -> Any:
    if task.external_weights and task.tool in ("fp16", "fp16-ort", "opset", "infer-shapes"):
        return transform_large(path, task)
    if not task.quantises:
        model = onnx.load(path)
    task.stage("transform")
    if task.tool == "onnxsim":
        return onnxsim.simplify(model, **task.keywords)[0]
    elif task.tool == "onnxslim":
        return onnxslim.slim(model, **task.keywords)
    elif task.tool == "onnxoptimizer" and task.disabled:
        kept = [name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name not in task.disabled]
        return onnxoptimizer.optimize(model, kept, **task.keywords)
    elif task.tool == "onnxoptimizer":
        return onnxoptimizer.optimize(model, **task.keywords)
    elif task.tool == "onnxscript" and task.disabled:
        rules = onnxscript.rewriter._DEFAULT_REWRITE_RULES
        kept = [rule for rule in rules if (rule.name or "UnnamedRules") not in task.disabled]
        with mock.patch.object(onnxscript.rewriter, "_DEFAULT_REWRITE_RULES", kept):
            return onnxscript.optimizer.optimize(model, **task.keywords)
    elif task.tool == "onnxscript":
        return onnxscript.optimizer.optimize(model, **task.keywords)
    elif task.tool in ("fp16", "fp16-ort"):
        return float16.convert_float_to_float16(model, **task.keywords)
    elif task.quantises:
        options = task.keywords
        for key, kind, member in task.members:
            options[key] = getattr(getattr(quantization, kind), member)
        if task.external_weights:
            options["use_external_data_format"] = True
        with tempfile.TemporaryDirectory() as folder:
            output = os.path.join(folder, "quantised.onnx")
            if task.tool == "quantize-static":
                samples = [*task.earlier_feeds, inputs] if task.in_worker else [inputs]
                quantization.quantize_static(path, output, calibration_reader(samples), **options)
            else:
                quantization.quantize_dynamic(path, output, **options)
            return onnx.load(output)
    elif task.tool == "opset":
        return onnx.version_converter.convert_version(model, **task.keywords)
    elif task.tool == "infer-shapes":
        return onnx.shape_inference.infer_shapes(model, **task.keywords)
    else:
        return definitions["transform"](model, **task.keywords)


def transform_large(path: str, task: Task) -> Any:
    """onnx's own tools take a model of over 2 GB only without its weights."""
    model = onnx.load(path, load_external_data=False)
    task.stage("transform")
    if task.tool == "opset":
        model = onnx.version_converter.convert_version(model, **task.keywords)
    elif task.tool == "infer-shapes":
        model = onnx.shape_inference.infer_shapes(model, **task.keywords)
    elif not task.keywords.get("disable_shape_infer"):
        model = onnx.shape_inference.infer_shapes(model)
    onnx.load_external_data_for_model(model, os.path.dirname(path))
    if task.tool in ("fp16", "fp16-ort"):
        model = float16.convert_float_to_float16(model, **{**task.keywords, "disable_shape_infer": True})
    return model


def calibration_reader(samples: list[dict[str, Any]]) -> Any:
    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return samples.pop() if samples else None

    return Reader()
