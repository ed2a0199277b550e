"""One backend for each of ONNX Runtime's execution providers."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from reducer.backends.cuda_support.common import TF32, gpu_fields
from reducer.backends.ort.messages import OrtMessages, OrtTensorRTMessages, in_pythons_words
from reducer.backends.tensorrt import builder
from reducer.base.errors import ReducerError
from reducer.graph.dtypes import STRING, is_beyond_numpy
from reducer.subjects.backend import (
    DEVICE,
    NO_BLAS_THREADS,
    Backend,
    Demo,
    LogReading,
    Options,
    Purpose,
    Setting,
    Workload,
    libraries,
    system_fields,
)
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_SWITCHES = {"mem-reuse": "enable_mem_reuse", "mem-pattern": "enable_mem_pattern", "arena": "enable_cpu_mem_arena"}
_ANY_VALUE = Setting("(?s).+", "a value")
_SETTINGS = {
    "opt": Setting("|".join(_LEVELS), "none, basic, extended, layout or all"),
    "disable": Setting(r"\w+(\+\w+)*", "optimisers' names, like MatmulTransposeFusion+GeluFusionL2"),
    **dict.fromkeys(_SWITCHES, Setting("0|1", "0 or 1")),
    "threads": Setting(r"[1-9]\d*", "a number of threads"),
    "mode": Setting("sequential|parallel", "sequential or parallel"),
    "custom-ops": libraries("CUSTOM_OPS"),
    "session.KEY": _ANY_VALUE,
}
PROVIDER_SETTINGS = {**_SETTINGS, "ep.KEY": _ANY_VALUE}
# Options that make it load or write files, or that hold an address.
_LOCAL_KEY = re.compile(
    r"(ep|session)\.(.*[._])?((file)?(paths?|name)|lib|library|files?|dir|folder|cache|dump|debug|prefix|save|context"
    r"|(byte|compute_)stream|external_(alloc|free))([._](?!memory)|$)",
    re.IGNORECASE,
)
_OTHER_GROUPS = re.compile(r"^session\.(?=(optimization|mlas|ep|memory|session)\.)")
_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
# The log names each transformer, but not the rules inside the rule-based ones. Unknown names are ignored.
_RULES = (
    "EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination",
    "CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion",
    "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion",
    "ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion", "ClipQuantRewrite",
    "ReluQuantRewrite",
)  # fmt: skip
_VERBOSE, _INFO, _ERRORS = 0, 1, 3


class OnnxRuntime(Backend):
    provider = ""  # A plugin's is known only once it is loaded.
    product = "ONNX Runtime"
    tracker = "https://github.com/microsoft/onnxruntime/issues"
    driver = "reducer.backends.ort.driver"
    modules: Sequence[str] = ("onnxruntime",)
    settings: Mapping[str, Setting] = PROVIDER_SETTINGS
    messages: OrtMessages = OrtMessages()
    log_certainty, log_marks = 0, ""  # How its errors show in a log that they are this provider's.
    environment = MappingProxyType({"ORT_DISABLE_TELEMETRY": "1", **NO_BLAS_THREADS})
    file_formats = ((rb"....ORTM", "in ONNX Runtime's own format; give the ONNX model that it was converted from"),)
    on_gpu = reads_weights_in_place = lists_optimisers = runs_in_order = names_fallbacks = True

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        options, in_worker = runtime.options, workload.purpose is not Purpose.SCRIPT
        types = {*workload.inputs.values(), *workload.outputs.values()}
        listing = workload.purpose is Purpose.LIST_OPTIMISERS
        return {
            "provider": self.provider,
            "provider_options": self.provider_options(options, workload),
            "profile": self.profile(options, workload),
            "level": _LEVELS[options.get("opt", "all")],
            "switched_off": [name for key, name in _SWITCHES.items() if options.get(key) == "0"],
            "threads": int(options.get("threads", 0)),
            "parallel": options.get("mode") == "parallel",
            "config": {**self._our_entries(workload), **_config_entries(options)},
            "disabled": options["disable"].split("+") if "disable" in options else None,
            "custom_ops": "custom-ops" in runtime.settings,
            "plugins": "plugins" in runtime.settings,
            "cuda": "device" in self.settings,
            "tensorrt": self.takes_profiles,
            "webgpu": "onnxruntime_ep_webgpu" in self.modules,
            "qnn": "onnxruntime_qnn" in self.modules,
            "options_in_environment": not in_worker and not self.provider,
            "rare_inputs": {name: dtype for name, dtype in workload.inputs.items() if is_beyond_numpy(dtype)},
            "rare_outputs": in_worker
            or any(is_beyond_numpy(dtype) or not dtype for dtype in workload.outputs.values()),
            "odd_inputs": workload.containers or STRING in workload.inputs.values(),
            "odd_outputs": 0 in workload.outputs.values(),
            "bits": [(dtype, bits) for dtype, bits in workload.bits.items() if in_worker or dtype in types],
            "in_worker": in_worker,
            "severity": _VERBOSE if listing else _INFO if workload.verbose else _ERRORS,
            "weights_folder": workload.weights_folder,
            "runs": workload.runs,
            "in_order": workload.in_order,
        }

    def provider_options(self, options: Options, workload: Workload) -> dict[str, str]:
        return {key.removeprefix("ep."): value for key, value in options.items() if key.startswith("ep.")}

    def profile(self, options: Options, workload: Workload) -> Mapping[str, Any]:
        return {}

    def read_log(self, text: str) -> LogReading | None:
        text = in_pythons_words(text)
        errors = "\n".join(
            line for line in text.splitlines() if "[E:onnxruntime" in line or "[ONNXRuntimeError]" in line
        )
        failure = self.messages.logged_failure(text) if errors else None
        return LogReading(self.log_certainty if re.search(self.log_marks, errors) else 0, failure) if failure else None

    def is_local(self, key: str, value: str) -> bool:
        is_path = super().is_local(key, value) and not key.endswith("_shapes")
        return bool(_LOCAL_KEY.match(key)) or is_path

    def variations(self, case: Case) -> Iterable[Options]:
        """The session's switches cost memory or little, and a lower level every fusion above it."""
        levels = [{"opt": level} for level in ("extended", "basic", "none")]
        if self.builds_slowly:  # The engine does its own planning, and each try would be a build.
            return levels
        return [*({key: "0"} for key in _SWITCHES), *levels, {"threads": "1"}, {"mode": "parallel"}]

    def optimisers(self, log: str) -> Sequence[Sequence[str]]:
        logged = list(dict.fromkeys(re.findall(r"GraphTransformer (\w+) modified", log)))
        return [*(name for name in logged if "RuleBased" not in name), *_RULES], logged

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        return {**options, "disable": "+".join([*filter(None, [options.get("disable")]), *optimisers])}

    def optimiser_family(self, name: str) -> str:
        """Some are registered twice, for two levels or for a provider."""
        return re.sub(r"L\d$|_\w+ExecutionProvider$", "", name)

    def option_code(self, options: Options) -> list[str]:
        lines = []
        if "opt" in options:
            lines.append(f"options.graph_optimization_level = GraphOptimizationLevel.{_LEVELS[options['opt']]}")
        lines += [f"options.{name} = {options[key] == '1'}" for key, name in _SWITCHES.items() if key in options]
        if "threads" in options:
            lines.append(f"options.intra_op_num_threads = {options['threads']}")
        if "mode" in options:
            lines.append(f"options.execution_mode = ExecutionMode.ORT_{options['mode'].upper()}")
        if "disable" in options:
            lines.append(f"InferenceSession(..., disabled_optimizers={options['disable'].split('+')})")
        lines += [
            f"options.add_session_config_entry({key!r}, {value!r})" for key, value in _config_entries(options).items()
        ]
        if "static" in options:
            lines.append(builder.STATIC_ADVICE)
        return lines + [
            f"provider option {key!r}: {value!r}" for key, value in self.provider_options(options, Workload()).items()
        ]

    def loading_code(self, runtime: Runtime, profile: Mapping[str, Sequence[Sequence[int]]]) -> str:
        if not self.provider or runtime.settings.keys() & {"custom-ops", "plugins"}:
            return ""
        options, chosen = runtime.options, self.provider_options(runtime.options, Workload())
        disabled = f", disabled_optimizers={options['disable'].split('+')}" if "disable" in options else ""
        providers = [(self.provider, chosen) if chosen else self.provider, *[Cuda.provider] * self.takes_profiles]
        lines = [
            "import onnxruntime as ort",
            *(["getattr(ort, 'preload_dlls', bool)()"] if self.on_gpu else []),
            "options = ort.SessionOptions()",
            *(
                re.sub(r"= (?=[A-Z]\w+\.)", "= ort.", line)
                for line in self.option_code(options)
                if line.startswith("opt")
            ),
            f"session = ort.InferenceSession(path, options, {providers}{disabled})",
            "return lambda feeds: session.run(outputs, feeds)",
        ]
        return "\n".join(lines)

    def title(self, found: Mapping[str, str]) -> str:
        return f"{self.product} ({found.get('provider', '').removesuffix('ExecutionProvider')})"

    def spoken(self, options: Mapping[str, str]) -> str:
        if not self.provider or options.keys() - {"opt"}:
            return super().spoken(options)
        level = f" at {_LEVELS[options['opt']]}" if options else ""
        return f"ONNX Runtime's {self.provider.removesuffix('ExecutionProvider')} provider{level}"

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        machine = found.get("machine", "")
        return [
            ("Platform", found.get("system", "")),
            *system_fields(found),
            ("ONNX Runtime installation", found.get("installation", "unknown")),
            ("ONNX Runtime version", self.release(found)),
            ("ONNX Runtime API", "Python"),
            ("Architecture", {"x86_64": "X64", "aarch64": "ARM64"}.get(machine, machine)),
            ("Execution provider", found.get("provider", "")),
            *([("TensorRT version", found["tensorrt"])] if "tensorrt" in found else []),
            *(gpu_fields(found) if "gpu" in found else []),
        ]

    def warnings(self) -> list[str]:
        found = []
        for name in _DISTRIBUTIONS:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found.append(f"{name} {metadata.version(name)}")
        if len(found) < 2:
            return []
        return [f"{' and '.join(found)} overwrite each other's files. Uninstall all of them, then install one."]

    def _our_entries(self, workload: Workload) -> dict[str, str]:
        entries = {}
        if workload.purpose is not Purpose.SCRIPT or workload.runs > 1:
            # Workers share the cores. And on a busy machine, spinning threads make a run's time a matter of luck.
            entries["session.intra_op.allow_spinning"] = "0"
        if workload.purpose is Purpose.TRACE:
            entries["session.disable_prepacking"] = "1"  # It copies every weight.
        if self.names_fallbacks and (workload.purpose is not Purpose.SCRIPT or workload.lists_fallbacks):
            entries["session.record_ep_graph_assignment_info"] = "1"
        return entries


