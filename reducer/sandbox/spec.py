"""Runtime specifications: `NAME[:key=value,...]`."""

from __future__ import annotations

import difflib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reducer.base.errors import ReducerError


@dataclass(frozen=True)
class _Kind:
    config: Mapping[str, str]
    keys: tuple[str, ...]
    extra: str = ""


_ORT_KEYS = ("python", "opt", "disable", "custom-ops", "session.KEY")
_BUILDER_KEYS = ("device", "static", "workspace", "level", "fp16", "bf16", "int8", "plugins")
_TRT_KEYS = ("python", *_BUILDER_KEYS, "tf32", "typed")
RUNTIMES = {
    "ort-cpu": _Kind({"backend": "ort", "provider": "CPUExecutionProvider"}, _ORT_KEYS, "cpu"),
    "ort-cuda": _Kind(
        {"backend": "ort", "provider": "CUDAExecutionProvider"}, (*_ORT_KEYS, "ep.KEY", "device", "tf32"), "gpu"
    ),
    "ort-trt": _Kind(
        {"backend": "ort", "provider": "TensorrtExecutionProvider"}, (*_ORT_KEYS, "ep.KEY", *_BUILDER_KEYS), "gpu"
    ),
    "ort-webgpu": _Kind({"backend": "ort", "module": "onnxruntime_ep_webgpu"}, (*_ORT_KEYS, "ep.KEY"), "webgpu"),
    "ort-plugin": _Kind({"backend": "ort"}, (*_ORT_KEYS, "ep.KEY", "library")),
    "trt": _Kind({"backend": "trt", "module": "tensorrt"}, _TRT_KEYS, "trt"),
    "trt-rtx": _Kind({"backend": "trt", "module": "tensorrt_rtx"}, _TRT_KEYS, "rtx"),
    "reference": _Kind({"backend": "reference"}, ("python",)),
}
_VALUES = {
    "opt": ("none|basic|extended|all", "none, basic, extended or all"),
    "disable": (r"\w+(\+\w+)*", "optimisers' names, like MatmulTransposeFusion+GeluFusionL2"),
    "python": (".+", "the path of an interpreter"),
    "device": (r"\d+(\+\d+)*", "a GPU's number, or several like 0+1"),
    "workspace": (r"[1-9]\d*", "a number of MiB"),
    "level": ("[0-5]", "a number from 0 to 5"),
    "tf32": ("0|1", "0 or 1"),
    **dict.fromkeys(("static", "fp16", "bf16", "int8", "typed"), ("", "no value")),
    **dict.fromkeys(("custom-ops", "plugins", "library"), (".+", "a library's path, or several joined by +")),
    **dict.fromkeys(("ep.KEY", "session.KEY"), (".+", "a value")),
}
# For each key that names libraries, the variable from which repro.py reads their paths.
_LIBRARY_KEYS = {"custom-ops": "CUSTOM_OPS", "plugins": "PLUGINS", "library": "PROVIDER_LIBRARY"}
# These choose the process. Every other key travels with each request.
_PROCESS_KEYS = ("python", "device", *_LIBRARY_KEYS)
# A provider's own options can make it load or write files.
_LOCAL_OPTION = re.compile(
    r"^(ep|session)\.[^=]*(path|lib|file|dir|folder|cache|dump|prefix|stream|alloc)|=.*[/\\]", re.I
)


