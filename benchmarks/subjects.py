"""The failing models that the benchmark reduces. Each is written when its turn comes."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from corpus import hosts
from corpus.bury import bury, opset_of, save
from corpus.known import Known, all_known


@dataclass(frozen=True)
class Subject:
    name: str
    runtime: str
    facts: dict[str, Any]  # What corpus/judge.py looks for.
    write: Callable[[Path], object]  # Leaves model.onnx and inputs.npz in a folder.

    def prepare(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.write(folder)
        (folder / "case.json").write_text(json.dumps(self.facts))


def buried(name: str, case: str, host: Callable[[int, Path], hosts.Host], filler: int = 0) -> Subject:
    known = Known.named(case)

    def write(folder: Path) -> None:
        save(bury(known, host(opset_of(known), folder), filler=filler), folder)

    return Subject(name, known.runtime, known.facts, write)


def corpus() -> Iterator[Subject]:
    for known in all_known():
        if known.fails_when_pinned and not (known.on_gpu or known.asked_for):
            yield buried(known.name, known.name, lambda opset, _: hosts.branchy(300, opset), filler=50)


def real() -> Iterator[Subject]:
    yield buried("attention in MiniLM", "trt-attention-cast-mask", lambda opset, _: hosts.minilm(opset))
    ids = np.array([[101, 2023, 2003, 1037, 3231, 6251, 1012, 102]])
    yield _published(
        "quantized MiniLM",
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        "Non-zero zero point",
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)},
    )
    yield _published(
        "Piper",
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        "NonZero plugin",
        {"input": ids % 100, "input_lengths": np.array([8]), "scales": np.array([0.6, 1, 0.8], np.float32)},
    )


def large() -> Iterator[Subject]:
    def single(opset: int, _: Path) -> hosts.Host:
        return hosts.branchy(1400, opset, width=1312)

    def external(opset: int, folder: Path) -> hosts.Host:
        return hosts.branchy(1400, opset, width=1472, data=folder / "weights.bin")

    yield buried("1.9 GB, wrong result", "ort-layernorm-pow4", single)
    yield buried("1.9 GB, builder error", "trt-conv1d-scalar-add", single)
    yield buried("2.4 GB external, wrong result", "ort-layernorm-pow4", external)


def unet() -> Subject:
    return buried("1.9 GB UNet, NaN", "cuda-fp16-square-overflow", lambda opset, _: hosts.unet(opset, 376, blocks=6))


def classic_tensorrt() -> Iterator[Subject]:
    """Those of its cases that the installed release has."""

    def minilm(opset: int, _: Path) -> hosts.Host:
        return hosts.minilm(opset, layers=3)

    def generated(opset: int, _: Path) -> hosts.Host:
        """Its first site has few nodes before it."""
        return hosts.branchy(340, opset)

    for known in all_known():
        if known.facts["runtime"] == "tensorrt" and metadata.version("tensorrt") in known.facts["versions_failing"]:
            yield buried(known.name, known.name, generated if known.options.get("comes_first") else minilm)
    if metadata.version("tensorrt") == "8.6.0":
        yield buried(
            "1.9 GB UNet, wrong result", "trt8-scatternd-add", lambda opset, _: hosts.unet(opset, 376, blocks=6)
        )


def _published(name: str, source: tuple[str, str], message: str, inputs: hosts.Arrays) -> Subject:
    facts = {"runtime": "tensorrt_rtx", "kind": "error", "signature": message, "options": {}}
    return Subject(name, "trt-rtx", facts, partial(_fetch, source, inputs))


def _fetch(source: tuple[str, str], inputs: hosts.Arrays, folder: Path) -> None:
    shutil.copyfile(hosts.published(*source), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)  # type: ignore[arg-type]


def record_every_tensor(folder: Path) -> Path:
    """Polygraphy saves no inputs, so its check gets the value of every tensor that a cut could make one."""
    import onnxruntime as ort

    model, values = onnx.load(folder / "model.onnx", load_external_data=False), dict(np.load(folder / "inputs.npz"))
    outputs = {value.name for value in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name and name not in outputs]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    (folder / "exposed.onnx").write_bytes(model.SerializeToString())
    del model
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    try:
        session = ort.InferenceSession(folder / "exposed.onnx", options, providers=["CPUExecutionProvider"])
        values |= dict(zip(names, session.run(names, values), strict=True))
    except Exception:  # ONNX Runtime lacks a kernel. The check then feeds noise, which a build failure never reads.
        pass
    (folder / "exposed.onnx").unlink()
    np.savez(folder / "tensors.npz", **values)
    return folder / "tensors.npz"
