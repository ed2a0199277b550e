"""How many builds to run at once, where builders time kernels on one GPU and so slow each other down."""

from __future__ import annotations

import contextlib
import statistics
import threading
from collections.abc import Iterator

_SAMPLES = 8
_WORTH_A_TRIAL_SECONDS = 60.0  # Of building. Another worker takes a good part of that to start.
_LEAST_GAIN = 1.3


class Throttle:
    """Starts with one build for each GPU, and doubles that for as long as the measured throughput grows."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._costs: list[float] = []  # Seconds for a unit of work, at this width.
        self._spent = 0.0
        self._before: tuple[int, float] | None = None  # The last width, and its throughput.
        self._settled = False
        self._running = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._running < self.width)
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def record(self, seconds: float, work: float, beside: int) -> None:
        """`beside` builds ran with this one. Only one that had the whole width for company says what that costs."""
        with self._changed:
            self._spent += seconds
            if self._settled or beside + 1 < self.width:
                return
            self._costs.append(seconds / work)
            if len(self._costs) < _SAMPLES or self._spent < _WORTH_A_TRIAL_SECONDS:
                return
            throughput = self.width / max(statistics.median(self._costs[-_SAMPLES:]), 1e-9)
            if self._before and throughput < _LEAST_GAIN * self._before[1]:
                self.width, self._settled = self._before[0], True
            else:
                self._before, self._costs, self.width = (self.width, throughput), [], 2 * self.width
            self._changed.notify_all()
