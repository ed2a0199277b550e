"""Delta debugging over a plain list, for sets of changes and of optimisers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def minimise(items: Sequence[Item], works: Callable[[list[Item]], bool]) -> list[Item]:
    """Shrink a list that works, until it stops working without any one of its items."""
    kept, size = list(items), len(items)
    while len(kept) > 1:
        size, start, before = (min(size, len(kept)) + 1) // 2, 0, len(kept)
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            kept, start = (rest, start) if rest and works(rest) else (kept, start + size)
        if size == 1 and len(kept) == before:
            break
    return kept
