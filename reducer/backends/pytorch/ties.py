"""PyTorch leaves the order of equal values open in topk and sort. ONNX keeps it, which is one of the right answers."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from torch.overrides import TorchFunctionMode


class StableOrder(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, result = getattr(function, "__name__", ""), function(*args, **(kwargs or {}))
        if name == "topk":
            return _topk(*args, **(kwargs or {}))
        return _sorted(name, *args, **(kwargs or {})) if name in ("sort", "argsort") else result


def _topk(input: Any, k: int, dim: int = -1, largest: bool = True, *_: Any, **__: Any) -> Any:
    ordered = torch.sort(input, dim=dim, descending=largest, stable=True)
    return torch.return_types.topk([each.narrow(dim, 0, k).contiguous() for each in ordered])


def _sorted(name: str, input: Any, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return getattr(torch, name)(input, dim=dim, descending=descending, stable=True)
