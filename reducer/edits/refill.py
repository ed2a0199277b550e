"""Fill a tensor that holds one number with an everyday one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reducer.edits.draft import Draft
from reducer.graph.case import Origin
from reducer.graph.facts import Candidate
from reducer.graph.tensor import Tensor, numpy_type


@dataclass(frozen=True)
class Refill:
    """With 0.1, which unlike whole numbers is not exact in binary, as a failure of rounding needs."""

    name: str

    @classmethod
    def apply(cls, edits: Sequence[Refill], base: Candidate) -> Candidate | None:
        draft, origins = Draft(base.case), dict(base.case.origins)
        for slot in draft.slots():
            if Refill(slot.name) in edits:
                slot.set(base.facts.store.put(np.full(slot.tensor.shape, 0.1, numpy_type(slot.tensor.dtype))))
                origins[slot.name] = Origin("tenths")
        case = draft.case(origins=origins)
        return Candidate(case, base.facts.renewed(case))


def is_uniform(tensor: Tensor) -> bool:
    try:
        first = next(tensor.pieces())[0]
    except (StopIteration, ValueError, TypeError, KeyError):  # Empty, or malformed, which may be the bug.
        return False
    return all((piece == first).all() for piece in tensor.pieces())
