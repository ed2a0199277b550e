"""`bug` and `rounding`: what is left once the model, its inputs and the runtime's limits are cleared."""

from __future__ import annotations

import math
from dataclasses import replace

from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.base.units import percent
from reducer.cause.inquiry import Answer, Inquiry
from reducer.compare import outputs as compare
from reducer.edits.draft import Draft
from reducer.edits.precision import ULP
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.scopes import all_nodes
from reducer.graph.types import element_type
from reducer.oracle.evidence import CauseKind, RoundingVerdict
from reducer.oracle.rounding import weigh
from reducer.subjects import references
from reducer.subjects.runs import Run
from reducer.tracing.trace import Trace

_SUMS = ("ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2", "GlobalAveragePool")
_MANY_TERMS = 1000
_MOST_DRIFT = 0.05
_MOST_NUDGED_BYTES = 64 << 20


def bug_or_rounding(inquiry: Inquiry) -> Answer:
    return _of_outputs(inquiry) if inquiry.failure.in_outputs else _of_stop(inquiry)


def _of_stop(inquiry: Inquiry) -> Answer:
    failure, backend = inquiry.failure, inquiry.runtime.backend
    if not (run := inquiry.runs_elsewhere):
        summary = "No reference runs this either, so the model may be at fault."
        said = [f"On {each.runtime.portable}: {each.problem}" for each in inquiry.elsewhere]
        return Answer(CauseKind.UNKNOWN, summary, said, ["If some runtime does run it, name that with --against."])
    evidence = [f"{run.runtime.portable} runs it."]
    if backend.messages.is_refusal(failure) and failure.stage is Stage.PARSE:
        return Answer(CauseKind.UNKNOWN, "The parser rejects a valid model, and does not say if by design.", evidence)
    if (
        failure.kind is Kind.ERROR
        and backend.messages.states_a_rule(failure)
        and run.runtime.name != inquiry.runtime.name
    ):
        return Answer(
            CauseKind.UNKNOWN, "The model is valid, but the error reads like a limit of the runtime.", evidence
        )
    stricter = inquiry.rejected_at(Stage.RUN)
    if stricter and _shares_kernels(inquiry, stricter) and (witness := _witness_for(inquiry, run)):
        evidence.append(f"So does {witness.runtime.portable}, with the same outputs.")
    elif stricter:
        evidence.append(f"{stricter.runtime.portable} rejects it too: {stricter.problem}")
        return Answer(CauseKind.UNKNOWN, "The references disagree on whether this can run.", evidence)
    verb = "crashes" if failure.kind is Kind.CRASH else "fails"
    return Answer(CauseKind.BUG, f"{backend.product} {verb} on a valid model.", evidence)


def _of_outputs(inquiry: Inquiry) -> Answer:
    case, failure = inquiry.case, inquiry.failure
    expected = inquiry.subject.expected(case, inquiry.options)
    if not (expected and expected.executed):
        return _without_reference(inquiry)
    if (doubt := _may_be_rounding(inquiry)) and doubt.kind is CauseKind.ROUNDING:
        return doubt
    evidence = [f"Against {expected.runtime.portable}: {failure.message}."]
    if failure.wrong_values and (share := inquiry.simulation.verdict.share) is not None:
        amount = percent(share) if share >= 0.001 else "less than 0.1%"
        evidence.append(f"Simulated rounding explains {amount} of the mismatch.")
    if second := _second_opinion(inquiry, expected):
        if found := compare.differences(case, second.outputs, expected.outputs, inquiry.subject.tolerance):
            evidence.append(f"On {second.runtime.portable} too: {found[0].message}.")
            summary = "The references disagree with each other. A third, named with --against, would settle it."
            return Answer(CauseKind.UNKNOWN, summary, evidence)
        evidence.append(
            f"{second.runtime.portable}, which shares no code with it, agrees with {expected.runtime.portable}."
        )
    elif expected.runtime.backend.is_evaluator or not inquiry.minimal:
        evidence.append("No second reference could run it in time.")
    return doubt or Answer(
        CauseKind.BUG, f"{inquiry.runtime.backend.product} computes a wrong result from a valid model.", evidence
    )


def _without_reference(inquiry: Inquiry) -> Answer:
    """For NaN, which then needs none to count as a failure."""
    run = inquiry.runs_elsewhere
    if run and run.finite:
        summary = f"{run.runtime.portable} is finite here. A run without `--against none` would tell more."
        return Answer(CauseKind.UNKNOWN, summary)
    if run:
        summary = f"{run.runtime.portable} gives NaN or Inf too, so look at the model and its inputs first."
        return Answer(CauseKind.UNKNOWN, summary)
    return Answer(CauseKind.UNKNOWN, "With no reference, the model's own NaN cannot be told from the runtime's.")


