"""All that the coordinator does differently on Linux, macOS and Windows. `worker/system.py` is the worker's side."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

WINDOWS = sys.platform == "win32"
# The exit statuses of a crash on Windows, by the names that its debuggers give them.
_NT_STATUSES = {
    0xC0000005: "ACCESS_VIOLATION",
    0xC0000006: "IN_PAGE_ERROR",
    0xC0000017: "NO_MEMORY",
    0xC000001D: "ILLEGAL_INSTRUCTION",
    0xC000008E: "FLOAT_DIVIDE_BY_ZERO",
    0xC0000094: "INTEGER_DIVIDE_BY_ZERO",
    0xC0000095: "INTEGER_OVERFLOW",
    0xC00000FD: "STACK_OVERFLOW",
    0xC0000135: "DLL_NOT_FOUND",
    0xC0000139: "ENTRYPOINT_NOT_FOUND",
    0xC0000374: "HEAP_CORRUPTION",
    0xC0000409: "STACK_BUFFER_OVERRUN",  # Also what abort() ends in.
    0x80000003: "BREAKPOINT",
}
_NO_MEMORY, _KILLED, _FIRST_NT_STATUS = 0xC0000017, -9, 0x80000000
_PLAIN_IN_POWERSHELL = re.compile(r"(--[\w-]+=?|-\w|(?!-))[\w./\\:=+-]*")

# Set from Ctrl-C until the main thread has heard of it. On Windows, nothing else wakes it from waiting for a check.
interrupted = threading.Event()


def may_fork() -> bool:
    """macOS's system libraries do not survive a fork, and Windows has none."""
    return sys.platform == "linux" and os.environ.get("ONNX_REDUCE_FORK") != "0"


def apart() -> dict[str, Any]:
    """The keywords of `Popen` that keep the terminal's Ctrl-C from a worker."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def describe_status(status: int) -> str:
    """Name a process's exit status. A negative one is a signal, and a huge one is an exception of Windows."""
    with contextlib.suppress(ValueError):
        return signal.Signals(-status).name
    if status in _NT_STATUSES:
        return f"STATUS_{_NT_STATUSES[status]} (0x{status:08X})"
    return f"exception 0x{status:08X}" if status >= _FIRST_NT_STATUS else f"exit status {status}"


def status_in(description: str) -> int:
    """The inverse of `describe_status`, for all but signals."""
    return int(description.split()[-1].strip("()"), 0)


def ran_out_of_memory(status: int) -> bool:
    """No runtime kills itself with SIGKILL. The kernel does that, when memory runs out."""
    return status in (_KILLED, _NO_MEMORY)


def log_text(data: bytes) -> str:
    """On Windows, a runtime may log in UTF-16, between the UTF-8 lines of others."""
    return (data.replace(b"\0", b"").replace(b"\r", b"") if WINDOWS else data).decode(errors="replace")


def has_nvidia_gpu() -> bool:
    driver = Path(os.environ.get("SYSTEMROOT", ""), "System32", "nvcuda.dll")
    return driver.exists() if WINDOWS else any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def processor() -> str:
    """Its name and, where Linux tells them, the instruction sets by which runtimes choose their kernels."""
    with contextlib.suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(errors="replace")
        name = re.search(r"model name\s*: (.*)", text)
        sets = dict.fromkeys(re.findall(r"\b(?:avx2|avx512f|avx\w*vnni|avx512_[bf]\w*16|amx_tile|asimddp|sve)\b", text))
        return f"{name[1] if name else platform.machine()} ({', '.join(sets) or 'no wide vectors'})"
    return platform.processor()


def cache_folder() -> Path:
    own = os.environ.get("XDG_CACHE_HOME") or (WINDOWS and os.environ.get("LOCALAPPDATA"))
    return Path(own or Path.home() / ".cache", "onnx-reducer")


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if WINDOWS else "bin/python")


def link_folder(link: Path, target: Path) -> None:
    """Windows lets only some users make links, so there it is a copy."""
    if WINDOWS:
        shutil.copytree(target, link, dirs_exist_ok=True)
    else:
        link.symlink_to(target)


def is_program(path: str) -> bool:
    return os.path.isfile(path) and (path.lower().endswith(".exe") if WINDOWS else os.access(path, os.X_OK))


def command_text(words: Iterable[object], variables: Mapping[str, str] | None = None) -> str:
    """A line to paste into this system's shell, which on Windows is PowerShell."""
    if not WINDOWS:
        return "".join(f"{name}={value} " for name, value in (variables or {}).items()) + shlex.join(map(str, words))
    quoted = [
        word
        if word and _PLAIN_IN_POWERSHELL.fullmatch(word)
        else "'" + re.sub("['\u2018\u2019]", r"\g<0>\g<0>", word) + "'"
        for word in map(str, words)
    ]
    settings = "".join(f"$env:{name}='{value}'; " for name, value in (variables or {}).items())
    return settings + "& " * any(word.startswith("'") for word in quoted[:1]) + " ".join(quoted)


def command_words(text: str) -> list[str]:
    """Split a command that the user has given as one string. Raises `ValueError` for an open quote."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if WINDOWS else lexer.escape  # There a backslash is part of a path.
    return list(lexer)


def write_utf8() -> None:
    """Windows gives a pipe or a file the encoding of its locale, which cannot hold every name."""
    for stream in (sys.stdout, sys.stderr):
        if WINDOWS and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C and a request to end both raise `KeyboardInterrupt`. A second one ends the program at once."""

    def interrupt(number: int, _frame: object) -> NoReturn:
        signal.signal(number, signal.SIG_DFL)
        interrupted.clear()
        raise KeyboardInterrupt

    numbers = (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"))
    previous = {number: signal.getsignal(number) for number in numbers if number}
    with contextlib.ExitStack() as stack:
        for number, handler in previous.items():
            if number.name != "SIGHUP" or handler != signal.SIG_IGN:  # nohup keeps its meaning.
                signal.signal(number, interrupt)
                stack.callback(signal.signal, number, handler)
        if sys.platform == "win32":
            notice = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(lambda _: interrupted.set() or 0)
            ctypes.windll.kernel32.SetConsoleCtrlHandler(notice, True)
            stack.callback(ctypes.windll.kernel32.SetConsoleCtrlHandler, notice, False)
        yield
