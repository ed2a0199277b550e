"""The builder's settings. ONNX Runtime's TensorRT provider shares some."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from reducer.backends.cuda_support.common import TF32
from reducer.base.units import MIB
from reducer.graph.dtypes import BFLOAT16, FLOAT16, INT8
from reducer.subjects.backend import DEVICE, Options, Setting, Workload, libraries

if TYPE_CHECKING:
    from reducer.graph.case import Case

PRECISIONS = {"fp16": "FP16", "bf16": "BF16", "int8": "INT8"}
QUANTISING = {"QuantizeLinear", "DequantizeLinear"}
TYPES = {
    "fp32": "FLOAT", "fp16": "HALF", "bf16": "BF16", "int8": "INT8", "uint8": "UINT8", "int32": "INT32",
    "int64": "INT64", "bool": "BOOL",
}  # fmt: skip
LAYOUTS = {
    "chw": "LINEAR", "chw2": "CHW2", "chw4": "CHW4", "chw16": "CHW16", "chw32": "CHW32", "cdhw32": "CDHW32",
    "hwc": "HWC", "hwc8": "HWC8", "hwc16": "HWC16", "dhwc": "DHWC", "dhwc8": "DHWC8",
}  # fmt: skip
_TYPE, _LAYOUT = f"({'|'.join(TYPES)})", f"({'|'.join(LAYOUTS)})"


def _list_of(entry: str, takes: str) -> Setting:
    return Setting(rf"{entry}(\+{entry})*", f"{takes}, or several joined by +")


_FORMATS = _list_of(
    rf"([^+]+:)?({_TYPE}/)?{_LAYOUT}(\|{_LAYOUT})*", "a layout like chw, or a type and a layout like fp16/chw"
)
SHARED_SETTINGS = {
    "device": DEVICE,
    "static": Setting(),
    "workspace": Setting(r"\d+(\.\d+)?", "a number of MiB", limits_memory=True),
    "level": Setting("[0-5]", "a number from 0 to 5"),
    "fp16": Setting(precision=FLOAT16),
    "bf16": Setting(precision=BFLOAT16),
    "int8": Setting(),
    "tactics": Setting(r"([+-][A-Z_]+)+", "sources to add or remove, like -CUDNN+CUBLAS"),
    "sparsity": Setting(),
    "plugins": libraries("PLUGINS"),
}
SETTINGS = {
    **SHARED_SETTINGS,
    "tf32": TF32,
    "typed": Setting(),
    "best": Setting(precision=BFLOAT16),
    "constraints": Setting("obey|prefer", "obey or prefer"),
    "layers": _list_of(rf"[^+]+:{_TYPE}", "a node's name and a type like conv1:fp32"),
    "layer-outputs": _list_of(rf"[^+]+:{_TYPE}(\|{_TYPE})*", "a node's name and its outputs' types like conv1:fp32"),
    "input-formats": _FORMATS,
    "output-formats": _FORMATS,
    "calib": Setting(".+", "the path of a calibration cache"),
    "ranges": Setting(
        r"([^+]+:[\d.e-]+\+?)*", "a tensor's name and largest magnitude like x:2.5", precision=INT8, holds_data=True
    ),
    "timing-cache": Setting(".+", "the path of a timing cache", "TIMING_CACHE", per_case=True),
    "dynamic-plugins": libraries("DYNAMIC_PLUGINS"),
}
STATIC_ADVICE = "build with a profile whose min, opt and max are equal"
_ROOMY_MIB = 1024
NO_LIBRARY_TACTICS = "-CUBLAS-CUBLAS_LT-CUDNN"


def has_int64(found: Mapping[str, str]) -> bool:
    return not found.get("tensorrt", "").startswith("8.")


def workspace_bytes(options: Options) -> int | None:
    return round(float(options["workspace"]) * MIB) if "workspace" in options else None


def ranges(options: Options, workload: Workload) -> dict[str, list[Sequence[int]]]:
    """The min, opt and max of each input that varies."""
    return {} if "static" in options else {name: list(profile) for name, profile in workload.profiles.items()}


def variations(case: Case) -> Iterator[Options]:
    yield from ({"level": level} for level in "2105")
    for sources in ("-CUDNN", "-CUBLAS-CUBLAS_LT", "-EDGE_MASK_CONVOLUTIONS", "-JIT_CONVOLUTIONS"):
        yield {"tactics": case.options.get("tactics", "") + sources}
    if case.profiles:
        yield {"static": ""}
    if "workspace" in case.options:
        yield {"workspace": str(max(round(8 * float(case.options["workspace"])), _ROOMY_MIB))}
    yield {"fp16": ""}


def cheaper(options: Options) -> Iterator[Options]:
    """A release that lacks one of these turns it down, and the next is tried."""
    if options.get("level") != "0":
        yield {"level": "0"}
    yield {"tactics": options.get("tactics", "") + NO_LIBRARY_TACTICS}
