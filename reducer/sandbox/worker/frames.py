"""The native stack of a crash, which tells one segfault from another."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import re
import signal
from typing import Any

_SIGNALS = {
    text: getattr(signal, name)
    for text, name in (
        ("Segmentation fault", "SIGSEGV"),
        ("Aborted", "SIGABRT"),
        ("Bus error", "SIGBUS"),
        ("Floating", "SIGFPE"),
        ("Illegal instruction", "SIGILL"),
    )
    if hasattr(signal, name)
}
_DEPTH = 64
_STACK_BYTES = 1 << 20
_FRAME = re.compile(r"^(\S[^(\n]*)\((\S*\+0x[0-9a-f]+)\)\s*\[0x", re.MULTILINE)
# Frames of the handler itself, and of abort() or memcpy(), are the same for unrelated crashes.
_PLUMBING = re.compile(r"python[\d.]*$|libpython|_ctypes|libffi|libc[.-]|libpthread|libstdc\+\+|libgcc|ld-linux")
_keep_alive: list[Any] = []


class _Stack(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t))


def install(descriptor: int) -> None:
    """On a fatal signal, write its name and, with glibc, the native stack to `descriptor`, then die of it."""
    if os.name != "posix":  # On Windows the exit status names the crash, and a handler would change it.
        return
    libc: Any = ctypes.CDLL(None)
    glibc = hasattr(libc, "sysv_signal") and hasattr(libc, "backtrace")
    if glibc:
        addresses = (ctypes.c_void_p * _DEPTH)()
        libc.backtrace(addresses, _DEPTH)  # The first call loads libgcc, which a signal handler must not do.

        def write_stack(number: int) -> None:
            libc.backtrace_symbols_fd(addresses, libc.backtrace(addresses, _DEPTH), descriptor)
            os.kill(os.getpid(), number)

        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(write_stack)
        _keep_alive.append(handler)
        for number in _SIGNALS.values():
            libc.sysv_signal(int(number), handler)  # Fires once, then the default action is back.
    # faulthandler is safe in any state, so it announces the signal first and then calls the handler above.
    faulthandler.enable(descriptor, all_threads=False)
    if glibc:
        memory = ctypes.create_string_buffer(_STACK_BYTES)  # faulthandler's own stack is too small for Python.
        _keep_alive.append(memory)
        with contextlib.suppress(AttributeError):
            libc.sigaltstack(ctypes.byref(_Stack(ctypes.addressof(memory), 0, _STACK_BYTES)), None)


def parse(report: str) -> tuple[int, list[str]]:
    """Return the announced signal, or 0, and the frames as `library(symbol+offset)`, innermost first."""
    number = next((int(n) for text, n in _SIGNALS.items() if "Fatal Python error: " + text in report), 0)
    found = [(os.path.basename(path), place) for path, place in _FRAME.findall(report)]
    return number, [f"{library}({place})" for library, place in found if not _PLUMBING.match(library)][:8]
