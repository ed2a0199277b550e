"""The layout of `workaround.json`. Seconds are the best of several runs, without building."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypedDict

from reducer.oracle.evidence import Blocker

if TYPE_CHECKING:
    from reducer.graph.scopes import Place

MODEL, PARTIAL_MODEL = "workaround.onnx", "workaround.partial.onnx"


class Step(TypedDict):
    change: str
    nodes: list[str]  # Empty for a change of the model's declarations.


class _Steps(TypedDict, total=False):
    steps: list[Step]  # In order. `change` and `nodes` sum them up.


class ModelChange(_Steps):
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


class Together(TypedDict):
    model: ModelChange
    setting: SettingChange


class Partial(TypedDict):
    steps: list[Step]
    failure: str  # How it still fails.


class _Otherwise(TypedDict, total=False):
    together: Together  # Neither is enough alone.
    partial: Partial  # Nothing works, but this model is nearer.
    blockers: list[Blocker]  # The refused nodes that were not rewritten.


class WorkaroundReport(_Otherwise):
    model: ModelChange | None
    setting: SettingChange | None
    tried: list[Attempt]
    compared: bool  # A reference checked the outputs.
    original_seconds: float | None


def works(report: WorkaroundReport) -> bool:
    return bool(report["model"] or report["setting"] or report.get("together"))


def node_names(where: Iterable[Place]) -> list[str]:
    return [f"{place.node.op_type} {place.node.name or place.site[-1]}" for place in where]
