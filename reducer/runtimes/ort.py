"""ONNX Runtime, with any execution provider."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import re
import time
from importlib import metadata
from typing import Any

import numpy as np

from . import probe, tensors
from .protocol import DATA_ROOT, Channel, Message, read_model

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_BEYOND_NUMPY = re.compile(r"tensor\((bfloat16|float8\w*|float4\w*|u?int[24])\)", re.IGNORECASE)


_CPU, _CUDA, _TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"


def provider_options(provider: str, options: dict[str, str], profile: Message) -> dict[str, str]:
    chosen = {"use_tf32": options["tf32"]} if "tf32" in options else {}
    if provider == _TENSORRT:
        chosen.update((f"trt_{key}_enable", "True") for key in ("fp16", "bf16", "int8") if key in options)
        if "workspace" in options:
            chosen["trt_max_workspace_size"] = str(int(options["workspace"]) << 20)
        if "level" in options:
            chosen["trt_builder_optimization_level"] = options["level"]
        for at, bound in enumerate(("min", "opt", "max") if profile else ()):
            shapes = (f"{name}:{'x'.join(map(str, bounds[at]))}" for name, bounds in profile.items())
            chosen[f"trt_profile_{bound}_shapes"] = ",".join(shapes)
    return {**chosen, **{key[3:]: value for key, value in options.items() if key.startswith("ep.")}}


def config_entries(options: dict[str, str]) -> dict[str, str]:
    """`session.x` is that entry itself, and `session.optimization.x` is `optimization.x`."""
    keys = [key for key in options if key.startswith("session.")]
    return {key[8:] if key.count(".") > 1 and "intra_op" not in key else key: options[key] for key in keys}


def disabled_optimizers(options: dict[str, str]) -> list[str]:
    return options["disable"].split("+") if "disable" in options else []


class Runtime:
    def __init__(self, config: Message) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._ort = onnxruntime
        self._config = config
        self._provider = config.get("provider", "")
        self._plugin: list[Any] = []
        if "module" in config:
            config["library"] = [importlib.import_module(config["module"]).get_library_path()]
        if self._provider and self._provider not in onnxruntime.get_available_providers():
            raise RuntimeError(f"the installed onnxruntime {onnxruntime.__version__} has no {self._provider}")
        if self._provider in (_CUDA, _TENSORRT) and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        if self._provider == _TENSORRT:
            with contextlib.suppress(ImportError):  # The pip package's libraries are found only once it is imported.
                importlib.import_module("tensorrt")

    def start(self) -> dict[str, str]:
        self._ort.disable_telemetry_events()
        os.chdir(DATA_ROOT)  # Older releases look here for the weights of a model given as bytes.
        if self._config["library"]:
            self._register(self._config["library"][0])
        probe.verify(self._session(probe.MODEL, {}, {}).run(None, probe.FEEDS)[0])
        versions = {"onnxruntime": self._ort.__version__, "provider": self._provider, "installation": _installation()}
        return versions if self._provider == _CPU else {**versions, **probe.gpu(self._config["device"])}

    def handle(self, request: Message, channel: Channel) -> Message:
        model = read_model(request)
        channel.stage("build")
        session = self._session(model, request["options"], request["profile"])
        if request["until"] != "run":
            return {}
        channel.stage("worker")
        feeds = {name: tensors.decode(value) for name, value in request["feeds"].items()}
        names = [output.name for output in session.get_outputs()]
        exotic = any(_BEYOND_NUMPY.fullmatch(x.type) for x in session.get_inputs() + session.get_outputs())
        channel.stage("run")
        times = []
        for _ in range(request.get("runs", 1)):
            start = time.perf_counter()
            if exotic:
                results = session.run_with_ort_values(names, {name: self._wrap(x) for name, x in feeds.items()})
                outputs = [_unwrap(result) for result in results]
            else:
                outputs = session.run(names, feeds)
            times.append(time.perf_counter() - start)
        channel.stage("worker")
        stored = tensors.store(zip(names, outputs), request["output"])
        return {**stored, "run_seconds": min(times), "on_cpu": self._on_cpu(session)}

    def _register(self, library: str) -> None:
        if not hasattr(self._ort, "register_execution_provider_library"):
            raise RuntimeError(f"onnxruntime {self._ort.__version__} is too old for plugin providers")
        built_in = {device.ep_name for device in self._ort.get_ep_devices()}
        self._ort.register_execution_provider_library("plugin", library)
        self._plugin = [device for device in self._ort.get_ep_devices() if device.ep_name not in built_in][:1]
        if not self._plugin:
            raise RuntimeError("the provider finds no device that it supports")
        self._provider = self._plugin[0].ep_name

    def _session(self, model: bytes, options: dict[str, str], profile: Message) -> Any:
        settings = self._ort.SessionOptions()
        settings.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, LEVELS[options.get("opt", "all")])
        settings.log_severity_level = 3
        entries = {
            "session.model_external_initializers_file_folder_path": DATA_ROOT,
            "session.intra_op.allow_spinning": "0",  # Workers share the cores.
        }
        if options.get("purpose") == "trace":
            entries["session.disable_prepacking"] = "1"  # It copies every weight.
        if options.get("purpose") == "list optimisers":
            settings.log_severity_level = 0
        if self._provider != _CPU:
            entries["session.record_ep_graph_assignment_info"] = "1"
        for key, value in {**entries, **config_entries(options)}.items():
            settings.add_session_config_entry(key, value)
        for library in self._config["custom-ops"]:
            settings.register_custom_ops_library(library)
        chosen, device = provider_options(self._provider, options, profile), {"device_id": str(self._config["device"])}
        providers: Any = [(self._provider, chosen if self._provider == _CPU else {**device, **chosen})]
        if self._plugin:
            settings.add_provider_for_devices(self._plugin, chosen)
            providers = None
        elif self._provider == _TENSORRT:
            if self._config["plugins"]:
                providers[0][1]["trt_extra_plugin_lib_paths"] = ";".join(self._config["plugins"])
            providers.append((_CUDA, device))
        # With fallback on, the Python wrapper swallows the provider's error and retries on the CPU.
        session = self._ort.InferenceSession(
            model, settings, providers, enable_fallback=False, disabled_optimizers=set(disabled_optimizers(options))
        )
        session.disable_fallback()
        if session.get_providers()[0] != self._provider:
            raise RuntimeError(f"asked for {self._provider}, but onnxruntime chose {session.get_providers()[0]}")
        return session

    def _on_cpu(self, session: Any) -> list[str]:
        """The nodes that the provider left to the CPU, where the release can tell."""
        if self._provider == _CPU or not hasattr(session, "get_provider_graph_assignment_info"):
            return []
        parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == _CPU]
        return [f"{node.op_type} {node.name}".strip() for part in parts for node in part.get_nodes()]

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


def _installation() -> str:
    for name in ("onnxruntime", "onnxruntime-gpu"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            local = metadata.distribution(name).read_text("direct_url.json")
            return "from a wheel file or from source" if local else "released package"
    return "unknown"
