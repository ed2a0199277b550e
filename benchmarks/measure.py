"""The time and memory of a command, with all the processes that it starts."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_PAGE = os.sysconf("SC_PAGE_SIZE")
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Usage:
    status: int | None  # None if it was stopped at the time limit.
    seconds: float
    own_bytes: int  # The peak resident size of the first process.
    tree_bytes: int  # The peak sum over all of them. A page that two share counts twice.
    output: str


def measure(command: Sequence[object], folder: Path, limit: float) -> Usage:
    log = folder / "log.txt"
    own = tree = 0
    status = None
    start = time.monotonic()
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        while status is None and time.monotonic() - start < limit:
            sizes = _resident_sizes(process.pid)
            own, tree = max(own, *sizes[:1], 0), max(tree, sum(sizes))
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(_SAMPLE_SECONDS)
    finally:
        if status is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return Usage(status, time.monotonic() - start, own, tree, log.read_text(errors="replace"))


def _resident_sizes(pid: int) -> list[int]:
    sizes = []
    with contextlib.suppress(OSError):
        sizes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * _PAGE)
        children = {
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        }
        sizes += [size for child in children for size in _resident_sizes(int(child))]
    return sizes
