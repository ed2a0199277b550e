"""Edits that drop what is optional: functions, inputs, attributes, opsets, annotations and runtime options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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
    """Drop an attribute that has its default value."""

    site: Site
    name: str

    @classmethod
    def apply(cls, edits: Sequence[DropAttribute], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        for site, place in draft.places.items():
            keep_only(place.node.attribute, lambda entry, site=site: DropAttribute(site, entry.name) not in edits)
        return Candidate(draft.case(), base.facts)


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
