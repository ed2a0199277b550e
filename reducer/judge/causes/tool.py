"""Why a tool that rewrites models gives no outputs: it stops, or what it writes does."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.failure import Kind, Stage, StepName
from reducer.base.units import shortened
from reducer.judge.causes import limits
from reducer.judge.causes.diagnosis import Diagnosis, rejection
from reducer.judge.evidence import AgreesWithSource, Answer, Reason, Runs, Says
from reducer.judge.vote import agrees_elsewhere
from reducer.tracing import tools


def stopped(d: Diagnosis) -> Answer | None:
    subject, failure = d.judge.subject, d.failure
    if subject.stopping_step() is not StepName.CONVERT:
        return None
    if failure.stage is Stage.TRANSFORM and (refusal := limits.unsupported(d)):
        return refusal
    if not (run := d.runs_elsewhere):
        return d.answer(Reason.NOTHING_RUNS_IT, *map(rejection, d.elsewhere))
    runs = Runs(str(run.runtime.portable))
    if failure.stage is Stage.TRANSFORM:
        return d.answer(Reason.CRASHES if failure.kind is Kind.CRASH else Reason.FAILS, runs)
    output, runtime = subject.output_of(d.case), subject.executes_on
    objection = failure.message or failure.code if failure.stage is Stage.VALIDATE else ""
    if objection := objection or (tools.objection(d.runner.executor, output) if output else ""):
        return d.answer(Reason.TOOL_WRITES_INVALID, runs, Says("onnx", shortened(" ".join(objection.split()), 400)))
    if not (output and runtime):
        return d.answer(Reason.NOT_REPEATABLE, runs)
    if runtime.backend.messages.refuses_in_words(failure):
        said = Says(runtime.name, runtime.backend.messages.cause(failure.message))
        return d.answer(Reason.REFUSES_TOOLS_OUTPUT, runs, said, what=runtime.backend.product)
    # Plain Python is lax, so it may run what a runtime rightly rejects.
    other = agrees_elsewhere(d.judge, d.case, output, runtime, d.brief.timeout)
    if other and not other.backend.is_evaluator:
        answer = d.answer(Reason.RUNNER_MAY_BE_WRONG, AgreesWithSource(str(other.portable)), what=str(runtime.portable))
        return replace(answer, who=runtime.backend.product)
    return d.answer(Reason.TOOL_BREAKS_MODEL, runs)
