"""The backend of onnx's evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from reducer.graph.dtypes import is_beyond_numpy
from reducer.subjects.backend import Backend, Demo, Workload, system_fields
from reducer.subjects.messages import MessageReader
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from onnx import NodeProto


class EvaluatorMessages(MessageReader):
    refusals = r"NotImplementedError|RuntimeImplementationError|No (registered )?implementation for operator"


class Evaluator(Backend):
    product = "onnx.reference"
    tracker = "https://github.com/onnx/onnx/issues"
    driver = "reducer.backends.reference.driver"
    modules = ("onnx",)
    package = "onnx"
    messages = EvaluatorMessages()
    reads_weights_in_place = True
    is_evaluator = True
    default_ranks = (1, 1)
    reference_rank = 1
    # It needs no runtime, and no release can fix it.
    demo = Demo(
        "This network gives NaN: somewhere in it a variance is computed carelessly.",
        """offset = Constant<value = float {10000}>()  shifted = Add({x}, offset)
        mean = ReduceMean<axes = [1]>(shifted)  squares = Mul(shifted, shifted)
        mean_square = ReduceMean<axes = [1]>(squares)  square_mean = Mul(mean, mean)
        variance = Sub(mean_square, square_mean)  deviation = Sqrt(variance)  out = Mul({x}, deviation)""",
        against="none",
    )
    runs_in_order = True

    def loading_code(self, runtime: Runtime, profile: Mapping[str, Sequence[Sequence[int]]]) -> str:
        return """
            from onnx.reference import ReferenceEvaluator
            evaluator = ReferenceEvaluator(path)
            return lambda feeds: evaluator.run(outputs, feeds)
        """

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        rare_outputs = any(is_beyond_numpy(dtype) or not dtype for dtype in workload.outputs.values())
        return {
            "weights_folder": workload.weights_folder,
            "rare_inputs": {name: dtype for name, dtype in workload.inputs.items() if is_beyond_numpy(dtype)},
            "rare_outputs": rare_outputs or workload.weights_folder is not None,
            "bits": [*workload.bits.items()],
            "runs": workload.runs,
            "in_order": workload.in_order,
        }

    def has_known_fault(self, node: NodeProto, opset: int) -> bool:
        """It divides an overhanging window by its whole size, and knows only the newest meaning of a Softmax's axis.

        Up to onnx 1.19 at least, a ScatterElements that should multiply overwrites.
        """
        if node.op_type == "ScatterElements":
            return any(entry.s == b"mul" for entry in node.attribute)
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
            return not any(entry.name == "axis" and entry.i == -1 for entry in node.attribute)
        flags = {entry.name for entry in node.attribute if entry.i}
        return node.op_type == "AveragePool" and flags >= {"ceil_mode", "count_include_pad"}

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        return [("Platform", found.get("system", "")), *system_fields(found), ("onnx", self.release(found))]


EVALUATOR = Evaluator()