def _config_entries(options: Options) -> dict[str, str]:
    """`session.x` is that entry itself, and `session.optimization.x` is `optimization.x`."""
    return {_OTHER_GROUPS.sub("", key): value for key, value in options.items() if key.startswith("session.")}


class Cpu(OnnxRuntime):
    provider = "CPUExecutionProvider"
    extra, package = "cpu", "onnxruntime"
    settings = _SETTINGS
    on_gpu = names_fallbacks = False
    joins_scripts = True
    default_ranks = (30, 10)
    log_certainty = 4
    reference_rank = 10
    reference_options = MappingProxyType({"opt": "none"})
    demo = Demo(
        "ONNX Runtime's optimiser gets one spot of this network wrong.",
        "turned = Transpose({x})  pooled = MatMul(turned, v)  out = Add({x}, pooled)",
    )

    def title(self, found: Mapping[str, str]) -> str:
        return self.product

    def accurate_options(self, case: Case) -> Iterable[Options]:
        """Without VNNI, x64 adds pairs of products of uint8 and int8 in 16 bits, where they saturate."""
        from reducer.graph.arithmetic import is_quantised

        return [{"session.x64quantprecision": "1"}] if any(map(is_quantised, case.ops)) else []

    def variations(self, case: Case) -> Iterable[Options]:
        from reducer.graph.arithmetic import is_quantised

        unfused = [{"session.disable_quant_qdq": "1"}] if any(map(is_quantised, case.ops)) else []
        return [*self.accurate_options(case), *unfused, {"session.disable_prepacking": "1"}, *super().variations(case)]


