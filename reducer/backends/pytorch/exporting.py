"""Call torch.onnx.export, read its errors, and list the other ways in which a module can be exported."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from ...sandbox.worker.exports import Alternative, Leaf, Raised
from .example import Example
from .places import Places, causes, frames_of
from .source import keywords

real_export = torch.onnx.export
SIGNATURE = inspect.signature(real_export)
DECOMPOSE = "decompose"  # Among the options: the ATen operators to decompose first.
_SHARED_OPTIONS = ("opset_version", "optimize", "do_constant_folding")
_OPSETS = (17, 18, 20, 21, 23)
_LAST_TRACED_OPSET = 20
_PHASES: dict[str, Any] = {"1": "capture", "2": "decompose", "3": "translate"}
_MEANINGS: dict[Any, str] = {
    "data": r"GuardOnDataDependent|DataDependentOutput|data.dependent|\.numpy\(\) is not supported|PendingUnbacked",
    "sizes": r"ConstraintViolation|Constraints violated|conflicts between user-specified",
    "refusal": r"UnsupportedOperator|NotImplemented|No decompositions registered|[Uu]nsupported|[Nn]ot (yet )?support"
    r"|[Nn]ot (yet )?implemented|only support|Couldn't export Python operator",
}
_DECOMPOSING = """program = torch.export.export(model, args{dynamic})
program = program.run_decompositions(torch._decomp.get_decompositions([{operators}]))
torch.onnx.export(program, f=...)  # With your other options."""
_registries: dict[Any, Any] = {}


def uses_dynamo(arguments: Mapping[str, Any]) -> bool:
    default = SIGNATURE.parameters["dynamo"].default if "dynamo" in SIGNATURE.parameters else False
    return bool(arguments.get("dynamo", default)) or isinstance(arguments["model"], torch.export.ExportedProgram)


def shared_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {key: arguments[key] for key in _SHARED_OPTIONS if arguments.get(key) is not None}
    return {**({"dynamo": uses_dynamo(arguments)} if "dynamo" in SIGNATURE.parameters else {}), **chosen}


def export(arguments: Mapping[str, Any], path: str) -> Any:
    given = {**arguments, "f": path}
    if "artifacts_dir" in SIGNATURE.parameters:
        given["artifacts_dir"] = os.path.dirname(path)
    if axes := given.get("dynamic_axes"):  # JSON has made text of the axes' numbers.
        given["dynamic_axes"] = {
            name: {int(axis): dim for axis, dim in each.items()} if isinstance(each, dict) else each
            for name, each in axes.items()
        }
    if operators := given.pop(DECOMPOSE, None):
        given.update(model=_decomposed(given, operators), args=(), kwargs=None, dynamic_shapes=None)
    return real_export(**given)


def _decomposed(given: Mapping[str, Any], operators: Sequence[str]) -> Any:
    example, dynamic = Example(given["model"], given["args"], given.get("kwargs"), False), torch.export.Dim.DYNAMIC
    shapes = pytree.tree_map(lambda dim: dynamic if isinstance(dim, str) else dim, given.get("dynamic_shapes"))
    program = torch.export.export(given["model"], *example.arguments(example.values), dynamic_shapes=shapes)
    found = [functools.reduce(getattr, name.split("."), torch.ops) for name in operators]
    return program.run_decompositions(torch._decomp.get_decompositions(found))


@contextlib.contextmanager
def one_registry() -> Iterator[None]:
    """Listing the translations anew takes two thirds of the time of a small export."""
    try:
        registry = importlib.import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
    except ImportError:
        yield
        return
    listing = registry.from_torchlib

    def once(*_: Any, **chosen: Any) -> Any:
        if (key := repr(chosen)) not in _registries:
            _registries[key] = listing(**chosen)
        return _registries[key]

    with mock.patch.object(registry, "from_torchlib", once):
        yield


def raised(error: BaseException, places: Places) -> Raised:
    """By the innermost exception, since the exporter wraps each in pages of advice."""
    root, step = causes(error)[-1], re.search(r"This is step (\d)/3", str(error))
    lines = re.sub(r"\x1b\[[\d;]*m", "", str(root)).partition("[Caused by the value")[0].strip().splitlines()
    message = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1])[:400]
    said = f"{type(root).__name__} {message}"
    is_tracing = any(frame.f_code.co_name == "_get_trace_graph" for frame, _ in frames_of(error))
    return Raised(
        type=type(root).__name__,
        message=message,
        place=places.of_error(error),
        phase=_PHASES[step[1]] if step else "capture" if is_tracing else "other",
        meaning=next((meaning for meaning, words in _MEANINGS.items() if re.search(words, said)), "other"),
    )


def alternatives(arguments: Mapping[str, Any], leaves: Sequence[Leaf], operators: Sequence[Any]) -> list[Alternative]:
    """The least change comes first. `operators` are the guilty ones."""
    dynamo, found = uses_dynamo(arguments), []

    def add(words: str, **changes: Any) -> None:
        found.append(Alternative(changes=changes, words=words, code=[f"torch.onnx.export(..., {keywords(changes)})"]))

    if arguments.get(optimiser := "optimize" if dynamo else "do_constant_folding", True):
        add("turn the exporter's optimiser off", **{optimiser: False})
    for opset in (each for each in _OPSETS if (each > _OPSETS[0] if dynamo else each <= _LAST_TRACED_OPSET)):
        if opset != arguments.get("opset_version"):
            add(f"use opset {opset}", opset_version=opset)
    names = [str(each) for each in operators if torch._decomp.get_decompositions([each])]
    if names and dynamo and not arguments.get("dynamic_axes"):
        dynamic = ", dynamic_shapes=...  # With Dim.DYNAMIC for each name.\n" * bool(arguments.get("dynamic_shapes"))
        code = _DECOMPOSING.format(dynamic=dynamic, operators=", ".join(f"torch.ops.{name}" for name in names))
        words = f"decompose {', '.join(names)} first"
        found.append(Alternative(changes={DECOMPOSE: names}, words=words, code=code.splitlines()))
    if dynamo:
        add("use the TorchScript exporter", dynamo=False, **_for_tracer(arguments, leaves))
    elif "dynamo" in SIGNATURE.parameters:
        add("use the dynamo exporter", dynamo=True)
    return found


def _for_tracer(arguments: Mapping[str, Any], leaves: Sequence[Leaf]) -> dict[str, Any]:
    changes = (
        {"opset_version": _LAST_TRACED_OPSET} if (arguments.get("opset_version") or 0) > _LAST_TRACED_OPSET else {}
    )
    named = {leaf["given"] or leaf["name"]: leaf["dims"] for leaf in leaves if leaf["is_tensor"]}
    if not arguments.get("dynamic_shapes"):
        return {**changes, **({} if arguments.get("input_names") else {"input_names": list(named)})}
    axes = {
        name: {axis: dim["name"] or f"{name}_{axis}" for axis, dim in enumerate(dims) if dim}
        for name, dims in named.items()
    }
    return {**changes, "dynamic_shapes": None, "input_names": list(named), "dynamic_axes": axes}
