"""onnx's checker, shape inference and inliner, and graphsurgeon's constant folding.

They run in a worker because they are native code too: a model that crashes a runtime may crash them.
"""

from __future__ import annotations

import os

from .protocol import DATA_ROOT, Channel, Message, read_model
from .weights import inline_weights, model_tensors


class Runtime:
    def __init__(self, config: Message) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # graphsurgeon folds with ONNX Runtime.
        import onnx

        self._onnx = onnx

    def start(self) -> dict[str, str]:
        return {"onnx": self._onnx.__version__}

    def handle(self, request: Message, channel: Channel) -> Message:
        model = read_model(request)
        channel.stage("run")
        if request["action"] == "validate":
            return self._validate(model)
        if request["action"] == "inline":
            result = self._inline(model, request["functions"])
        else:
            result = self._infer(model) if request["action"] == "infer" else self._fold(model)
        channel.stage("worker")
        with open(request["output"], "wb") as file:
            file.write(result)
        return {}

    def _validate(self, data: bytes) -> Message:
        """Count the checks that the model passes: the checker, then strict shape inference."""
        model = self._onnx.load_from_string(data)
        for tensor in model_tensors(model):
            if tensor.external_data:
                tensor.external_data[0].value = "#"  # onnx's mark for weights that it need not look for.
        passed, reason = 0, ""
        try:
            self._onnx.checker.check_model(model)
            passed = 1
            self._onnx.shape_inference.infer_shapes(data, check_type=True, strict_mode=True)
            passed = 2
        except Exception as error:
            reason = str(error)
        return {"passed": passed, "reason": reason}

    def _infer(self, data: bytes) -> bytes:
        try:
            inferred = self._onnx.shape_inference.infer_shapes(data, data_prop=True)
        except Exception:
            inferred = self._onnx.shape_inference.infer_shapes(data)
        return inferred.SerializeToString()

    def _inline(self, data: bytes, functions: list[list[str]]) -> bytes:
        from onnx import inliner

        chosen = [(domain, name) for domain, name in functions]
        standard = any(not domain for domain, _ in chosen)  # Their definitions depend on their inputs' types.
        model = self._onnx.load_from_string(self._infer(data) if standard else data)
        options = {"inline_schema_functions": True} if standard else {}
        return inliner.inline_selected_functions(model, chosen, **options).SerializeToString()

    def _fold(self, data: bytes) -> bytes:
        import onnx_graphsurgeon as gs

        gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.CRITICAL
        model = self._onnx.load_from_string(self._infer(data))
        inline_weights(model, DATA_ROOT)
        folded = gs.export_onnx(gs.import_onnx(model).fold_constants().cleanup().toposort())
        model.graph.CopyFrom(folded.graph)
        return model.SerializeToString()
