"""onnx's checker and shape inference, and graphsurgeon's folding, by way of the sandbox."""

from __future__ import annotations

import threading
from collections.abc import Iterator

import onnx.defs
from onnx import GraphProto, ModelProto, TypeProto, helper

from reducer.graph.case import STANDARD, Case
from reducer.graph.scopes import all_nodes
from reducer.graph.store import Store
from reducer.graph.types import dims_of
from reducer.graph.weights import subgraphs
from reducer.sandbox.executor import Executor, Job
from reducer.sandbox.reply import Status
from reducer.sandbox.worker.protocol import Request
from reducer.tracing.tools_launch import tools_launch

_SECONDS = 300.0
_turn = threading.Lock()  # Starting a second worker takes longer than hundreds of these jobs.


def checks_passed(executor: Executor, case: Case) -> int | None:
    """0 if the checker rejects the model, 1 if only strict shape inference does, 2 if neither does.

    None if they ran out of time or memory.
    """
    with _turn, executor.run(Job(tools_launch(), {"action": "validate"}, case.wire, timeout=_SECONDS)) as (reply, _):
        return (
            None if reply.status in (Status.TIMEOUT, Status.MEMORY, Status.CANCELLED) else reply.result.get("passed", 0)
        )


def objection(executor: Executor, case: Case) -> str:
    """What onnx's checks hold against the model, on one line. Unknown ranks, plugins and newness are no fault."""
    plugin = any(n.domain in STANDARD and not onnx.defs.has(n.op_type) for n in all_nodes(case.model()))
    unranked = {name for name, value in case.outputs.items() if dims_of(value.type) is None}
    case = case.replace(outputs={name: value for name, value in case.outputs.items() if name not in unranked})
    with _turn, executor.run(Job(tools_launch(), {"action": "validate"}, case.wire, timeout=_SECONDS)) as (_, file):
        text = " ".join(file.read_text(encoding="utf-8").split()) if file.exists() else ""
    beyond_onnx = (plugin and text.startswith("No Op registered")) or "is higher than the checker's" in text
    return "" if beyond_onnx else text[:400]


def infer_types(executor: Executor, case: Case) -> dict[str, TypeProto]:
    model = _transform(executor, {"action": "infer"}, case) or case.model()
    return dict(_types_in(model.graph))


def fold_constants(executor: Executor, case: Case, store: Store) -> Case | None:
    model = _transform(executor, {"action": "fold"}, case)
    if model is None:
        return None
    store.spill(model)
    folded = case.with_model(model)
    return folded.replace(
        outputs={name: case.outputs.get(name, value) for name, value in folded.outputs.items()},
        annotations={name: value for name, value in folded.annotations.items() if name in case.annotations},
    )


def inline_functions(executor: Executor, case: Case, functions: list[tuple[str, str]]) -> Case | None:
    model = _transform(executor, {"action": "inline", "functions": functions}, case)
    if model is None:
        return None
    inlined = case.with_model(model)
    return inlined.replace(annotations={k: v for k, v in inlined.annotations.items() if k in case.annotations})


def convert_opset(executor: Executor, case: Case, version: int) -> Case | None:
    model = _transform(executor, {"action": "convert", "opset": version}, case)
    if model is None:
        return None
    converted = case.with_model(model)
    return converted.replace(
        outputs=case.outputs, annotations={k: v for k, v in case.annotations.items() if k in converted.names}
    )


def _transform(executor: Executor, request: Request, case: Case) -> ModelProto | None:
    with _turn, executor.run(Job(tools_launch(), request, case.wire, timeout=_SECONDS)) as (reply, file):
        return ModelProto.FromString(file.read_bytes()) if reply.status is Status.OK else None


def _types_in(graph: GraphProto) -> Iterator[tuple[str, TypeProto]]:
    """Later entries are the better ones: outer scopes come last."""
    for node in graph.node:
        for body in subgraphs(node):
            yield from _types_in(body)
    for tensor in graph.initializer:
        yield tensor.name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    for value in (*graph.value_info, *graph.output, *graph.input):
        if value.type.WhichOneof("value"):
            yield value.name, value.type
