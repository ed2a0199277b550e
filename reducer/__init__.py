"""Shrink a failing ONNX model to a small one that fails in the same way.

The names in `__all__` are the public API. Every submodule is private.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reducer.api import check, reduce, workaround
    from reducer.base.errors import DoesNotFail, ReducerError
    from reducer.results import CheckResult, Result, WorkaroundResult

__all__ = ["CheckResult", "DoesNotFail", "ReducerError", "Result", "WorkaroundResult", "check", "reduce", "workaround"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """The API is imported on its first use, so that the command line need not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'reducer' has no attribute '{name}'")
    return getattr(importlib.import_module("reducer.api" if name != "DoesNotFail" else "reducer.base.errors"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
