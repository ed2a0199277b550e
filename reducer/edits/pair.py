"""Edits of a converted model and its original in step. None may make a difference that the conversion did not."""

from __future__ import annotations

import numpy as np

from reducer.graph.facts import Candidate, Facts
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor, numpy_type


def facts_of_original(pair: Candidate) -> Facts:
    original = pair.case.original
    assert original
    if "facts" not in original.memo:
        original.memo["facts"] = pair.facts.renewed(original, altered=False)
    facts: Facts = original.memo["facts"]
    return facts


def converted_to(value: Tensor, dtype: int, store: Store) -> Tensor:
    """As a Cast would. With a `dtype` of 0 it stays as it is."""
    if dtype in (0, value.dtype):
        return value
    with np.errstate(all="ignore"):
        return store.put(value.array().astype(numpy_type(dtype)))
