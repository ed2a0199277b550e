"""Processes that a command left behind in a session of their own, where no signal to its group reaches them."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def adopt() -> bool:
    """Become the parent of every descendant that loses its own. Only Linux offers that."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_all() -> None:
    """Each one that ends hands its own children to this process."""
    while sum(map(_end, _children())):
        pass


def _end(child: int) -> bool:
    try:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    except OSError:  # It runs as another user.
        return False
    return True


def _children() -> list[int]:
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.split("/")[2]))
    return found
