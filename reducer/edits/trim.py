"""Edits that drop what is optional: functions, inputs, attributes, opsets, annotations and runtime options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import AttributeProto

from reducer.edits.base import tidy, without_functions
from reducer.edits.draft import Draft
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Site, all_graphs, keep_only


@dataclass(frozen=True)
class DropFunction:
    function: tuple[str, str]

    @classmethod
    def apply(cls, edits: Sequence[DropFunction], base: Candidate) -> Candidate | None:
        shell = without_functions(base.case.shell, [edit.function for edit in edits])
        return Candidate(base.case.replace(shell=shell), base.facts)


@dataclass(frozen=True)
class Inline:
    function: tuple[str, str]

    @classmethod
    def apply(cls, edits: Sequence[Inline], base: Candidate) -> Candidate | None:
        case = base.facts.inlined(base.case, (edit.function for edit in edits))
        if case is None:
            return None
        case = tidy(base.case, case)
        return Candidate(case, base.facts.renewed(case, altered=False))


@dataclass(frozen=True)
class DropPort:
    """Omit one of a node's optional inputs, or an optional output that nothing reads."""

    site: Site
    side: str  # "input" or "output".
    position: int

    @classmethod
    def apply(cls, edits: Sequence[DropPort], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        for edit in edits:
            names = getattr(draft.places[edit.site].node, edit.side) if edit.site in draft.places else []
            if edit.position < len(names):
                names[edit.position] = ""
                while names and not names[-1]:
                    del names[-1]
        return draft.pruned(base)


@dataclass(frozen=True)
class DropAttribute:
    """Drop an attribute, or make its value an ordinary one."""

    site: Site
    name: str
    is_default: bool = True  # It has the value that it would have if it were left out.
    keeps_name: bool = False

    @classmethod
    def apply(cls, edits: Sequence[DropAttribute], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        for edit in (edit for edit in edits if edit.site in draft.places):
            attributes = draft.places[edit.site].node.attribute
            if edit.keeps_name:
                for entry in (entry for entry in attributes if entry.name == edit.name):
                    _make_ordinary(entry)
            else:
                keep_only(attributes, lambda entry, edit=edit: entry.name != edit.name)
        case = draft.case()
        return Candidate(case, base.facts if all(edit.is_default for edit in edits) else base.facts.renewed(case))


def _make_ordinary(entry: AttributeProto) -> None:
    for field, plain in (("i", 1), ("f", 1.0), ("s", b"")):
        if entry.HasField(field):
            setattr(entry, field, plain)
    entry.ints[:], entry.floats[:] = [1] * len(entry.ints), [1.0] * len(entry.floats)
    entry.strings[:] = [b""] * len(entry.strings)


@dataclass(frozen=True)
class DropSetting:
    """Drop an opset, a runtime option, or with neither the annotations of intermediate tensors."""

    opset: str | None = None
    option: str | None = None

    @classmethod
    def apply(cls, edits: Sequence[DropSetting], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        keep_only(draft.model.opset_import, lambda entry: DropSetting(opset=entry.domain) not in edits)
        if DropSetting() in edits:
            for graph in all_graphs(draft.model):
                del graph.value_info[:]
        options = {key: value for key, value in base.case.options.items() if DropSetting(option=key) not in edits}
        return Candidate(draft.case(options=options), base.facts)


@dataclass(frozen=True)
class Sort:
    """Put the nodes in the order that the standard demands."""

    @classmethod
    def apply(cls, edits: Sequence[Sort], base: Candidate) -> Candidate | None:
        return Candidate(base.case.replace(nodes=tuple(base.case.index.order)), base.facts)
