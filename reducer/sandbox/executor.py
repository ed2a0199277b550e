"""Run jobs in warm workers on this machine."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import re
import textwrap
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import Stage
from reducer.sandbox import memory
from reducer.sandbox.launch import COMMAND, Launch
from reducer.sandbox.process import Unavailable, Worker
from reducer.sandbox.reply import Reply, Status
from reducer.sandbox.worker.protocol import MODEL_FILE, Request

_log = logging.getLogger(__name__)
# A worker that has loaded this much keeps part of it in its heap, so it is replaced.
_RECYCLE_BYTES = 256 << 20


class Cancelled(Exception):
    """The job's answer is no longer wanted."""


class ClusterLost(ReducerError):
    """No machine is left to run on."""


@dataclass(frozen=True)
class Job:
    launch: Launch
    request: Request
    model: bytes = b""
    weight: int = 0  # Bytes of weights and inputs that the model refers to.
    timeout: float = math.inf
    fresh: bool = False  # Use a process that has served nothing before.
    cancel: threading.Event = field(default_factory=threading.Event)


class Executor:
    """Thread-safe. Workers are started on demand, one for each job in flight, and kept warm."""

    def __init__(self, scratch: Path, memory_limit: int | None = None) -> None:
        self.scratch = scratch
        self._available = int(memory.available() * 0.9)
        self.memory_limit = memory_limit or self._available
        self._budget = memory.Budget(self._available / 4)
        self._lock = threading.Lock()
        self._idle: dict[str, list[Worker]] = {}
        self._busy: list[Worker] = []
        self._started: dict[str, int] = {}
        self._versions: dict[str, dict[str, str] | Unavailable] = {}
        self._numbers = itertools.count()
        self._closed = False

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        with self._lock:
            workers = [*itertools.chain(*self._idle.values()), *self._busy]
            self._idle, self._busy = {}, []
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.close()

    @property
    def capacity(self) -> int | None:
        """How many jobs it can take at once, if that is not a matter of this machine's cores."""
        return None

    def share_memory(self, weight: int) -> None:
        """Let the jobs in flight together hold no more weights than one model of this size.

        A runtime needs up to four times a model's size. What the original needed is known to fit.
        """
        self._budget.capacity = min(self._available / 4, max(weight, _RECYCLE_BYTES))

    def warm(self, launch: Launch, count: int = 1) -> None:
        """Start workers now, so that their imports overlap with other work."""
        with self._lock:
            while self._started.get(launch.key, 0) < count:
                self._idle.setdefault(launch.key, []).append(self._start(launch))

    def versions(self, launch: Launch) -> dict[str, str]:
        """Return the runtime's versions, or raise `Unavailable`."""
        key = launch.key
        if key not in self._versions:
            try:
                with self._borrow(launch) as worker:
                    self._versions[key] = worker.wait_ready()
            except Unavailable as error:
                self._versions[key] = error
        known = self._versions[key]
        if isinstance(known, Unavailable):
            raise known
        return known

    def works(self, launch: Launch) -> bool:
        with contextlib.suppress(Unavailable):
            return self.versions(launch) is not None
        return False

    @contextlib.contextmanager
    def run(self, job: Job) -> Iterator[tuple[Reply, Path]]:
        """Yield the reply and the file that the job wrote, which is removed afterwards."""
        output = self.scratch / f"output-{next(self._numbers)}"
        try:
            with self._budget.reserve(job.weight):
                reply, crowded = self._attempt(job, output)
            if crowded and reply.ran_out_of_memory:
                with self._budget.reserve(math.inf):
                    reply, _ = self._attempt(job, output)
            yield reply, output
        finally:
            output.unlink(missing_ok=True)

    def run_script(self, launch: Launch, folder: Path, timeout: float) -> Reply:
        """Run a bundle's repro.py where the runtime is."""
        argv, variables = [launch.interpreter, "repro.py"], launch.variables(self.scratch)
        request = Request(argv=argv, cwd=str(folder.absolute()), env=variables)
        with self.run(Job(COMMAND, request, timeout=timeout)) as (reply, _):
            return reply

    def _attempt(self, job: Job, output: Path) -> tuple[Reply, bool]:
        """Run the job once. Also say whether others ran beside it."""
        with self._borrow(job.launch) as worker:
            crowded = len(self._busy) > 1
            if job.fresh and worker.used:
                worker.recycle()
            model = worker.folder / MODEL_FILE
            model.write_bytes(job.model)
            request: Request = {**job.request, "model": str(model), "output": str(output)}
            reply = worker.call(request, job.timeout, self.memory_limit, lambda: self._closed or job.cancel.is_set())
            crowded |= len(self._busy) > 1
            fatal = job.launch.fatal_errors
            spoilt = reply.status is Status.ERROR and fatal and re.search(fatal, reply.message + reply.log)
            if spoilt or reply.ran_out_of_memory or job.weight > _RECYCLE_BYTES:
                worker.recycle()  # The new process runs the known-good model before it takes a job.
        if reply.log.strip():
            _log.debug("%s", textwrap.indent(reply.log.rstrip(), f"  {job.launch.name} | "))
        if reply.status is Status.CANCELLED:
            raise Cancelled
        if reply.status is Status.ERROR and reply.stage is Stage.WORKER and not reply.ran_out_of_memory:
            raise ReducerError(f"{job.launch.name} cannot do what was asked: {reply.message}")
        return reply, crowded

    @contextlib.contextmanager
    def _borrow(self, launch: Launch) -> Iterator[Worker]:
        with self._lock:
            idle = self._idle.setdefault(launch.key, [])
            worker = idle.pop(0) if idle else self._start(launch)
            self._busy.append(worker)
        healthy = False
        try:
            yield worker
            healthy = True
        finally:
            with self._lock:
                ours = worker in self._busy
                if ours:
                    self._busy.remove(worker)
                if ours and healthy:
                    idle.insert(0, worker)
            if ours and not healthy:
                worker.close()

    def _start(self, launch: Launch) -> Worker:
        count = self._started.get(launch.key, 0)
        self._started[launch.key] = count + 1
        folder = self.scratch / f"worker-{next(self._numbers)}"
        return Worker(launch, count, folder)
