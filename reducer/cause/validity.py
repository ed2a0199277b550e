"""`invalid-model`: onnx objects to the model, and that is shown to matter."""

from __future__ import annotations

from dataclasses import replace

from onnx import ValueInfoProto

from reducer.base.failure import Stage
from reducer.cause.inquiry import Answer, Inquiry
from reducer.graph.case import Case
from reducer.graph.types import dims_of, element_type, value_info
from reducer.oracle.evidence import CauseKind
from reducer.sandbox.executor import Executor
from reducer.tracing import tools

SORT = "sort the nodes"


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


def repaired(executor: Executor, case: Case) -> tuple[str, Case] | None:
    """The least change that leaves no objection, and what it is. No node and no weight changes."""
    repair = case.replace(nodes=tuple(case.index.order))
    if not objection(executor, repair):
        return SORT, repair
    if not objection(executor, repair := repair.replace(annotations={})):
        return "drop the value_info", repair
    types = tools.infer_types(executor, repair.replace(outputs={}))
    inferred = {name: ValueInfoProto(name=name, type=types[name]) for name in case.outputs if name in types}
    if not objection(executor, repair := repair.replace(outputs={**case.outputs, **inferred})):
        return "drop the value_info, and declare the outputs as what they are", repair
    return None


def invalid_model(inquiry: Inquiry, found: str) -> Answer | None:
    """onnx's checks are stricter than any runtime, so an objection alone proves nothing."""
    if not found:
        return None
    case, executor = inquiry.case, inquiry.runner.executor
    evidence = [f"onnx says: {found}"]
    if (repair := repaired(executor, case)) and _is_gone(inquiry, repair[1]):
        evidence.append(f"This failure ends once you {repair[0]}.")
    elif inquiry.failure.stops_the_run and (run := inquiry.rejected_at(Stage.PARSE, Stage.BUILD)):
        evidence.append(f"{run.runtime.portable} cannot load it either: {run.problem}")
    else:
        return None
    shell, private = inquiry.original.shell, []
    if inquiry.original is not case:
        if not (there := objection(executor, inquiry.original)):
            return Answer(
                CauseKind.UNKNOWN, "The repro is invalid, though onnx does not object to your model.", evidence
            )
        private.append(f"onnx says: {there}")
    if shell.producer_name:
        private.append(f"Its producer is {shell.producer_name} {shell.producer_version}".rstrip() + ".")
    return Answer(CauseKind.INVALID_MODEL, "The model breaks the ONNX standard.", evidence, private)


def doubted(answer: Answer, found: str) -> Answer:
    """Nobody is blamed for a model that onnx objects to."""
    if answer.kind is not CauseKind.BUG or not found:
        return answer
    summary = "It looks like a bug, but onnx objects to the model. Mend that, and run this again."
    return Answer(CauseKind.UNKNOWN, summary, [f"onnx says: {found}", *answer.evidence])


def ends_with_repair(inquiry: Inquiry, case: Case) -> bool:
    """Whether the case fails because it is invalid. A search that starts from such a one accepts no other."""
    executor = inquiry.runner.executor
    repair = objection(executor, case) and repaired(executor, case)
    return bool(repair and _is_gone(inquiry, repair[1]))


def _is_gone(inquiry: Inquiry, case: Case) -> bool:
    failure = inquiry.failure
    options = replace(inquiry.options, until=failure.stage, compare=failure.in_outputs)
    seen = inquiry.subject.observe(case, options)
    gone = all((other.kind, other.stage) != (failure.kind, failure.stage) for other in seen.failures)
    return gone and (seen.built_only or not seen.obstacle)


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
