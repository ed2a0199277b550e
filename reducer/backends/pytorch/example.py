"""The arguments that a module is exported with, as a flat list of tensors and numbers."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ...sandbox.worker.exports import Dimension, Leaf

_PLAIN = (torch.Tensor, bool, int, float)


class Example:
    def __init__(self, model: Any, args: Any, kwargs: Mapping[str, Any] | None, is_traced: bool) -> None:
        """The tracer takes the arguments in the order of the parameters, and their defaults too."""
        args, named = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
        if not named and args and isinstance(args[-1], dict):
            args, named = args[:-1], dict(args[-1])
        parameters = _parameters(model)
        if is_traced:
            rest = parameters[len(args) :]
            defaults = {each.name: each.default for each in rest if isinstance(each.default, _PLAIN)}
            order = [each.name for each in rest if each.name in {**defaults, **named}]
            named = {name: {**defaults, **named}[name] for name in (*order, *named)}
        positional = [parameters[at].name if at < len(parameters) else f"args_{at}" for at in range(len(args))]
        self._names, self._count, self._is_traced = [*positional, *named], len(args), is_traced
        given, self._tree = pytree.tree_flatten([*args, *named.values()])
        self._flat = [_copied(each) for each in given]
        self.held = [
            pair for pair in zip(given, self._flat) if torch.is_tensor(pair[0])
        ]  # The script's, and our copies.
        self._positions = [at for at, each in enumerate(self._flat) if isinstance(each, _PLAIN)]
        self.values = [self._flat[at] for at in self._positions]

    def arguments(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        flat = [each if isinstance(each, _PLAIN) else _copied(each) for each in self._flat]
        for at, value in zip(self._positions, values):
            flat[at] = value
        whole = pytree.tree_unflatten(flat, self._tree)
        return tuple(whole[: self._count]), dict(zip(self._names[self._count :], whole[self._count :]))

    def fed(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Copies of the values, with the feeds in place of those whose positions they are named by."""
        return [
            feeds.get(str(at), value).detach().to(value, copy=True) if isinstance(value, torch.Tensor) else value
            for at, value in enumerate(self.values)
        ]

    def leaves(self, options: Mapping[str, Any]) -> list[Leaf]:
        args, named = self.arguments(self.values)
        shapes, given = options.get("dynamic_shapes"), iter(options.get("input_names") or ())
        found = []
        for at, (name, argument) in enumerate(zip(self._names, [*args, *named.values()])):
            pairs = list(_with_specs(argument, _part(shapes, name, at)))
            for number, (value, spec) in enumerate(pairs):
                is_tensor, own = isinstance(value, torch.Tensor), f"{name}_{number}" if len(pairs) > 1 else name
                label = next(given, "") if is_tensor or self._is_traced or spec is not None else ""
                axes = (options.get("dynamic_axes") or {}).get(label or own)
                spec = spec if axes is None else axes if isinstance(axes, Mapping) else dict.fromkeys(axes, "")
                rank = value.dim() if is_tensor else 0
                dims = [_dimension(_part(spec, axis, axis)) for axis in range(rank)]
                found.append(Leaf(name=own, given=label, is_tensor=is_tensor, dims=dims))
        return found


def flat_outputs(result: Any) -> list[Any]:
    return [each for each in pytree.tree_flatten(result)[0] if isinstance(each, _PLAIN)]


def _parameters(model: Any) -> list[inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):
        found = inspect.signature(getattr(model, "forward", model)).parameters.values()
        return [each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return []


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    with contextlib.suppress(Exception):  # An object of the user's may refuse in any way.
        return copy.deepcopy(value)
    return value


def _part(spec: Any, key: object, position: int) -> Any:
    if isinstance(spec, Mapping):
        return spec.get(key)
    return spec[position] if isinstance(spec, (list, tuple)) and position < len(spec) else None


def _with_specs(value: Any, spec: Any) -> Iterator[tuple[Any, Any]]:
    """Each tensor and number, with its part of `dynamic_shapes`."""
    if isinstance(value, _PLAIN):
        yield value, spec
        return
    children = pytree.tree_flatten(value, is_leaf=lambda each: each is not value)[0]
    keys = list(value) if isinstance(value, Mapping) else range(len(children))
    for at, (key, child) in enumerate(zip(keys, children)):
        if child is not value:
            yield from _with_specs(child, _part(spec, key, at))


def _dimension(spec: Any) -> Dimension | None:
    """Dim.AUTO promises nothing. Where the export makes it dynamic, the model says so."""
    if isinstance(spec, str):
        return Dimension(name=spec, least=1, most=None)
    hint = getattr(getattr(spec, "type", spec), "name", "")
    if spec is None or isinstance(spec, int) or hint in ("AUTO", "STATIC"):
        return None
    least, most = (bound if type(bound := getattr(spec, end, None)) is int else None for end in ("min", "max"))
    return Dimension(name=getattr(spec, "__name__", ""), least=max(least or 1, 1), most=most)
