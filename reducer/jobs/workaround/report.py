"""The layout of `workaround.json`. Seconds are the best of several runs, without building."""

from __future__ import annotations

from typing import TypedDict


class ModelChange(TypedDict):
    change: str
    nodes: list[str]
    extra_outputs: list[str]
    seconds: float | None


class SettingChange(TypedDict):
    runtime: str
    options: dict[str, str]
    code: list[str]
    seconds: float | None


class Attempt(TypedDict):
    change: str
    outcome: str


class WorkaroundReport(TypedDict):
    model: ModelChange | None
    setting: SettingChange | None
    tried: list[Attempt]
    compared: bool  # A reference checked the outputs.
    original_seconds: float | None
