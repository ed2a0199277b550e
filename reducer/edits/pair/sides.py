"""Take a pair apart and put it together, and the edits that leave the values of each side as they are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from reducer.edits.anonymise import Anonymise
from reducer.edits.base import Edit, apply, called, without_functions
from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.facts import Candidate, Facts
from reducer.graph.names import rename_tensors
from reducer.graph.node import Node
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor, numpy_type


def facts_of_original(pair: Candidate) -> Facts:
    original = pair.case.original
    assert original
    if "facts" not in original.memo:
        original.memo["facts"] = pair.facts.renewed(original, altered=False)
    facts: Facts = original.memo["facts"]
    return facts


def sides(pair: Candidate) -> tuple[Candidate, Candidate]:
    """The converted model, which still holds its original, and the original."""
    assert pair.case.original
    return pair, Candidate(pair.case.original, facts_of_original(pair))


def joined(converted: Case, original: Case, base: Candidate, altered: bool = False) -> Candidate:
    """Without the inputs that neither side reads."""
    read = {name for side in (converted, original) for name in (*side.index.consumers, *side.outputs)}

    def trimmed(side: Case) -> Case:
        inputs = {name: value for name, value in side.inputs.items() if name in read or name in side.constants}
        feeds = {name: feed for name, feed in side.feeds.items() if owner(name, side.inputs) in inputs}
        return side.replace(
            inputs=inputs, feeds=feeds, profiles={n: p for n, p in side.profiles.items() if n in inputs}
        )

    case = trimmed(converted).replace(original=trimmed(original))
    return Candidate(case, base.facts.renewed(case, altered))


def converted_to(value: Tensor, dtype: int, store: Store) -> Tensor:
    """As a Cast would. With a `dtype` of 0 it stays as it is."""
    if dtype in (0, value.dtype):
        return value
    with np.errstate(all="ignore"):
        return store.put(value.array().astype(numpy_type(dtype)))


def only(case: Case, nodes: Iterable[Node]) -> Case:
    """With no other nodes, and with none of the weights, annotations and functions that only those had."""
    kept = case.replace(nodes=tuple(nodes))
    used = {*kept.index.consumers, *case.outputs}
    constants = {name: tensor for name, tensor in case.constants.items() if name in used}
    return kept.replace(
        shell=without_functions(case.shell, {(f.domain, f.name) for f in case.shell.functions} - called(kept)),
        inputs={name: value for name, value in case.inputs.items() if name in used or name not in case.constants},
        constants=constants,
        annotations={n: v for n, v in case.annotations.items() if n in kept.index.producer and n not in case.outputs},
    )


def renamed(case: Case, new: Mapping[str, str]) -> Case:
    """A tensor that has one of the new names already makes room."""
    draft, new = Draft(case), {old: name for old, name in new.items() if old != name}
    new |= {name: draft.fresh_name(name) for name in new.values() if name in case.names and name not in new}
    rename_tensors(draft.model.graph, new)

    def part(name: str) -> str:
        whole = owner(name, case.inputs)
        return new.get(whole, whole) + name[len(whole) :]

    return draft.case(
        feeds={part(name): feed for name, feed in case.feeds.items()},
        origins={part(name): origin for name, origin in case.origins.items()},
    ).replace(aliases={new.get(name, name): old for name, old in case.aliases.items()})


def original_as_written(case: Case) -> Case:
    """It takes the converted model's very inputs, through a Cast where their types differ."""
    original = case.original
    assert original
    casts = {n: feed.dtype for n, feed in original.tensor_feeds.items() if case.feeds.get(n, feed).dtype != feed.dtype}
    draft = Draft(original)
    inner = {name: draft.fresh_name(f"{name}_cast") for name in casts if name in original.index.consumers}
    first = 1 + max(original.index.nodes)
    nodes = [
        Node.of(first + at, helper.make_node("Cast", [name], [inner[name]], to=casts[name]))
        for at, name in enumerate(inner)
    ]
    return original.replace(
        nodes=(*nodes, *(node.reading(inner) for node in original.nodes)),
        inputs={**case.free_inputs, **original.inputs, **{name: case.inputs[name] for name in casts}},
        feeds=case.feeds,
    )


@dataclass(frozen=True)
class OnOneSide:
    """An edit that changes no value and no input or output."""

    side: int
    edit: Edit

    @classmethod
    def apply(cls, edits: Sequence[OnOneSide], base: Candidate) -> Candidate | None:
        cases = []
        for at, side in enumerate(sides(base)):
            own = [each.edit for each in edits if each.side == at]
            cases.append(((own and apply(own, side)) or side).case)
        return joined(cases[0], cases[1], base)


@dataclass(frozen=True)
class InStep:
    """An edit for each side. The two change the outputs' values alike, so neither is made without the other."""

    ours: Edit
    theirs: Edit

    @classmethod
    def apply(cls, edits: Sequence[InStep], base: Candidate) -> Candidate | None:
        ours, theirs = map(apply, ([edits[0].ours], [edits[0].theirs]), sides(base))
        return joined(ours.case, theirs.case, base, altered=True) if ours and theirs else None


@dataclass(frozen=True)
class Settle:
    """Make a weight of a tensor that depends on no input's values."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[Settle], base: Candidate) -> Candidate | None:
        case, facts = base
        values = facts.values(edit.name for edit in edits if edit.name in case.index.producer)
        nodes = case.index.upstream(case.outputs, values)
        made = {name for node in nodes for name in node.outputs}
        new = {name: value.named(name) for name, value in values.items() if name not in made}
        return Candidate(only(case.replace(constants={**case.constants, **new}), nodes), facts) if nodes else None


@dataclass(frozen=True)
class AnonymiseBoth:
    @classmethod
    def apply(cls, edits: Sequence[AnonymiseBoth], base: Candidate) -> Candidate | None:
        (ours, new), (theirs, given) = map(_anonymised, sides(base))
        return joined(ours, renamed(theirs, {name: new[old] for old, name in given.items() if old in new}), base)


def _anonymised(side: Candidate) -> tuple[Case, dict[str, str]]:
    """Also the new name of each input and output."""
    case = (Anonymise.apply([Anonymise()], side) or side).case
    ports = (*case.free_inputs, *case.outputs)
    return case, {name if name in side.case.aliases else case.aliases.get(name, name): name for name in ports}
