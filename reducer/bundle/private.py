"""What is for the user alone and stays out of the zip: original names, the check, side findings and marks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind
from reducer.base.files import replacing
from reducer.bundle.privacy.marks import Marks
from reducer.bundle.report import OriginalNode, SideCommand
from reducer.bundle.workspace import Workspace
from reducer.edits.pair.sides import original_as_written
from reducer.graph.case import Case
from reducer.graph.lookalikes import originals
from reducer.graph.profile import shape_flags
from reducer.graph.save import WeightsFile, write_arrays, write_model
from reducer.graph.scopes import all_nodes
from reducer.graph.source import source_of
from reducer.oracle.oracle import SideFinding
from reducer.sandbox.system import command_text
from reducer.subjects.runtime import Runtime

SIDE_FINDINGS = "side-findings"
_INLINE_BYTES = 16 << 20


def write_marks(folder: Path, marks: Marks) -> None:
    """They stay with the result, for the commands that write its zip again without seeing the original."""
    with replacing(Workspace(folder).marks) as partial:
        partial.write_bytes(msgspec.json.encode(marks))


def read_marks(folder: Path) -> Marks | None:
    path = Workspace(folder).marks
    try:
        return msgspec.json.decode(path.read_bytes(), type=Marks) if path.exists() else None
    except msgspec.DecodeError as error:
        raise ReducerError(f"{path} is damaged ({error}); run the reduction again") from None


def original_nodes(case: Case, original: Case) -> list[OriginalNode]:
    """For each node of the result, what it and its outputs were called, and the code that it came from."""
    nodes: list[OriginalNode] = [
        {
            "op": node.op_type,
            "outputs": list(node.output),
            "original_name": case.aliases.get(node.name, node.name),
            "original_outputs": [case.aliases.get(name, name) for name in node.output],
        }
        for node in all_nodes(case.model())
    ]
    for node, was in zip(nodes, originals(original, case), strict=True):
        if was is not None and (source := source_of(was)):
            node["source"] = source
    return nodes


def write_side_findings(
    folder: Path, findings: Mapping[str, SideFinding], runtime: Runtime | None, flags: Sequence[str]
) -> list[SideCommand]:
    """Save the model that showed each under its key, and return the commands that reduce them. `flags` end each."""
    home, written = folder / SIDE_FINDINGS, list[SideCommand]()
    weights = WeightsFile(home / "weights")
    for key, finding in findings.items():
        home.mkdir(exist_ok=True)
        case, failure = finding.case, finding.signature.failure
        model, inputs = home / f"{key}.onnx", home / f"{key}.npz"
        write_model(case, model, weights, _INLINE_BYTES)
        words = ["onnx-reduce", str(model)]
        for at, run in enumerate(case.runs):
            path = home / f"{key}-earlier-{at}.npz" if at < len(case.earlier) else inputs
            write_arrays(run.feeds, path)
            words += ["--inputs", str(path)]
        if case.original:
            write_model(original_as_written(case), original := home / f"{key}-original.onnx", weights, _INLINE_BYTES)
            words += ["--against", str(original)]
        words += ["-o", f"{folder.absolute()}-side-{key}"]
        words += [runtime.flag, str(runtime.for_case(case))] if runtime else []
        words += [] if failure.kind is Kind.CHECK else ["--fail", failure.kind]
        words += shape_flags(case) if case.profiles else []
        written.append({"signature": str(finding.signature), "command": command_text([*words, *flags])})
    return written
