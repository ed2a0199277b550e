"""Memory accounting."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_CENSUS_SECONDS = 0.5  # Listing a process's descendants means reading every process of the machine.


def available() -> int:
    """Bytes that this process's tree may still take, with a container's limit counted in."""
    limits = [psutil.virtual_memory().available]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


class Gauge:
    """Measures a process and its descendants."""

    def __init__(self, process: psutil.Process) -> None:
        self._family = [process]
        self._counted = time.monotonic()

    def used(self) -> int:
        """Bytes held, without mapped files, which the kernel can drop."""
        if time.monotonic() > self._counted + _CENSUS_SECONDS:
            with contextlib.suppress(psutil.Error):
                self._family[1:] = self._family[0].children(recursive=True)
            self._counted = time.monotonic()
        total = 0
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                held = process.memory_info()
                total += held.rss - getattr(held, "shared", 0)
        return total


class Budget:
    """Admits jobs while their sizes sum to at most `capacity`. A job of any size is admitted alone."""

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self._running: list[float] = []
        self._waiting: list[object] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: float) -> Iterator[None]:
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)  # First come, first served, or a large job would wait for ever.
            try:
                self._changed.wait_for(
                    lambda: (
                        self._waiting[0] is ticket and (not self._running or sum(self._running) + size <= self.capacity)
                    )
                )
                self._running.append(size)
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(size)
                self._changed.notify_all()
