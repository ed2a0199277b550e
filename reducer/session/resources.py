"""The workers and the scratch space that a job holds while it runs."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.files import NO_ROOM
from reducer.sandbox.executor import Executor
from reducer.session.settings import Settings
from reducer.subjects.runtime import Runtime


def make_executor(scratch: Path, settings: Settings) -> Executor:
    if settings.ray is None:
        return Executor(scratch, settings.memory)
    if settings.external:
        raise ReducerError("--ray runs runtimes; your own check or predicate can run only on this machine")
    from reducer.sandbox.cluster import ClusterExecutor

    wants_gpu = settings.runtime is None or Runtime.parse(settings.runtime).backend.on_gpu
    return ClusterExecutor(scratch, settings.memory, settings.ray, wants_gpu)


@contextlib.contextmanager
def scratch_executor(memory: int | None = None) -> Iterator[Executor]:
    scratch = tempfile.TemporaryDirectory(prefix="onnx-reduce-", ignore_cleanup_errors=True)
    with scratch as name, Executor(Path(name).resolve(), memory) as executor:
        yield executor


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        full = error.errno in NO_ROOM
        advice = "; make room and run the same command again, and it will resume" if full else ""
        raise ReducerError(f"{where}{error.strerror or error}{advice}") from error
