"""The backends of TensorRT and TensorRT-RTX, which differ in little but their names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from reducer.backends.cuda.common import gpu_fields, tf32_off
from reducer.backends.tensorrt import builder
from reducer.backends.tensorrt.messages import TensorRTMessages
from reducer.base.failure import Stage
from reducer.graph.dtypes import NUMPY_TYPES, is_beyond_numpy
from reducer.subjects.backend import Backend, Options, Purpose, Workload, system_fields
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from reducer.graph.case import Case

_INTEGERS = {6, 7}  # An input of these types may be a shape tensor.
# Before release 10, an engine holds these types as others.
_NARROWED = {7, 11}


class TensorRT(Backend):
    program = "trtexec"
    product = "TensorRT"
    driver = "reducer.backends.tensorrt.driver"
    modules = ("tensorrt",)
    extra, package = "trt", "tensorrt"
    settings = MappingProxyType(builder.SETTINGS)
    messages = TensorRTMessages()
    environment = MappingProxyType({"POLYGRAPHY_AUTOINSTALL_DEPS": "0"})
    lends = ("polygraphy",)
    file_formats = ((rb"[fp]trt", "a TensorRT engine; give the ONNX model that it was built from"),)
    first_stage = Stage.PARSE
    on_gpu = builds_slowly = takes_profiles = needs_profiles = reads_weights_in_place = logs_errors = True
    default_ranks = (0, 30)

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        options, inputs, outputs = runtime.options, workload.inputs, workload.outputs
        in_worker = workload.purpose is not Purpose.SCRIPT
        rare = any(is_beyond_numpy(dtype) for dtype in (*inputs.values(), *outputs.values()))
        return {
            "rtx": self.modules != TensorRT.modules,
            "severity": "INFO" if workload.verbose else "WARNING",
            "plugins": "plugins" in runtime.settings,
            "typed": "typed" in options,
            "flags": [flag for key, flag in builder.PRECISIONS.items() if key in options],
            "tf32": self.uses_tf32(options),
            "workspace": int(options.get("workspace", 0)),
            "level": int(options["level"]) if "level" in options else None,
            "needs_profile": bool(workload.dynamic) or not _INTEGERS.isdisjoint(inputs.values()),
            "ranges": builder.ranges(options, workload),
            "executes": in_worker or workload.until is Stage.RUN,
            "rare_types": rare or (in_worker and not all(outputs.values())),
            "narrowed_inputs": not _NARROWED.isdisjoint(inputs.values()),
            "narrowed_outputs": {name: NUMPY_TYPES[dtype] for name, dtype in outputs.items() if dtype in _NARROWED},
            "weights_folder": workload.weights_folder,
            "runs": workload.runs,
        }

    def uses_tf32(self, options: Options) -> bool:
        return options.get("tf32") != "0"

    def without_tf32(self, options: Options) -> Options | None:
        return tf32_off(options)

    def variations(self, case: Case) -> Iterable[Options]:
        return [{"tf32": "0"}, *builder.variations(case)]

    def option_code(self, options: Options) -> list[str]:
        size = options.get("workspace")
        forms = {
            "level": f"config.builder_optimization_level = {options.get('level')}",
            "workspace": f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {size} << 20)",
            "static": builder.STATIC_ADVICE,
            **({} if self.uses_tf32(options) else {"tf32": "config.clear_flag(trt.BuilderFlag.TF32)"}),
        }
        return [forms[key] for key in options if key in forms]

    def commands(self, runtime: Runtime, case: Case) -> list[str]:
        from reducer.backends.tensorrt import trtexec

        return [trtexec.command(self.program, case, "plugins" in runtime.settings)]

    def attachments(self, case: Case) -> Mapping[str, bytes]:
        from reducer.backends.tensorrt import trtexec

        return trtexec.raw_inputs(case)

    def container(self) -> str:
        image = os.environ.get("NVIDIA_TENSORRT_VERSION") or os.environ.get("NVIDIA_PYTORCH_VERSION")
        return f"NVIDIA {image}" if image else ""

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        return [
            (f"{self.product} version", self.release(found)),
            *gpu_fields(found),
            *system_fields(found),
            ("Container", found.get("container", "unknown")),
            ("Latest release tried", latest_tried or "no"),
        ]


class TensorRTRTX(TensorRT):
    program = "tensorrt_rtx"
    product = "TensorRT-RTX"
    modules = ("tensorrt_rtx",)
    extra, package = "rtx", "tensorrt-rtx"
    default_ranks = (20, 20)


CLASSIC, RTX = TensorRT(), TensorRTRTX()
