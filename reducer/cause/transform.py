"""Why a tool that rewrites models fails: its own fault, its input's, a limit, or the precision that it takes away."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.failure import Kind, Stage
from reducer.cause import limits, validity
from reducer.cause.conversion import Mistake, decide_pair
from reducer.cause.decide import measured
from reducer.cause.inquiry import Answer, Inquiry
from reducer.compare import outputs as compare
from reducer.compare.tolerance import default_metric
from reducer.graph.case import Case
from reducer.oracle.evidence import CauseKind
from reducer.subjects import references
from reducer.subjects.transform import TransformSubject


def decide_transform(inquiry: Inquiry) -> Answer:
    return measured(_decide, inquiry)


def _decide(inquiry: Inquiry) -> Answer:
    objection = validity.objection(inquiry.runner.executor, inquiry.case)
    answer = validity.invalid_model(inquiry, objection) or limits.resources(inquiry) or _of_valid_input(inquiry)
    return validity.doubted(answer, objection)


def _of_valid_input(inquiry: Inquiry) -> Answer:
    failure, product = inquiry.failure, inquiry.runtime.backend.product
    if failure.stage is Stage.TRANSFORM and (refusal := limits.unsupported(inquiry)):
        return refusal
    if not (run := inquiry.runs_elsewhere):
        summary = "No reference runs the model even before the tool. Name one that does with --against."
        return Answer(CauseKind.UNKNOWN, summary, [f"On {r.runtime.portable}: {r.problem}" for r in inquiry.elsewhere])
    evidence = [f"{run.runtime.portable} runs it as it is."]
    if failure.stage is Stage.TRANSFORM:
        verb = "crashes" if failure.kind is Kind.CRASH else "raises"
        return Answer(CauseKind.BUG, f"{product} {verb} on a valid model.", evidence)
    subject = inquiry.subject
    assert isinstance(subject, TransformSubject)
    rewritten = subject.rewritten(inquiry.case)
    if rewritten.objection or failure.stage is Stage.VALIDATE:
        said = " ".join((rewritten.objection or failure.message or failure.code).split())[:400]
        evidence.append(f"Of the output, onnx says: {said}")
        return Answer(CauseKind.BUG, f"{product} turns a valid model into an invalid one.", evidence)
    if not rewritten.case:
        return Answer(CauseKind.UNKNOWN, "The tool does not give the same result every time.", evidence)
    if failure.in_outputs:
        return _of_outputs(inquiry, subject, rewritten.case)
    return _of_stop(inquiry, rewritten.case, evidence)


def _of_stop(inquiry: Inquiry, output: Case, evidence: list[str]) -> Answer:
    """onnx has nothing against the output, and yet it does not run."""
    product, executing = inquiry.runtime.backend.product, inquiry.subject.reference
    assert executing
    if executing.backend.messages.refuses_in_words(inquiry.failure):
        summary = f"{product} writes a valid model, but one that {executing.backend.product} refuses on purpose."
        said = f"{executing.name} says: {executing.backend.messages.cause(inquiry.failure.message)}"
        return Answer(CauseKind.UNSUPPORTED, summary, [*evidence, said])
    if doubt := _doubt(inquiry, output):
        return _runner_may_be_wrong(inquiry, doubt)
    return Answer(CauseKind.BUG, f"{product} turns a model that runs into one that does not.", evidence)


def _of_outputs(inquiry: Inquiry, subject: TransformSubject, output: Case) -> Answer:
    paired, pair = subject.as_pair(inquiry.case, output)
    if not output.nodes or inquiry.case.outputs.keys() - output.outputs.keys():  # There is nothing to align.
        answer: Answer = Mistake(CauseKind.BUG, "", [f"With both on the reference, {inquiry.failure.message}."])
    else:
        as_pair = replace(inquiry, subject=paired, runtime=paired.runtime, original=pair, case=pair, whole=None)
        answer = decide_pair(replace(as_pair, weighed=None))
    if answer.kind is not CauseKind.BUG:
        return answer
    if not isinstance(answer, Mistake):
        return _runner_may_be_wrong(inquiry, answer.evidence[-1])
    if not default_metric(output, inquiry.case) and (doubt := _doubt(inquiry, output)):
        return _runner_may_be_wrong(inquiry, doubt)
    summary = f"{inquiry.runtime.backend.product} changes what a valid model computes."
    return Answer(CauseKind.BUG, summary, answer.evidence)


def _doubt(inquiry: Inquiry, output: Case) -> str:
    """A reason to think that the output computes what the input does, whatever the runtime that ran them says."""
    case, executor, subject = inquiry.case, inquiry.runner.executor, inquiry.subject
    others = [each for each in inquiry.runner.references if each != subject.reference]
    # One that does not mind what stopped a runtime with the same standing may only be lax.
    others = [each for each in others if inquiry.failure.in_outputs or not each.backend.is_evaluator]
    after = references.first_outputs(executor, others, output, inquiry.brief)
    before = after and references.first_outputs(executor, [after.runtime], case, inquiry.brief)
    if not (after and before):
        # The evaluator is lax and often wrong, so its word alone convicts no tool.
        on_evaluator = subject.reference and subject.reference.backend.is_evaluator
        alone = on_evaluator and not references.first_outputs(executor, others, case, inquiry.brief)
        return "No other runtime runs the model, so nothing confirms this." if alone else ""
    actual = compare.in_types_of(after.outputs, before.outputs, inquiry.runner.store)
    tolerance = replace(subject.tolerance, metric=subject.tolerance.metric or default_metric(output, case))
    differs = compare.differences(case, actual, before.outputs, tolerance)
    return "" if differs else f"On {after.runtime.portable}, the two models agree."


def _runner_may_be_wrong(inquiry: Inquiry, evidence: str) -> Answer:
    executing = inquiry.subject.reference
    assert executing
    summary = (
        f"{executing.backend.product} may be at fault, and not the tool. "
        f"Reducing the tool's output with --runtime {executing.portable} would tell."
    )
    return Answer(CauseKind.UNKNOWN, summary, [evidence])
