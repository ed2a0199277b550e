"""The backend of OpenVINO."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from reducer.backends.openvino.messages import OpenVinoMessages
from reducer.base.failure import Stage
from reducer.graph.dtypes import BFLOAT16, FLOAT16, STRING, is_beyond_numpy
from reducer.subjects.backend import NO_BLAS_THREADS, Backend, Options, Purpose, Setting, Workload, libraries
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case

_NARROW = {"f16": FLOAT16, "bf16": BFLOAT16}
_CAPABILITIES = {"f16": "FP16", "bf16": "BF16"}
_RARE_TYPES = {"bf16": BFLOAT16, "f8e4m3": 17, "f8e5m2": 19, "u4": 21, "i4": 22, "f4e2m1": 23, "f8e8m0": 24, "u2": 25}
_LOCAL_KEY = re.compile(r"config\..*(PATH|DIR|FILE|DUMP|BLOB|CONFIG)", re.IGNORECASE)
_QUANTISED = re.compile(r"Quantize|QLinear|Integer|NBits")


class OpenVino(Backend):
    product = "OpenVINO"
    tracker = "https://github.com/openvinotoolkit/openvino/issues"
    driver = "reducer.backends.openvino.driver"
    modules = ("openvino",)
    package = "openvino"
    without_dependencies = True  # They are numpy and its telemetry.
    settings = MappingProxyType(
        {
            "device": Setting(r"[A-Z]+(\.\d+)?(:[-\w.,()]+)?", "a device, like CPU, GPU.1, NPU or AUTO"),
            "precision": Setting("f32|f16|bf16", "f32, f16 or bf16", changes_rounding=True, precision_by_value=_NARROW),
            "threads": Setting(r"[1-9]\d*", "a number of threads"),
            "static": Setting(),
            "on-cpu": Setting(".+", "the names of tensors, joined by +, whose nodes run on the CPU through HETERO"),
            "extensions": libraries("EXTENSIONS"),
            "config.KEY": Setting(".+", "a value"),
        }
    )
    messages = OpenVinoMessages()
    environment = MappingProxyType(NO_BLAS_THREADS)
    telemetry = ("openvino_telemetry",)
    file_formats = ((rb"<\?xml[^>]*>\s*<net ", "in OpenVINO's own format; give the ONNX model that it came from"),)
    first_stage = Stage.PARSE
    reads_weights_in_place = is_witness = True
    reference_options = MappingProxyType({"precision": "f32", "config.EXECUTION_MODE_HINT": "ACCURACY"})
    runs_in_order = True

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        options, in_worker = runtime.options, workload.purpose is not Purpose.SCRIPT
        device, outputs = options.get("device", "CPU"), workload.outputs.values()
        shares_cores = {"ENABLE_CPU_PINNING": "NO"} if in_worker and device == "CPU" else {}
        return {
            "device": device,
            "config": {**shares_cores, **_config(options)},
            "static": "static" in options,
            "on_cpu": list(map(unquote, options["on-cpu"].split("+"))) if "on-cpu" in options else [],
            "extensions": "extensions" in runtime.settings,
            "inputs": list(workload.inputs),
            "outputs": list(workload.outputs),
            "containers": workload.containers,
            "strings": STRING in workload.inputs.values(),
            "rare_inputs": [name for name, dtype in workload.inputs.items() if is_beyond_numpy(dtype)],
            "rare_outputs": any(is_beyond_numpy(dtype) or not dtype for dtype in outputs),
            "rare_types": _RARE_TYPES,
            "weights_folder": workload.weights_folder,
            "runs": workload.runs,
            "in_order": workload.in_order,
        }

    def is_local(self, key: str, value: str) -> bool:
        return bool(_LOCAL_KEY.match(key)) or super().is_local(key, value)

    def precisions(self, options: Options, found: Mapping[str, str]) -> set[int]:
        return {_NARROW[chosen]} if (chosen := _precision(options, found)) in _NARROW else set()

    def quantises_activations(self, options: Options) -> bool:
        """It does by default, even with precision=f32."""
        default = "0" if options.get("config.EXECUTION_MODE_HINT") == "ACCURACY" else "32"
        return options.get("config.DYNAMIC_QUANTIZATION_GROUP_SIZE", default) != "0"

    def has_known_fault(self, node: NodeProto, opset: int) -> bool:
        """It divides a last window that overhangs the padding by its whole size."""
        flags = {entry.name for entry in node.attribute if entry.i}
        return node.op_type == "AveragePool" and flags >= {"ceil_mode", "count_include_pad"}

    def remarks(self, options: Options, found: Mapping[str, str]) -> list[str]:
        chosen, used = options.get("precision"), _precision(options, found)
        if not chosen and used in _NARROW:
            return [f"OpenVINO computed in {used}, its default on this device; add precision=f32 for a stricter check"]
        if (
            options.get("device", "CPU") == "CPU"
            and chosen in _NARROW
            and _CAPABILITIES[chosen] not in found.get("capabilities", "").split()
        ):
            return [f"this processor lacks {chosen}, so OpenVINO may have computed in f32"]
        return []

    def variations(self, case: Case) -> Iterable[Options]:
        on_cpu = case.options.get("device", "CPU") == "CPU"
        if "precision" not in case.options:
            yield {"precision": "f32"}
        yield {"config.EXECUTION_MODE_HINT": "ACCURACY"}
        if case.dynamic:
            yield {"static": ""}
        if on_cpu:
            yield {"config.SNIPPETS_MODE": "DISABLE"}  # Its compiler of fused kernels.
        if any(map(_QUANTISED.search, case.ops)):
            yield {"config.LP_TRANSFORMS_MODE": "NO"}
        if on_cpu:
            yield {"threads": "1"}

    def option_code(self, options: Options) -> list[str]:
        static = ["model.reshape({name: value.shape for name, value in inputs.items()})"] if "static" in options else []
        device, placed = options.get("device", "CPU"), []
        if "on-cpu" in options:
            names = set(map(unquote, options["on-cpu"].split("+")))
            placed = [
                "for op in model.get_ordered_ops():",
                f"    is_guilty = any(port.names & {names} for port in op.outputs())",
                f"    op.get_rt_info()['affinity'] = 'CPU' if is_guilty else {device!r}",
            ]
            device = f"HETERO:{device},CPU"
        return [*static, *placed, f"core.compile_model(model, {device!r}, {_config(options)})"]

    def leaving_out(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        if not re.fullmatch(r"(?!CPU|AUTO|HETERO|MULTI)[A-Z]+(\.\d+)?", case.options.get("device", "CPU")):
            return None
        return {**case.options, "on-cpu": "+".join(quote(name, "") for node in nodes for name in node.output if name)}

    def loading_code(self, runtime: Runtime, profile: Mapping[str, Sequence[Sequence[int]]]) -> str:
        if runtime.settings.keys() & {"extensions", "static", "on-cpu"}:
            return ""
        device = runtime.options.get("device", "CPU")
        return f"""
            sys.modules["openvino_telemetry"] = None  # It would send usage data.
            import openvino as ov
            compiled = ov.Core().compile_model(path, {device!r}, {_config(runtime.options)})
            def run(feeds):  # An input that goes straight to an output loses its name, and keeps its place.
                ports = zip(compiled.inputs, feeds.values())
                return compiled([next((feeds[n] for n in p.names if n in feeds), x) for p, x in ports]).to_tuple()
            return run
        """

    def has_int64(self, found: Mapping[str, str]) -> bool:
        return False

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        return [
            ("OpenVINO version", found.get("build", self.release(found))),
            ("Operating system", found.get("os", "")),
            ("Processor", found.get("processor", "")),
            ("Framework", "ONNX"),
            ("Python", found.get("python", "")),
        ]


def _precision(options: Options, found: Mapping[str, str]) -> str:
    """The one that it computes in. Its default depends on the processor, and is f16 on accelerators."""
    if chosen := options.get("precision") or options.get("config.INFERENCE_PRECISION_HINT"):
        return chosen
    if options.get("config.EXECUTION_MODE_HINT") == "ACCURACY":
        return "f32"
    return found.get("default precision", "f32") if options.get("device", "CPU") == "CPU" else "f16"


def _config(options: Options) -> dict[str, str]:
    config = {"INFERENCE_PRECISION_HINT": options["precision"]} if "precision" in options else {}
    if "threads" in options:
        config["INFERENCE_NUM_THREADS"] = options["threads"]
    return config | {key.removeprefix("config."): value for key, value in options.items() if key.startswith("config.")}


OPENVINO = OpenVino()
