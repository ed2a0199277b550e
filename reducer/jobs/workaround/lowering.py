"""Declare a model as older, for a runtime that refuses it as too new."""

from __future__ import annotations

from collections.abc import Iterator

import onnx.defs
from onnx import ModelProto, helper

from reducer.graph.case import STANDARD, Case
from reducer.graph.scopes import all_nodes, keep_only

_OLDEST_OPSET = 13  # Operators such as Softmax meant something else before it.
_LEAST_IR = 4  # Before it, every weight is an input.
_LEAST_IR_WITH_FUNCTIONS = 8


def lowered(case: Case, only_unchanged: bool) -> Iterator[tuple[str, Case]]:
    """Ever older declarations of the same nodes, which may be invalid.

    With `only_unchanged` it stops before an opset in which one of the model's operators has another version.
    """
    nodes, newest = all_nodes(case.model()), onnx.defs.onnx_opset_version()
    domains = {*STANDARD, *(node.domain for node in nodes)}
    ops = {node.op_type for node in nodes if node.domain in STANDARD and onnx.defs.has(node.op_type, case.opset)}
    floor = max((onnx.defs.get_schema(op, case.opset).since_version for op in ops if only_unchanged), default=0)
    start = min(case.opset, newest)
    for opset in range(start, min(start, max(floor, _OLDEST_OPSET)) - 1, -1):
        shell = ModelProto.FromString(case.shell.SerializeToString())
        for imports in (shell.opset_import, *(function.opset_import for function in shell.functions)):
            keep_only(imports, lambda entry: entry.domain in domains)
            for entry in imports:
                entry.version = min(entry.version, opset) if entry.domain in STANDARD else entry.version
        needed = helper.find_min_ir_version_for(list(shell.opset_import), ignore_unknown=True)
        shell.ir_version = min(
            shell.ir_version, max(needed, _LEAST_IR_WITH_FUNCTIONS if shell.functions else _LEAST_IR)
        )
        if shell != case.shell:
            yield f"declare IR version {shell.ir_version} and opset {opset}", case.replace(shell=shell)
