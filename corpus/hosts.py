"""Models that pass everywhere, in which a failure can be buried."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.utils
import onnx.version_converter
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

from corpus.builder import Builder

Arrays = dict[str, NDArray[Any]]


@dataclass
class Site:
    """A float tensor that all later layers depend on."""

    name: str
    width: int  # Its last dimension.
    size: int  # The least number of elements that it has.


@dataclass
class Host:
    model: ModelProto
    inputs: Arrays
    sites: list[Site]


def branchy(nodes: int, opset: int, seed: int = 0, width: int = 32, rows: int = 16, data: Path | None = None) -> Host:
    """A residual network of at least `nodes` nodes, with gates, splits and long skips."""
    model = _empty(opset)
    b = Builder(model.graph, "host", seed, data)
    stream = ["input"]

    def dense(x: str) -> str:
        return b.op("MatMul", x, b.weight(width, width, fan_in=width))

    def activation(x: str) -> str:
        return b.op(str(b.rng.choice(["Tanh", "Sin", "Softsign"])), x)

    while len(b.nodes) < nodes:
        x, kind = stream[-1], b.rng.integers(4)
        if kind == 0:
            update = activation(b.op("Add", dense(x), b.weight(width)))
        elif kind == 1:
            update = b.op("Mul", activation(dense(x)), b.op("Sigmoid", dense(x)))
        elif kind == 2:
            y, bounds = dense(x), [(width // 2, width), (0, width // 2)]
            halves = [b.op("Slice", y, b.integers(start), b.integers(end), b.integers(1)) for start, end in bounds]
            update = b.op("Concat", *map(activation, halves), axis=1)
        else:
            update = activation(b.op("Sub", dense(x), stream[max(0, len(stream) - 1 - int(b.rng.integers(12)))]))
        stream.append(b.op("Add", x, b.op("Mul", update, b.constant(min(0.2, 2 / nodes**0.5)))))
    inputs = _finish(model, b, stream[-1], (rows, width))
    return Host(model, inputs, [Site(name, width, rows * width) for name in stream[1:-1]])


def unet(opset: int, channels: int = 64, side: int = 32, blocks: int = 2, seed: int = 0) -> Host:
    """Convolutions on three levels with skips between them, and attention on the lower two."""
    model = _empty(opset)
    b = Builder(model.graph, "unet", seed)
    sites: list[Site] = []

    def conv(x: str, before: int, after: int, kernel: int = 3, stride: int = 1) -> str:
        weight = b.weight(after, before, kernel, kernel, fan_in=before * kernel**2)
        return b.op("Conv", x, weight, pads=[kernel // 2] * 4, strides=[stride] * 2)

    def normalised(x: str, c: int) -> str:
        y = b.op("InstanceNormalization", x, b.constant(np.ones(c)), b.constant(np.zeros(c)))
        return b.op("Mul", y, b.op("Sigmoid", y))

    def attention(x: str, c: int, s: int) -> str:
        tokens = b.op("Transpose", b.op("Reshape", normalised(x, c), b.integers(1, c, s * s)), perm=[0, 2, 1])
        q, k, v = (b.op("MatMul", tokens, b.weight(c, c, fan_in=c)) for _ in range(3))
        scores = b.op("Mul", b.op("MatMul", q, b.op("Transpose", k, perm=[0, 2, 1])), b.constant(c**-0.5))
        mixed = b.op("Transpose", b.op("MatMul", b.op("Softmax", scores), v), perm=[0, 2, 1])
        return b.op("Reshape", mixed, b.integers(1, c, s, s))

    def level(x: str, depth: int) -> str:
        c, s = channels << depth, side >> depth
        for _ in range(blocks):
            update = conv(normalised(conv(normalised(x, c), c, c), c), c, c)
            x = b.op("Add", x, b.op("Mul", update, b.constant(0.2)))
            if depth:
                x = b.op("Add", x, b.op("Mul", attention(x, c, s), b.constant(0.2)))
            sites.append(Site(x, s, c * s * s))
        return x

    x, skips = conv("input", 4, channels), []
    for depth in range(2):
        skips.append(level(x, depth))
        x = conv(skips[-1], channels << depth, channels << depth + 1, stride=2)
    x = level(x, 2)
    for depth in (1, 0):
        larger = b.op("Resize", x, "", b.constant([1, 1, 2, 2]), mode="nearest")
        x = level(
            conv(b.op("Concat", larger, skips[depth], axis=1), 3 * channels << depth, channels << depth, 1), depth
        )
    inputs = _finish(model, b, conv(x, channels, 4), (1, 4, side, side))
    return Host(model, inputs, sites)


def minilm(opset: int, layers: int = 6, file: Path | None = None) -> Host:
    """all-MiniLM-L6-v2 as published, converted to `opset`. With three of its layers it has about 350 nodes."""
    model = onnx.load(file or published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model = onnx.version_converter.convert_version(model, opset)
    model.ir_version = _empty(opset).ir_version
    ids = np.array([[101, 2023, 2003, 1037, 3231, 6251, 1012, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    ends = [n.output[0] for n in model.graph.node if n.name.endswith("/output/LayerNorm/Add_1")]
    if layers < 6:
        ends = ends[: 2 * layers]
        inferred = onnx.shape_inference.infer_shapes(model)
        model.graph.CopyFrom(onnx.utils.Extractor(inferred).extract_model(list(inputs), ends[-1:]).graph)
        del model.graph.value_info[:]
    return Host(model, inputs, [Site(name, 384, 384) for name in ends[:-1]])


def published(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _empty(opset: int) -> ModelProto:
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(
        helper.make_graph([], "host", [], []), opset_imports=imports, ir_version=8 if opset < 19 else 10
    )


def _finish(model: ModelProto, b: Builder, last: str, shape: tuple[int, ...]) -> Arrays:
    model.graph.node.extend(b.nodes)
    model.graph.input.append(helper.make_tensor_value_info("input", TensorProto.FLOAT, shape))
    model.graph.output.append(helper.make_tensor_value_info(last, TensorProto.FLOAT, shape))
    return {"input": b.rng.standard_normal(shape, np.float32)}
