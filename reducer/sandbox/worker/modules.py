"""Load a program or a driver into a worker."""

from __future__ import annotations

import importlib.util
import os
import sys
from types import ModuleType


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
