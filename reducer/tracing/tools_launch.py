"""How to start the worker with onnx's tools. It is apart from `tools`, whose imports take longer than the start."""

from __future__ import annotations

import functools

from reducer.sandbox.launch import Launch
from reducer.subjects import registry


@functools.cache
def tools_launch() -> Launch:
    """graphsurgeon folds constants with a runtime, so the backends' environment holds here too."""
    environment = {name: value for each in registry.backends().values() for name, value in each.environment.items()}
    return Launch("onnx's tools", "tools", "reducer.tracing.tools_program", environment=environment)