@dataclass(frozen=True)
class Spec:
    name: str
    settings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, portable: bool = False) -> Spec:
        name, _, rest = text.strip().partition(":")
        if name not in RUNTIMES:
            close = difflib.get_close_matches(name.lower(), RUNTIMES, n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise ReducerError(f"unknown runtime '{name}'{hint}; choose from {', '.join(RUNTIMES)}")
        settings = {}
        for item in filter(None, rest.split(",")):
            key, _, value = (part.strip() for part in item.partition("="))
            kind = re.sub(r"^(ep|session)\.[\w.]+$", r"\1.KEY", key)
            if kind not in RUNTIMES[name].keys:
                raise ReducerError(f"{name} has no setting '{key}'; it has {', '.join(RUNTIMES[name].keys)}")
            if not re.fullmatch(_VALUES[kind][0], value):
                raise ReducerError(f"in '{text}', {key} takes {_VALUES[kind][1]}")
            settings[key] = value
        if name == "ort-plugin" and "library" not in settings and not portable:
            raise ReducerError("ort-plugin needs its provider's library, like ort-plugin:library=PATH")
        return cls(name, settings)

    def __str__(self) -> str:
        items = ",".join(f"{key}={value}" if value else key for key, value in self.settings.items())
        return f"{self.name}:{items}" if items else self.name

    @property
    def backend(self) -> str:
        return RUNTIMES[self.name].config["backend"] if self.name in RUNTIMES else self.name

    @property
    def on_gpu(self) -> bool:
        return self.plugin or (self.name in RUNTIMES and "device" in RUNTIMES[self.name].keys)

    @property
    def plugin(self) -> bool:
        return self.backend == "ort" and "provider" not in RUNTIMES[self.name].config

    @property
    def uses_tf32(self) -> bool:
        return self.on_gpu and not self.plugin and self.options.get("tf32") != "0"

    @property
    def libraries(self) -> dict[str, str]:
        """The user's libraries, as the environment variables that `repro.py` reads."""
        return {
            variable: os.pathsep.join(self._paths(key))
            for key, variable in _LIBRARY_KEYS.items()
            if key in self.settings
        }

    @property
    def options(self) -> dict[str, str]:
        return {key: value for key, value in self.settings.items() if key not in _PROCESS_KEYS}

    @property
    def process(self) -> Spec:
        """The part that decides which workers serve this runtime."""
        return Spec(self.name, {key: self.settings[key] for key in _PROCESS_KEYS if key in self.settings})

    @property
    def portable(self) -> Spec:
        """The part that means the same on another machine."""
        return Spec(self.name, {k: v for k, v in self.options.items() if not _LOCAL_OPTION.search(f"{k}={v}")})

    @property
    def devices(self) -> list[int]:
        return [int(number) for number in self.settings.get("device", "0").split("+")]

    @property
    def python(self) -> str:
        if "python" not in self.settings:
            return sys.executable
        found = shutil.which(os.path.expanduser(self.settings["python"]))
        if found is None:
            raise ReducerError(f"{self.name} cannot start: python={self.settings['python']} is not a program")
        return os.path.abspath(found)

    @property
    def install_hint(self) -> str:
        extra = RUNTIMES[self.name].extra if self.name in RUNTIMES else ""
        return f"The '{extra}' extra of onnx-reducer installs it." if extra and "python" not in self.settings else ""

    def with_options(self, options: Mapping[str, str]) -> Spec:
        return Spec(self.name, {**self.process.settings, **options})

    def translated(self, name: str) -> Spec:
        """Another runtime, with those of these settings that it knows."""
        return Spec(name, {key: value for key, value in self.settings.items() if key in RUNTIMES[name].keys})

    def worker_config(self) -> dict[str, Any]:
        config: dict[str, Any] = dict(RUNTIMES[self.name].config) if self.name in RUNTIMES else {"backend": self.name}
        if self.backend == "trt" and (found := importlib.util.find_spec("polygraphy")):
            config["polygraphy"] = found.origin
        return config | {key: self._paths(key) for key in _LIBRARY_KEYS}

    def _paths(self, key: str) -> list[str]:
        text = os.path.expanduser(self.settings.get(key, ""))
        paths = [text] if os.path.isfile(text) else [os.path.expanduser(path) for path in text.split("+") if path]
        if missing := [path for path in paths if not os.path.isfile(path)]:
            raise ReducerError(f"{self.name} cannot start: the library {missing[0]} does not exist")
        return list(map(os.path.abspath, paths))


TOOLS = Spec("tools")
COMMAND = Spec("command")
REFERENCES = (Spec("ort-cpu", {"opt": "none"}), Spec("reference"))
