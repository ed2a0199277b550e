"""What a driver is told, and how it talks back."""

from __future__ import annotations

import os
import time
from typing import Any, Iterable, Iterator, Mapping

from . import tensors
from .decoding import Loop
from .peak import peak_bytes
from .protocol import Channel, Result, StageName

_ORDER = ("worker", "transform", "validate", "parse", "build", "run")


class FarEnough(BaseException):
    """The driver has reached a stage that was not asked for. No driver's `except Exception` may catch this."""


class Task:
    """Each setting that the backend made is an attribute. In a worker so is `shared_folder`, which all share.

    In `repro.py` a setting becomes its value, and a statement that calls a method of the task is left out.
    """

    def __init__(self, settings: Mapping[str, Any], channel: Channel | None = None, until: StageName = "run") -> None:
        self.current: StageName = "worker"
        self.declared: dict[str, tuple[int, int]] = {}
        self.result: Result = {}
        self.earlier_feeds: Iterable[dict[str, Any]] = ()
        self.loop: Loop | None = None  # A decoder's, whose steps are the earlier runs.
        self._settings = settings
        self._channel = channel
        self._until = until
        self._began = self._began_busy = 0.0
        self._first_peak: int | None = None

    def __getattr__(self, name: str) -> Any:
        try:
            return self._settings[name]
        except KeyError:
            raise AttributeError(f"the backend gave its driver no setting '{name}'") from None

    def stage(self, name: StageName) -> None:
        """Mark the start of `parse`, `build` or `run`, or of `worker`: code whose errors are not the runtime's."""
        if name not in _ORDER:
            raise ValueError(f"the driver marks the stage '{name}', and there are only {', '.join(_ORDER)}")
        self.finished()
        if name == "run":
            self.note_peak("build")
        if _ORDER.index(name) > _ORDER.index(self._until):
            raise FarEnough
        if self._channel:
            self._channel.stage(name)
        self.current, self._began_busy, self._began = name, time.process_time(), time.perf_counter()

    def finished(self) -> None:
        """Stop the clock of a run. Errors are still the runtime's."""
        if self.current == "run":
            seconds, busy = time.perf_counter() - self._began, time.process_time() - self._began_busy
            self.result["run_seconds"] = min(seconds, self.result.get("run_seconds", seconds))
            self.result["processor_seconds"] = min(busy, self.result.get("processor_seconds", busy))

    def watch_peak(self, start_bytes: int) -> None:
        """What the runtime took to start counts too, as it does in `repro.py`."""
        self._first_peak = peak_bytes() - start_bytes

    def note_peak(self, ended: StageName) -> None:
        if self._first_peak is not None and ended not in self.result.setdefault("peaks", {}):
            self.result["peaks"][ended] = peak_bytes() - self._first_peak

    def earlier_inputs(self) -> Iterator[dict[str, Any]]:
        """What to feed the loaded model before the inputs that are judged. `repro.py` has a function in its place."""
        for inputs in self.earlier_feeds:
            self.stage("run")
            yield inputs
        if self.loop and self.loop.is_done:
            raise FarEnough

    def earlier_outputs(self, outputs: Mapping[str, Any]) -> None:
        self.stage("worker")
        if self.loop:
            self.loop.take(outputs)
            return
        digest = tensors.store(outputs, self.declared, os.devnull)["digest"]
        self.result.setdefault("earlier_digests", []).append(digest)

    def declare(self, output: str, dtype: int, bits: int = 8) -> None:
        """Give the ONNX type of an output that numpy lacks. Its array holds float32 for bf16, and else the bits."""
        self.declared[output] = dtype, bits

    def shape_tensors(self, inputs: list[str]) -> None:
        self.result["shape_tensors"] = inputs

    def left_to_cpu(self, nodes: list[str] | None) -> None:
        """Each is its operator, then its name. None if the runtime cannot tell."""
        if nodes is not None:
            self.result["on_cpu"] = nodes
