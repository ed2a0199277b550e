"""Edits of sizes: smaller dimensions, static ones, and narrower profiles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TypeProto

from reducer.edits.draft import Draft, Slot
from reducer.edits.sizes.survey import ties_of
from reducer.edits.sizes.ties import AXIS, ELEMENT, Number, Sizes, Ties
from reducer.graph.case import Case, Profile
from reducer.graph.facts import Candidate
from reducer.graph.profile import extent
from reducer.graph.scopes import attribute, declarations, key_of
from reducer.graph.tensor import Shape
from reducer.graph.types import dims_of, static_shape

_INDEXERS = ("Gather", "GatherElements", "ScatterElements", "Scatter")
_MOST_TRIES = 24


@dataclass(frozen=True)
class Shrink:
    """Bring one number, or all, down to `size`, or to the next size at which the rest can follow."""

    number: Number | None
    size: int
    coarse: bool = False
    from_end: bool = False  # Keep the last elements along an axis, not the first.

    @classmethod
    def apply(cls, edits: Sequence[Shrink], base: Candidate) -> Candidate | None:
        edit = edits[0]
        ties = ties_of(base, edit.coarse)
        sizes: Sizes = ties.sizes
        for number in [edit.number] if edit.number else ties.free():
            tries = range(edit.size, sizes.get(ties.root(number), 0))[:_MOST_TRIES]
            sizes = next(filter(None, (ties.shrink(sizes, number, size) for size in tries)), sizes)
        changed = {n: sizes[ties.root(n)] for n, size in ties.sizes.items() if sizes[ties.root(n)] != size}
        return resize(base, ties, changed, edit.from_end) if changed else None


def resize(base: Candidate, ties: Ties, changed: Mapping[Number, int], from_end: bool) -> Candidate:
    draft, tables = Draft(base.case), dict[str, Number]()
    for place in draft.places.values():
        node = place.node
        for entry in node.attribute:
            if entry.HasField("i"):
                entry.i = changed.get(Number(entry.name, key_of(node), 0), entry.i)
            for at, size in enumerate(entry.ints):
                entry.ints[at] = changed.get(Number(entry.name, key_of(node), at), size)
        if node.op_type in _INDEXERS and (dims := dims_of(base.facts.types.get(node.input[0]))):
            tables[node.input[1]] = Number(AXIS, node.input[0], attribute(node, "axis", 0) % len(dims))
    touched = {number.name for number in changed} | {name for name, axis in tables.items() if axis in changed}
    for slot in draft.slots():
        if slot.name in touched:
            table = tables.get(slot.name)
            rows = (ties.sizes[table], changed[table]) if table in changed and table else None
            _crop(slot, base, changed, from_end, rows)
    for value in declarations(draft.model):
        _forget_item_shape(value.type)
        for at, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value > 0:
                dim.dim_value = changed.get(Number(AXIS, value.name, at), dim.dim_value)
    case = draft.case()
    moved = [name for name in case.profiles if extent(case, name) != extent(base.case, name)]
    case = case.replace(profiles={**case.profiles, **{n: narrowed(case.profiles[n], extent(case, n)) for n in moved}})
    return Candidate(case, base.facts.renewed(case))


def _forget_item_shape(declared: TypeProto) -> None:
    """The sizes inside a sequence or an optional are not followed."""
    if (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        item = getattr(declared, kind).elem_type
        if item.HasField("tensor_type"):
            item.tensor_type.ClearField("shape")
        _forget_item_shape(item)


def _crop(
    slot: Slot, base: Candidate, changed: Mapping[Number, int], from_end: bool, rows: tuple[int, int] | None
) -> None:
    """`rows` is the old and the new size of the axis that this tensor indexes."""
    shape = [changed.get(Number(AXIS, slot.name, at), size) for at, size in enumerate(slot.tensor.shape)]
    array = np.array(slot.tensor.mapped()[tuple(slice(-n, None) if from_end else slice(n) for n in shape)])
    for number, size in changed.items():
        if number.kind == ELEMENT and number.name == slot.name and number.position < array.size:
            array.flat[number.position] = size
    if rows:  # An index that was out of range may be the bug, and stays so.
        wrapped = np.where(array < 0, -1 - (-1 - array) % rows[1], array % rows[1])
        array = np.where((array >= -rows[0]) & (array < rows[0]), wrapped, array).astype(array.dtype)
    slot.set(base.facts.store.put(array))


def narrowed(profile: Profile, shape: Shape) -> Profile:
    """A range around `shape`, inside the old one's maximum, in which the axes that varied still do."""
    low = tuple(map(min, profile.min, shape))
    high = tuple(min(b, 2 * n) if a < b else n for a, b, n in zip(profile.min, profile.max, shape, strict=True))
    return Profile(low, shape, high)


@dataclass(frozen=True)
class NarrowProfiles:
    @classmethod
    def apply(cls, edits: Sequence[NarrowProfiles], base: Candidate) -> Candidate | None:
        case = base.case
        case = case.replace(profiles={name: narrowed(p, extent(case, name)) for name, p in case.profiles.items()})
        return Candidate(case, base.facts.renewed(case, altered=False))


@dataclass(frozen=True)
class MakeStatic:
    """Give an input's dynamic axis the size that its value has. A symbol goes wherever it is used."""

    name: str
    axis: int

    @classmethod
    def apply(cls, edits: Sequence[MakeStatic], base: Candidate) -> Candidate | None:
        case = made_static(base.case, [(edit.name, edit.axis) for edit in edits if edit.name in base.case.feeds])
        return Candidate(case, base.facts.renewed(case, altered=False))


def made_static(case: Case, axes: Sequence[tuple[str, int]]) -> Case:
    draft, symbols = Draft(case), {}
    inputs = {value.name: value.type for value in draft.model.graph.input}
    for name, axis in axes:
        dim = inputs[name].tensor_type.shape.dim[axis]
        symbols[dim.dim_param] = dim.dim_value = draft.feeds[name].shape[axis]
    for value in declarations(draft.model):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param in symbols:
                dim.dim_value = symbols[dim.dim_param]
    for name, profile in case.profiles.items():
        if static_shape(inputs[name]) is not None:
            del draft.profiles[name]
        elif dims := dims_of(inputs[name]):
            bounds = (
                tuple(d if isinstance(d, int) else n for d, n in zip(dims, shape, strict=True)) for shape in profile
            )
            draft.profiles[name] = Profile(*bounds)
    return draft.case()
