"""Edits that make a case different, not smaller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from reducer.edits.base import declare_outputs, retyped
from reducer.edits.draft import Draft
from reducer.graph.facts import Candidate
from reducer.graph.profile import guessed_profiles
from reducer.graph.scopes import Site, all_graphs, all_nodes, declarations, keep_only
from reducer.graph.tensor import numpy_type
from reducer.graph.types import value_info


@dataclass(frozen=True)
class Retype:
    """Change the type of one input or constant or, with no name, of all that has the old type."""

    name: str | None
    old: int
    new: int

    @classmethod
    def apply(cls, edits: Sequence[Retype], base: Candidate) -> Candidate | None:
        edit, draft = edits[0], Draft(base.case)
        for slot in draft.slots():
            if edit.name in (None, slot.name) and slot.tensor.dtype == edit.old:
                with np.errstate(all="ignore"):
                    slot.set(base.facts.store.put(slot.tensor.array().astype(numpy_type(edit.new))))
        for value in declarations(draft.model):
            if edit.name in (None, value.name) and value.type.tensor_type.elem_type == edit.old:
                value.type.tensor_type.elem_type = edit.new
        for entry in (entry for node in all_nodes(draft.model) for entry in node.attribute if edit.name is None):
            if entry.name in ("to", "dtype", "output_dtype") and entry.i == edit.old:
                entry.i = edit.new
        return draft.pruned(base, filter(None, [edit.name]))


@dataclass(frozen=True)
class Toggle:
    """Turn an input into a constant, or a constant into an input."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[Toggle], base: Candidate) -> Candidate | None:
        case, name = base.case, edits[0].name
        inputs = {key: value for key, value in case.inputs.items() if key != name}
        if name in case.feeds:
            feeds, profiles = ({k: v for k, v in part.items() if k != name} for part in (case.feeds, case.profiles))
            constants = {**case.constants, name: case.feeds[name].named(name)}
            case = case.replace(inputs=inputs, feeds=feeds, profiles=profiles, constants=constants)
        else:
            value = case.constants[name]
            case = case.replace(
                inputs={**inputs, name: value_info(name, value.dtype, value.shape)},
                feeds={**case.feeds, name: value},
                constants={key: tensor for key, tensor in case.constants.items() if key != name},
            )
        return Candidate(case, base.facts.renewed(case, altered=False))


@dataclass(frozen=True)
class MakeDynamic:
    """Give the first axis of an input a symbol. Its profile runs from its size to twice that."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[MakeDynamic], base: Candidate) -> Candidate | None:
        draft, name = Draft(base.case), edits[0].name
        next(v for v in draft.model.graph.input if v.name == name).type.tensor_type.shape.dim[0].dim_param = "n"
        for graph in all_graphs(draft.model):
            del graph.value_info[:]
        case = draft.case()
        case = case.replace(profiles={**guessed_profiles(case, from_one=False), **case.profiles})
        return retyped(case, case.index.downstream(case.index.consumers.get(name, ())), base.facts)


@dataclass(frozen=True)
class Expose:
    """Make an intermediate tensor an output too. Runtimes seldom fuse across one."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[Expose], base: Candidate) -> Candidate | None:
        case = base.case
        names = [edit.name for edit in edits if edit.name in case.index.producer and edit.name not in case.outputs]
        annotations = {name: value for name, value in case.annotations.items() if name not in names}
        after = case.replace(outputs={**case.outputs, **declare_outputs(names, base.facts)}, annotations=annotations)
        return Candidate(after, base.facts) if names else None


@dataclass(frozen=True)
class SetAttribute:
    site: Site
    name: str
    value: int | None  # None removes it.

    @classmethod
    def apply(cls, edits: Sequence[SetAttribute], base: Candidate) -> Candidate | None:
        edit, draft = edits[0], Draft(base.case)
        node = draft.places[edit.site].node
        keep_only(node.attribute, lambda entry: entry.name != edit.name)
        if edit.value is not None:
            node.attribute.add(name=edit.name, i=edit.value, type="INT")
        return draft.pruned(base, edit.site[:1])


@dataclass(frozen=True)
class SetOpset:
    version: int

    @classmethod
    def apply(cls, edits: Sequence[SetOpset], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        for entry in draft.model.opset_import:
            if entry.domain in ("", "ai.onnx"):
                entry.version = edits[0].version
        return draft.pruned(base)


SIMILAR_TYPES: tuple[tuple[int, ...], ...] = (
    (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16),
    (TensorProto.INT64, TensorProto.INT32),
    (TensorProto.INT8, TensorProto.UINT8),
)
