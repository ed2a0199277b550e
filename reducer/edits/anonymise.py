"""Edits that take the author's words out of a model."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.names import Name, metadata_kinds, names_in_model, rename

_PREFIXES = {"node": "n", "graph": "g", "dimension": "d", "function": "F", "domain": "local", "parameter": "p"}


@dataclass(frozen=True)
class Rename:
    name: Name

    @classmethod
    def apply(cls, edits: Sequence[Rename], base: Candidate) -> Candidate | None:
        case, draft, chosen = base.case, Draft(base.case), {edit.name for edit in edits}
        names = names_in_model(draft.model)
        taken = {name[1] for name in names if name not in chosen} | case.aliases.keys()
        new: dict[Name, str] = {}
        numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        for name in filter(chosen.__contains__, names):
            prefix = _PREFIXES.get(name[0]) or _tensor_prefix(case, name[1])
            new[name] = next(new_name for n in numbers[prefix] if (new_name := f"{prefix}{n}") not in taken)
        rename(draft.model, new)

        def tensor(name: str) -> str:
            return new.get(("tensor", name), name)

        after = draft.case(
            feeds={tensor(name): feed for name, feed in case.feeds.items()},
            profiles={tensor(name): profile for name, profile in case.profiles.items()},
            origins={tensor(name): origin for name, origin in case.origins.items() if name in case.names},
            aliases={**case.aliases, **{given: old for (_, old), given in new.items()}},
        )
        return Candidate(after, base.facts.renewed(after, altered=False))


def _tensor_prefix(case: Case, name: str) -> str:
    return "w" if name in case.constants else "x" if name in case.inputs else "y" if name in case.outputs else "t"


@dataclass(frozen=True)
class Strip:
    """Remove one kind of metadata, and the fields that this release of onnx does not know."""

    kind: str

    @classmethod
    def apply(cls, edits: Sequence[Strip], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        for edit in edits:
            metadata_kinds(draft.model, edit.kind)
        draft.model.DiscardUnknownFields()
        feeds = {name: feed.named("") for name, feed in draft.feeds.items()}
        return Candidate(draft.case(feeds=feeds), base.facts)


@dataclass(frozen=True)
class Reorder:
    """List inputs, weights and outputs as the nodes meet them, so that the path of the search leaves no trace."""

    @classmethod
    def apply(cls, edits: Sequence[Reorder], base: Candidate) -> Candidate | None:
        case = base.case
        met = dict.fromkeys(name for node in case.nodes for name in (*node.reads, *node.outputs))
        parts = {field: getattr(case, field) for field in ("inputs", "outputs", "constants", "feeds")}
        ordered = {field: {name: part[name] for name in (*met, *part) if name in part} for field, part in parts.items()}
        return Candidate(case.replace(**ordered), base.facts)


@dataclass(frozen=True)
class Anonymise:
    """All three at once, which saves two checks where nothing of the author's is needed."""

    @classmethod
    def apply(cls, edits: Sequence[Anonymise], base: Candidate) -> Candidate | None:
        stripped = Strip.apply([Strip(kind) for kind in sorted(metadata_kinds(base.case.model()))], base)
        ordered = Reorder.apply([Reorder()], stripped or base) or base
        names = original_names(ordered.case)
        return Rename.apply([Rename(name) for name in names], ordered) if names else ordered


def original_names(case: Case) -> list[Name]:
    return [name for name in names_in_model(case.model()) if name[1] not in case.aliases]
