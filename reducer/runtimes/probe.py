"""A known-good model that a runtime must get right before it is trusted, and the GPU's identity."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any

import numpy as np

# <ir_version: 7, opset_import: ["": 13]> g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }
MODEL = bytes.fromhex(
    "08073a420a130a01780a017812017922064d61744d756c3a001201675a130a0178120e0a0c080112080a0208020a02080262"
    "130a0179120e0a0c080112080a0208020a02080242040a00100d"
)
FEEDS = {"x": np.array([[1, 2], [3, 4]], np.float32)}


def verify(output: Any) -> None:
    if not np.array_equal(output, [[7, 10], [15, 22]]):
        raise RuntimeError(f"a known-good MatMul gave the wrong answer: {np.asarray(output).tolist()}")


def gpu(device: int) -> dict[str, str]:
    """Name the GPU, its driver and the CUDA version. Empty where there is no GPU."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {}
    handle, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(handle), device):
        return {}
    cuda.cuDeviceGetName(name, len(name), handle)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {
        "gpu": name.value.decode(),
        "driver": _driver_version(),
        "cuda": f"{version.value // 1000}.{version.value % 1000 // 10}",
        "cudnn": _cudnn_version(),
    }


def _cudnn_version() -> str:
    """Of the library that the runtime has loaded."""
    for major in (9, 8):
        with contextlib.suppress(OSError, AttributeError):
            number = ctypes.CDLL(f"libcudnn.so.{major}", os.RTLD_NOLOAD).cudnnGetVersion()
            return f"{major}.{number % (10000 if major > 8 else 1000) // 100}.{number % 100}"
    return "not used"


def _driver_version() -> str:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    text = ctypes.create_string_buffer(96)
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text)):
        return "unknown"
    return text.value.decode()
