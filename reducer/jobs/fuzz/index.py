"""A campaign's memory: `index.json`, from which it resumes."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec

import strategies
from reducer.base.errors import ReducerError
from reducer.base.files import write_text
from reducer.base.units import plural
from reducer.bundle import wording
from reducer.bundle.report import Report
from reducer.graph.case import Case
from reducer.graph.scopes import all_nodes
from reducer.jobs.fuzz.identity import Bug
from reducer.jobs.fuzz.trial import Tally

FORMAT = 2
INDEX = "index.json"
_MOST_MOMENTS = 600


class Finding(TypedDict):
    folder: str
    title: str
    nodes: int
    optimisers: list[list[str]]


class Note(TypedDict):
    """A failure that has no bundle. The graph is the smallest that showed it."""

    key: str
    outcome: Tally
    operators: list[str]  # Those that showed it alone.
    message: str
    remark: str
    graph: str
    nodes: int
    count: int


class Moment(NamedTuple):
    seconds: float
    models: int
    findings: int
    features: int
    pairs: int


@dataclass(frozen=True)
class Repeat:
    """A failure that was reduced in vain. Its like is not reduced again."""

    bug: Bug
    outcome: Tally


@dataclass
class CampaignIndex:
    campaign: dict[str, Any]  # What decides the models. A run with other values cannot resume this one.
    format: int = FORMAT
    models: int = 0
    drawn: int = 0  # The next model's number.
    seconds: float = 0.0
    outcomes: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    limits: list[Note] = field(default_factory=list)
    disputed: list[Note] = field(default_factory=list)
    unreduced: list[Note] = field(default_factory=list)  # They look like new bugs, but time ran out.
    timeline: list[Moment] = field(default_factory=list)
    spent: dict[str, float] = field(default_factory=dict)  # Seconds, by kind of work.
    # What the target takes.
    opsets: list[int] | None = None
    types: list[int] | None = None
    unsupported: set[tuple[str, int]] | None = None  # Operators, with the type of their first input.
    refusals: dict[str, int] = field(default_factory=dict)  # Of such a pair so far, or -1 once it was taken.
    # For steering.
    weights: dict[str, float] = field(default_factory=dict)
    repeats: list[Repeat] = field(default_factory=list)
    # What the models that were not refused have covered.
    operators: set[str] = field(default_factory=set)
    pairs: set[str] = field(default_factory=set)  # Each is a producer and its reader.
    features: set[str] = field(default_factory=set)  # Each is an operator's version, type, attribute or optional part.

    @classmethod
    def read(cls, path: Path) -> CampaignIndex:
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise ReducerError(f"{path} was written by a newer onnx-reducer; upgrade to resume")
            return msgspec.convert({**stored, "format": FORMAT}, cls)
        except (ValueError, LookupError, TypeError, msgspec.ValidationError):
            raise ReducerError(f"{path} is not the index of a campaign; choose another folder") from None

    @classmethod
    def open(cls, folder: Path, given: dict[str, Any], campaign: dict[str, Any]) -> CampaignIndex:
        """`campaign` is what is stored of the `given` values. An index of format 1 or 2 may hold those themselves."""
        if not (folder / INDEX).exists():
            if foreign := [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")]:
                raise ReducerError(
                    f"the output folder {folder} holds other files ({foreign[0]}); choose an empty or new one with -o"
                )
            return cls(campaign)
        index = cls.read(folder / INDEX)
        if changed := [key for key in campaign if index.campaign.get(key) not in (campaign[key], given[key])]:
            raise ReducerError(
                f"{folder} holds a campaign with another {changed[0]}; "
                f"choose another -o, and add --known {folder} to skip its findings"
            )
        index.campaign = campaign
        return index

    def count(self, outcome: Tally) -> None:
        self.outcomes[outcome.value] = self.outcomes.get(outcome.value, 0) + 1

    def cover(self, case: Case) -> None:
        model = case.model()
        nodes = all_nodes(model)
        producer = {name: node.op_type for node in nodes for name in node.output if name}
        self.operators.update(producer.values())
        self.pairs.update(f"{producer[name]} {n.op_type}" for n in nodes for name in n.input if name in producer)
        self.features.update(map(" ".join, strategies.coverage(model)))

    def save(self, folder: Path, reports: dict[Path, Report]) -> None:
        """The folders are the record of the findings, so the index can never lose one."""
        self.findings = [
            {
                "folder": path.name,
                "title": wording.title(report),
                "nodes": report["reduced"]["nodes"],
                "optimisers": report.get("optimisers", []),
            }
            for path, report in reports.items()
        ]
        if len(self.timeline) > _MOST_MOMENTS:
            del self.timeline[1::2]
        counts = self.models, len(self.findings), len(self.features), len(self.pairs)
        self.timeline.append(Moment(round(self.seconds, 1), *counts))
        write_text(folder / INDEX, json.dumps(self.to_json()) + "\n")

    def to_json(self) -> Any:
        return msgspec.to_builtins(self, order="deterministic")

    @property
    def summary(self) -> str:
        outcomes = ", ".join(f"{count:,} {name}" for name, count in Counter(self.outcomes).most_common())
        coverage = f"{plural(len(self.operators), 'operator')} and {plural(len(self.pairs), 'pair')} of them"
        return f"{plural(self.models, 'model')} in {self.seconds:.0f} s covered {coverage}: {outcomes or 'none ran'}."
