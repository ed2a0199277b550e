"""Shrink a failing ONNX model to a small one that fails in the same way.

The names in `__all__` are the public API. Every submodule is private.
"""

from reducer.api import CheckResult, Result, WorkaroundResult, check, reduce, workaround
from reducer.base.errors import DoesNotFail, ReducerError

__all__ = ["CheckResult", "DoesNotFail", "ReducerError", "Result", "WorkaroundResult", "check", "reduce", "workaround"]
__version__ = "0.1.0"
