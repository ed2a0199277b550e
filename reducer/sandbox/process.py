"""The coordinator's handle on one worker process."""

from __future__ import annotations

import contextlib
import json
import math
import os
import queue
import re
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

import psutil

from reducer.base.errors import ReducerError
from reducer.base.failure import Stage
from reducer.sandbox import memory, system
from reducer.sandbox.launch import Launch, source_of
from reducer.sandbox.reply import Reply, Status
from reducer.sandbox.system import describe_status
from reducer.sandbox.worker import frames, protocol
from reducer.sandbox.worker.command import LOG_BYTES

# Shows our folder as a package of another name, so that the worker's interpreter needs nothing of ours installed
# and sees neither our packages nor the current folder.
_BOOTSTRAP = f"""\
import importlib, sys, types
sys.path[:] = [p for p in sys.path if p]
ours = sys.modules["onnx_reduce_worker"] = types.ModuleType("onnx_reduce_worker")
ours.__path__ = [{str(Path(__file__).resolve().parent.parent)!r}]
importlib.import_module("onnx_reduce_worker.sandbox.worker.supervisor").main(sys.argv.pop())
"""
_START_SECONDS = 300.0
_POLL_SECONDS = 0.02
# Writing native frames can deadlock in a corrupted process, so a crashing child gets this long to die.
_CRASH_GRACE_SECONDS = 3.0
_LOG_SECONDS = 0.5


class Unavailable(ReducerError):
    """A runtime cannot start, or no longer passes its known-good model."""


