"""What the runtimes that use CUDA have in common, on the coordinator's side."""

from __future__ import annotations

from collections.abc import Mapping

from reducer.subjects.backend import Setting
from reducer.subjects.messages import MessageReader

TF32 = Setting("0|1", "0 or 1", changes_rounding=True)


class CudaMessages(MessageReader):
    device_faults = (
        r"CUDA (failure|Error:) (700|71[04-9])\b|illegal memory access"
        r"|cudaError(IllegalAddress|InvalidAddressSpace|MisalignedAddress|LaunchFailure)"
    )
    device_names = ("CUDA", "Cuda")
    # Without a driver, every parser error carries cudaError 35, and that is harmless.
    fatal_errors = (
        r"(?i)CUDA failure|cudaError(?! 35)|CUDA error|CUBLAS_STATUS|CUDNN_STATUS|Cuda Runtime|illegal memory"
    )


def gpu_fields(found: Mapping[str, str]) -> list[tuple[str, str]]:
    labels = {"GPU": "gpu", "NVIDIA driver": "driver", "CUDA": "cuda", "cuDNN": "cudnn"}
    return [(label, found.get(key, "none")) for label, key in labels.items()]
