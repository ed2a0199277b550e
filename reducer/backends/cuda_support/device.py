"""The GPU's identity, for the drivers of the runtimes that use CUDA."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from importlib import metadata


def cuda_of(package: str) -> str:
    """The major release of CUDA that NVIDIA's wheel of this package was built for."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        needs = " ".join(metadata.requires(package) or ())
        if found := re.search(r"[-_]cu(1\d)\b", needs):
            return found[1]
    return ""


def describe_gpu(runtime_cuda: str = "") -> dict[str, str]:
    """Empty where there is no GPU. The runtime knows its own CUDA; the driver only knows the newest that it can run."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return {}
    handle, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(handle), 0):
        return {}
    cuda.cuDeviceGetName(name, len(name), handle)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {
        "gpu": name.value.decode(),
        "driver": f"{_driver_version()}, for CUDA up to {version.value // 1000}.{version.value % 1000 // 10}",
        "cuda": runtime_cuda or "unknown",
        "cudnn": _cudnn_version(),
    }


def _cudnn_version() -> str:
    """Of the library that the runtime has loaded."""
    for major in (9, 8):
        with contextlib.suppress(OSError, AttributeError):
            name = f"cudnn64_{major}.dll" if os.name == "nt" else f"libcudnn.so.{major}"
            number = ctypes.CDLL(name, getattr(os, "RTLD_NOLOAD", 0)).cudnnGetVersion()
            return f"{major}.{number % (10000 if major > 8 else 1000) // 100}.{number % 100}"
    return "not used"


def _driver_version() -> str:
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    text = ctypes.create_string_buffer(96)
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text)):
        return "unknown"
    return text.value.decode()
