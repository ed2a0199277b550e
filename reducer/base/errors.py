"""The exceptions that callers of the public API handle."""

import os
from collections.abc import Sequence

from reducer.base.failure import Failure


class ReducerError(Exception):
    """Bad input or a broken environment. The message names the cause."""


class ReferenceMissesRecord(ReducerError):
    """The runtime departs from --expected, and so does the reference. That is a verdict, but no start for a search."""

    def __init__(self, summary: str, failure: Failure, evidence: Sequence[str] = ()) -> None:
        self.summary, self.failure, self.evidence = summary, failure, list(filter(None, evidence))
        advice = "Smaller models need a reference that is right; name one with --against"
        super().__init__("\n  ".join([f"{summary}.", *self.evidence, advice]))


class DoesNotFail(ReducerError):
    """The model does not fail, or not in the way that was asked for."""


class FailsOtherwise(ReducerError):
    """A bundle still fails, but not as it records."""


def debugging() -> bool:
    """Whether a fault of our own should end in its traceback."""
    return bool(os.environ.get("ONNX_REDUCE_DEBUG"))
