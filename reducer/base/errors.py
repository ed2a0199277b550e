"""The exceptions that callers of the public API handle."""

import os
from collections.abc import Mapping
from typing import Any

from reducer.base.failure import Failure


class ReducerError(Exception):
    """Bad input or a broken environment. The message names the cause."""

    def __init__(self, message: str = "", details: Mapping[str, Any] | None = None) -> None:
        """`details` are more fields for `--json`."""
        super().__init__(message)
        self.details = dict(details or {})


class FailsAsAWhole(ReducerError):
    """The model fails, and there is a cause, but no case from which a search could start."""

    def __init__(
        self, cause: Mapping[str, Any], failure: Failure, advice: str, has_workaround: bool = False, **details: Any
    ) -> None:
        super().__init__("\n  ".join([cause["summary"], *cause["evidence"], advice]), {"cause": cause, **details})
        self.failure, self.has_workaround = failure, has_workaround


class ReferenceMissesRecord(FailsAsAWhole):
    """The runtime departs from --expected, and so does the reference."""

    def __init__(self, cause: Mapping[str, Any], failure: Failure, has_workaround: bool) -> None:
        advice = "Smaller models need a reference that is right; name one with --against"
        super().__init__(cause, failure, advice, has_workaround)


class NothingCompared(ReducerError):
    """The model runs, but none of its outputs could be compared, so it neither passes nor fails."""


class DoesNotFail(ReducerError):
    """The model does not fail, or not in the way that was asked for."""


class FailsOtherwise(ReducerError):
    """A bundle still fails, but not as it records."""


class NotInstallable(Exception):
    """This release has no build for this interpreter, or cannot be fetched."""


def debugging() -> bool:
    """Whether a fault of our own should end in its traceback."""
    return bool(os.environ.get("ONNX_REDUCE_DEBUG"))
