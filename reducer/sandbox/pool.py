"""The workers of one launch. A start can take many seconds, so a job takes whichever worker is ready first."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from reducer.base.cores import usable_cores
from reducer.sandbox.launch import Launch
from reducer.sandbox.process import Worker

_POLL_SECONDS = 0.05
_ENOUGH_IDLE = 3
_PATIENCE_SECONDS = 0.1  # Short jobs are sooner done than another worker is started.
_SATURATED_SECONDS = 1.0  # With a runtime at work on every core, the start would slow them all.


class Cancelled(Exception):
    """The job's answer is no longer wanted."""


class Pool:
    """Thread-safe."""

    def __init__(self, launch: Launch, folder: Path) -> None:
        self.busy: list[Worker] = []
        self._launch = launch
        self._folder = folder
        self._idle: list[Worker] = []
        self._spare: Worker | None = None  # Kept unused, for a job that needs a new process.
        self._started = 0
        self._waiting = 0
        self._changed = threading.Condition()

    def warm(self, count: int) -> None:
        with self._changed:
            while len(self._idle) + len(self.busy) < count:
                self._idle.append(self._start())

    def keep_spare(self) -> None:
        with self._changed:
            if not self._spare and len(self._idle) > _ENOUGH_IDLE:  # So that many calls do not pile up processes.
                self._spare = self._idle.pop()
                if self._spare.used:
                    self._spare.recycle()
            self._spare = self._spare or self._start()

    def close_idle(self) -> None:
        with self._changed:
            workers, self._idle = self._idle, []
        for worker in workers:
            worker.close()

    def drain(self) -> list[Worker]:
        with self._changed:
            workers = [*self._idle, *self.busy, *filter(None, [self._spare])]
            self._idle, self.busy, self._spare = [], [], None
        return workers

    @contextlib.contextmanager
    def borrow(self, fresh: bool, cancelled: Callable[[], bool]) -> Iterator[Worker]:
        """A worker whose job raises is closed."""
        worker, healthy = self._take(fresh, cancelled), False
        try:
            if fresh and worker.used:
                worker.recycle()
            yield worker
            healthy = True
        finally:
            with self._changed:
                if ours := worker in self.busy:
                    self.busy.remove(worker)
                if ours and healthy:
                    self._idle.insert(0, worker)
                self._changed.notify_all()
            if ours and not healthy:
                worker.close()

    def _take(self, fresh: bool, cancelled: Callable[[], bool]) -> Worker:
        with self._changed:
            if fresh and self._spare:
                self._idle.append(self._spare)
                self._spare = None
            self._waiting += 1
            try:
                saturated = self._launch.driver and len(self.busy) >= usable_cores()
                patience = _SATURATED_SECONDS if saturated else _PATIENCE_SECONDS if self.busy else 0.0
                while not (worker := self._choose(fresh)):
                    if cancelled():
                        raise Cancelled
                    if patience <= 0 and len(self._idle) < self._waiting:
                        self._idle.append(self._start())
                    self._changed.wait(_POLL_SECONDS)
                    patience -= _POLL_SECONDS
            finally:
                self._waiting -= 1
            self._idle.remove(worker)
            self.busy.append(worker)
            return worker

    def _choose(self, fresh: bool) -> Worker | None:
        ready = [worker for worker in self._idle if worker.has_news]
        unused = [worker for worker in (*ready, *self._idle) if not worker.used]
        return next(iter([*unused, *ready] if fresh else ready), None)

    def _start(self) -> Worker:
        self._started += 1
        return Worker(self._launch, self._started - 1, self._folder / str(self._started), self._notify)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
