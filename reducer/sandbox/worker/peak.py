"""The peak memory of this process. `repro.py` holds a copy of the function."""

import sys


def peak_bytes() -> int:
    try:
        with open("/proc/self/status") as status:  # On Linux, getrusage may give the parent's peak.
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    except (OSError, StopIteration):
        if sys.platform == "win32":
            import ctypes

            counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS. The second is the peak working set.
            ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
            return int(counters[1])
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
