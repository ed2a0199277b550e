"""torch's tensors on their way to and from the coordinator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...graph.dtypes import BFLOAT16, NUMPY_TYPES
from ...sandbox.worker import tensors
from ...sandbox.worker.protocol import Result, TensorMessage

_TYPES = {getattr(torch, name): code for code, name in NUMPY_TYPES.items() if hasattr(torch, name)}
_TYPES[torch.bfloat16] = BFLOAT16


def onnx_type(tensor: Any) -> int:
    """0 for a tensor that no array can hold."""
    return _TYPES.get(tensor.dtype, 0) if tensor.layout == torch.strided else 0


def received(feeds: Mapping[str, TensorMessage]) -> dict[str, Any]:
    found = {name: torch.from_numpy(tensors.decode(message)) for name, message in feeds.items()}
    return {name: x.bfloat16() if feeds[name]["dtype"] == BFLOAT16 else x for name, x in found.items()}


def sent(values: Mapping[str, Any], path: str) -> Result:
    """The values are tensors or numbers."""
    found = {name: x.dequantize() if getattr(x, "is_quantized", False) else x for name, x in values.items()}
    narrow = {name: (BFLOAT16, 16) for name, x in found.items() if getattr(x, "dtype", None) == torch.bfloat16}
    return tensors.store({name: _array(x) for name, x in found.items()}, narrow, path)


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = value.detach().to_dense().cpu().resolve_conj().resolve_neg()
    return (value.float() if value.dtype == torch.bfloat16 or not onnx_type(value) else value).numpy()