class Worker:
    """Starts at once and in the background. One thread at a time may use it."""

    def __init__(self, launch: Launch, turn: int, folder: Path, on_news: Callable[[], None]) -> None:
        self.launch = launch
        self.folder = folder
        self.used = False
        self.start_seconds = 0.0  # What its serving process took to get ready, and so what replacing it costs.
        self._on_news = on_news
        self._stopped = False
        self._starting_since = time.monotonic()
        self._versions: dict[str, str] = {}
        self._child: psutil.Process | None = None
        self._events: queue.SimpleQueue[protocol.Event | None] = queue.SimpleQueue()
        python, variables = launch.interpreter, launch.variables(folder, turn)
        config = protocol.Config(
            program=_locate(launch.program),
            driver=launch.driver and _locate(launch.driver),
            task=launch.task,
            modules=launch.modules,
            folder=str(folder),
            fork=system.may_fork(),
        )
        folder.mkdir(parents=True, exist_ok=True)
        self._log, self._crash = folder / protocol.LOG_FILE, folder / protocol.CRASH_FILE
        self._crash.touch()
        try:
            with self._log.open("ab") as log:
                self._process = subprocess.Popen(
                    [python, "-c", _BOOTSTRAP, json.dumps(config), _BOOTSTRAP],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env={**os.environ, "PYTHONIOENCODING": "utf-8:backslashreplace", **variables},
                    **system.apart(),
                )
        except OSError as error:
            raise Unavailable(f"{launch.name} cannot start: {python}: {error.strerror}") from None
        threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()

    @property
    def has_news(self) -> bool:
        """Whether `wait_ready` would not have to wait."""
        overdue = time.monotonic() > self._starting_since + _START_SECONDS
        return self._child is not None or not self._events.empty() or overdue

    def held_bytes(self) -> int:
        return memory.Gauge(self._child).used() if self._child else 0

    def wait_ready(self, cancelled: Callable[[], bool] = lambda: False) -> dict[str, str]:
        """Return the runtime's versions, once it has passed its known-good model."""
        deadline = self._starting_since + _START_SECONDS
        while self._child is None and not cancelled():
            event = self._next_event()
            if event is None:
                if time.monotonic() > deadline:
                    raise self._unavailable(f"no answer in {_START_SECONDS:.0f} s")
            elif event["event"] == "ready":
                with contextlib.suppress(psutil.NoSuchProcess):  # Its death is then the next event.
                    self._child, self._versions, self.used = psutil.Process(event["pid"]), event["versions"], False
                    self.start_seconds = event["seconds"]
            elif event["event"] == "died":
                raise self._unavailable(f"its process ended ({describe_status(event['status'])})")
            elif event["event"] == "cannot start" and event["missing"]:
                hint = self.launch.install_hint
                raise Unavailable(f"{self.launch.name} cannot start: {event['message']}. {hint}".strip())
            elif event["event"] == "cannot start":
                raise self._unavailable(event["message"])
        return self._versions

    def call(self, request: protocol.Request, timeout: float, limit: int, cancelled: Callable[[], bool]) -> Reply:
        self.wait_ready(cancelled)
        if self._child is None or self._stopped or cancelled():
            return Reply(Status.CANCELLED)
        (self.folder / protocol.REQUEST_FILE).write_text(json.dumps(request), encoding="utf-8")
        os.truncate(self._log, 0)
        self.used = True
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # The next event says why.
            self._process.stdin.write(b"%d\n" % self._child.pid)
        reply = self._await_reply(self._child, time.monotonic() + timeout, limit, cancelled)
        reply.log = self._read_log()
        return reply

    def recycle(self) -> None:
        """Replace the serving process by a new one."""
        if self._child is not None:
            self._kill_child()
            while (event := self._next_event()) is None or event["event"] != "died":
                pass
            self._forget_child()

    def stop(self) -> None:
        """Tell it to end, and do not wait."""
        self._kill_child()
        self._stopped = True
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def close(self) -> None:
        self.stop()
        try:
            self._process.wait(0.2)  # Time for the supervisor to end a child that we have not heard of yet.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _await_reply(self, child: psutil.Process, deadline: float, limit: int, cancelled: Callable[[], bool]) -> Reply:
        reply, gauge = Reply(Status.OK), memory.Gauge(child)
        began, crashing_since = time.monotonic(), math.inf
        # A job that is no longer wanted may finish, for as long as a new process would take to start.
        worth_ending, next_look = began + self.start_seconds, began + _LOG_SECONDS
        while True:
            event, now = self._next_event(), time.monotonic()
            reply.stages[reply.stage], began = reply.stages.get(reply.stage, 0.0) + now - began, now
            if event is None:
                if self._crash.stat().st_size:
                    crashing_since = min(crashing_since, now)
                if self.launch.final_log and now > next_look:
                    next_look = now + _LOG_SECONDS
                    if re.search(self.launch.final_log, self._read_log()):
                        deadline, next_look = min(deadline, now + self.start_seconds), math.inf
                if now > crashing_since + _CRASH_GRACE_SECONDS:
                    self._kill_child()
                elif (
                    (late := now > deadline)
                    or (large := gauge.used() > limit)
                    or (now > worth_ending and cancelled())
                    or system.interrupted.is_set()
                ):
                    reply.status = Status.TIMEOUT if late else Status.MEMORY if large else Status.CANCELLED
                    self.recycle()
                    return reply
            elif event["event"] == "stage":
                reply.stage = Stage(event["name"])
            elif event["event"] == "done":
                reply.result = event["result"]
                return reply
            elif event["event"] == "raised":
                reply.status, reply.code, reply.message = Status.ERROR, event["type"], event["message"]
                return reply
            elif event["event"] == "died":
                return self._died(reply, event["status"])

    def _died(self, reply: Reply, status: int) -> Reply:
        announced, reply.frames = frames.parse(self._crash.read_text(errors="replace"))
        self._forget_child()
        status = -announced or status
        reply.status = Status.MEMORY if system.ran_out_of_memory(status) else Status.CRASH
        reply.code, reply.signal = describe_status(status), -status if status < 0 else None
        return reply

    def _forget_child(self) -> None:
        self._child, self.used, self._starting_since = None, False, time.monotonic()
        os.truncate(self._crash, 0)

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe, open(pipe.fileno(), "rb", closefd=False) as lines:
            for line in filter(bytes.strip, lines):
                with contextlib.suppress(ValueError):  # A line that a crash cut short, or a launcher's chatter.
                    if isinstance(event := json.loads(line), dict):
                        self._events.put(event)  # type: ignore[arg-type]
                        if self._child is None or event.get("event") == "ready":
                            self._on_news()
        self._events.put(None)
        self._on_news()

    def _next_event(self) -> protocol.Event | None:
        """Return the next event, or None after a short wait."""
        try:
            event = self._events.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        if event is None:
            self._events.put(None)
            raise self._unavailable(f"its process ended ({describe_status(self._process.wait())})")
        return event

    def _read_log(self) -> str:
        with self._log.open("rb") as file:
            data = file.read(LOG_BYTES + 1)
            if len(data) > LOG_BYTES:
                file.seek(-LOG_BYTES // 2, os.SEEK_END)
                data = data[: LOG_BYTES // 2] + b"\n[...]\n" + file.read(LOG_BYTES // 2)
        return system.log_text(data)

    def _unavailable(self, reason: str) -> Unavailable:
        log = "".join(f"\n  {line[:400]}" for line in self._read_log().strip().splitlines()[-3:])
        return Unavailable(f"{self.launch.name} cannot start: {reason.strip()}{log}")

    def _kill_child(self) -> None:
        """The supervisor then ends the rest of its process group."""
        if child := self._child:
            with contextlib.suppress(psutil.Error):
                child.kill()


def _locate(module: str) -> str:
    return module.removeprefix("reducer.") if module.startswith("reducer.") else str(source_of(module))
