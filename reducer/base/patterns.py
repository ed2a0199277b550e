"""Names as users choose them: several with commas between, and * for any text."""

from __future__ import annotations

import re
from collections.abc import Collection

from reducer.base.errors import ReducerError

_MOST_LISTED = 8


def wildcard(pattern: str) -> re.Pattern[str]:
    """Each * is a group. Unlike in a shell, brackets are plain text, since tensors have them in their names."""
    return re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def matching(patterns: str, names: Collection[str], flag: str, what: str = "output") -> list[str]:
    """The names that any of the patterns match, in the patterns' order. Raises if one matches nothing."""
    found: list[str] = []
    for pattern in [patterns] if patterns in names else [each.strip() for each in patterns.split(",") if each.strip()]:
        if not (matched := [name for name in names if wildcard(pattern).fullmatch(name)]):
            raise ReducerError(f"{flag}: the model has no {what} '{pattern}'; it has {listed(names) or 'none'}")
        found += matched
    if not found:
        raise ReducerError(f"{flag} names no {what}; the model has {listed(names) or 'none'}")
    return list(dict.fromkeys(found))


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, list(names)[:_MOST_LISTED])) + more
