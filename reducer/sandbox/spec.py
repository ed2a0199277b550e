"""Runtime specifications: `NAME[:key=value,...]`."""

from __future__ import annotations

import difflib
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reducer.errors import ReducerError


@dataclass(frozen=True)
class _Kind:
    config: Mapping[str, str]
    keys: tuple[str, ...]
    extra: str = ""


_TRT_KEYS = ("python", "device", "static", "workspace", "tf32")
RUNTIMES = {
    "ort-cpu": _Kind({"backend": "ort", "provider": "CPUExecutionProvider"}, ("python", "opt"), "cpu"),
    "ort-cuda": _Kind(
        {"backend": "ort", "provider": "CUDAExecutionProvider"}, ("python", "opt", "device", "tf32"), "gpu"
    ),
    "trt": _Kind({"backend": "trt", "module": "tensorrt"}, _TRT_KEYS, "trt"),
    "trt-rtx": _Kind({"backend": "trt", "module": "tensorrt_rtx"}, _TRT_KEYS, "rtx"),
    "reference": _Kind({"backend": "reference"}, ("python",)),
}
_VALUES = {
    "opt": ("none|basic|extended|all", "none, basic, extended or all"),
    "python": (".+", "the path of an interpreter"),
    "device": (r"\d+(\+\d+)*", "a GPU's number, or several like 0+1"),
    "static": ("", "no value"),
    "workspace": (r"[1-9]\d*", "a number of MiB"),
    "tf32": ("0|1", "0 or 1"),
}
# These choose the process. Every other key travels with each request.
_PROCESS_KEYS = ("python", "device")


@dataclass(frozen=True)
class Spec:
    name: str
    settings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Spec:
        name, _, rest = text.strip().partition(":")
        if name not in RUNTIMES:
            close = difflib.get_close_matches(name.lower(), RUNTIMES, n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise ReducerError(f"unknown runtime '{name}'{hint}; choose from {', '.join(RUNTIMES)}")
        settings = {}
        for item in filter(None, rest.split(",")):
            key, _, value = (part.strip() for part in item.partition("="))
            if key not in RUNTIMES[name].keys:
                raise ReducerError(f"{name} has no setting '{key}'; it has {', '.join(RUNTIMES[name].keys)}")
            if not re.fullmatch(_VALUES[key][0], value):
                raise ReducerError(f"in '{text}', {key} takes {_VALUES[key][1]}")
            settings[key] = value
        return cls(name, settings)

    def __str__(self) -> str:
        items = ",".join(f"{key}={value}" if value else key for key, value in self.settings.items())
        return f"{self.name}:{items}" if items else self.name

    @property
    def backend(self) -> str:
        return RUNTIMES[self.name].config["backend"] if self.name in RUNTIMES else self.name

    @property
    def on_gpu(self) -> bool:
        return self.name in RUNTIMES and "device" in RUNTIMES[self.name].keys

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
        return Spec(self.name, self.options)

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

    def worker_config(self) -> dict[str, Any]:
        return dict(RUNTIMES[self.name].config) if self.name in RUNTIMES else {"backend": self.name}


TOOLS = Spec("tools")
COMMAND = Spec("command")
REFERENCES = (Spec("ort-cpu", {"opt": "none"}), Spec("reference"))
