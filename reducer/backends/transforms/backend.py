"""One backend for each tool that rewrites models."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from reducer.backends.transforms.keywords import (
    ANY_VALUE,
    BY_NAME,
    NAMES,
    WORD,
    WORDS,
    Withheld,
    extended,
    in_current_names,
    keywords_of,
    text_of,
    value_of,
)
from reducer.backends.transforms.messages import ToolMessages
from reducer.base.failure import Stage
from reducer.graph.dtypes import is_beyond_numpy
from reducer.subjects.backend import (
    NO_BLAS_THREADS,
    Backend,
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

_ONNX_TRACKER = "https://github.com/onnx/onnx/issues"
_ORT_TRACKER = "https://github.com/microsoft/onnxruntime/issues"
_ORT_COMPANIONS = ("onnx", "sympy")  # Some releases import sympy, and do not ask for it.
_OURS = ("disable", "path")  # The keys that are no keywords of the tool's.
_ABOUT_FILES = re.compile(r"path|(?<!ca)lib|file|profile|output_model|dump|cache|dir|external|provider", re.IGNORECASE)
_LIKE_A_FILE = re.compile(r"[/\\~]|\.[A-Za-z]")
_DEFAULT_OPSET = 21
_BYTES = (2, 3)  # ONNX's numbers for uint8 and int8.
_LEAST_CALIBRATED = 3


def _settings(**known: Setting) -> Mapping[str, Setting]:
    return MappingProxyType({**known, "KEY": ANY_VALUE})


class Tool(Backend):
    name = ""  # As the driver knows it.
    function = ""  # What the driver calls.
    switches: Sequence[Options] = ()  # Keywords that turn a part of it off, least invasive first.
    driver = "reducer.backends.transforms.driver"
    settings = _settings()
    messages = ToolMessages()
    environment = MappingProxyType({"ORT_DISABLE_TELEMETRY": "1", **NO_BLAS_THREADS})
    first_stage = Stage.TRANSFORM
    companions: Sequence[str] = ("onnx",)
    rewrites = True

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        options = runtime.options
        hidden = {each.key: each for each in self._withheld(options)} if workload.purpose is Purpose.SCRIPT else {}
        return {
            "tool": self.name,
            "own_code": self.runs_own_code,
            "function": self.function.split("."),
            "packages": [(module, self.package) for module in self.modules[:1]],
            "keywords": {**self.keywords(options), **hidden},
            "disabled": value_of(options["disable"], WORDS) if "disable" in self.settings.keys() & options else [],
            "quantises": False,
            "external_weights": workload.external_weights,
            "in_worker": workload.purpose is not Purpose.SCRIPT,
        }

    def keywords(self, options: Options) -> dict[str, Any]:
        theirs = {key: text for key, text in options.items() if not (key in _OURS and key in self.settings)}
        return keywords_of(theirs, self.settings)

    def current_options(self, case: Case) -> Options:
        return in_current_names(case, self.settings)

    def is_local(self, key: str, value: str) -> bool:
        """A keyword that is not known here may name a file, by its own name or by the look of its value."""
        if key in self.settings.keys() - {"KEY"}:
            return bool(self.settings[key].variable)
        return bool(_ABOUT_FILES.search(f"{key} {value}") or _LIKE_A_FILE.search(value))

    def withheld(self, options: Options) -> Mapping[str, str]:
        return {each.variable: each.text for each in self._withheld(options)}

    def _withheld(self, options: Options) -> list[Withheld]:
        """A dict is withheld whole, if one of its entries is."""
        local = {key.partition(".")[0] for key, text in options.items() if self.is_local(key, text)}
        return [Withheld(key, value) for key, value in self.keywords(options).items() if key in local]

    def variations(self, case: Case) -> Iterable[Options]:
        return self.switches

    def optimisers(self, log: str) -> Sequence[Sequence[str]]:
        return [line.split() for line in re.findall(r"^passes: (.+)", log, re.MULTILINE)]

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        return extended(options, "disable", list(optimisers))

    def option_code(self, options: Options) -> list[str]:
        return [self.call(*(f"{key}={value!r}" for key, value in self.keywords(options).items()))]

    def call(self, *arguments: str) -> str:
        return f"{self.function}({', '.join(['model', *arguments])})"

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        releases = {self.package or "onnx": self.release(found), "onnx": found.get("onnx", "")}
        releases = {**releases, "Reference": found.get("reference", ""), "Latest release tried": latest_tried}
        return [("Platform", found.get("system", "")), *system_fields(found), *(r for r in releases.items() if r[1])]


class Simplifier(Tool):
    name = product = package = extra = "onnxsim"
    modules = ("onnxsim",)
    tracker = "https://github.com/onnxsim/onnxsim/issues"
    function = "onnxsim.simplify"
    settings = _settings(
        skipped_optimizers=WORDS,
        extra_optimizers=WORDS,
        overwrite_input_shapes=BY_NAME,
        test_input_shapes=BY_NAME,
        tensor_size_threshold=WORD,
    )
    switches = ({"skip_shape_inference": "true"}, {"skip_constant_folding": "true"}, {"perform_optimization": "false"})
    lists_optimisers = True

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        return extended(options, "skipped_optimizers", list(optimisers))


class Slim(Tool):
    name = product = package = extra = "onnxslim"
    modules = ("onnxslim",)
    tracker = "https://github.com/inisis/OnnxSlim/issues"
    function = "onnxslim.slim"
    settings = _settings(skip_fusion_patterns=WORDS, skip_optimizations=WORDS, dtype=WORD)
    switches = ({"no_shape_infer": "true"},)
    lists_optimisers = True

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        """Its stages are named in lower case, and its patterns are not."""
        for name in optimisers:
            options = extended(options, "skip_optimizations" if name.islower() else "skip_fusion_patterns", [name])
        return options


class Optimizer(Tool):
    name = product = package = extra = "onnxoptimizer"
    modules = ("onnxoptimizer",)
    tracker = "https://github.com/onnx/optimizer/issues"
    function = "onnxoptimizer.optimize"
    settings = _settings(passes=WORDS, disable=WORDS)
    lists_optimisers = True

    def bound_options(self, options: Options, case: Case) -> Options:
        """With a list of passes, to disable one is to leave it out."""
        if not options.keys() >= {"passes", "disable"}:
            return options
        return self.disabling({k: v for k, v in options.items() if k != "disable"}, value_of(options["disable"], WORDS))

    def disabling(self, options: Options, optimisers: Sequence[str]) -> Options:
        if "passes" not in options:
            return super().disabling(options, optimisers)
        return {**options, "passes": text_of([p for p in value_of(options["passes"], WORDS) if p not in optimisers])}

    def option_code(self, options: Options) -> list[str]:
        if "disable" not in options:
            return super().option_code(options)
        skipped = value_of(options["disable"], WORDS)
        return [
            f"passes = [name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name not in {skipped}]",
            self.call("passes", *(f"{key}={value!r}" for key, value in self.keywords(options).items())),
        ]


class Script(Tool):
    name = product = package = extra = "onnxscript"
    modules = ("onnxscript",)
    tracker = "https://github.com/microsoft/onnxscript/issues"
    function = "onnxscript.optimizer.optimize"
    settings = _settings(disable=WORDS)
    switches = ({"onnx_shape_inference": "false"}, {"inline": "false"}, {"input_size_limit": "0"})
    lists_optimisers = True

    def option_code(self, options: Options) -> list[str]:
        if "disable" not in options:
            return super().option_code(options)
        rules, skipped = "onnxscript.rewriter._DEFAULT_REWRITE_RULES", value_of(options["disable"], WORDS)
        return [
            f"{rules} = [rule for rule in {rules} if (rule.name or 'UnnamedRules') not in {skipped}]",
            *super().option_code(options),
        ]


class Float16(Tool):
    name, extra = "fp16", "fp16"
    product = package = "onnxconverter-common"
    modules: Sequence[str] = ("onnxconverter_common",)
    tracker = "https://github.com/microsoft/onnxconverter-common/issues"
    function = "float16.convert_float_to_float16"
    settings = _settings(op_block_list=WORDS, node_block_list=NAMES)
    switches = ({"keep_io_types": "true"}, {"disable_shape_infer": "true"})

    def sparing(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        if all(node.name for node in nodes):
            return extended(case.options, "node_block_list", [node.name for node in nodes])
        return extended(case.options, "op_block_list", [node.op_type for node in nodes])


class OrtFloat16(Float16):
    name, extra, package = "fp16-ort", "cpu", "onnxruntime"
    product = "ONNX Runtime's float16 converter"
    modules = ("onnxruntime",)
    tracker, companions = _ORT_TRACKER, _ORT_COMPANIONS


def _member(*names: str) -> Setting:
    return Setting(rf"(\w+\.)?({'|'.join(names)})", f"{', '.join(names[:-1])} or {names[-1]}")


class Quantiser(Tool):
    extra, package = "cpu", "onnxruntime"
    modules = ("onnxruntime",)
    tracker, companions = _ORT_TRACKER, _ORT_COMPANIONS
    _TYPE = _member("QInt8", "QUInt8", "QInt16", "QUInt16", "QInt4", "QUInt4", "QFLOAT8E4M3FN")
    _ENUMS = MappingProxyType(
        {
            "weight_type": "QuantType",
            "activation_type": "QuantType",
            "quant_format": "QuantFormat",
            "calibrate_method": "CalibrationMethod",
        }
    )
    settings = _settings(
        op_types_to_quantize=WORDS,
        nodes_to_quantize=NAMES,
        nodes_to_exclude=NAMES,
        weight_type=_TYPE,
        activation_type=_TYPE,
        quant_format=_member("QDQ", "QOperator"),
        calibrate_method=_member("MinMax", "Entropy", "Percentile", "Distribution"),
    )
    switches = (
        {"per_channel": "true"},
        {"per_channel": "true", "reduce_range": "true"},
        {"reduce_range": "true"},
        {"per_channel": "true", "weight_type": "QUInt8"},
        {"weight_type": "QUInt8"},
        {"weight_type": "QInt8"},
    )

    def __init__(self, kind: str) -> None:
        self.name, self.function = f"quantize-{kind}", f"quantization.quantize_{kind}"
        self.product = f"ONNX Runtime's quantize_{kind}"

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        return {**super().task(runtime, workload), "quantises": True, "members": self._members(runtime.options)}

    def keywords(self, options: Options) -> dict[str, Any]:
        return super().keywords({key: text for key, text in options.items() if key not in self._ENUMS})

    def other_conversions(self, converted: Case, samples: int) -> Iterable[Options]:
        """They quantise the operators that the user's did. Calibration needs a few samples."""
        ops = converted.ops
        if self.name == "quantize-dynamic":
            kinds = {
                "MatMulInteger": "MatMul",
                "ConvInteger": "Conv",
                "DynamicQuantizeLSTM": "LSTM",
                "QAttention": "Attention",
            }
            chosen = [plain for quantised, plain in kinds.items() if quantised in ops]
            tables = (converted.constants.get(node.reads[0]) for node in converted.nodes if node.op == "Gather")
            chosen += ["Gather"] * bool(chosen and any(table and table.dtype in _BYTES for table in tables))
            common = {"op_types_to_quantize": text_of(chosen)} if chosen else None
        elif "QuantizeLinear" in ops and "DynamicQuantizeLinear" not in ops and samples >= _LEAST_CALIBRATED:
            common = {"quant_format": "QOperator" if any(op.startswith(("QLinear", "QGemm")) for op in ops) else "QDQ"}
            zeros = (converted.constants.get(node.reads[-1]) for node in converted.nodes if node.op == "QuantizeLinear")
            common |= {"activation_type": "QUInt8"} if any(zero and zero.dtype == _BYTES[0] for zero in zeros) else {}
        else:
            common = None
        return [{**common, **each} for each in self.switches[:-2]] if common else []

    def why_incomparable(self, case: Case) -> str:
        rare = self.name == "quantize-static" and any(is_beyond_numpy(feed.dtype) for feed in case.feeds.values())
        return "quantize_static cannot be calibrated on inputs of a type that numpy lacks" if rare else ""

    def sparing(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        if all(node.name for node in nodes):  # It replaces a Gemm by a MatMul before it reads the list.
            names = [node.name + suffix for node in nodes for suffix in ("", "_MatMul")[: 1 + (node.op_type == "Gemm")]]
            return extended(case.options, "nodes_to_exclude", names)
        chosen = self.keywords(case.options).get("op_types_to_quantize") or sorted(case.ops)
        others = [op for op in chosen if all(op != node.op_type for node in nodes)]
        return {**case.options, "op_types_to_quantize": text_of(others)} if others else None

    def option_code(self, options: Options) -> list[str]:
        plain = (f"{key}={value!r}" for key, value in self.keywords(options).items())
        return [self.call("...", *plain, *(f"{key}={kind}.{member}" for key, kind, member in self._members(options)))]

    def _members(self, options: Options) -> list[tuple[str, str, str]]:
        return [(key, kind, options[key].rpartition(".")[2]) for key, kind in self._ENUMS.items() if key in options]


class OnnxTool(Tool):
    package, modules, companions = "onnx", ("onnx",), ()
    tracker = _ONNX_TRACKER


class VersionConverter(OnnxTool):
    name, product = "opset", "onnx's version converter"
    function = "onnx.version_converter.convert_version"
    settings = _settings(target_version=Setting(r"[1-9]\d*", "an opset's number"))

    def keywords(self, options: Options) -> dict[str, Any]:
        return {"target_version": _DEFAULT_OPSET, **super().keywords(options)}


class ShapeInference(OnnxTool):
    name, product = "infer-shapes", "onnx's shape inference"
    function = "onnx.shape_inference.infer_shapes"


class OwnFile(Tool):
    name, product, function = "file", "Your transform", "transform"
    settings = _settings(path=libraries("TRANSFORM_FILE", required=True))
    runs_own_code = True


ONNXSIM, ONNXSLIM, ONNXOPTIMIZER, ONNXSCRIPT = Simplifier(), Slim(), Optimizer(), Script()
FP16, FP16_ORT, QUANTIZE_DYNAMIC, QUANTIZE_STATIC = Float16(), OrtFloat16(), Quantiser("dynamic"), Quantiser("static")
OPSET, INFER_SHAPES, FILE = VersionConverter(), ShapeInference(), OwnFile()
