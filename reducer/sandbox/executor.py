"""Run jobs in warm workers on this machine."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import os
import re
import textwrap
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from reducer.base.errors import ReducerError
from reducer.base.failure import Stage
from reducer.base.files import NO_ROOM
from reducer.base.units import format_bytes
from reducer.sandbox import memory
from reducer.sandbox.launch import COMMAND, Launch
from reducer.sandbox.pool import Cancelled, Pool
from reducer.sandbox.process import Unavailable, Worker
from reducer.sandbox.reply import Reply, Status
from reducer.sandbox.throttle import Throttle
from reducer.sandbox.worker.protocol import DATA_SUFFIX, MODEL_FILE, Request

if TYPE_CHECKING:
    from reducer.graph.save import WeightsFile

_log = logging.getLogger(__name__)
# A worker that has loaded this much keeps part of it in its heap, so it is replaced, if that is quick.
_RECYCLE_BYTES = 256 << 20
_QUICK_START_SECONDS = 2.0


class CannotDo(ReducerError):
    """The runtime lacks something that the job asks for, such as a setting."""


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
    work: float = 0.0  # If it builds on a GPU: how much there is to build, in any unit.
    weights_beside: bool = False  # The weights that the model refers to must be copied to where `onnx.load` takes them.


class Executor:
    """Thread-safe. Workers are started on demand, and kept warm."""

    # Shared: a run that outlives its executor removes its file later, when the next may be using that folder.
    _numbers = itertools.count()

    def __init__(self, scratch: Path, memory_limit: int | None = None) -> None:
        self.scratch = scratch
        self._available = int(memory.available() * 0.9)
        self.memory_limit = memory_limit or self._available
        self._budget = memory.Budget(self._available / 4)
        self._lock = threading.Lock()
        self._pools: dict[str, Pool] = {}
        self._throttles: dict[tuple[int, ...], Throttle] = {}
        self._versions: dict[str, dict[str, str] | Unavailable] = {}
        self._weights: WeightsFile | None = None
        self._closed = False

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        workers = [worker for pool in list(self._pools.values()) for worker in pool.drain()]
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.close()

    @property
    def capacity(self) -> int | None:
        """How many jobs it can take at once, if that is not a matter of this machine's cores."""
        return None

    def builds_at_once(self, launch: Launch) -> int:
        """Of the jobs that have `work`."""
        return self._throttle(launch).width

    def share_memory(self, weight: int) -> None:
        """Let the jobs in flight together hold no more weights than this.

        A runtime needs up to four times a model's size. What the original needed is known to fit.
        """
        self._budget.capacity = min(self._available / 4, max(weight, _RECYCLE_BYTES))

    def warm(self, launch: Launch, count: int = 1) -> None:
        """Start workers now, so that their imports overlap with other work."""
        self._pool(launch).warm(count)

    def keep_spare(self, launch: Launch) -> None:
        """Start a worker now for the next job that needs a new process."""
        self._pool(launch).keep_spare()

    def restart(self, launch: Launch) -> None:
        """Have the next jobs served by new interpreters.

        The forks of one share its memory's layout, so a wild read may do the same in all of them.
        """
        self._pool(launch).close_idle()

    def versions(self, launch: Launch) -> dict[str, str]:
        """Return the runtime's versions, or raise `Unavailable`."""
        if launch.key not in self._versions:
            try:
                with self._pool(launch).borrow(False, lambda: self._closed) as worker:
                    self._versions[launch.key] = worker.wait_ready()
            except Unavailable as error:
                self._versions[launch.key] = error
        known = self._versions[launch.key]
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
            with self._throttle(job.launch).turn() if job.work else contextlib.nullcontext():
                with self._budget.reserve(job.weight):
                    reply, crowded = self._attempt(job, output)
                if crowded and reply.ran_out_of_memory:
                    with self._budget.reserve(math.inf):
                        reply, _ = self._attempt(job, output)
            yield reply, output
        finally:
            output.unlink(missing_ok=True)
            output.with_suffix(DATA_SUFFIX).unlink(missing_ok=True)

    def run_script(self, launch: Launch, folder: Path, timeout: float, warm: bool = False) -> Reply:
        """Run a bundle's repro.py where the runtime is. A `warm` worker has started the runtime already."""
        if warm:
            job = Job(launch, Request(script=str(folder.absolute() / "repro.py")), timeout=timeout)
        else:
            argv, variables = [launch.interpreter, "repro.py"], launch.variables(self.scratch)
            job = Job(COMMAND, Request(argv=argv, cwd=str(folder.absolute()), env=variables), timeout=timeout)
        with Executor.run(self, job) as (reply, _):
            return reply

    def _attempt(self, job: Job, output: Path) -> tuple[Reply, bool]:
        """Run the job once. Also say whether others ran beside it."""
        pool = self._pool(job.launch)
        with pool.borrow(job.fresh, lambda: self._closed or job.cancel.is_set()) as worker:
            crowded, beside = self._is_crowded(), len(pool.busy) - 1
            worker.wait_ready(job.cancel.is_set)
            if not worker.used and (idle := worker.held_bytes()) > self.memory_limit:
                raise ReducerError(
                    f"{job.launch.name} holds {format_bytes(idle)} before it has seen a model, and a worker may have "
                    f"only {format_bytes(self.memory_limit)}; raise --memory"
                )
            model = self._write_model(job, worker)
            request: Request = {**job.request, "model": str(model), "output": str(output)}
            request["weights_beside"] = job.weights_beside
            reply = worker.call(request, job.timeout, self.memory_limit, job.cancel.is_set)
            crowded |= self._is_crowded()
            if job.work and reply.status is not Status.CANCELLED and Stage.BUILD in reply.stages:
                self._throttle(job.launch).record(reply.seconds, job.work, max(beside, len(pool.busy) - 1))
            fatal = job.launch.fatal_errors
            is_fatal = reply.status is Status.ERROR and fatal and re.search(fatal, reply.message + reply.log)
            if is_fatal or self._is_bloated(worker, job, reply):
                worker.recycle()  # The new process runs the known-good model before it takes a job.
        if reply.log.strip():
            _log.debug("%s", textwrap.indent(reply.log.rstrip(), f"  {job.launch.name} | "))
        if reply.status is Status.CANCELLED:
            raise Cancelled
        if reply.status is Status.ERROR and (full := next((n for n in NO_ROOM if os.strerror(n) in reply.message), 0)):
            raise OSError(full, os.strerror(full), str(self.scratch))
        if reply.status is Status.ERROR and reply.stage is Stage.WORKER and not reply.ran_out_of_memory:
            if not is_fatal:
                raise CannotDo(f"{job.launch.name} cannot do what was asked: {reply.message}")
            reply.stage = Stage.RUN  # A fault on the device shows at whichever call comes next.
        return reply, crowded

    def _write_model(self, job: Job, worker: Worker) -> Path:
        if not job.weights_beside:
            (worker.folder / MODEL_FILE).write_bytes(job.model)
            return worker.folder / MODEL_FILE
        from onnx import ModelProto

        from reducer.graph.save import WeightsFile

        with self._lock:  # All workers share one copy of each weight.
            weights = self._weights = self._weights or WeightsFile(self.scratch / f"weights-{next(self._numbers)}")
        path = self.scratch / f"{worker.folder.parent.name}-{worker.folder.name}.onnx"
        path.write_bytes(weights.relocate(ModelProto.FromString(job.model)).SerializeToString())
        return path

    def _is_bloated(self, worker: Worker, job: Job, reply: Reply) -> bool:
        if not (reply.ran_out_of_memory or job.weight > _RECYCLE_BYTES):
            return False
        return worker.start_seconds < _QUICK_START_SECONDS or worker.held_bytes() > self.memory_limit / 4

    def _is_crowded(self) -> bool:
        return sum(len(pool.busy) for pool in list(self._pools.values())) > 1

    def _pool(self, launch: Launch) -> Pool:
        with self._lock:
            if launch.key not in self._pools:
                self._pools[launch.key] = Pool(launch, self.scratch / f"workers-{next(self._numbers)}")
            return self._pools[launch.key]

    def _throttle(self, launch: Launch) -> Throttle:
        """Runtimes that use the same GPUs share one."""
        devices = launch.devices or (0,)
        with self._lock:
            return self._throttles.setdefault(devices, Throttle(len(devices)))
