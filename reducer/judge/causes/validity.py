"""`invalid-model`: the model breaks the standard or its own declarations, and that is shown to matter."""

from __future__ import annotations

from dataclasses import replace

from onnx import ValueInfoProto

from reducer.base.failure import Stage, StepName, Wrong
from reducer.graph.case import Case
from reducer.graph.types import dims_of, element_type, value_info
from reducer.judge.causes.diagnosis import Diagnosis, rejection
from reducer.judge.evidence import Answer, EndsWithRepair, Evidence, Producer, Reason, Repair, Says
from reducer.judge.vote import standard_functions
from reducer.sandbox.executor import Executor
from reducer.tracing import tools


def objection(executor: Executor, case: Case) -> str:
    """One of onnx's own, or else a value_info that is false for the inputs' sizes."""
    if found := tools.objection(executor, case):
        return found
    if not (case.annotations and case.dynamic):
        return ""
    named = {dim for name in case.tensor_feeds for dim in dims_of(case.inputs[name].type) or () if isinstance(dim, str)}
    if named != case.symbols.keys():
        return ""  # The inputs break the model's declarations first.
    sized = _with_sizes(case)
    found = tools.objection(executor, sized)
    by_annotations = found and not tools.objection(executor, sized.replace(annotations={}))
    return f"with the sizes of these inputs, {found}" if by_annotations else ""


def repaired(executor: Executor, case: Case, false_outputs: bool = False) -> tuple[Repair, Case] | None:
    """The least change that leaves no objection. No node and no weight changes.

    `false_outputs` is for outputs whose true shapes are not the declared ones, whatever onnx infers.
    """
    repair = case.replace(nodes=tuple(case.index.order))
    if false_outputs:
        ranks = {name: len(dims) for name, value in case.outputs.items() if (dims := dims_of(value.type))}
        free = {name: value_info(name, element_type(case.outputs[name].type), [None] * n) for name, n in ranks.items()}
        if not objection(executor, freed := repair.replace(outputs={**case.outputs, **free}, annotations={})):
            return Repair.FREE_OUTPUTS, freed
    if not objection(executor, repair):
        return Repair.SORT, repair
    if not objection(executor, repair := repair.replace(annotations={})):
        return Repair.DROP_ANNOTATIONS, repair
    types = tools.infer_types(executor, repair.replace(outputs={}))
    inferred = {name: ValueInfoProto(name=name, type=types[name]) for name in case.outputs if name in types}
    if not objection(executor, repair := repair.replace(outputs={**case.outputs, **inferred})):
        return Repair.RETYPE_OUTPUTS, repair
    return None


def invalid_model(d: Diagnosis, found: str) -> Answer | None:
    """onnx's checks are stricter than any runtime, so an objection alone proves nothing."""
    if d.failure.code == Wrong.DECLARATION:
        return None  # The comparison knows who wrote it.
    if found and (repair := repaired(d.runner.executor, d.case)) and _is_gone(d, repair[1]):
        return invalid(d, Reason.BREAKS_STANDARD, Says("onnx", found), EndsWithRepair(repair[0]))
    if not d.failure.stops_the_run:
        return None
    if found and (run := d.rejected_at(Stage.PARSE, Stage.BUILD)):
        return invalid(d, Reason.BREAKS_STANDARD, Says("onnx", found), rejection(run))
    if (found := found or _objection_to_definitions(d)) and (run := d.rejected_at(Stage.RUN)):
        return invalid(d, Reason.BREAKS_STANDARD, Says("onnx", found), rejection(run))
    return None


def invalid(d: Diagnosis, reason: Reason, *evidence: Evidence | None) -> Answer:
    shell = d.case.shell
    producer = Producer(f"{shell.producer_name} {shell.producer_version}".strip()) if shell.producer_name else None
    return d.answer(reason, *evidence, producer, step=StepName.MODEL)


def _objection_to_definitions(d: Diagnosis) -> str:
    """onnx checks few of an operator's rules, and more once the standard's own definition stands in its place."""
    executor, defined = d.runner.executor, standard_functions(d.case)
    inlined = tools.inline_functions(executor, d.case, defined) if defined else None
    found = tools.objection(executor, inlined) if inlined else ""
    return found if "InferenceError" in found else ""


def _is_gone(d: Diagnosis, case: Case) -> bool:
    failure = d.failure
    seen = d.judge.observe(case, replace(d.options, until=failure.stage, compare=failure.in_outputs))
    return not seen.obstacle and all(
        (other.kind, other.stage) != (failure.kind, failure.stage) for other in seen.failures
    )


def _with_sizes(case: Case) -> Case:
    feeds, sizes = case.tensor_feeds, case.symbols
    return case.replace(
        inputs={**case.inputs, **{name: value_info(name, feed.dtype, feed.shape) for name, feed in feeds.items()}},
        outputs={},
        annotations={
            name: value_info(name, dtype, [sizes.get(dim) if isinstance(dim, str) else dim for dim in dims])
            for name, value in case.annotations.items()
            if (dtype := element_type(value.type)) and (dims := dims_of(value.type)) is not None
        },
    )
