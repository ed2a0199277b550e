"""Run jobs in warm workers on this machine."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.jobs.setup.settings import Settings
from reducer.sandbox import memory
from reducer.sandbox.spec import COMMAND, Spec
from reducer.sandbox.worker import Reply, Unavailable, Worker

# After one of these, a CUDA context is unusable for the rest of its process.
_DEVICE_ERROR = re.compile(r"CUDA failure|cudaError|CUDA error|CUBLAS|CUDNN|Cuda Runtime|illegal memory", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|bad_alloc|MemoryError|Failed to allocate|Unable to allocate|ALLOC_FAILED", re.IGNORECASE
)
# A worker that has loaded this much keeps part of it in its heap, so it is replaced.
_RECYCLE_BYTES = 256 << 20


class Cancelled(Exception):
    """The job's answer is no longer wanted."""


class ClusterLost(ReducerError):
    """No machine is left to run on."""


@dataclass(frozen=True)
class Job:
    spec: Spec
    request: Mapping[str, Any]
    model: bytes = b""
    weight: int = 0  # Bytes of weights and inputs that the model refers to.
    timeout: float = math.inf
    fresh: bool = False  # Use a process that has served nothing before.
    cancel: threading.Event = field(default_factory=threading.Event)


def mentions_memory(text: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(text))


def ran_out_of_memory(reply: Reply) -> bool:
    if reply.status in ("error", "crash"):
        return mentions_memory(reply.code + reply.message + reply.log[-2000:])
    return reply.status == "memory"


class Executor:
    """Thread-safe. Workers are started on demand, one for each job in flight, and kept warm."""

    def __init__(self, scratch: Path, memory_limit: int | None = None) -> None:
        self._scratch = scratch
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
            worker.close()

    def tuned(self, settings: Settings) -> Settings:
        """The settings, with as many jobs by default as suit this executor."""
        return settings

    def share_memory(self, weight: int) -> None:
        """Let the jobs in flight together hold no more weights than one model of this size.

        A runtime needs up to four times a model's size. What the original needed is known to fit.
        """
        self._budget.capacity = min(self._available / 4, max(weight, _RECYCLE_BYTES))

    def warm(self, spec: Spec, count: int = 1) -> None:
        """Start workers now, so that their imports overlap with other work."""
        with self._lock:
            while self._started.get(str(spec.process), 0) < count:
                self._idle.setdefault(str(spec.process), []).append(self._start(spec))

    def versions(self, spec: Spec) -> dict[str, str]:
        """Return the runtime's versions, or raise `Unavailable`."""
        key = str(spec.process)
        if key not in self._versions:
            try:
                with self._borrow(spec) as worker:
                    self._versions[key] = worker.wait_ready()
            except Unavailable as error:
                self._versions[key] = error
        known = self._versions[key]
        if isinstance(known, Unavailable):
            raise known
        return known

    def works(self, spec: Spec) -> bool:
        with contextlib.suppress(Unavailable):
            return self.versions(spec) is not None
        return False

    @contextlib.contextmanager
    def run(self, job: Job) -> Iterator[tuple[Reply, Path]]:
        """Yield the reply and the file that the job wrote, which is removed afterwards."""
        output = self._scratch / f"output-{next(self._numbers)}"
        try:
            with self._budget.reserve(job.weight):
                reply, crowded = self._attempt(job, output)
            if crowded and ran_out_of_memory(reply):
                with self._budget.reserve(math.inf):
                    reply, _ = self._attempt(job, output)
            yield reply, output
        finally:
            output.unlink(missing_ok=True)

    def run_script(self, runtime: Spec, folder: Path, timeout: float) -> Reply:
        """Run a bundle's repro.py where the runtime is."""
        variables = dict(runtime.libraries)
        if package := runtime.worker_config().get("polygraphy"):
            links = self._scratch / f"packages-{next(self._numbers)}"  # Just this one, for an interpreter without it.
            links.mkdir()
            (links / "polygraphy").symlink_to(Path(package).parent)
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(links)]))
        request = {"argv": [runtime.python, "repro.py"], "cwd": str(folder.absolute()), "env": variables}
        with self.run(Job(COMMAND, request, timeout=timeout)) as (reply, _):
            return reply

    def _attempt(self, job: Job, output: Path) -> tuple[Reply, bool]:
        """Run the job once. Also say whether others ran beside it."""
        with self._borrow(job.spec) as worker:
            crowded = len(self._busy) > 1
            if job.fresh and worker.used:
                worker.recycle()
            model = worker.folder / "model.onnx"
            model.write_bytes(job.model)
            request = {"model": str(model), "output": str(output), "options": job.spec.options, **job.request}
            reply = worker.call(request, job.timeout, self.memory_limit, lambda: self._closed or job.cancel.is_set())
            crowded |= len(self._busy) > 1
            device_error = reply.status == "error" and job.spec.on_gpu and _DEVICE_ERROR.search(reply.message)
            if device_error or ran_out_of_memory(reply) or job.weight > _RECYCLE_BYTES:
                worker.recycle()  # The new process runs the known-good model before it takes a job.
        if reply.status == "cancelled":
            raise Cancelled
        if reply.status == "error" and reply.stage == "worker" and not ran_out_of_memory(reply):
            raise ReducerError(f"{job.spec.name} cannot do what was asked: {reply.message}")
        return reply, crowded

    @contextlib.contextmanager
    def _borrow(self, spec: Spec) -> Iterator[Worker]:
        with self._lock:
            idle = self._idle.setdefault(str(spec.process), [])
            worker = idle.pop(0) if idle else self._start(spec)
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

    def _start(self, spec: Spec) -> Worker:
        count = self._started.get(str(spec.process), 0)
        self._started[str(spec.process)] = count + 1
        folder = self._scratch / f"worker-{next(self._numbers)}"
        return Worker(spec.process, spec.devices[count % len(spec.devices)], folder)
