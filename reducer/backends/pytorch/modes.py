"""Other ways of running a module, each as right as the usual one."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import torch
from torch.overrides import TorchFunctionMode

from .recording import address


class OtherRounding(TorchFunctionMode):  # type: ignore[misc]
    """Each new float result moves by about one rounding, which shows how much the module itself makes of that."""

    def __init__(self) -> None:
        super().__init__()
        self._random = torch.Generator().manual_seed(0)

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result, operands = function(*args, **(kwargs or {})), list(filter(torch.is_tensor, args))
        is_float = torch.is_tensor(result) and result.is_floating_point() and result.layout == torch.strided
        if not (is_float and operands) or torch._C._functorch.is_functorch_wrapped_tensor(result):
            return result
        if any(address(each) == address(result) for each in operands):
            return result
        share = torch.finfo(result.dtype).eps * (2 * torch.rand(result.shape, generator=self._random) - 1)
        moved = result + result * share.to(result)
        return result.copy_(torch.where(moved.isfinite(), moved, result))


class StableOrder(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch leaves the order of equal values open in topk and sort. ONNX keeps it."""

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
