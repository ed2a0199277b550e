"""onnx's own evaluator: slow, but it needs no runtime and knows types that the CPU provider lacks."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from . import probe, tensors
from .protocol import DATA_ROOT, Channel, Message, read_model
from .weights import inline_weights


class Runtime:
    def __init__(self, config: Message) -> None:
        import onnx.reference

        self._onnx = onnx
        self._evaluator = onnx.reference.ReferenceEvaluator

    def start(self) -> dict[str, str]:
        warnings.simplefilter("ignore")
        session: Any = self._evaluator(self._onnx.load_from_string(probe.MODEL))
        probe.verify(session.run(None, probe.FEEDS)[0])
        return {"onnx": self._onnx.__version__}

    def handle(self, request: Message, channel: Channel) -> Message:
        model = self._onnx.load_from_string(read_model(request))
        inline_weights(model, DATA_ROOT)
        feeds = {name: self._to_array(tensors.decode(value)) for name, value in request["feeds"].items()}
        channel.stage("build")
        session: Any = self._evaluator(model)
        if request["until"] != "run":
            return {}
        channel.stage("run")
        outputs = session.run(None, feeds)
        channel.stage("worker")
        return tensors.store(zip(session.output_names, map(self._from_array, outputs)), request["output"])

    def _to_array(self, value: Any) -> Any:
        if not isinstance(value, tensors.Raw):
            return value
        tensor = self._onnx.TensorProto(data_type=value.dtype, dims=value.shape, raw_data=value.data.tobytes())
        return self._onnx.numpy_helper.to_array(tensor)

    def _from_array(self, value: Any) -> Any:
        if not isinstance(value, (np.ndarray, np.generic)):
            return value
        if value.dtype.kind in "OUS" or value.dtype.name in tensors.NUMPY_TYPES.values():
            return value
        tensor = self._onnx.numpy_helper.from_array(np.asarray(value))
        return tensors.Raw(tensor.data_type, value.shape, tensor.raw_data)
