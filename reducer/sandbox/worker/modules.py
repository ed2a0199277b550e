"""Load a program or a driver into a worker."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import Iterable


def load(where: str, **names: object) -> ModuleType:
    """`where` is a module's name below `reducer`, or a file. Its top level can read `names`."""
    if os.path.isabs(where):
        spec = importlib.util.spec_from_file_location("onnx_reduce_driver", where)
    else:
        spec = importlib.util.find_spec(f"{__name__.partition('.')[0]}.{where}")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module).update(names)
    spec.loader.exec_module(module)
    return module


def source_digest(names: Iterable[str]) -> str:
    """Of those loaded modules that come from outside any installed package."""
    digest = hashlib.sha1()
    for name in sorted(names):
        path = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        installed = "-packages" + os.sep in path or path.startswith(os.path.dirname(os.__file__))
        if os.path.isfile(path) and not installed:
            with open(path, "rb") as file:
                digest.update(file.read())
    return digest.hexdigest()[:12]
