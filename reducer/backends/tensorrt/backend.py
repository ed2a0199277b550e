"""The backends of TensorRT and TensorRT-RTX, which differ in little but their names."""

from __future__ import annotations

import os
import re
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from reducer.backends.cuda_support.common import gpu_fields
from reducer.backends.tensorrt import builder, logs, named
from reducer.backends.tensorrt.messages import TensorRTMessages
from reducer.base.failure import Stage
from reducer.graph.dtypes import BFLOAT16, FLOAT16, NUMPY_TYPES, is_beyond_numpy
from reducer.sandbox.system import WINDOWS
from reducer.subjects.backend import NO_BLAS_THREADS, Backend, LogReading, Options, Purpose, Workload, system_fields
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from reducer.graph.case import Case
    from reducer.graph.node import Node

_INTEGERS = {6, 7}  # An input of these types may be a shape tensor.
_NARROWED = {7, 11}  # Before release 10, an engine holds these types as others.
_DATA_DEPENDENT = {"NonZero", "NonMaxSuppression", "Unique", "Compress"}  # 8.5 wants a profile for these.
_FLAGS = {**builder.PRECISIONS, "sparsity": "SPARSE_WEIGHTS"}


class TensorRT(Backend):
    program = "trtexec"
    product = "TensorRT"
    tracker = "https://github.com/NVIDIA/TensorRT/issues"
    driver = "reducer.backends.tensorrt.driver"
    modules = ("tensorrt",)
    extra, package = "trt", "tensorrt"
    companions = ("nvidia-cuda-runtime-cu12",)  # Polygraphy needs one, and this works with every later driver too.
    settings = MappingProxyType(builder.SETTINGS)
    messages: TensorRTMessages = TensorRTMessages()
    environment = MappingProxyType({"POLYGRAPHY_AUTOINSTALL_DEPS": "0", **NO_BLAS_THREADS})
    lends = ("polygraphy",)
    file_formats = ((rb"[fp]trt", "a TensorRT engine; give the ONNX model that it was built from"),)
    first_stage = Stage.PARSE
    on_gpu = builds_slowly = takes_profiles = needs_profiles = reads_weights_in_place = logs_errors = True
    times_kernels = runs_in_order = sums_narrowly = True
    default_ranks = (0, 30)

    def has_int64(self, found: Mapping[str, str]) -> bool:
        return builder.has_int64(found)

    def takes_int32_files(self, found: Mapping[str, str]) -> bool:
        return not builder.has_int64(found)

    def newest_opset(self, found: Mapping[str, str]) -> int | None:
        return 17 if found.get("tensorrt", "").startswith("8.") else None

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        options, inputs, outputs = runtime.options, workload.inputs, workload.outputs
        in_worker = workload.purpose is not Purpose.SCRIPT
        rare = any(is_beyond_numpy(dtype) for dtype in (*inputs.values(), *outputs.values()))
        formats = {side: _formats(options.get(f"{side}-formats", "")) for side in ("input", "output")}
        data_dependent = not _DATA_DEPENDENT.isdisjoint(workload.ops)
        constraints = [f"{options['constraints'].upper()}_PRECISION_CONSTRAINTS"] if "constraints" in options else []
        converted = {
            name
            for name, dtype in outputs.items()
            if dtype in _NARROWED or (formats["output"] and dtype in NUMPY_TYPES)
        }
        return {
            "rtx": self.modules != TensorRT.modules,
            "in_worker": in_worker,
            "packages": sysconfig.get_path("purelib") if in_worker else "",
            "severity": "INFO" if workload.verbose else "WARNING",
            "plugins": "plugins" in runtime.settings,
            "dynamic_plugins": "dynamic-plugins" in runtime.settings,
            "typed": "typed" in options,
            "flags": [*(flag for key, flag in _FLAGS.items() if key in options), *constraints],
            "best": "best" in options,
            "tf32": self.uses_tf32(options),
            "workspace": builder.workspace_bytes(options),
            "level": int(options["level"]) if "level" in options else None,
            "tactics": re.findall(r"([+-])(\w+)", options.get("tactics", "")),
            "layer_types": {
                name: builder.TYPES[dtype] for name, dtype in named.entries(options.get("layers", "")).items()
            },
            "layer_outputs": {
                name: [builder.TYPES[dtype] for dtype in types.split("|")]
                for name, types in named.entries(options.get("layer-outputs", "")).items()
            },
            "input_formats": formats["input"],
            "output_formats": formats["output"],
            "calibrated": {name: float(size) for name, size in named.entries(options.get("ranges", "")).items()},
            "dummy_ranges": _has_dummy_ranges(options, workload.ops),
            "timing_cache": "timing-cache" in options
            and (os.path.expanduser(options["timing-cache"]) if in_worker else True),
            "reuse": workload.reuse,
            "keeps_timings": bool(workload.reuse) and self.times_kernels,
            "shares_timings": workload.shares_timings,
            "needs_profile": bool(workload.dynamic) or data_dependent or not _INTEGERS.isdisjoint(inputs.values()),
            "data_dependent": data_dependent,
            "ranges": builder.ranges(options, workload),
            "executes": in_worker or workload.until is Stage.RUN,
            "rare_types": rare or (in_worker and not all(outputs.values())),
            "narrowed_inputs": not _NARROWED.isdisjoint(inputs.values()),
            "converted_outputs": {name: NUMPY_TYPES[dtype] for name, dtype in outputs.items() if name in converted},
            "weights_folder": workload.weights_folder,
            "on_windows": WINDOWS,
            "runs": workload.runs,
            "in_order": workload.in_order,
        }

    def bound_options(self, options: Options, case: Case) -> Options:
        return named.bound(options, case)

    def current_options(self, case: Case) -> Options:
        return named.current(case)

    def cheaper_options(self, options: Options, versions: Mapping[str, str]) -> Iterable[Options]:
        return builder.cheaper(options) if self.times_kernels else ()

    def why_incomparable(self, case: Case) -> str:
        options = named.current(case)
        if _has_dummy_ranges(options, case.ops):
            return "with no calibration cache, int8 gets the made-up ranges that trtexec uses; give --calib"
        ports = options.get("input-formats", "") + options.get("output-formats", "")
        return "the engine takes or gives int8, which is fed unscaled" if ":int8/" in ports else ""

    def read_log(self, text: str) -> LogReading | None:
        return logs.read(text, self.messages, self.program)

    def is_local(self, key: str, value: str) -> bool:
        return key in ("calib", "timing-cache")

    def precisions(self, options: Options, found: Mapping[str, str]) -> set[int]:
        ports = options.get("input-formats", "") + options.get("output-formats", "")
        narrow = {dtype for name, dtype in (("fp16", FLOAT16), ("bf16", BFLOAT16)) if re.search(rf"\b{name}/", ports)}
        return super().precisions(options, found) | narrow

    def uses_tf32(self, options: Options) -> bool:
        return options.get("tf32") != "0"

    def variations(self, case: Case) -> Iterable[Options]:
        from reducer.graph.lineage import is_narrow

        obeyed = [{"constraints": "obey"}] if case.options.keys() & {"layers", "layer-outputs", "fp16", "best"} else []
        # Weakly typed builders refuse some of a model's own fp16 layers without the flag.
        halves = [{"fp16": ""}] if is_narrow(case) and "fp16" not in case.options else []
        return [{"tf32": "0"}, *obeyed, *halves, *builder.variations(case), {"bf16": ""}, {"typed": ""}]

    def keeping_wide(self, options: Options, nodes: Sequence[Node], stored: Sequence[Node]) -> Options | None:
        if "typed" in options:
            return None
        layers = {**named.in_fp32(options, "layers", nodes), **named.in_fp32(options, "layer-outputs", stored)}
        return {**options, "constraints": options.get("constraints", "obey"), **layers}

    def option_code(self, options: Options) -> list[str]:
        size, task = builder.workspace_bytes(options), self.task(Runtime("trt", options), Workload())
        lines = [f"config.set_flag(trt.BuilderFlag.{flag})" for flag in task["flags"]]
        for sign, source in task["tactics"]:
            change = (
                f"| 1 << int(trt.TacticSource.{source})" if sign == "+" else f"& ~(1 << int(trt.TacticSource.{source}))"
            )
            lines.append(f"config.set_tactic_sources(config.get_tactic_sources() {change})")
        if task["layer_types"] or task["layer_outputs"]:
            from reducer.backends.tensorrt import trtexec

            lines.append("layers = {layer.name: layer for layer in network}")
            kinds = task["layer_types"].items()
            lines += [f"layers[{name!r}].precision = trt.DataType.{kind}" for name, kind in kinds if name != named.ALL]
            for name, kinds in (item for item in task["layer_outputs"].items() if item[0] != named.ALL):
                lines += [f"layers[{name!r}].set_output_type({at}, trt.DataType.{k})" for at, k in enumerate(kinds)]
            lines.append(f"# For {self.program}: {trtexec.layer_flags(options)}")
        forms = {
            "level": f"config.builder_optimization_level = {options.get('level')}",
            "workspace": f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {size})",
            "static": builder.STATIC_ADVICE,
            "typed": "builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))",
            **({} if self.uses_tf32(options) else {"tf32": "config.clear_flag(trt.BuilderFlag.TF32)"}),
        }
        return [*(forms[key] for key in options if key in forms), *lines]

    def loading_code(self, runtime: Runtime, profile: Mapping[str, Sequence[Sequence[int]]]) -> str:
        options = {key: value for key, value in runtime.options.items() if key not in ("static", "typed")}
        if runtime.settings.keys() & {"plugins", "dynamic-plugins", "best", "int8", "input-formats", "output-formats"}:
            return ""
        rtx = ["import os", "os.environ['POLYGRAPHY_USE_TENSORRT_RTX'] = '1'"] * (self.modules != TensorRT.modules)
        ranges = "".join(f".add({name!r}, *{bounds})" for name, bounds in profile.items())
        typed = ", strongly_typed=True" * ("typed" in runtime.options)
        lines = [
            *rtx,
            f"import {self.modules[0]} as trt",
            "from polygraphy.backend import trt as poly",
            f"builder, network, parser = poly.network_from_onnx_path(path{typed})",
            f"config = poly.create_config(builder, network, profiles=[poly.Profile(){ranges}])",
            *(["config.set_flag(trt.BuilderFlag.TF32)"] if self.uses_tf32(options) else []),
            *self.option_code(options),
            "runner = poly.TrtRunner(poly.engine_from_network((builder, network, parser), config))",
            "runner.activate()",
            "types = runner.get_input_metadata(use_numpy_dtypes=False)",
            "def run(feeds):",
            "    results = runner.infer({name: np.asarray(feeds[name], types[name].dtype.numpy()) for name in types})",
            "    return [np.array(results[name]) for name in outputs]",
            "return run",
        ]
        return "\n".join(lines)

    def commands(
        self, runtime: Runtime, case: Case, found: Mapping[str, str], shape_tensors: Sequence[str] | None
    ) -> list[str]:
        from reducer.backends.tensorrt import trtexec

        return [trtexec.command(self.program, case, runtime.settings, found, shape_tensors)]

    def attachments(self, case: Case, found: Mapping[str, str]) -> Mapping[str, bytes]:
        from reducer.backends.tensorrt import trtexec

        return trtexec.attachments(case, found)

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
    tracker = "https://github.com/NVIDIA/TensorRT-RTX/issues"
    modules = ("tensorrt_rtx",)
    extra, package = "rtx", "tensorrt-rtx"
    times_kernels = False  # It builds ahead of time, on the CPU.
    default_ranks = (20, 20)


def _formats(text: str) -> dict[str, list[Any]]:
    """For each name, TensorRT's names of its type, if one is given, and of its layouts."""
    pairs = {name: value.rpartition("/") for name, value in named.entries(text).items()}
    return {
        name: [builder.TYPES.get(dtype), [builder.LAYOUTS[each] for each in layouts.split("|")]]
        for name, (dtype, _, layouts) in pairs.items()
    }


def _has_dummy_ranges(options: Options, ops: Iterable[str]) -> bool:
    return bool(options.keys() & {"int8", "best"}) and "ranges" not in options and builder.QUANTISING.isdisjoint(ops)


CLASSIC, RTX = TensorRT(), TensorRTRTX()