def _may_be_rounding(inquiry: Inquiry) -> Answer | None:
    """The ways of rounding that the simulation lacks. In a repro, all that could amplify it is needed, and so does."""
    case, failure, found = inquiry.case, inquiry.failure, inquiry.failure.difference
    unsure = "Rounding may explain it. A finished reduction would tell."
    if inquiry.minimal and within_one_step(case, failure):
        return Answer(CauseKind.ROUNDING, "The results are one step of quantisation apart, which kernels may be.")
    if not (failure.wrong_values and found):
        measured = inquiry.minimal or inquiry.simulation.verdict.clears
        return None if measured else Answer(CauseKind.UNKNOWN, unsure)
    weighed, evidence = inquiry.weighed, []
    if inquiry.minimal or case.size.bytes <= _MOST_NUDGED_BYTES:
        weighed = weighed or weigh(inquiry.subject, inquiry.runner, case, found, inquiry.options, inquiry.minimal)
        evidence.append(f"{str(weighed)[0].upper()}{str(weighed)[1:]}.")
        if replace(weighed, float64=None).verdict is RoundingVerdict.ROUNDING:
            amplifies = Answer(CauseKind.ROUNDING, "The model amplifies ordinary rounding.", evidence)
            return amplifies if inquiry.minimal else Answer(CauseKind.UNKNOWN, unsure, evidence)
    if terms := _long_sum(inquiry, found):
        drifts = f"A sum of {terms:,} terms may drift this far by rounding."
        sure = inquiry.minimal or not inquiry.simulation.runs.rounds  # In 16 bits, every normalisation may.
        return Answer(CauseKind.ROUNDING, drifts, evidence) if sure else Answer(CauseKind.UNKNOWN, unsure, [drifts])
    if weighed and weighed.verdict is not RoundingVerdict.WRONG:
        summary = "The reference itself may be imprecise or wrong here. Name another with --against."
        return Answer(CauseKind.UNKNOWN, summary, evidence)
    verdict = inquiry.simulation.verdict
    if verdict.clears or (inquiry.minimal and verdict.share is None):
        return None
    if verdict.share is not None:
        evidence = [f"Simulated rounding makes {percent(verdict.share)} of the mismatch."]
    if inquiry.minimal:
        unsure = "The mismatch is only a few times what rounding makes. The same model in a wider type would tell."
    return Answer(CauseKind.UNKNOWN, unsure, evidence)


def _long_sum(inquiry: Inquiry, found: Difference) -> int:
    """The terms of a sum that the repro could not do without, if a rounding for each would explain the error."""
    case = inquiry.case
    if found.severity * found.rtol > _MOST_DRIFT:
        return 0
    sums = [node for node in case.index.upstream([owner(found.output, case.outputs)]) if node.op in _SUMS]
    values = Trace(inquiry.runner, case).values(name for node in sums for name in (node.reads[0], node.outputs[0]))
    counts = {name: max(math.prod(value.shape), 1) for name, value in values.items()}
    terms = max((counts.get(node.reads[0], 1) // counts.get(node.outputs[0], 1) for node in sums), default=0)
    dtype = inquiry.subject.tolerance.precision(
        case, found.output, element_type(case.outputs[owner(found.output, case.outputs)].type)
    )
    relative = found.severity * found.rtol
    return terms if terms >= _MANY_TERMS and 0 < relative <= terms * ULP[dtype] / 2 else 0


def _second_opinion(inquiry: Inquiry, first: Run) -> Run | None:
    others = (each for each in inquiry.runner.references if not each.is_related(first.runtime))
    independent = [each for each in others if each != inquiry.runtime]
    run = references.first_outputs(inquiry.runner.executor, independent, inquiry.case, inquiry.brief)
    if run and not (_shares_kernels(inquiry, run) and _differ(inquiry, run, first)):
        return run
    return _witness_for(inquiry, first) or run


def _witness_for(inquiry: Inquiry, first: Run) -> Run | None:
    witnesses = references.witnesses(first.runtime, inquiry.runtime)
    run = references.first_outputs(inquiry.runner.executor, witnesses, inquiry.case, inquiry.brief)
    return run if run and not _differ(inquiry, run, first) else None


def _shares_kernels(inquiry: Inquiry, run: Run) -> bool:
    """With the runtime under test. Then it is no second vote for that one."""
    return run.runtime.process == inquiry.runtime.process


def _differ(inquiry: Inquiry, run: Run, other: Run) -> bool:
    return bool(compare.differences(inquiry.case, run.outputs, other.outputs, inquiry.subject.tolerance))


def within_one_step(case: Case, failure: Failure) -> bool:
    """Fused quantised kernels may round to the neighbouring level, by design."""
    found = failure.difference
    if not (found and found.stepped and failure.wrong_values):
        return False
    scales = {node.input[1] for node in all_nodes(case.model()) if node.op_type == "QuantizeLinear"}
    steps = [float(abs(s.tensor.array().astype(float)).max()) for s in Draft(case).slots() if s.name in scales]
    return bool(steps) and found.error <= 1.01 * (max(steps) if found.atol else 1)
