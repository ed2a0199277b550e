"""Sequences, maps and optionals among the user's values and ours, as the parts that `graph.containers` names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, TypeProto, ValueInfoProto, helper

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.dtypes import is_beyond_numpy
from reducer.graph.tensor import Array, numpy_type
from reducer.graph.types import element_type, is_container

_ITEMS = 4  # In a generated sequence or map. Generated positions go up to 3.
_MESSAGES: dict[str | None, Any] = {
    "sequence_type": SequenceProto,
    "map_type": MapProto,
    "optional_type": OptionalProto,
}
_EMPTY = helper.make_tensor_type_proto(TensorProto.FLOAT, [0])


def parts_of(name: str, value: Any, declared: TypeProto) -> dict[str, Any]:
    """Take a value apart by its declared type. A sequence may be one array, with its items along the first axis."""
    kind = declared.WhichOneof("value")
    if kind == "optional_type":
        return {name: None} if value is None else parts_of(name, value, declared.optional_type.elem_type)
    if kind == "map_type":
        if not isinstance(value, Mapping):
            raise ReducerError(f"'{name}' is a map; give a dict, or the arrays '{name}[keys]' and '{name}[values]'")
        if len({isinstance(key, str) for key in value}) > 1:
            raise ReducerError(f"the keys of '{name}' must be all strings or all integers")
        keys = sorted(value)
        named = np.array(keys, None if keys else numpy_type(declared.map_type.key_type))
        return {f"{name}[keys]": named, f"{name}[values]": np.array([value[key] for key in keys])}
    if kind != "sequence_type":
        return {name: value}
    if not (isinstance(value, (list, tuple)) or np.ndim(value)):
        raise ReducerError(f"'{name}' is a sequence; give a list, or the arrays '{name}[0]', '{name}[1]' and so on")
    inner = declared.sequence_type.elem_type
    parts = {k: v for at, item in enumerate(value) for k, v in parts_of(f"{name}[{at}]", item, inner).items()}
    return parts or {f"{name}[]": np.zeros(0, np.float32)}


def is_table_of_maps(declared: TypeProto) -> bool:
    """Whether it is a sequence of maps, such as the scores of each class that a ZipMap gives."""
    return declared.sequence_type.elem_type.HasField("map_type")


def parse_proto(data: bytes, declared: TypeProto | None) -> Any:
    """The message in a .pb file of ONNX's test data. Only the declared type tells which kind it is."""
    kind = _MESSAGES.get(declared.WhichOneof("value") if declared else None, TensorProto)
    message = kind.FromString(data)
    if kind is not TensorProto and len(UnknownFieldSet(message)):
        raise ValueError(f"it is damaged, or is not a {kind.__name__}")
    return message


def from_proto(message: Any, array: Callable[[TensorProto], Array]) -> Any:
    """The list, dict, array or None that such a message holds."""
    if isinstance(message, TensorProto):
        return array(message)
    if isinstance(message, MapProto):
        keys = [*message.keys, *(key.decode() for key in message.string_keys)]
        return dict(zip(keys, from_proto(message.values, array), strict=True))
    held = [value for field, value in message.ListFields() if field.message_type]
    if isinstance(message, OptionalProto):
        return from_proto(held[0], array) if held else None
    if not isinstance(message, SequenceProto):
        raise ValueError("it holds a sparse tensor")
    return [from_proto(item, array) for items in held for item in items]


def unfeedable(case: Case) -> list[str]:
    """Sparse inputs, and containers of a type that numpy lacks."""
    return [name for name in case.container_inputs if not _feedable(case.inputs[name].type)]


def _feedable(declared: TypeProto) -> bool:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _feedable(getattr(declared, kind).elem_type)
    if kind == "map_type":
        return not is_container(declared.map_type.value_type) and _feedable(declared.map_type.value_type)
    return kind == "tensor_type" and not is_beyond_numpy(element_type(declared))


