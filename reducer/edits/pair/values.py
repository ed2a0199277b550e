"""Change a value on both sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.edits.base import apply
from reducer.edits.draft import Draft
from reducer.edits.pair.sides import converted_to, joined, sides
from reducer.edits.pair.twins import twins_of
from reducer.edits.refill import Refill
from reducer.edits.values import Erase, Replace
from reducer.graph.case import Case, Origin
from reducer.graph.facts import Candidate
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS, Tensor


@dataclass(frozen=True)
class OnBothSides:
    """An edit of a value of the converted model, which its twins follow."""

    edit: Replace | Refill | Erase

    @classmethod
    def apply(cls, edits: Sequence[OnBothSides], base: Candidate) -> Candidate | None:
        twins, (_, original) = twins_of(base.case), sides(base)
        own = [each.edit for each in edits if each.edit.name in twins]
        if not own or not (edited := apply(own, base)):
            return None
        before, after = ({slot.name: slot.tensor for slot in Draft(c.case).slots()} for c in (base, edited))
        changed = [edit.name for edit in own if edited.case.origins.get(edit.name) != base.case.origins.get(edit.name)]
        if "QuantizeLinear" in base.case.ops and not all(_within(after[name], before[name]) for name in changed):
            return None  # The quantiser was never meant for such values.
        if apart := [replace(edit, name=twins[edit.name].theirs[0]) for edit in own if not twins[edit.name].equal]:
            original = apply(apart, original) or original
        ours, theirs, store = edited.case, original.case, base.facts.store
        for name in dict.fromkeys(edit.name for edit in own if twins[edit.name].equal):
            if name in edited.case.origins:
                origin = edited.case.origins[name]
                ours = _holding(ours, twins[name].ours, after[name], origin, store)
                theirs = _holding(theirs, twins[name].theirs, after[name], origin, store)
        return joined(ours, theirs, base, altered=True)


def _holding(case: Case, names: Sequence[str], value: Tensor, origin: Origin, store: Store) -> Case:
    draft = Draft(case)
    for slot in draft.slots():
        if slot.name in names:
            slot.set(converted_to(value, slot.tensor.dtype, store))
    return draft.case(origins={**case.origins, **dict.fromkeys(names, origin)})


def _within(new: Tensor, old: Tensor) -> bool:
    if new.dtype not in FLOATS:
        return True
    a, b = (tensor.array().astype(np.float64) for tensor in (new, old))
    return bool(min(b.min(), 0) <= a.min() and a.max() <= max(b.max(), 0))
