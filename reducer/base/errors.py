"""The exceptions that callers of the public API handle."""

import os


class ReducerError(Exception):
    """Bad input or a broken environment. The message names the cause."""


class DoesNotFail(ReducerError):
    """The model does not fail, or not in the way that was asked for."""


def debugging() -> bool:
    """Whether a fault of our own should end in its traceback."""
    return bool(os.environ.get("ONNX_REDUCE_DEBUG"))
