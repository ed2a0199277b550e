"""What a module holds, which a run or an export may change."""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterator
from typing import Any, Tuple

import torch

Key = Tuple[int, str]  # A module's id, and the name of one of its attributes or buffers.
_OF_TORCH = frozenset(vars(torch.nn.Module())) - {"training"}
_MOST_PARAMETER_BYTES = 1 << 30
_CONTAINERS = (list, dict, collections.deque)


class Snapshot:
    def __init__(self, model: Any) -> None:
        modules = model.modules() if isinstance(model, torch.nn.Module) else ()
        self._modules = [module for module in modules if not isinstance(module, torch.jit.ScriptModule)]
        parameters = [x for module in self._modules for x in module.parameters(recurse=False)]
        is_small = sum(x.numel() * x.element_size() for x in parameters) <= _MOST_PARAMETER_BYTES
        # A parameter is seldom written to, so its counter of writes saves comparing it.
        self._parameters = [
            [x, x._version, x.detach().clone()] for x in parameters if is_small and not x.is_inference()
        ]
        self._saved = {key: (holder, holder[key[1]], _copy(holder[key[1]])) for key, holder in self._entries()}

    def changed(self) -> list[Key]:
        return [key for key, holder in self._entries() if not self._is_as_saved(key, holder[key[1]])]

    def value(self, key: Key) -> Any:
        """The object that it first held."""
        return self._saved[key][1] if key in self._saved else None

    def restore(self, only: Key | None = None) -> None:
        for entry in (each for each in self._parameters if only is None and each[0]._version != each[1]):
            entry[0].data, entry[1] = entry[2].clone(), entry[0]._version
        for key, holder in list(self._entries()):
            if only not in (None, key) or self._is_as_saved(key, holder[key[1]]):
                continue
            if key not in self._saved:
                del holder[key[1]]
                continue
            holder, value, saved = self._saved[key]
            holder[key[1]] = value
            if isinstance(value, torch.Tensor):
                value.data = saved.clone()
            elif isinstance(value, _CONTAINERS):
                value.clear()
                (value.update if isinstance(value, dict) else value.extend)(saved)

    def _entries(self) -> Iterator[tuple[Key, dict[str, Any]]]:
        for module in self._modules:
            for holder in (vars(module), module._buffers):
                yield from (((id(module), name), holder) for name in list(holder) if name not in _OF_TORCH)

    def _is_as_saved(self, key: Key, now: Any) -> bool:
        if key not in self._saved or now is not self._saved[key][1]:
            return False
        saved = self._saved[key][2]
        if isinstance(now, torch.Tensor):
            return now.layout != torch.strided or now.is_meta or bool(torch.equal(now, saved))
        return not isinstance(now, _CONTAINERS) or _ids(now) == _ids(saved)


def _copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, _CONTAINERS) else value


def _ids(container: Any) -> list[int]:
    return list(map(id, container.values() if isinstance(container, dict) else container))
