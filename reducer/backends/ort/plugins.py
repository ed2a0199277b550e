"""The providers that ONNX Runtime loads from a library of their own."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from reducer.backends.ort.backend import PROVIDER_SETTINGS, OnnxRuntime
from reducer.backends.ort.messages import QnnMessages
from reducer.graph.dtypes import FLOAT16
from reducer.subjects.backend import Options, Setting, libraries

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case

_AT_START = Setting("(?s).+", "a value", at_start=True)


class Loaded(OnnxRuntime):
    def withheld(self, options: Options) -> Mapping[str, str]:
        """A provider may not start without an option that names a file."""
        local = {
            key[3:]: value for key, value in options.items() if key.startswith("ep.") and self.is_local(key, value)
        }
        return {
            f"PROVIDER_OPTION_{re.sub('[^A-Z0-9]', '_', key.upper())}": f"{key}={value}" for key, value in local.items()
        }


class WebGpu(Loaded):
    extra = "webgpu"
    modules = ("onnxruntime", "onnxruntime_ep_webgpu")

    def uses_shaders(self, options: Options) -> bool:
        return True

    def leaving_out(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        names = [node.name for node in nodes]
        return {**case.options, "ep.forceCpuNodeNames": "\n".join(names)} if all(names) else None


class Plugin(Loaded):
    """Only the user knows whose it is, and which of its options it needs to start."""

    tracker = ""
    settings = MappingProxyType(
        {**PROVIDER_SETTINGS, "ep.KEY": _AT_START, "library": libraries("PROVIDER_LIBRARY", required=True)}
    )


class Qnn(Loaded):
    """Qualcomm's NPU, or on other processors its emulation."""

    tracker = "https://github.com/onnxruntime/onnxruntime-qnn/issues"
    extra, package = "qnn", "onnxruntime-qnn"
    modules = ("onnxruntime", "onnxruntime_qnn")
    settings = MappingProxyType(
        {**PROVIDER_SETTINGS, "ep.backend_path": _AT_START, "ep.backend_type": _AT_START, "allow-cpu": Setting()}
    )
    messages = QnnMessages()
    sums_narrowly = True
    log_certainty, log_marks = 6, r"(?i)qnn"

    def must_take_all(self, options: Options) -> bool:
        return "allow-cpu" not in options

    def precisions(self, options: Options, found: Mapping[str, str]) -> set[int]:
        """The NPU has no float32."""
        backend = options.get("ep.backend_type") or options.get("ep.backend_path", "htp")
        return {FLOAT16} if "htp" in backend.lower() else set()

    def remarks(self, options: Options, found: Mapping[str, str]) -> list[str]:
        if _is_real_npu(found) or "ep.soc_model" in options:
            return []
        return ["There is no NPU here, so QNN emulates its default chip. Name yours with ep.soc_model=N."]

    def variations(self, case: Case) -> Iterable[Options]:
        return [{"ep.htp_graph_finalization_optimization_mode": "3"}, *({"opt": level} for level in ("basic", "none"))]

    def release(self, found: Mapping[str, str]) -> str:
        return found.get("onnxruntime_qnn", "")

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        fields = dict(super().tracker_fields(found, latest_tried))
        device = "an NPU" if _is_real_npu(found) else "QNN's emulation of the NPU, on the CPU"
        own = {"ONNX Runtime version": found.get("onnxruntime", ""), "onnxruntime-qnn version": self.release(found)}
        return list({**fields, **own, "Device": device}.items())


def _is_real_npu(found: Mapping[str, str]) -> bool:
    return found.get("device") == "NPU" and found.get("machine", platform.machine()).lower() in ("arm64", "aarch64")


WEBGPU, PLUGIN, QNN = WebGpu(), Plugin(), Qnn()
