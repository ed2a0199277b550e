"""Watch values leave the graph for Python, where a tracer takes them for constants. They can be frozen on purpose."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from ...sandbox.worker.exports import Finding
from .places import Places

_KINDS: dict[str, Any] = {
    "__bool__": "branch", "is_nonzero": "branch", "equal": "branch", "allclose": "branch", "__contains__": "branch",
    "item": "number", "__int__": "number", "__float__": "number", "__complex__": "number", "__len__": "number",
    "__index__": "count", "unbind": "count",
    "tolist": "array", "numpy": "array", "__array__": "array", "tensor": "array", "as_tensor": "array",
    "new_tensor": "array", "data": "array",
}  # fmt: skip
_SIZES = ("shape", "size", "numel")


class Escapes(TorchFunctionMode):  # type: ignore[misc]
    """It runs under TorchScript's tracer, where sizes are tensors too, so that each use of one is seen."""

    def __init__(self, places: Places, earlier: Escapes | None = None, frozen: Collection[str] = ()) -> None:
        """At the `frozen` places, the module gets the values of the `earlier` run."""
        super().__init__()
        self.values: dict[str, list[Any]] = {}
        self._findings: dict[str, list[Finding]] = {}
        self._places, self._frozen = places, {place: earlier.values[place] for place in frozen} if earlier else {}
        self._sizes = WeakIdKeyDictionary()

    def run(self, model: Any, function: Callable[[Sequence[Any]], list[Any]], values: Sequence[Any]) -> list[Any]:
        mode, results = self, []

        class Traced(torch.nn.Module):  # type: ignore[misc]
            def forward(self, *tensors: Any) -> Any:
                rest = iter(tensors)
                with mode:
                    results.extend(function([next(rest) if torch.is_tensor(x) else x for x in values]))
                return tuple(filter(torch.is_tensor, results))

        traced = Traced()
        traced.model = model  # The tracer must know the parameters.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit._get_trace_graph(traced, tuple(filter(torch.is_tensor, values)), strict=False)
        return results

    def differing(self, other: Escapes) -> list[Finding]:
        """The places where the other run got another value, in order."""
        found = []
        for place, values in self.values.items():
            pairs = enumerate(zip(values, other.values.get(place, ())))
            found += [self._findings[place][at] for at, pair in pairs if not _are_same(*pair)][:1]
        return found

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        tensors = list(filter(torch.is_tensor, pytree.tree_flatten(list(args))[0]))
        of_sizes = name in (*_SIZES, "__len__", "unbind") or (bool(tensors) and all(x in self._sizes for x in tensors))
        if of_sizes and name != "unbind":
            for each in filter(torch.is_tensor, result if isinstance(result, tuple) else [result]):
                self._sizes[each] = True
        if name not in _KINDS or not tensors:
            return result
        place = self._places.here()
        at = len(values := self.values.setdefault(place, []))
        values.append(len(result) if name == "unbind" else _kept(result))
        self._findings.setdefault(place, []).append(Finding(place=place, what=_KINDS[name], of_sizes=of_sizes))
        if at >= len(earlier := self._frozen.get(place, ())):
            return result
        return tuple(result[item] for item in range(earlier[at])) if name == "unbind" else _kept(earlier[at])


def _kept(value: Any) -> Any:
    return value.detach().clone() if torch.is_tensor(value) else value.copy() if hasattr(value, "copy") else value


def _are_same(one: Any, other: Any) -> bool:
    if torch.is_tensor(one) and torch.is_tensor(other):
        return one.dtype == other.dtype and bool(torch.equal(one, other))
    return bool(np.array_equal(one, other) if isinstance(one, np.ndarray) else one == other)
