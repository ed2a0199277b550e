"""What was measured on a result, as the report stores it."""

from __future__ import annotations

from typing import TypedDict

FAILS_TOO = "fails too"  # How an outcome in `elsewhere` begins if that runtime stops as well. Stored reports hold it.


class WrongElement(TypedDict):
    index: list[int]
    actual: str
    expected: str


class Differences(TypedDict):
    strip: list[float]  # The share of wrong elements in each stretch of the output.
    worst: list[WrongElement]


class Findings(TypedDict, total=False):
    elsewhere: dict[str, str]
    on_cpu: list[str]
    differences: Differences | None
