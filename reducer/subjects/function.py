"""The user's own function as the subject."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind, Stage
from reducer.graph.case import Case
from reducer.graph.containers import nest
from reducer.graph.save import self_contained
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Execution, Subject


class FunctionSubject(Subject):
    """A true result is the failure. The function runs in this process, so it has no timeout."""

    sandboxed = False

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise ReducerError(f"the predicate must be a function, not {type(function).__name__}")
        self._function = function
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            self._wants_inputs = False
        else:
            positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
            self._wants_inputs = len(positional) > 1 and (
                positional[1].default is inspect.Parameter.empty or positional[1].name == "inputs"
            )

    def commands(self, case: Case) -> list[str]:
        return ["# Run your predicate on model.onnx."]

    def execute(self, case: Case, options: RunOptions) -> Execution:
        return Execution(self._observe(case, options))

    def _observe(self, case: Case, options: RunOptions) -> Observation:
        arguments: list[object] = [self_contained(case)]
        if self._wants_inputs:
            arrays = {name: feed.array().copy() for name, feed in case.feeds.items()}
            arguments.append({name: nest(name, arrays) for name in (*case.tensor_feeds, *case.container_inputs)})
        start = time.monotonic()
        try:
            failed = bool(self._function(*arguments))
        except Exception as error:
            return Observation(invalid=f"the predicate raised {type(error).__name__}: {error}")
        failures = (Failure(Kind.CHECK, Stage.RUN, "the predicate is true"),) if failed else ()
        return Observation(failures, seconds=time.monotonic() - start)
