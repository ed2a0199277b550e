"""The known failures: one folder each under `cases/`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx.parser
from onnx import GraphProto, ModelProto

CASES = Path(__file__).parent / "cases"
# Upstream fixes these bugs, so the tests run these releases. constraints.txt installs them.
PINNED = {"onnxruntime": "1.32.0", "openvino": "2026.5.1", "tensorrt_rtx": "1.7.1.116"}


@dataclass(frozen=True)
class Known:
    name: str
    facts: dict[str, Any]  # case.json

    @classmethod
    def named(cls, name: str) -> Known:
        return cls(name, json.loads((CASES / name / "case.json").read_text()))

    def model(self) -> ModelProto:
        return onnx.parser.parse_model((CASES / self.name / "model.onnxtxt").read_text())

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.facts["options"])

    @property
    def on_gpu(self) -> bool:
        return "provider" in self.options or self.facts["runtime"] == "tensorrt"

    @property
    def is_emulated(self) -> bool:
        """It needs a browser, or the emulation of an NPU."""
        return self.facts.get("runtime") in ("onnxruntime-web", "onnxruntime-qnn")

    @property
    def fails_when_pinned(self) -> bool:
        return PINNED.get(self.facts["runtime"]) in self.facts["versions_failing"]

    @property
    def asked_for(self) -> list[str]:
        """The flags without which it is no failure."""
        return ["--fail", self.options["cost"]] if "cost" in self.options else []

    @property
    def flag(self) -> str:
        return "--transform" if "transform" in self.options else "--runtime"

    @property
    def failing_release(self) -> str:
        """For pip."""
        return f"{self.facts['runtime'].partition('.')[0]}=={self.facts['versions_failing'][-1]}"

    @property
    def runtime(self) -> str:
        """The `--runtime` on which it fails, or the `--transform`."""
        if "transform" in self.options:
            return str(self.options["transform"])
        if self.facts["runtime"] == "onnxruntime":
            return "ort-cuda" if self.on_gpu else "ort-cpu"
        if self.facts["runtime"] == "onnxruntime-web":
            return "ort-web"
        if self.facts["runtime"] == "onnxruntime-qnn":
            return f"ort-qnn:ep.soc_model={self.options['soc_model']}"
        if self.facts["runtime"] == "openvino":
            return "openvino"
        if self.facts["runtime"] == "tensorrt":
            return "trt:tf32=0"
        workspace = self.options.get("workspace_bytes")
        return f"trt-rtx:workspace={workspace >> 20}" if workspace else "trt-rtx"


def all_known() -> list[Known]:
    return [Known.named(path.parent.name) for path in sorted(CASES.glob("*/case.json"))]


def bodies(graph: GraphProto) -> list[GraphProto]:
    return [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]


def count_nodes(graph: GraphProto) -> int:
    return len(graph.node) + sum(map(count_nodes, bodies(graph)))
