"""Record the torch functions that a module calls in one run, each with the user's line."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from ...sandbox.worker.exports import AFTER, OWN, Call, Program
from . import arrays, sizes
from .places import Places

# What is left uninitialised would differ between any two runs.
_FILLED = {
    "torch.empty": "torch.zeros",
    "torch.empty_like": "torch.zeros_like",
    "torch.Tensor.new_empty": "torch.Tensor.new_zeros",
}
_FROM_DATA = ("torch.tensor", "torch.as_tensor", "torch.asarray", "torch.Tensor.new_tensor")
_SIZES = ("torch.Tensor.shape.__get__", "torch.Tensor.size", "torch.Tensor.numel")
own_functions: list[Callable[..., Any]] = []


class _NotRecordable(Exception):
    """The call's results become constants of the program."""


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, places: Places, inputs: Sequence[Any], tracks_sizes: bool = False) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.places: list[str] = []
        self.constants: dict[str, Any] = {}
        self.written: dict[int, tuple[str, str]] = {}  # By address: the latest result written there, and its place.
        self._places, self._tracks_sizes, self._is_inside, self._count = places, tracks_sizes, False, 0
        self._known = WeakIdKeyDictionary()  # Each tensor's name, and the write that was the latest when it got it.
        self._inputs = [self._bind(x, str(at)) for at, x in enumerate(inputs) if isinstance(x, torch.Tensor)]

    def program(self, outputs: Sequence[Any]) -> Program:
        names = [self._name(each) for each in outputs if isinstance(each, torch.Tensor)]
        constants, kept = list(self.constants), list(dict.fromkeys(names))
        return Program(calls=self.calls, inputs=self._inputs, constants=constants, outputs=kept, dims={})

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """An autograd function and a scripted one are exported by other rules, so each is recorded as one call."""
        method = inspect.getattr_static(torch.autograd.Function, "apply")
        scripted = torch._C.ScriptFunction, torch._C.ScriptMethod

        def apply(kind: type, *args: Any, **kwargs: Any) -> Any:
            return method.__get__(None, kind)(*args, **kwargs)

        def as_one(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda owner, *args, **kwargs: self._own(functools.partial(function, owner), args, kwargs)

        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(torch.autograd.Function, "apply", classmethod(as_one(apply))))
            for kind in scripted:
                patches.enter_context(mock.patch.object(kind, "__call__", as_one(kind.__call__)))
            patches.enter_context(self)
            yield

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if self._is_inside:
            return function(*args, **(kwargs or {}))
        name = _name_of(function)
        if name in _SIZES and self._tracks_sizes and args[0] in self._known:
            return self._sizes(name, args[0], [*args[1:], *(kwargs or {}).values()])
        return self._record(name, function, args, kwargs or {})

    def _own(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._is_inside:
            return function(*args, **kwargs)
        self._is_inside = True
        try:
            own_functions.append(function)
            return self._record(f"{OWN}[{len(own_functions) - 1}]", function, args, kwargs)
        finally:
            self._is_inside = False

    def _sizes(self, function: str, tensor: Any, axis: Sequence[Any]) -> Any:
        found = [sizes.tracked(size, self._known[tensor][0], at) for at, size in enumerate(tensor.shape)]
        if function.endswith("numel"):
            return math.prod(found)
        return found[axis[0]] if axis and axis[0] is not None else torch.Size(found)

    def _record(self, name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        operands: list[Any] = []
        try:
            encoded = _encode(list(args), operands), {key: _encode(value, operands) for key, value in kwargs.items()}
        except _NotRecordable:
            return function(*args, **kwargs)
        versions = [_version(each) for each in operands]
        before = {id(x): x.detach().clone() for x in operands if not isinstance(x, str) and x not in self._known}
        result = function(*args, **kwargs)
        writes = next((at for at, each in enumerate(operands) if _version(each) != versions[at]), None)
        before = before if writes is not None else {}  # A constant has the value from before the call wrote to it.
        results = list(result) if isinstance(result, (tuple, list)) else [result]
        is_tensor = [isinstance(each, torch.Tensor) for each in results]
        if not name or (name in _FROM_DATA and not operands) or not (any(is_tensor) or writes is not None):
            return result
        inputs = [each if isinstance(each, str) else self._name(each, before.get(id(each))) for each in operands]
        place, is_view = self._places.here(), any(is_tensor) and _shares(results[is_tensor.index(True)], operands)
        outputs = results if any(is_tensor) else [operands[writes or 0]]
        if writes is not None:
            self.written[address(operands[writes])] = f"t{self._count}", place
        self.calls.append(
            Call(
                function=_FILLED.get(name, name),
                args=encoded[0],
                kwargs=encoded[1],
                inputs=inputs,
                outputs=[self._bind(each) if isinstance(each, torch.Tensor) else "" for each in outputs],
                returns="nothing" if not any(is_tensor) else "tensor" if results[0] is result else "tuple",
                writes=writes,
                is_view=is_view,
            )
        )
        self.places.append(place)
        return result

    def _bind(self, tensor: Any, name: str = "") -> str:
        if not name:
            name, self._count = f"t{self._count}", self._count + 1
        self._known[tensor] = name, self.written.get(address(tensor))
        return name

    def _name(self, tensor: Any, value: Any = None) -> str:
        if tensor not in self._known:
            name = f"w{len(self.constants)}"
            self.constants[name] = tensor.detach() if value is None else value
            return self._bind(tensor, name)
        name, seen = self._known[tensor]
        if (latest := self.written.get(address(tensor))) is None or latest == seen:
            return str(name)
        inputs, outputs = [name, latest[0]], [self._bind(tensor)]
        self.calls.append(
            Call(
                function=AFTER, args=[], kwargs={}, inputs=inputs, outputs=outputs, returns="nothing", writes=None,
                is_view=True,
            )
        )  # fmt: skip
        self.places.append(latest[1])
        return outputs[0]


def address(tensor: Any) -> int:
    """Of its memory, which its views share."""
    has_memory = tensor.layout == torch.strided and tensor.numel()
    return int(tensor.untyped_storage().data_ptr()) if has_memory else id(tensor)


def _shares(result: Any, operands: Sequence[Any]) -> bool:
    return bool(operands) and isinstance(operands[0], torch.Tensor) and address(result) == address(operands[0])


def _version(operand: Any) -> int:
    return 0 if isinstance(operand, str) or operand.is_inference() else int(operand._version)


@functools.cache
def _name_of(function: Any) -> str:
    """As a program can call it. Empty if it cannot."""
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return f"torch.ops.{function}"
    own = getattr(function, "__name__", "")
    homes = {"torch": torch, "torch._C._nn": torch._C._nn, "torch._VF": torch._VF, "torch.Tensor": torch.Tensor}
    found = (f"{path}.{own}" for path, home in homes.items() if getattr(home, own, None) == function)
    known = resolve_name(function) or ""
    return known if known.rpartition(".")[2] == own else next(found, known)


def _encode(value: Any, operands: list[Any]) -> Any:
    """As JSON. Tensors, and the names of those whose sizes are read, are added to `operands`."""

    def position(operand: Any) -> int:
        same = (at for at, each in enumerate(operands) if each is operand)
        if (at := next(same, len(operands))) == len(operands):
            operands.append(operand)
        return at

    if isinstance(value, torch.Tensor):
        if not arrays.onnx_type(value) or torch._C._functorch.is_functorch_wrapped_tensor(value):  # As in vmap.
            raise _NotRecordable
        return {"tensor": position(value)}
    if isinstance(value, (sizes.Size, sizes.Fraction)):
        if len(value.origin) == 2:
            return {"size": position(value.origin[0]), "axis": value.origin[1]}
        return {"operator": value.origin[0], "of": _encode(list(value.origin[1:]), operands)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, (list, tuple)):
        items = [_encode(each, operands) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, slice):
        return {"slice": _encode([value.start, value.stop, value.step], operands)}
    if value is Ellipsis or isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"name": "..." if value is Ellipsis else str(value)}
    if isinstance(value, (torch.device, np.number, np.bool_)):
        return "cpu" if isinstance(value, torch.device) else _encode(value.item(), operands)
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    raise _NotRecordable
