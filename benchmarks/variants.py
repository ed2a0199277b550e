"""Honest variants of the zoo's models: `python -m benchmarks.variants FOLDER [NAME...]`.

Each is written beside its fp32.onnx, as FORM.onnx or CHANGE.FORM.onnx:

    dynamic, qdq, qdq-channel, qoperator     int8: dynamic, static by tensor and by channel, and in QLinear operators
    topk.*, argmax.*, threshold.*            with that head in place of the first output
    smooth.*                                 with scale moved from activations to weights, as SmoothQuant does

It needs only onnx, onnxruntime, numpy and sympy, and no network. Files that exist are kept.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from benchmarks import plain, zoo
from benchmarks.plain import Arrays

CHEAP = ("resnet18", "minilm", "t5", "dinov2", "whisper-decoder")
HEADS = ("topk", "argmax", "threshold")
PRODUCTS = ["Conv", "Gemm", "MatMul"]
TOP = 100


def original(path: Path) -> Path:
    """The fp32 model that a file came from. A head is part of the original, and smoothing is part of the conversion."""
    change = path.name.split(".")[0]
    return path.with_name(f"{change}.fp32.onnx" if change in HEADS else "fp32.onnx")


def samples(folder: Path) -> list[Arrays]:
    """Data to calibrate on: the model's inputs, and either other sentences or those inputs mirrored."""
    feed = plain.load_feed(folder / "inputs.npz")
    sentences = [plain.load_feed(path) for path in sorted(folder.glob("sentences/*.npz"))[:8]]
    mirrored = {name: np.flip(value, -1).copy() if value.dtype.kind == "f" else value for name, value in feed.items()}
    return [feed, *(sentences or [mirrored])]


