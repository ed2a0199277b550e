"""What is for the user alone and stays out of the zip: original names, the check, and side findings."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from reducer.base.failure import Kind
from reducer.bundle.report import OriginalNode, SideCommand
from reducer.graph.case import Case
from reducer.graph.profile import shape_flags
from reducer.graph.save import WeightsFile, write_arrays, write_model
from reducer.graph.scopes import all_nodes
from reducer.oracle.oracle import SideFinding
from reducer.subjects.runtime import Runtime

_INLINE_BYTES = 16 << 20


def original_nodes(case: Case) -> list[OriginalNode]:
    """For each node of the result, what it and its outputs were called."""
    return [
        {
            "op": node.op_type,
            "outputs": list(node.output),
            "original_name": case.aliases.get(node.name, node.name),
            "original_outputs": [case.aliases.get(name, name) for name in node.output],
        }
        for node in all_nodes(case.model())
    ]


def write_side_findings(
    folder: Path, findings: Sequence[SideFinding], runtime: Runtime | None, flags: Sequence[str]
) -> list[SideCommand]:
    """Save the smallest model that showed each, and return the commands that reduce them. `flags` end each."""
    home, written = folder / "side-findings", list[SideCommand]()
    weights = WeightsFile(home / "weights")
    for number, finding in enumerate(findings, 1):
        home.mkdir(exist_ok=True)
        case, failure = finding.case, finding.signature.failure
        model, inputs = home / f"{number}.onnx", home / f"{number}.npz"
        write_model(case, model, weights, _INLINE_BYTES)
        write_arrays(case.feeds, inputs)
        words = ["onnx-reduce", str(model), "--inputs", str(inputs), "-o", f"{folder.absolute()}-side-{number}"]
        words += ["--runtime", str(runtime.for_case(case))] if runtime else []
        words += [] if failure.kind is Kind.CHECK else ["--fail", failure.kind]
        words += shape_flags(case) if case.profiles else []
        written.append({"signature": str(finding.signature), "command": shlex.join([*words, *flags])})
    return written
