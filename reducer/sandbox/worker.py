"""The coordinator's handle on one worker process."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from reducer import runtimes
from reducer.base.errors import ReducerError
from reducer.sandbox import memory
from reducer.sandbox.spec import Spec

# Loads `runtimes` as a package of its own, so that the worker's interpreter needs nothing of ours installed
# and sees neither our packages nor the current folder.
_BOOTSTRAP = f"""\
import importlib.util as u, sys
sys.path[:] = [p for p in sys.path if p]
s = u.spec_from_file_location("onnx_reduce_worker", {runtimes.__file__!r})
sys.modules[s.name] = u.module_from_spec(s)
__import__("onnx_reduce_worker.supervisor").supervisor.main()
"""
_START_SECONDS = 300.0
_POLL_SECONDS = 0.02
_LOG_BYTES = 1 << 18

Status = Literal["ok", "error", "crash", "timeout", "memory", "cancelled"]


class Unavailable(ReducerError):
    """A runtime cannot start, or no longer passes its known-good model."""


@dataclass
class Reply:
    status: Status
    stage: str = "worker"
    code: str = ""  # The exception's type, or the signal's name.
    message: str = ""
    log: str = ""
    signal: int | None = None
    frames: list[str] = field(default_factory=list)
    result: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0


def describe_status(status: int) -> str:
    """Name a process's exit status, where a negative one is a signal."""
    with contextlib.suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


class Worker:
    """Starts at once and in the background. One thread at a time may use it."""

    def __init__(self, spec: Spec, device: int, folder: Path) -> None:
        self.spec = spec
        self.folder = folder
        self.used = False
        self._versions: dict[str, str] = {}
        self._child: int | None = None
        self._buffer = b""
        python, config = spec.python, spec.worker_config()
        folder.mkdir(parents=True, exist_ok=True)
        self._log = (folder / "log").open("a+b", buffering=0)
        self._events, events = os.pipe()
        doorbell, self._doorbell = os.pipe()
        config |= {"device": device, "events": events, "doorbell": doorbell, "request": str(folder / "request.json")}
        try:
            self._process = subprocess.Popen(
                [python, "-c", _BOOTSTRAP, json.dumps(config)],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(events, doorbell),
                start_new_session=True,
            )
        except OSError as error:
            self._close_files()
            raise Unavailable(f"{spec.name} cannot start: {python}: {error.strerror}") from None
        finally:
            os.close(events)
            os.close(doorbell)

    def wait_ready(self, cancelled: Callable[[], bool] = lambda: False) -> dict[str, str]:
        """Return the runtime's versions, once it has passed its known-good model."""
        deadline = time.monotonic() + _START_SECONDS
        while self._child is None and not cancelled():
            event = self._next_event()
            if event is None and time.monotonic() > deadline:
                raise self._unavailable(f"no answer in {_START_SECONDS:.0f} s")
            if event is None:
                continue
            if event["event"] == "ready":
                self._child, self._versions, self.used = event["pid"], event["versions"], False
            elif event["event"] == "died":
                raise self._unavailable(f"its process ended ({describe_status(event['status'])})")
            else:
                raise self._unavailable(event["message"])
        return self._versions

    def call(self, request: dict[str, Any], timeout: float, limit: int, cancelled: Callable[[], bool]) -> Reply:
        self.wait_ready(cancelled)
        if self._child is None or cancelled():
            return Reply("cancelled")
        (self.folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
        self._log.truncate(0)
        self.used = True
        start = time.monotonic()
        os.write(self._doorbell, b"!")
        reply = self._await_reply(self._child, start + timeout, limit, cancelled)
        reply.seconds = time.monotonic() - start
        reply.log = self._read_log()
        return reply

    def recycle(self) -> None:
        """Replace the serving process by a new one."""
        if self._child is not None:
            self._kill_child()
            while (event := self._next_event()) is None or event["event"] != "died":
                pass
            self._child = None

    def close(self) -> None:
        self._kill_child()
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            self._process.wait(0.2)  # Time for the supervisor to end a child that we have not heard of yet.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._close_files()

    def _await_reply(self, child: int, deadline: float, limit: int, cancelled: Callable[[], bool]) -> Reply:
        stage = "worker"
        while True:
            event = self._next_event()
            if event is None:
                late, large = time.monotonic() > deadline, memory.used_by(child) > limit
                if late or large or cancelled():
                    self.recycle()
                    return Reply("timeout" if late else "memory" if large else "cancelled", stage)
            elif event["event"] == "stage":
                stage = event["name"]
            elif event["event"] == "done":
                return Reply("ok", stage, result=event["result"])
            elif event["event"] == "error":
                return Reply("error", stage, event["type"], event["message"])
            elif event["event"] == "died":
                self._child = None
                # No runtime kills itself with SIGKILL. The kernel does that, when memory runs out.
                status: Status = "memory" if event["status"] == -signal.SIGKILL else "crash"
                number = -event["status"] if event["status"] < 0 else None
                return Reply(status, stage, describe_status(event["status"]), signal=number, frames=event["frames"])

    def _next_event(self) -> dict[str, Any] | None:
        """Return the next event, or None after a short wait."""
        while True:
            line, newline, rest = self._buffer.partition(b"\n")
            if newline:
                self._buffer = rest
                with contextlib.suppress(ValueError):
                    if line:
                        return dict(json.loads(line))
            elif not select.select([self._events], [], [], _POLL_SECONDS)[0]:
                return None
            elif data := os.read(self._events, 1 << 20):
                self._buffer += data
            else:
                raise self._unavailable(f"its process ended ({describe_status(self._process.wait())})")

    def _read_log(self) -> str:
        descriptor = self._log.fileno()
        size, half = os.fstat(descriptor).st_size, _LOG_BYTES // 2
        if size <= _LOG_BYTES:
            return os.pread(descriptor, size, 0).decode(errors="replace")
        data = os.pread(descriptor, half, 0) + b"\n[...]\n" + os.pread(descriptor, half, size - half)
        return data.decode(errors="replace")

    def _unavailable(self, reason: str) -> Unavailable:
        if reason.startswith("ModuleNotFoundError") or " has no " in reason:
            reason = reason.removeprefix("RuntimeError: ")
            return Unavailable(f"{self.spec.name} cannot start: {reason}. {self.spec.install_hint}".strip())
        log = "".join(f"\n  {line[:400]}" for line in self._read_log().strip().splitlines()[-3:])
        return Unavailable(f"{self.spec.name} cannot start: {reason.strip()}{log}")

    def _kill_child(self) -> None:
        if self._child is not None:
            with contextlib.suppress(OSError):
                os.killpg(self._child, signal.SIGKILL)

    def _close_files(self) -> None:
        self._log.close()
        os.close(self._events)
        os.close(self._doorbell)
