"""A worker's main program.

The supervisor imports the runtime once and forks a child that serves requests until it dies. Replacing a
crashed child therefore costs a fork, not an import. The coordinator holds the other end of the
supervisor's standard input: when that closes, for whatever reason, both processes end.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import platform
import resource
import select
import signal
import sys
import time
from typing import NoReturn

from . import frames
from .protocol import Backend, Channel, Message

# Writing native frames can deadlock in a corrupted process, so a crashing child gets this long to die.
_CRASH_GRACE_SECONDS = 3.0


def main() -> None:
    config = json.loads(sys.argv[1])
    channel = Channel(config["events"])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        backend = importlib.import_module("." + config["backend"], __package__).Runtime(config)
    except Exception as error:
        channel.send("unavailable", message=f"{type(error).__name__}: {error}")
        return
    while True:
        report, report_end = os.pipe()
        child = os.fork()
        if child == 0:
            os.close(report)
            _run_child(backend, config, channel, report_end)
        os.close(report_end)
        with contextlib.suppress(OSError):
            os.setpgid(child, child)
        channel.send("died", **_watch(child, report))


def _watch(child: int, report: int) -> Message:
    """Wait for the child's end, leave none of its descendants behind, and say how it died."""
    text = b""
    deadline = None
    stuck = orphaned = False
    while not (stuck or orphaned):
        ready = select.select([0, report], [], [], deadline and max(0.0, deadline - time.monotonic()))[0]
        stuck, orphaned = not ready, 0 in ready
        if report in ready:
            data = os.read(report, 1 << 16)
            if not data:
                break
            text += data
            deadline = deadline or time.monotonic() + _CRASH_GRACE_SECONDS
    os.close(report)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    if orphaned:
        os._exit(0)
    announced, stack = frames.parse(text.decode(errors="replace"))
    if os.WIFSIGNALED(status):
        return {"status": -(announced or os.WTERMSIG(status)), "frames": stack}
    return {"status": os.WEXITSTATUS(status), "frames": []}


def _run_child(backend: Backend, config: Message, channel: Channel, report: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")  # When memory runs out, the kernel takes a worker and not the coordinator.
        frames.install(report)
        try:
            versions = {"python": platform.python_version(), **backend.start()}
        except Exception as error:
            channel.send("unavailable", message=str(error))
            signal.pause()
        channel.send("ready", pid=os.getpid(), versions=versions)
        while os.read(config["doorbell"], 1):
            _serve(backend, config["request"], channel)
    finally:
        os._exit(0)


def _serve(backend: Backend, path: str, channel: Channel) -> None:
    try:
        channel.stage("worker")
        with open(path, encoding="utf-8") as file:
            request = json.load(file)
        result = backend.handle(request, channel)
    except Exception as error:
        channel.send("error", type=type(error).__name__, message=str(error))
    else:
        channel.send("done", result=result)
