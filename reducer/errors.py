"""The exceptions that callers of the public API handle."""


class ReducerError(Exception):
    """Bad input or a broken environment. The message names the cause."""


class DoesNotFail(ReducerError):
    """The model does not fail, or not in the way that was asked for."""