def given_apart(given: Mapping[str, Any], case: Case, where: str) -> tuple[dict[str, Any], Case]:
    """The user's values with each container as its parts, and a case that declares those parts as its inputs."""
    arrays = {name: value for name, value in given.items() if name not in case.container_inputs}
    for name in case.container_inputs:
        if name in given:
            arrays |= parts_of(name, given[name], case.inputs[name].type)
    arrays = {name: value for name, value in arrays.items() if value is not None}
    declared: dict[str, TypeProto] = {}
    for name in (name for name in case.container_inputs if _feedable(case.inputs[name].type)):
        mine = [part for part in arrays if owner(part, case.inputs) == name]
        if not mine and not case.inputs[name].type.HasField("optional_type"):
            found = ", ".join(map(repr, given)) or "none"
            raise ReducerError(f"{where}: no value for the input '{name}', which is a sequence or a map; found {found}")
        declared |= dict(_declare(name, case.inputs[name].type, mine))
        if stray := [part for part in mine if part not in declared]:
            raise ReducerError(
                f"{where}: '{stray[0]}' fits no place in '{name}'; items are numbered from 0, without gaps"
            )
    for keys in (part for part in declared if part.endswith("[keys]")):
        values = keys.removesuffix("[keys]") + "[values]"
        if (
            keys in arrays
            and values in arrays
            and len({len(np.unique(arrays[keys])), *map(np.size, (arrays[keys], arrays[values]))}) > 1
        ):
            raise ReducerError(f"{where}: '{keys}' must hold one distinct key for each of '{values}'")
    return arrays, _with_parts(case, declared)


def generated_apart(case: Case) -> Case:
    """A case whose inputs are all tensors, for the generator. Each optional is present."""
    names = [name for name in case.container_inputs if _feedable(case.inputs[name].type)]
    return _with_parts(case, {k: v for name in names for k, v in _declare(name, case.inputs[name].type, None)})


def with_distinct_keys(arrays: Mapping[str, Array], case: Case) -> dict[str, Array]:
    """Give each generated map the keys that its reader looks up, as far as they go, and made-up ones after them."""
    arrays = dict(arrays)
    for part, old in arrays.items():
        if part.endswith("[keys]") and part not in case.inputs:
            readers = case.index.consumers.get(owner(part, case.inputs), ())
            listed = [entry for node in readers for entry in node.proto.attribute if entry.name.endswith("vocabulary")]
            known: list[Any] = [key for entry in listed for key in entry.ints]
            known += (key.decode(errors="replace") for entry in listed for key in entry.strings)
            spare = map(str, range(old.size)) if old.dtype == numpy_type(TensorProto.STRING) else range(old.size)
            arrays[part] = np.array(list(dict.fromkeys([*known, *spare]))[: old.size], old.dtype)
    return arrays


def _declare(name: str, declared: TypeProto, given: list[str] | None) -> Iterator[tuple[str, TypeProto]]:
    """The name and type of each part: of as many as are `given`, or of a value to generate."""
    kind = declared.WhichOneof("value")
    if kind == "optional_type":
        if given is None or given:
            yield from _declare(name, declared.optional_type.elem_type, given)
    elif kind == "map_type":
        shape = [_ITEMS if given is None else None]
        yield f"{name}[keys]", helper.make_tensor_type_proto(declared.map_type.key_type, shape)
        yield f"{name}[values]", helper.make_tensor_type_proto(element_type(declared.map_type.value_type), shape)
    elif kind != "sequence_type":
        yield name, declared
    elif given == [f"{name}[]"]:
        yield f"{name}[]", _EMPTY
    else:
        items: dict[str, list[str]] = {}
        for part in given or ():
            items.setdefault(part[: part.find("]", len(name)) + 1], []).append(part)
        for item in (f"{name}[{at}]" for at in range(_ITEMS if given is None else len(items))):
            yield from _declare(item, declared.sequence_type.elem_type, None if given is None else items.get(item, []))


def _with_parts(case: Case, parts: Mapping[str, TypeProto]) -> Case:
    if not case.container_inputs:
        return case
    inputs = {name: value for name, value in case.inputs.items() if name not in case.container_inputs}
    if clash := [name for name in inputs if owner(name, case.container_inputs) in case.container_inputs]:
        raise ReducerError(f"the input '{clash[0]}' is named like a part of another input; rename it")
    return case.replace(inputs=inputs | {name: ValueInfoProto(name=name, type=part) for name, part in parts.items()})
