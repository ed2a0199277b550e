"""A campaign's memory: `index.json`, from which it resumes, and `index.md`, for people."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from reducer.base.errors import ReducerError
from reducer.base.files import write_text
from reducer.bundle import wording
from reducer.bundle.report import (
    Report,
)
from reducer.bundle.templating import markdown_table
from reducer.graph.case import Case
from reducer.graph.scopes import all_nodes

FORMAT = 1


class Finding(TypedDict):
    folder: str
    title: str
    nodes: int
    optimisers: list[list[str]]


@dataclass
class CampaignIndex:
    campaign: dict[str, Any]  # What decides the models. A run with other values cannot resume this one.
    format: int = FORMAT
    models: int = 0
    seconds: float = 0.0
    outcomes: dict[str, int] = field(default_factory=dict)
    unsupported: list[Any] | None = None
    weights: dict[str, float] = field(default_factory=dict)
    operators: list[str] = field(default_factory=list)
    pairs: list[str] = field(default_factory=list)  # Each is a producer and its reader.
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def open(cls, folder: Path, campaign: dict[str, Any]) -> CampaignIndex:
        path = folder / "index.json"
        if not path.exists():
            if foreign := [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")]:
                raise ReducerError(
                    f"the output folder {folder} holds other files ({foreign[0]}); choose an empty or new one with -o"
                )
            return cls(campaign)
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise ReducerError(f"{path} was written by a newer onnx-reducer; upgrade to resume")
            index = cls(**stored)
        except (ValueError, LookupError, TypeError):
            raise ReducerError(f"{path} is not the index of a campaign; choose another folder with -o") from None
        if changed := [key for key in campaign if index.campaign.get(key) != campaign[key]]:
            raise ReducerError(
                f"{folder} holds a campaign with another {changed[0]}; "
                f"choose another -o, and add --known {folder} to skip its findings"
            )
        return index

    def count(self, outcome: object) -> None:
        self.outcomes = dict(Counter(self.outcomes) + Counter([str(outcome)]))

    def cover(self, case: Case) -> None:
        nodes = all_nodes(case.model())
        producer = {name: node.op_type for node in nodes for name in node.output if name}
        self.operators = sorted({*self.operators, *producer.values()})
        pairs = {f"{producer[name]} {node.op_type}" for node in nodes for name in node.input if name in producer}
        self.pairs += sorted(pairs.difference(self.pairs))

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
        write_text(folder / "index.json", json.dumps(asdict(self)) + "\n")
        rows = [
            [f["folder"], str(f["nodes"]), f["title"], " or ".join("+".join(n) for n in f["optimisers"])]
            for f in self.findings
        ]
        table = markdown_table(rows, ["Folder", "Nodes", "Failure", "Optimiser"])
        write_text(folder / "index.md", f"# Findings on {self.campaign['runtime']}\n\n{self.summary}\n\n{table}\n")

    @property
    def summary(self) -> str:
        outcomes = ", ".join(f"{count:,} {name}" for name, count in Counter(self.outcomes).most_common())
        coverage = f"{len(self.operators)} operators and {len(self.pairs):,} pairs of them"
        return f"{self.models:,} models in {self.seconds:.0f} s covered {coverage}: {outcomes or 'none ran'}."
