"""The sandbox on one machine of a cluster. Ray runs it as an actor, but it knows nothing of Ray."""

from __future__ import annotations

import shutil
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.launch import Launch
from reducer.sandbox.pool import Cancelled
from reducer.sandbox.reply import Reply
from reducer.sandbox.worker.protocol import DATA_SUFFIX


class RemoteExecutor:
    """A worker's crash is an answer here, so the actor itself lives on. Errors are returned, not raised."""

    def __init__(self, store: str, memory: int | None) -> None:
        """Executors on one machine share the folder called `store`, so a weight travels there once."""
        self._store = Path(tempfile.gettempdir()).resolve() / store
        self._store.mkdir(mode=0o700, exist_ok=True)
        self._scratch = Path(tempfile.mkdtemp(dir=self._store))
        self._executor = Executor(self._scratch, memory)
        self._cancels: dict[int, threading.Event] = {}

    def store(self) -> str:
        return str(self._store)

    def put(self, name: str, offset: int, data: bytes) -> None:
        with (self._store / name).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)

    def versions(self, launch: Launch) -> dict[str, str] | ReducerError:
        try:
            return self._executor.versions(launch)
        except ReducerError as error:
            return error

    def run(self, number: int, fields: dict[str, Any]) -> tuple[Reply, bytes | None] | Exception:
        job = replace(Job(**fields), cancel=self._cancels.setdefault(number, threading.Event()))
        try:
            with self._executor.run(job) as (reply, output):
                if output.with_suffix(DATA_SUFFIX).exists():
                    raise ReducerError("a tool's output of over 2 GB cannot come back from a cluster; drop --ray")
                return reply, output.read_bytes() if output.exists() else None
        except (ReducerError, Cancelled) as error:
            return error
        finally:
            self._cancels.pop(number, None)

    def cancel(self, number: int) -> None:
        self._cancels.setdefault(number, threading.Event()).set()

    def run_script(self, launch: Launch, files: dict[str, bytes], timeout: float) -> Reply:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            for name, data in files.items():
                Path(folder, name).write_bytes(data)
            return self._executor.run_script(launch, Path(folder), timeout)

    def close(self) -> None:
        self._executor.__exit__(*sys.exc_info())
        shutil.rmtree(self._store, ignore_errors=True)
