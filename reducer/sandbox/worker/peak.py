"""The peak memory of this process. `repro.py` holds a copy of the function."""

import sys


def peak_bytes() -> int:
    try:
        with open("/proc/self/status") as status:  # On Linux, getrusage may give the parent's peak.
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    except (OSError, StopIteration):
        if sys.platform == "win32":
            return 0
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
