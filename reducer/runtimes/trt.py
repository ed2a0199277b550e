"""TensorRT and TensorRT-RTX. Features are detected, never inferred from versions."""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
from typing import Any

from . import probe, tensors
from .engines import Engines
from .protocol import DATA_ROOT, Channel, Message, Rejected, read_model

# The parser looks for weights beside the path that it is given, and does not open the path itself.
_MODEL_PATH = DATA_ROOT + "./model.onnx"
PRECISIONS = {"fp16": "FP16", "bf16": "BF16", "int8": "INT8"}
_WARNING = "[TensorRT warning] "
_ERROR = "[TensorRT error] "


class Runtime:
    def __init__(self, config: Message) -> None:
        self._device = config["device"]
        if self._device:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[self._device] if visible else str(self._device)
        self._module = config["module"]
        self._trt: Any = importlib.import_module(self._module)
        self._errors: list[str] = []
        self._logger = self._make_logger()
        self._config = config

    def start(self) -> dict[str, str]:
        self._plugins = [ctypes.CDLL(library, ctypes.RTLD_GLOBAL) for library in self._config["plugins"]]
        self._builder = self._trt.Builder(self._logger)
        if hasattr(self._trt, "init_libnvinfer_plugins"):
            self._trt.init_libnvinfer_plugins(self._logger, "")
        network, _parser = self._parse(probe.MODEL, {})
        plan = self._build(network, self._configure(network, {"options": {}, "feeds": {}, "profile": {}}))
        gpu = probe.gpu(0)
        self._cannot_run = self._try_engine(plan) if gpu else "there is no GPU"
        return {
            self._module: self._trt.__version__,
            **gpu,
            **({"cannot run": self._cannot_run} if self._cannot_run else {}),
        }

    def _try_engine(self, plan: Any) -> str:
        """No number from TensorRT is trusted until a known-good model is right, so that no fault of ours is theirs."""
        try:
            self._engines = Engines(self._trt, self._logger, self._config.get("polygraphy"))
            probe.verify(self._engines.run(plan, probe.FEEDS, {})["y"])
        except Exception as error:
            return self._errors[0] if self._errors else f"{type(error).__name__}: {error}"
        return ""

    def handle(self, request: Message, channel: Channel) -> Message:
        model = read_model(request)
        self._errors.clear()
        self._check_options(request["options"])
        channel.stage("parse")
        network, _parser = self._parse(model, request["options"])  # The parser owns the weights until the build ends.
        if request["until"] == "parse":
            return {}
        channel.stage("build")
        plan = self._build(network, self._configure(network, request))
        if request["until"] == "build":
            return {}
        if self._cannot_run:
            return {"not_run": self._cannot_run}
        channel.stage("worker")
        feeds = {name: tensors.decode(value) for name, value in request["feeds"].items()}
        channel.stage("run")
        try:
            outputs = self._engines.run(plan, feeds, request["types"])
        except Exception:
            if self._errors:
                raise Rejected(self._errors[0]) from None
            channel.stage("worker")  # TensorRT has said nothing, so the fault may be ours.
            raise
        channel.stage("worker")
        return tensors.store(outputs.items(), request["output"])

    def _check_options(self, options: dict[str, str]) -> None:
        homes = {key: (self._trt.BuilderFlag, flag) for key, flag in PRECISIONS.items()}
        homes["typed"] = self._trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"
        homes["level"] = self._trt.IBuilderConfig, "builder_optimization_level"
        for key, (home, name) in homes.items():
            if key in options and not hasattr(home, name):
                advice = "; it takes every type from the model, so convert the model instead" * (key in PRECISIONS)
                raise ValueError(f"{self._module} {self._trt.__version__} has no setting {key}{advice}")

    def _make_logger(self) -> Any:
        trt, errors = self._trt, self._errors

        class Logger(trt.ILogger):  # type: ignore[name-defined,misc]
            def __init__(self) -> None:
                trt.ILogger.__init__(self)

            def log(self, severity: Any, text: str) -> None:
                if int(severity) <= int(trt.ILogger.ERROR):
                    errors.append(text)
                    print(_ERROR + text, file=sys.stderr, flush=True)
                elif int(severity) == int(trt.ILogger.WARNING):
                    print(_WARNING + text, file=sys.stderr, flush=True)

        return Logger()

    def _parse(self, model: bytes, options: dict[str, str]) -> tuple[Any, Any]:
        explicit_batch = getattr(self._trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
        flags = 0 if explicit_batch is None else 1 << int(explicit_batch)
        if "typed" in options:
            flags |= 1 << int(self._trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = self._builder.create_network(flags)
        parser = self._trt.OnnxParser(network, self._logger)
        if not parser.parse(model, _MODEL_PATH):
            raise Rejected(str(parser.get_error(0)) if parser.num_errors else self._first_error())
        return network, parser

    def _configure(self, network: Any, request: Message) -> Any:
        config, options = self._builder.create_builder_config(), request["options"]
        if "workspace" in options:
            config.set_memory_pool_limit(self._trt.MemoryPoolType.WORKSPACE, int(options["workspace"]) << 20)
        if options.get("tf32") == "0":
            config.clear_flag(self._trt.BuilderFlag.TF32)
        for flag in (flag for key, flag in PRECISIONS.items() if key in options):
            config.set_flag(getattr(self._trt.BuilderFlag, flag))
        if "level" in options:
            config.builder_optimization_level = int(options["level"])
        inputs = [network.get_input(position) for position in range(network.num_inputs)]
        open_inputs = [x for x in inputs if x.is_shape_tensor or -1 in tuple(x.shape)]
        if open_inputs:
            profile = self._builder.create_optimization_profile()
            for x in open_inputs:
                feed = request["feeds"][x.name]
                if x.is_shape_tensor:
                    values = tensors.decode(feed).astype("int64").ravel().tolist()
                    profile.set_shape_input(x.name, *request["profile"].get(x.name, [values] * 3))
                else:
                    profile.set_shape(x.name, *request["profile"].get(x.name, [feed["shape"]] * 3))
            config.add_optimization_profile(profile)
        return config

    def _build(self, network: Any, config: Any) -> Any:
        engine = self._builder.build_serialized_network(network, config)
        if engine is None:
            raise Rejected(self._first_error())
        return engine

    def _first_error(self) -> str:
        return self._errors[0] if self._errors else "TensorRT failed and logged no error"
