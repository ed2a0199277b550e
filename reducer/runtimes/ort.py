"""ONNX Runtime, with any execution provider."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any

import numpy as np

from . import probe, tensors
from .protocol import DATA_ROOT, Channel, Message, read_model

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_BEYOND_NUMPY = re.compile(r"tensor\((bfloat16|float8\w*|float4\w*|u?int[24])\)", re.IGNORECASE)


class Runtime:
    def __init__(self, config: Message) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._ort = onnxruntime
        self._provider = config["provider"]
        self._device = config["device"]
        if self._provider not in onnxruntime.get_available_providers():
            raise RuntimeError(f"the installed onnxruntime {onnxruntime.__version__} has no {self._provider}")
        if self._provider != "CPUExecutionProvider" and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()

    def start(self) -> dict[str, str]:
        self._ort.disable_telemetry_events()
        os.chdir(DATA_ROOT)  # Older releases look here for the weights of a model given as bytes.
        probe.verify(self._session(probe.MODEL, {}).run(None, probe.FEEDS)[0])
        versions = {"onnxruntime": self._ort.__version__, "provider": self._provider}
        return versions if self._provider == "CPUExecutionProvider" else {**versions, **probe.gpu(self._device)}

    def handle(self, request: Message, channel: Channel) -> Message:
        model = read_model(request)
        channel.stage("build")
        session = self._session(model, request["options"])
        if request["until"] != "run":
            return {}
        channel.stage("worker")
        feeds = {name: tensors.decode(value) for name, value in request["feeds"].items()}
        names = [output.name for output in session.get_outputs()]
        channel.stage("run")
        if any(_BEYOND_NUMPY.fullmatch(x.type) for x in session.get_inputs() + session.get_outputs()):
            results = session.run_with_ort_values(names, {name: self._wrap(x) for name, x in feeds.items()})
            outputs = [_unwrap(result) for result in results]
        else:
            outputs = session.run(names, feeds)
        channel.stage("worker")
        return tensors.store(zip(names, outputs), request["output"])

    def _session(self, model: bytes, options: dict[str, str]) -> Any:
        settings = self._ort.SessionOptions()
        settings.graph_optimization_level = getattr(
            self._ort.GraphOptimizationLevel, _LEVELS[options.get("opt", "all")]
        )
        settings.log_severity_level = 3
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", DATA_ROOT)
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Workers share the cores.
        if options.get("purpose") == "trace":
            settings.add_session_config_entry("session.disable_prepacking", "1")  # It copies every weight.
        provider_options = {}
        if self._provider != "CPUExecutionProvider":
            provider_options["device_id"] = str(self._device)
            if "tf32" in options:
                provider_options["use_tf32"] = options["tf32"]
        # With fallback on, the Python wrapper swallows the provider's error and retries on the CPU.
        session = self._ort.InferenceSession(
            model, settings, providers=[(self._provider, provider_options)], enable_fallback=False
        )
        session.disable_fallback()
        if session.get_providers()[0] != self._provider:
            raise RuntimeError(f"asked for {self._provider}, but onnxruntime chose {session.get_providers()[0]}")
        return session

    def _wrap(self, value: Any) -> Any:
        if not isinstance(value, tensors.Raw):
            return self._ort.OrtValue.ortvalue_from_numpy(value)
        wrapped = self._ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), value.dtype)
        ctypes.memmove(wrapped.data_ptr(), value.data.ctypes.data, value.data.nbytes)
        return wrapped


def _unwrap(value: Any) -> Any:
    if not value.is_tensor():
        return None
    if not _BEYOND_NUMPY.fullmatch(value.data_type()):
        return value.numpy()
    data = np.empty(value.tensor_size_in_bytes(), np.uint8)
    if data.size:
        ctypes.memmove(data.ctypes.data, value.data_ptr(), data.size)
    return tensors.Raw(value.element_type(), tuple(value.shape()), data)
