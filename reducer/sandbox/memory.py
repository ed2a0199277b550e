"""Memory accounting, from /proc. Where there is none, nothing is limited."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_PAGE = os.sysconf("SC_PAGE_SIZE")


def available() -> int:
    """Bytes that this process's tree may still take, with its control group's limit counted in."""
    limits = [_PAGE * os.sysconf("SC_PHYS_PAGES")]
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/meminfo").read_text().splitlines()
        limits.append(1024 * next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")))
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def used_by(pid: int) -> int:
    """Bytes held by a process and its descendants, without mapped files, which the kernel can drop."""
    try:
        _, resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[:3])
    except (OSError, ValueError):
        return 0
    total = (resident - shared) * _PAGE
    with contextlib.suppress(OSError):
        total += sum(used_by(int(child)) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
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
