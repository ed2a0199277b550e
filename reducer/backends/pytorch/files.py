"""Send the ONNX files that a script writes to our folder, and let it find them there."""

from __future__ import annotations

import builtins
import contextlib
import functools
import hashlib
import importlib
import io
import os
import re
from collections.abc import Callable
from typing import Any

_ONNX_FILE = re.compile(r"\.onnx([._]data)?$", re.IGNORECASE)
# These hand a path to native code, or look for the weights beside it. For each, the path that it writes, if any.
_TAKING_PATHS: dict[str, dict[str, int | None]] = {
    "os": {"stat": None, "remove": 0, "unlink": 0, "rename": 1, "replace": 1},
    "onnx": {"load": None, "load_model": None, "save": 1, "save_model": 1},
    "onnx.checker": {"check_model": None},
    "onnx.shape_inference": {"infer_shapes_path": -1},
    "onnxruntime:InferenceSession": {"__init__": None},
    "torch.onnx:ONNXProgram": {"save": 1},
}


class Diversion:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._moved: set[str] = set()
        self._stat = os.stat

    def install(self) -> None:
        builtins.open = io.open = self._opening(builtins.open)
        for path, functions in _TAKING_PATHS.items():
            with contextlib.suppress(ImportError, AttributeError):
                module, _, kind = path.partition(":")
                home = getattr(importlib.import_module(module), kind) if kind else importlib.import_module(module)
                for name, written in functions.items():
                    setattr(home, name, self._wrapped(getattr(home, name), written))

    def claim(self, path: Any) -> str:
        """Where the file is written from now on. Its neighbours stay its neighbours."""
        self._moved.add(whole := os.path.abspath(path))
        os.makedirs(os.path.dirname(self._ours(whole)), exist_ok=True)
        return self._ours(whole)

    def _ours(self, whole: str) -> str:
        folder, name = os.path.split(whole)
        return os.path.join(self._folder, hashlib.sha1(os.fsencode(folder)).hexdigest()[:8], name)

    def _path(self, given: Any, writes: bool) -> Any:
        if not isinstance(given, (str, os.PathLike)) or not isinstance(text := os.fspath(given), str):
            return given
        if not (_ONNX_FILE.search(text) or self._moved) or (whole := os.path.abspath(text)).startswith(self._folder):
            return given
        if whole in self._moved or (writes and _ONNX_FILE.search(text)):
            return self.claim(whole)
        if _ONNX_FILE.search(text):
            with contextlib.suppress(OSError):  # Native code may have written the weights beside the model.
                self._stat(self._ours(whole))
                return self._ours(whole)
        return given

    def _opening(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def opening(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            return function(self._path(file, not set(mode).isdisjoint("wxa")), mode, *args, **kwargs)

        return opening

    def _wrapped(self, function: Callable[..., Any], written: int | None) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if any(key.endswith("dir_fd") and value is not None for key, value in kwargs.items()):
                return function(*args, **kwargs)
            target = len(args) - 1 if written == -1 else written
            moved = [self._path(each, at == target) for at, each in enumerate(args)]
            named = {key: self._path(x, written is not None) for key, x in kwargs.items() if key != "location"}
            return function(*moved, **{**kwargs, **named})

        return wrapped
