"""Observe a case with the user's own command or function."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx.parser

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.save import WeightsFile, self_contained, write_arrays, write_model
from reducer.graph.tensor import Tensor
from reducer.oracle.messages import clip
from reducer.oracle.verdict import Failure, Observation, RunOptions
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.spec import COMMAND
from reducer.sandbox.worker import describe_status

POLYGRAPHY_FILE = "polygraphy_debug.onnx"
# Up to here a candidate is one file, which the command may copy or read as bytes.
_INLINE_BYTES = 16 << 20
_PYTHON_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+([\w.]+)", re.MULTILINE)


class CommandProbe:
    """A nonzero exit status is the failure."""

    def __init__(self, executor: Executor, command: Sequence[str], folder: Path) -> None:
        if shutil.which(command[0]) is None:
            reason = "is not executable" if os.path.isfile(command[0]) else "was not found"
            hint = f"; write ./{command[0]}" if os.access(command[0], os.X_OK) and "/" not in command[0] else ""
            raise ReducerError(f"the check command '{command[0]}' {'is not on PATH' if hint else reason}{hint}")
        self.command = list(command)
        self._executor = executor
        self._folder = folder.absolute()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._weights = WeightsFile(self._folder / "candidate.weights")
        self._numbers = itertools.count()
        self._fixed_name = not any("{}" in word for word in command)
        self._turn = threading.Lock() if self._fixed_name else contextlib.nullcontext()
        if self._fixed_name:
            # The command expects the candidate in its current folder, so it runs in a mirror of the user's.
            for entry in Path.cwd().iterdir():
                if entry.name not in (POLYGRAPHY_FILE, self._weights.path.name):
                    (self._folder / entry.name).symlink_to(entry)

    def observe(self, case: Case, question: RunOptions) -> Observation:
        with self._turn, self._files(case) as (model, inputs):
            argv = [word.replace("{inputs}", str(inputs)).replace("{}", str(model)) for word in self.command]
            if self._fixed_name:
                argv = [os.path.abspath(word) if word.startswith("../") else word for word in argv]
            request = {"argv": argv, "cwd": str(self._folder if self._fixed_name else Path.cwd())}
            job = Job(COMMAND, request, weight=case.weight, timeout=question.timeout, cancel=question.cancel)
            with self._executor.run(job) as (reply, _):
                log = clip(reply.log)
        status = reply.result.get("status")
        if reply.status == "timeout":
            return Observation((Failure("hang", "run", log=log),), seconds=reply.seconds)
        if status is None or status == -9:
            return Observation(doubt="the check command was killed, or ran out of memory (see --memory)")
        if status == 0:
            return Observation(seconds=reply.seconds)
        # A script that breaks on a candidate exits 1 too, but with another exception.
        exception = "".join(_PYTHON_EXCEPTION.findall(reply.log)[-1:])
        failure = Failure("check", "run", describe_status(status), abs(status), exception, log=log)
        return Observation((failure,), seconds=reply.seconds)

    @contextlib.contextmanager
    def _files(self, case: Case) -> Iterator[tuple[Path, Path]]:
        stem = f"candidate-{next(self._numbers)}"
        model = self._folder / (POLYGRAPHY_FILE if self._fixed_name else f"{stem}.onnx")
        inputs = self._folder / f"{stem}.npz"
        try:
            write_model(case, model, self._weights, _INLINE_BYTES)
            if any("{inputs}" in word for word in self.command):
                write_arrays(case.feeds, inputs)
            yield model, inputs
        finally:
            model.unlink(missing_ok=True)
            inputs.unlink(missing_ok=True)


class FunctionProbe:
    """A true result is the failure. The function runs in this process, so it has no timeout."""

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

    def observe(self, case: Case, question: RunOptions) -> Observation:
        arguments: list[object] = [self_contained(case)]
        if self._wants_inputs:
            arguments.append({name: feed.array().copy() for name, feed in case.feeds.items()})
        start = time.monotonic()
        try:
            failed = bool(self._function(*arguments))
        except Exception as error:
            return Observation(invalid=f"the predicate raised {type(error).__name__}: {error}")
        failures = (Failure("check", "run", "the predicate is true"),) if failed else ()
        return Observation(failures, seconds=time.monotonic() - start)


def trivial_case(original: Case) -> Case:
    """A correct one-node model, of an operator that the original lacks, on which a sound check must pass."""
    op = next((op for op in ("Identity", "Neg", "Abs", "Relu", "Sinh", "Atan") if op not in original.ops), "Softsign")
    model = onnx.parser.parse_model(
        f'<ir_version: 7, opset_import: ["": 13]> g (float[2] x) => (float[2] y) {{ y = {op}(x) }}'
    )
    return Case.of(model).replace(feeds={"x": Tensor(onnx.numpy_helper.from_array(np.ones(2, np.float32)))})