def opset(model: onnx.ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def quantise_dynamically(source: Path, target: Path) -> None:
    """A model that has no MatMul has its convolutions quantised, whose integer kernel takes unsigned weights."""
    tools, model = import_module("onnxruntime.quantization"), onnx.load(source)
    if any(node.op_type == "MatMul" for node in model.graph.node):
        tools.quantize_dynamic(model, target, op_types_to_quantize=["MatMul", "Gather"], per_channel=True)
    else:
        tools.quantize_dynamic(model, target, op_types_to_quantize=PRODUCTS, weight_type=tools.QuantType.QUInt8)


def quantise_statically(source: Path, target: Path, *, per_channel: bool = False, qdq: bool = True) -> None:
    """A transformer has only its products quantised, since the range of its mask would leave no steps for scores.

    By channel it is quantised as for TensorRT, which loses less: only the inputs of products that have a weight.
    """
    tools, model = import_module("onnxruntime.quantization"), onnx.load(source)
    if per_channel and opset(model) < 13:  # Before that, DequantizeLinear has no axis.
        model = onnx.version_converter.convert_version(model, 13)
    attends = any(node.op_type == "Softmax" for node in model.graph.node)
    sparing = {"OpTypesToExcludeOutputQuantization": PRODUCTS}
    stored = {tensor.name for tensor in model.graph.initializer}
    unweighted = [x.name for x in model.graph.node if x.op_type == "MatMul" and x.input[1] not in stored]
    feeds = iter(samples(source.parent))
    with tempfile.TemporaryDirectory() as scratch:  # The quantiser writes files beside the one that it reads.
        onnx.save(model, Path(scratch, "model.onnx"))
        tools.quantize_static(
            Path(scratch, "model.onnx"),
            target,
            type("Reader", (), {"get_next": lambda _: next(feeds, None)})(),
            quant_format=tools.QuantFormat.QDQ if qdq else tools.QuantFormat.QOperator,
            op_types_to_quantize=PRODUCTS if attends else None,
            per_channel=per_channel,
            nodes_to_exclude=unweighted if per_channel else None,
            extra_options=sparing if per_channel and attends else None,
            activation_type=tools.QuantType.QInt8 if qdq else tools.QuantType.QUInt8,
        )


def add_head(head: str, source: Path, target: Path) -> None:
    """Replace the first output by a decision along its last axis. The threshold is the fp32 model's median."""
    model = onnx.load(source)
    graph, scores = model.graph, model.graph.output[0]
    sizes = [dim.dim_param or dim.dim_value or None for dim in scores.type.tensor_type.shape.dim]
    results: dict[str, tuple[int, list[Any]]]
    if head == "topk":
        graph.initializer.append(numpy_helper.from_array(np.array([TOP], np.int64), "head/k"))
        shape = [*sizes[:-1], TOP]
        results = {"top_values": (onnx.TensorProto.FLOAT, shape), "top_indices": (onnx.TensorProto.INT64, shape)}
        node = helper.make_node("TopK", [scores.name, "head/k"], list(results), "head", axis=-1)
    elif head == "argmax":
        results = {"classes": (onnx.TensorProto.INT64, [*sizes[:-1], 1])}
        node = helper.make_node("ArgMax", [scores.name], list(results), "head", axis=-1)
    else:
        truth = plain.run(source.with_name("fp32.onnx"), plain.load_feed(source.with_name("inputs.npz")))
        median = np.array(np.median(truth[scores.name]), np.float32)
        graph.initializer.append(numpy_helper.from_array(median, "head/threshold"))
        results = {"above": (onnx.TensorProto.BOOL, sizes)}
        node = helper.make_node("Greater", [scores.name, "head/threshold"], list(results), "head")
    graph.node.append(node)
    del graph.output[0]
    graph.output.extend(helper.make_tensor_value_info(name, *result) for name, result in results.items())
    onnx.save(model, target)


def peaks(model: onnx.ModelProto, names: list[str], feeds: list[Arrays]) -> Arrays:
    """The largest magnitude that each of some tensors reaches, for each channel along its last axis."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runs = [plain.run(probe, feed) for feed in feeds]
    rows = {name: [np.abs(run[name]).reshape(-1, run[name].shape[-1]) for run in runs] for name in names}
    return {name: np.concatenate(parts).max(axis=0) for name, parts in rows.items()}


def smooth(source: Path, target: Path) -> None:
    """Divide each channel that enters a product by a scale, and multiply the weights that meet it by the same.

    The division is folded into a LayerNormalization that feeds only such products, and is elsewhere a new Mul.
    """
    model = onnx.load(source)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in zoo.reads(node):
            readers.setdefault(name, []).append(node)

    def own(name: str) -> bool:
        return name in stored and len(readers[name]) == 1

    def multiply(name: str, factors: NDArray[Any]) -> None:
        stored[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(stored[name]) * factors, name))

    def inner_axis(node: onnx.NodeProto) -> int:
        return int(any(attribute.name == "transB" and attribute.i for attribute in node.attribute))

    groups: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm") and own(node.input[1]) and len(stored[node.input[1]].dims) == 2:
            groups.setdefault(node.input[0], []).append(node)
    writers = {name: node for node in graph.node for name in node.output}
    for name, activation in peaks(model, list(groups), samples(source.parent)).items():
        products, writer = groups[name], writers.get(name)
        weights = [np.abs(numpy_helper.to_array(stored[x.input[1]])).max(axis=1 - inner_axis(x)) for x in products]
        scale = np.sqrt(np.maximum(activation, 1e-2) / np.maximum(np.max(weights, axis=0), 1e-2)).astype(np.float32)
        for node in products:
            multiply(node.input[1], np.expand_dims(scale, 1 - inner_axis(node)))
        private = len(readers[name]) == len(products) and all(output.name != name for output in graph.output)
        if private and writer and writer.op_type == "LayerNormalization" and all(map(own, writer.input[1:])):
            for parameter in writer.input[1:]:
                multiply(parameter, 1 / scale)
            continue
        graph.initializer.append(numpy_helper.from_array(1 / scale, f"{name}/smoothing"))
        graph.node.append(helper.make_node("Mul", [name, f"{name}/smoothing"], [f"{name}/smooth"], f"{name}/Smooth"))
        for node in products:
            node.input[0] = f"{name}/smooth"
    zoo.sort_nodes(graph)
    onnx.save(model, target)


def recipes() -> Iterator[tuple[str, str, Callable[[Path, Path], None]]]:
    """Each variant's name, the file that it is made from, and how. A file comes after the one that it needs."""
    yield "fp16", "fp32", zoo.halve_file
    yield "dynamic", "fp32", quantise_dynamically
    yield "qdq-channel", "fp32", partial(quantise_statically, per_channel=True)
    yield "qdq", "fp32", quantise_statically
    yield "qoperator", "fp32", partial(quantise_statically, qdq=False)
    for head in HEADS:
        yield f"{head}.fp32", "fp32", partial(add_head, head)
        yield f"{head}.fp16", f"{head}.fp32", zoo.halve_file
        yield f"{head}.qdq-channel", "qdq-channel", partial(add_head, head)
    yield "smooth.fp32", "fp32", smooth
    yield "smooth.dynamic", "smooth.fp32", quantise_dynamically
    yield "smooth.qdq", "smooth.fp32", quantise_statically


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: those present of {', '.join(CHEAP)}")
    arguments = parser.parse_args()
    names = arguments.names or [name for name in CHEAP if (arguments.folder / name / "fp32.onnx").exists()]
    if not names:
        parser.error(f"{arguments.folder} holds none of these models; export some with benchmarks.zoo")
    logging.disable(logging.WARNING)  # The quantiser gives the same advice for every file.
    failed = False
    for name in names:
        for variant, source, write in recipes():
            target = arguments.folder / name / f"{variant}.onnx"
            if target.exists():
                continue
            try:
                write(target.with_name(f"{source}.onnx"), target)
                print(zoo.describe(target), flush=True)
            except Exception as error:
                target.unlink(missing_ok=True)
                print(f"{name}/{variant} failed: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
