"""The base of our enums."""

from __future__ import annotations

import enum


class StrEnum(str, enum.Enum):
    """Prints and serialises as its value, like Python 3.11's class of this name."""

    def __str__(self) -> str:
        return str(self.value)
