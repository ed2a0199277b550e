"""`invalid-model`: onnx objects to the model, and that is shown to matter."""

from __future__ import annotations

from onnx import ValueInfoProto

from reducer.base.failure import Stage
from reducer.cause.inquiry import Answer, Inquiry
from reducer.graph.case import Case
from reducer.oracle import tools
from reducer.oracle.evidence import CauseKind


def objection(inquiry: Inquiry) -> str:
    return tools.objection(inquiry.tracer.executor, inquiry.case)


def invalid_model(inquiry: Inquiry, found: str) -> Answer | None:
    """onnx's checks are stricter than any runtime, so an objection alone proves nothing."""
    if not found:
        return None
    case, executor = inquiry.case, inquiry.tracer.executor
    evidence = [f"onnx says: {found}"]
    if repair := _repair_that_cures(inquiry):
        evidence.append(f"With {repair}, this failure is gone.")
    elif inquiry.failure.stops_the_run and (run := inquiry.rejected_at(Stage.PARSE, Stage.BUILD)):
        evidence.append(f"{run.runtime.portable} cannot load it either: {run.problem}")
    else:
        return None
    shell, private = inquiry.original.shell, []
    if inquiry.original is not case and (there := tools.objection(executor, inquiry.original)):
        private.append(f"onnx says: {there}")
    if shell.producer_name:
        private.append(f"The model names {shell.producer_name} {shell.producer_version}".rstrip() + " as its producer.")
    return Answer(CauseKind.INVALID_MODEL, "The model breaks the ONNX standard.", evidence, private)


def _repair_that_cures(inquiry: Inquiry) -> str | None:
    case = inquiry.case
    in_order = case.replace(nodes=tuple(case.index.order))
    bare = in_order.replace(annotations={})
    repairs = {
        "its nodes sorted": in_order,
        "no value_info": bare,
        "no value_info, and its outputs' types inferred": _with_inferred_outputs(inquiry, bare),
    }
    for name, repaired in repairs.items():
        if not tools.objection(inquiry.tracer.executor, repaired):
            seen = inquiry.subject.observe(repaired, inquiry.options)
            gone = all((f.kind, f.stage) != (inquiry.failure.kind, inquiry.failure.stage) for f in seen.failures)
            return name if gone and (seen.built_only or not seen.obstacle) else None
    return None


def _with_inferred_outputs(inquiry: Inquiry, case: Case) -> Case:
    untyped = case.replace(outputs={})
    types = tools.infer_types(inquiry.tracer.executor, untyped)
    return case.replace(
        outputs={
            name: ValueInfoProto(name=name, type=types[name]) if name in types else value
            for name, value in case.outputs.items()
        }
    )
