"""The providers of Windows and of macOS."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from reducer.backends.ort.backend import OnnxRuntime
from reducer.graph.dtypes import FLOAT16
from reducer.subjects.backend import Options, Workload
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from reducer.graph.case import Case

_LEVELS = [{"opt": level} for level in ("basic", "none")]


class DirectMl(OnnxRuntime):
    provider = "DmlExecutionProvider"
    extra, package = "dml", "onnxruntime-directml"
    joins_scripts = sums_narrowly = True
    log_certainty, log_marks = 6, r"(?i)dml|directml"

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        """The provider does not support memory patterns."""
        return super().task(runtime.with_options({"mem-pattern": "0", **runtime.options}), workload)

    def variations(self, case: Case) -> Iterable[Options]:
        return [{"ep.disable_metacommands": "True"}, {"session.ep.dml.disable_graph_fusion": "1"}, *_LEVELS]


class CoreMl(OnnxRuntime):
    provider = "CoreMLExecutionProvider"
    extra, package = "cpu", "onnxruntime"
    joins_scripts = sums_narrowly = True
    log_certainty, log_marks = 6, r"(?i)coreml"

    def precisions(self, options: Options, found: Mapping[str, str]) -> set[int]:
        """A program keeps its types. In the older format, which is the default, all but the CPU may use float16."""
        keeps_types = options.get("ep.ModelFormat") == "MLProgram" or options.get("ep.MLComputeUnits") == "CPUOnly"
        return set() if keeps_types else {FLOAT16}

    def variations(self, case: Case) -> Iterable[Options]:
        units = [{"ep.MLComputeUnits": name} for name in ("CPUAndGPU", "CPUOnly")]
        return [{"ep.ModelFormat": "MLProgram"}, {"ep.RequireStaticInputShapes": "1"}, *units, *_LEVELS]


DIRECTML, COREML = DirectMl(), CoreMl()
