"""Execute a TensorRT engine, through Polygraphy's runner. Tensors pass as bytes, so every type is alike."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

import numpy as np

from . import tensors

_BEYOND_NUMPY = {"BF16": 16, "FP8": 17, "INT4": 22}  # ONNX's numbers for them.


class Engines:
    def __init__(self, trt: Any, logger: Any, polygraphy: str | None) -> None:
        """`polygraphy` is the coordinator's copy of that package, for an interpreter that has none."""
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(trt.__name__ == "tensorrt_rtx"))
        os.environ["POLYGRAPHY_AUTOINSTALL_DEPS"] = "0"
        if polygraphy and "polygraphy" not in sys.modules:
            spec = importlib.util.spec_from_file_location("polygraphy", polygraphy)
            assert spec and spec.loader
            sys.modules["polygraphy"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["polygraphy"])
        from polygraphy.backend.trt import TrtRunner
        from polygraphy.common import FormattedArray

        self._trt = trt
        self._runner = TrtRunner
        self._formatted = FormattedArray
        self._runtime = trt.Runtime(logger)

    def run(self, plan: Any, feeds: dict[str, Any], declared: dict[str, int]) -> dict[str, Any]:
        """Before release 10 an engine has int32 where the model has int64, so both sides are converted."""
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise RuntimeError("the engine could not be loaded")
        names = {engine.get_tensor_name(at) for at in range(engine.num_io_tensors)}
        inputs, outputs = {}, {}
        for name in names.intersection(feeds):
            value = feeds[name]
            if isinstance(value, tensors.Raw):
                data = value.data
            else:
                data = np.ravel(value).astype(self._trt.nptype(engine.get_tensor_dtype(name)))
            inputs[name] = self._formatted(data.view(np.uint8), value.shape)
        with self._runner(engine) as runner:
            for name, raw in runner.infer(inputs, check_inputs=False, return_raw_buffers=True).items():
                dtype, shape, data = engine.get_tensor_dtype(name), tuple(raw.shape), np.array(raw.array)
                if dtype.name in _BEYOND_NUMPY:
                    outputs[name] = tensors.Raw(_BEYOND_NUMPY[dtype.name], shape, data)
                else:
                    array = data.view(self._trt.nptype(dtype)).reshape(shape)
                    outputs[name] = array.astype(tensors.NUMPY_TYPES.get(declared.get(name, 0), array.dtype))
        return outputs
