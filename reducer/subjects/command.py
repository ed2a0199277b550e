"""The user's own command as the subject."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind, Stage
from reducer.graph.case import Case
from reducer.graph.save import WeightsFile, write_arrays, write_model
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.launch import COMMAND
from reducer.sandbox.reply import Status
from reducer.sandbox.system import describe_status, is_program, ran_out_of_memory
from reducer.sandbox.worker.protocol import Request
from reducer.subjects.messages import clip
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Execution, ScriptPlan, Subject

POLYGRAPHY_FILE = "polygraphy_debug.onnx"
# Up to here a candidate is one file, which the command may copy or read as bytes.
_INLINE_BYTES = 16 << 20
_PYTHON_EXCEPTION = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+([\w.]+)", re.MULTILINE)


class CommandSubject(Subject):
    """A nonzero exit status is the failure."""

    may_ignore_the_model = True

    def __init__(self, executor: Executor, command: Sequence[str], folder: Path) -> None:
        if shutil.which(command[0]) is None:
            reason = "is not executable" if os.path.isfile(command[0]) else "was not found"
            hint = f"; write ./{command[0]}" if is_program(command[0]) and "/" not in command[0] else ""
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
            try:
                for entry in Path.cwd().iterdir():
                    if entry.name not in (POLYGRAPHY_FILE, self._weights.path.name):
                        (self._folder / entry.name).symlink_to(entry, entry.is_dir())
            except OSError as error:
                raise ReducerError(
                    f"a check that reads {POLYGRAPHY_FILE} needs links, which cannot be made here ({error.strerror}); "
                    "give the command {} in place of that name"
                ) from None

    def script(self, case: Case, failure: Failure) -> ScriptPlan:
        return ScriptPlan(fixed_file=POLYGRAPHY_FILE if self._fixed_name else "")

    def commands(self, case: Case) -> list[str]:
        return ["python repro.py CHECK_COMMAND..."]

    def execute(self, case: Case, options: RunOptions) -> Execution:
        return Execution(self._observe(case, options))

    def _observe(self, case: Case, options: RunOptions) -> Observation:
        with self._turn, self._files(case) as (model, inputs):
            argv = [word.replace("{inputs}", str(inputs)).replace("{}", str(model)) for word in self.command]
            if self._fixed_name:
                argv = [os.path.abspath(word) if word.startswith("../") else word for word in argv]
            request = Request(argv=argv, cwd=str(self._folder if self._fixed_name else Path.cwd()))
            job = Job(COMMAND, request, weight=case.weight, timeout=options.timeout, cancel=options.cancel)
            with self._executor.run(job) as (reply, _):
                log = clip(reply.log)
        status = reply.result.get("status")
        if reply.status is Status.TIMEOUT:
            return Observation((Failure(Kind.HANG, Stage.RUN, log=log),), seconds=reply.seconds, stages=reply.stages)
        if status is None or ran_out_of_memory(status):
            return Observation(inconclusive="the check command was killed, or ran out of memory (see --memory)")
        if status == 0:
            return Observation(seconds=reply.seconds, stages=reply.stages)
        # A Python script exits 1 for any exception, so the exception must be compared too.
        exception = "".join(_PYTHON_EXCEPTION.findall(reply.log)[-1:])
        failure = Failure(Kind.CHECK, Stage.RUN, describe_status(status), abs(status), exception, log=log)
        return Observation((failure,), seconds=reply.seconds, stages=reply.stages)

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
