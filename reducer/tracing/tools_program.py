"""The worker program with onnx's checker, shape inference and inliner, and graphsurgeon's constant folding.

They run in a worker because they are native code too: a model that crashes a runtime may crash them.
"""

from __future__ import annotations

from ..graph.weights import DATA_ROOT, inline_weights, model_tensors
from ..sandbox.worker.protocol import Channel, Config, Request, Result


class Program:
    def __init__(self, config: Config) -> None:
        import onnx

        self._onnx = onnx

    def start(self) -> dict[str, str]:
        return {"onnx": self._onnx.__version__}

    def handle(self, request: Request, channel: Channel) -> Result:
        with open(request["model"], "rb") as source:
            model = source.read()
        channel.stage("run")
        if request["action"] == "validate":
            return self._validate(model, request["output"])
        if request["action"] == "inline":
            result = self._inline(model, request["functions"])
        elif request["action"] == "convert":
            result = self._convert(model, request["opset"])
        else:
            result = self._infer(model) if request["action"] == "infer" else self._fold(model)
        channel.stage("worker")
        with open(request["output"], "wb") as file:
            file.write(result)
        return {}

    def _validate(self, data: bytes, output: str) -> Result:
        """Count the checks that the model passes: the checker, then strict shape inference. Write down why not."""
        model = self._onnx.load_from_string(data)
        for tensor in model_tensors(model):
            if tensor.external_data:
                tensor.external_data[0].value = "#"  # onnx's mark for weights that it need not look for.
        passed = 0
        try:
            self._onnx.checker.check_model(model)
            passed = 1
            self._onnx.shape_inference.infer_shapes(data, check_type=True, strict_mode=True)
            passed = 2
        except Exception as error:
            with open(output, "w", encoding="utf-8") as file:
                file.write(str(error))
        return {"passed": passed}

    def _infer(self, data: bytes) -> bytes:
        try:
            inferred = self._onnx.shape_inference.infer_shapes(data, data_prop=True)
        except Exception:
            inferred = self._onnx.shape_inference.infer_shapes(data)
        return inferred.SerializeToString()

    def _inline(self, data: bytes, functions: list[tuple[str, str]]) -> bytes:
        from onnx import helper, inliner

        chosen = [(domain, name) for domain, name in functions]
        standard = any(not domain for domain, _ in chosen)  # Their definitions depend on their inputs' types.
        model = self._onnx.load_from_string(self._infer(data) if standard else data)
        typed = {value.name for value in (*model.graph.input, *model.graph.value_info, *model.graph.output)}
        for weight in model.graph.initializer if standard else ():  # The inliner does not look at their types.
            if weight.name not in typed:
                model.graph.value_info.append(helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
        options = {"inline_schema_functions": True} if standard else {}
        return inliner.inline_selected_functions(model, chosen, **options).SerializeToString()

    def _convert(self, data: bytes, opset: int) -> bytes:
        from onnx import helper, version_converter

        model = version_converter.convert_version(self._onnx.load_from_string(data), opset)
        model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(list(model.opset_import), True))
        return model.SerializeToString()

    def _fold(self, data: bytes) -> bytes:
        import onnx_graphsurgeon as gs

        gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.CRITICAL
        model = self._onnx.load_from_string(self._infer(data))
        inline_weights(model, DATA_ROOT)
        folded = gs.export_onnx(gs.import_onnx(model).fold_constants().cleanup().toposort())
        model.graph.CopyFrom(folded.graph)
        return model.SerializeToString()