class Cuda(OnnxRuntime):
    provider = "CUDAExecutionProvider"
    extra, package = "gpu", "onnxruntime-gpu[cuda,cudnn]"
    settings = MappingProxyType({**PROVIDER_SETTINGS, "device": DEVICE, "tf32": TF32})
    joins_scripts = True
    default_ranks = (0, 40)
    log_certainty, log_marks = 5, r"(?i)\bcuda|cudnn|cublas"

    def provider_options(self, options: Options, workload: Workload) -> dict[str, str]:
        chosen = {"use_tf32": options["tf32"]} if "tf32" in options else {}
        return {**chosen, **super().provider_options(options, workload)}

    def uses_tf32(self, options: Options) -> bool:
        return options.get("tf32") != "0"

    def variations(self, case: Case) -> Iterable[Options]:
        convolves = not case.ops.isdisjoint(("Conv", "ConvTranspose"))
        searches = [{"ep.cudnn_conv_algo_search": way} for way in ("HEURISTIC", "DEFAULT") if convolves]
        return [*searches, *super().variations(case), {"tf32": "0"}]


class TensorRTProvider(OnnxRuntime):
    provider = "TensorrtExecutionProvider"
    extra, package = "gpu", Cuda.package
    settings = MappingProxyType({**PROVIDER_SETTINGS, **builder.SHARED_SETTINGS})
    messages = OrtTensorRTMessages()
    builds_slowly = times_kernels = takes_profiles = logs_errors = joins_scripts = sums_narrowly = True
    log_certainty, log_marks = 6, r"(?i)tensorrt"

    def profile(self, options: Options, workload: Workload) -> Mapping[str, Any]:
        """Without one it builds for the shapes that it meets, which is how its users run it."""
        ranges = builder.ranges(options, workload)
        return (
            {name: ranges.get(name, [shape, shape, shape]) for name, shape in workload.dynamic.items()}
            if ranges
            else {}
        )

    def provider_options(self, options: Options, workload: Workload) -> dict[str, str]:
        chosen = {f"trt_{key}_enable": "True" for key in builder.PRECISIONS if key in options}
        if "workspace" in options:
            chosen["trt_max_workspace_size"] = str(builder.workspace_bytes(options))
        if "level" in options:
            chosen["trt_builder_optimization_level"] = options["level"]
        if "tactics" in options:
            chosen["trt_tactic_sources"] = ",".join(re.findall(r"[+-]\w+", options["tactics"]))
        if "sparsity" in options:
            chosen["trt_sparsity_enable"] = "True"
        return {**chosen, **super().provider_options(options, workload)}

    def bound_options(self, options: Options, case: Case) -> Options:
        has_table = "ep.trt_int8_calibration_table_name" in options
        if "int8" in options and not has_table and builder.QUANTISING.isdisjoint(case.ops):
            raise ReducerError(
                "with int8 and no Q/DQ nodes, the provider cannot build any model without ranges; give "
                "ep.trt_int8_calibration_table_name=FILE, or use --runtime trt, which makes them up as trtexec does"
            )
        return _without_removed_tactics(options)

    def uses_tf32(self, options: Options) -> bool:
        return True

    def variations(self, case: Case) -> Iterable[Options]:
        in_fp32 = [{"ep.trt_layer_norm_fp32_fallback": "True"}] if "fp16" in case.options else []
        return [
            *in_fp32,
            *super().variations(case),
            *(each for each in builder.variations(case) if "tactics" not in each),
        ]

    def leaving_out(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        """It excludes whole operators, which then run on CUDA or on the CPU."""
        key = "ep.trt_op_types_to_exclude"
        ops = dict.fromkeys([*filter(None, [case.options.get(key)]), *(node.op_type for node in nodes)])
        return {**case.options, key: ",".join(ops)}

    def cheaper_options(self, options: Options, versions: Mapping[str, str]) -> Iterable[Options]:
        return [each for each in builder.cheaper(options) if "tactics" not in each]

    def has_int64(self, found: Mapping[str, str]) -> bool:
        return builder.has_int64(found)

    def underlying(self) -> Sequence[str]:
        return "trt", "trt-rtx"

    def commands(
        self, runtime: Runtime, case: Case, found: Mapping[str, str], shape_tensors: Sequence[str] | None
    ) -> list[str]:
        from reducer.backends.tensorrt import trtexec

        return [trtexec.command("trtexec", case, runtime.settings, found, shape_tensors)]

    def attachments(self, case: Case, found: Mapping[str, str]) -> Mapping[str, bytes]:
        from reducer.backends.tensorrt import trtexec

        return trtexec.attachments(case, found)


def _without_removed_tactics(options: Options) -> Options:
    """The provider only adds sources to TensorRT's own, so it ignores one that is to be removed."""
    added = "".join(re.findall(r"\+\w+", options.get("tactics", "")))
    return {key: added if key == "tactics" else value for key, value in options.items() if key != "tactics" or added}


CPU, CUDA, TENSORRT = Cpu(), Cuda(), TensorRTProvider()
