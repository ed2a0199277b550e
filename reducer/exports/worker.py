"""The coordinator's side of the worker that has torch. This module imports nothing heavy, so that it starts early."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reducer.base.errors import ReducerError
from reducer.exports.source import Module, Source
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.launch import Launch
from reducer.sandbox.reply import Reply, Status
from reducer.sandbox.worker.exports import Action, Answer, Question, Raised
from reducer.sandbox.worker.protocol import Request
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from reducer.graph.tensor import Tensor

_SECONDS = 3600.0  # A script may download a model, or train one.


def launch(python: str | None, packages: Path | None = None) -> Launch:
    """The `packages` come before the interpreter's own."""
    path = os.pathsep.join(map(str, filter(None, [packages, os.environ.get("PYTHONPATH")])))
    return Launch(
        "PyTorch",
        f"pytorch {python} {packages}",
        "reducer.backends.pytorch.export_program",
        python=python,
        environment={"PYTHONPATH": path} if packages else {},
        lends=() if packages else ("cloudpickle",),
        install_hint="Name the interpreter that runs your script with --python PATH.",
    )


@dataclass(frozen=True)
class Answered:
    reply: Reply
    values: dict[str, Tensor]

    @property
    def answer(self) -> Answer:
        return self.reply.result.get("answer", Answer())

    @property
    def raised(self) -> Raised | None:
        """A crash and a timeout count as exceptions too."""
        reply = self.reply
        if reply.status is Status.OK:
            return self.answer.get("raised")
        if reply.status is Status.MEMORY:
            raise ReducerError("PyTorch ran out of memory (see --memory)")
        said = {Status.TIMEOUT: "there was no answer in time (see --timeout)", Status.CRASH: "the process crashed"}
        kind = "Timeout" if reply.status is Status.TIMEOUT else reply.code
        return Raised(
            type=kind, message=said.get(reply.status, reply.message), place="", phase="other", meaning="other"
        )


class Worker:
    """Thread-safe. It asks one question at a time, so that all go to the process in which the script waits."""

    def __init__(self, executor: Executor, started: Launch, settings: Settings, source: Source | None = None) -> None:
        """With no `source`, it only runs programs from a bundle."""
        executor.warm(started)
        self.executor, self.launch, self.timeout = executor, started, settings.timeout or _SECONDS
        self._lock, self._paths = threading.Lock(), itertools.count()
        self._folder = executor.scratch / f"exports-{id(self)}"
        self._folder.mkdir()
        self._always = Question(folder=str(self._folder), number=0, trusted=source is not None)
        if isinstance(source, Module):
            source.save(self._folder / "module.pickle")
            self._always["pickled"] = str(self._folder / "module.pickle")
        elif source:
            if not source.is_file():
                raise ReducerError(f"the script {source} does not exist")
            self._always["script"] = [str(source), *settings.script_args]

    @property
    def versions(self) -> dict[str, str]:
        return self.executor.versions(self.launch)

    def go_to(self, number: int) -> Answered:
        """Run the script up to this export, which the questions that follow are about."""
        self._always["number"] = number
        return self.ask("advance")

    def new_path(self) -> str:
        (folder := self._folder / str(next(self._paths))).mkdir()
        return str(folder / "model.onnx")

    def ask(
        self,
        action: Action,
        feeds: Mapping[str, Tensor] | None = None,
        question: Question | None = None,
        seconds: float = 0,
    ) -> Answered:
        from reducer.graph.store import Store
        from reducer.subjects.runs import message_of, tensor_of

        request = Request(
            question={**self._always, **(question or {}), "action": action},
            feeds={name: message_of(feed) for name, feed in (feeds or {}).items()},
        )
        job = Job(self.launch, request, timeout=seconds or self.timeout)
        with self._lock, self.executor.run(job) as (reply, file):
            if not (outputs := reply.result.get("outputs")):
                return Answered(reply, {})
            path = Store(self.executor.scratch / "store").adopt(file, reply.result["digest"])
            return Answered(reply, {name: tensor_of(value, path) for name, value in outputs.items()})
