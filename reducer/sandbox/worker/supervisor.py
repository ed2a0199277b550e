"""A worker's main program.

The supervisor keeps one child that serves requests, and replaces it when it dies. Where forking is safe, it imports the
runtime once and forks, so that a crash costs no import. Elsewhere each child is a new process.

The coordinator writes the child's process id to standard input when a request is ready, and reads events from standard
output. When standard input closes, for whatever reason, both processes end.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import platform
import subprocess
import sys
import threading
import time
import traceback
import warnings
from typing import NoReturn

from . import frames, modules, system
from .protocol import CRASH_FILE, REQUEST_FILE, Channel, Config, Program


def main(bootstrap: str) -> None:
    config: Config = json.loads(sys.argv[1])
    # Runtimes print to standard output and may read standard input, so both pipes move out of their way.
    doorbell, channel = os.dup(0), Channel(os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    system.crash_quietly()
    if sys.argv[2:] == ["child"]:
        began = time.monotonic()
        _serve(_load(config, channel), config, channel, doorbell, began)
    _Supervisor(config, channel, bootstrap).run(doorbell)


class _Supervisor:
    def __init__(self, config: Config, channel: Channel, bootstrap: str) -> None:
        self._config = config
        self._channel = channel
        self._bootstrap = bootstrap
        self._child: int | None = None
        self._doorbell = -1
        self._lock = threading.Lock()
        self._ending = False
        self._adopts = config["program"].endswith(".command") and system.adopt()

    def run(self, coordinator: int) -> NoReturn:
        threading.Thread(target=self._relay, args=(coordinator,), daemon=True).start()
        program = _load(self._config, self._channel) if self._config["fork"] else None
        while True:
            status = self._fork(program) if program else self._spawn()
            with self._lock:
                if os.name == "posix":  # For what it left running. Windows ends that, and reuses an id at once.
                    self._kill_child()
                self._child = None
                os.close(self._doorbell)
                if self._adopts:
                    system.end_adopted()
                if self._ending:
                    os._exit(0)
            self._channel.send({"event": "died", "status": status})

    def _fork(self, program: Program) -> int:
        with self._lock, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The one other thread only waits for a pipe.
            doorbell, self._doorbell = os.pipe()
            self._child = child = os.fork()
            if child:
                system.lead_a_group(child)  # Here too, or a child that has only just begun could not be killed.
        if child == 0:
            os.close(self._doorbell)
            _serve(program, self._config, self._channel, doorbell, time.monotonic())
        os.close(doorbell)
        status = os.waitpid(child, 0)[1]
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    def _spawn(self) -> int:
        with self._lock:
            doorbell, self._doorbell = os.pipe()
            python, variables = system.own_interpreter()
            command = [python, "-c", self._bootstrap, sys.argv[1], "child", self._bootstrap]
            process = subprocess.Popen(
                command, stdin=doorbell, stdout=self._channel.descriptor, stderr=2, env=variables
            )
            self._child = process.pid
        os.close(doorbell)
        return process.wait()

    def _relay(self, coordinator: int) -> None:
        """A request for a child that has died since is dropped, or the next child would answer it unasked."""
        while line := os.read(coordinator, 64):
            with self._lock, contextlib.suppress(OSError):
                if int(line.split()[-1]) == self._child:
                    os.write(self._doorbell, b"!")
        with self._lock:
            self._kill_child()
            self._ending = True
            if not (self._adopts and self._child):  # Otherwise the main thread first ends what the child leaves.
                os._exit(0)

    def _kill_child(self) -> None:
        if self._child:
            system.kill_group(self._child)


def _load(config: Config, channel: Channel) -> Program:
    try:
        gc.disable()  # Imports make no garbage, and a forked child need never scan them.
        program: Program = modules.load(config["program"]).Program(config)
        gc.freeze()
        gc.enable()
    except Exception as error:
        missing = isinstance(error, ImportError)
        message = str(error) if type(error) is ImportError else f"{type(error).__name__}: {error}"
        channel.send({"event": "cannot start", "message": message, "missing": missing})
        os._exit(1)
    return program


def _serve(program: Program, config: Config, channel: Channel, doorbell: int, began: float) -> NoReturn:
    try:
        system.lead_a_group()
        system.be_first_to_go()
        frames.install(os.open(os.path.join(config["folder"], CRASH_FILE), os.O_WRONLY | os.O_APPEND))
        try:
            versions = {"python": platform.python_version(), **program.start()}
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f" ({type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno})"
            message = str(error) + ("" if isinstance(error, RuntimeError) else where)
            channel.send({"event": "cannot start", "message": message, "missing": False})
            os.read(doorbell, 1)  # Stay until the coordinator has read the log, or the next child would add to it.
            os._exit(1)
        channel.send({"event": "ready", "pid": os.getpid(), "seconds": time.monotonic() - began, "versions": versions})
        while os.read(doorbell, 1):
            os.lseek(2, 0, os.SEEK_END)  # The log has been emptied, and Windows does not append by itself.
            try:
                with open(os.path.join(config["folder"], REQUEST_FILE), encoding="utf-8") as file:
                    result = program.handle(json.load(file), channel)
            except Exception as error:
                channel.send({"event": "raised", "type": type(error).__name__, "message": str(error)})
            else:
                channel.send({"event": "done", "result": result})
    finally:
        os._exit(0)
