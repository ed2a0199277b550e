"""All that a worker does differently on Linux, macOS and Windows. The user's Python may lack psutil."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36
_NO_ERROR_DIALOGS = 0x8003
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _LIMIT_FLAGS_AT = 9, 0x2000, 16


def crash_quietly() -> None:
    """With no core file, and with no dialog that waits for a click."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def lead_a_group(pid: int = 0) -> None:
    """Make whatever this process starts end with it: by `kill_group`, or on Windows by itself."""
    if sys.platform == "win32":
        kernel, size = ctypes.windll.kernel32, 144 if sys.maxsize > 1 << 32 else 112
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job, limits = ctypes.c_void_p(kernel.CreateJobObjectW(None, None)), ctypes.create_string_buffer(size)
        ctypes.c_uint32.from_buffer(limits, _LIMIT_FLAGS_AT).value = _KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, size)
        kernel.AssignProcessToJobObject(
            job, ctypes.c_void_p(-1)
        )  # The job's only handle closes when this process ends.
    else:
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)


def kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def be_first_to_go() -> None:
    """When memory runs out, Linux is to take a worker and not the coordinator."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")


def own_interpreter() -> tuple[str, dict[str, str]]:
    """The program and the environment that start this Python, with no process in between.

    On Windows, the python.exe of a virtual environment only starts the real one.
    """
    real = getattr(sys, "_base_executable", sys.executable)
    if sys.platform == "win32" and real != sys.executable:
        return real, {**os.environ, "__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, dict(os.environ)


def adopt() -> bool:
    """Become the parent of every descendant that loses its own, as one in a session of its own may.

    Only Linux offers that. On Windows, no descendant leaves the group.
    """
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_adopted() -> None:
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
