"""`overflow` and `rounding`: simulated on a reference, they move the output as far as the runtime did."""

from __future__ import annotations

from onnx import TensorProto

from reducer.base.units import percent
from reducer.cause.inquiry import Answer, Inquiry
from reducer.edits.precision import LARGEST
from reducer.graph.node import Node, label
from reducer.graph.source import source_of
from reducer.graph.tensor import numpy_type
from reducer.oracle.evidence import CauseKind
from reducer.oracle.simulation import Origin, Simulation


def overflow_or_rounding(inquiry: Inquiry) -> Answer | None:
    if not inquiry.failure.in_outputs:
        return None
    ours, whole = inquiry.simulation, inquiry.whole
    cause, origin = ours.verdict.cause, ours.verdict.origin
    if not cause and inquiry.minimal and (origin := next((o for o in ours.spoilt.values() if o.overflows), None)):
        cause = CauseKind.OVERFLOW  # The search would have lowered a value that the failure does not need.
    theirs = whole.verdict.cause if whole and (cause or whole.is_affordable) else None
    if not (cause := cause or theirs):
        return None
    evidence = _findings(ours, origin)
    private = _findings(whole, whole.verdict.origin, private=True) if whole and theirs is cause else []
    if whole is ours:
        evidence = []
    elif whole and whole.verdict.clears:
        summary = (
            f"The repro shows {cause}, which does not explain your model's failure, so that may have another fault."
        )
        return Answer(CauseKind.UNKNOWN, summary, evidence)
    if cause is CauseKind.OVERFLOW and (origin := origin or (whole.verdict.origin if whole else None)):
        if origin.dtype == TensorProto.INT32:  # It is only simulated in the place of int64.
            summary = (
                f"{inquiry.runtime.backend.product} computes int64 in int32, and a true value is too large for that. "
                "It has no wider integer, so the values must stay within int32."
            )
            return Answer(cause, summary, evidence, private, has_workaround=False)
        advice = "Give that constant a finite value." if origin.constant else "Keep that node in a wider type."
        summary = f"A true value is too large for {numpy_type(origin.dtype)}. {advice}"
        return Answer(cause, summary, evidence, private)
    what = "quantisation" if ours.runs.quantises else "rounding"
    return Answer(cause, f"The model amplifies ordinary {what}.", evidence, private)


def _findings(simulation: Simulation, origin: Origin | None, private: bool = False) -> list[str]:
    """`private` adds where the user's own source made each node."""

    def source(node: Node) -> str:
        return f" Source: {line}" if private and (line := source_of(node.proto)) else ""

    if origin:
        node = simulation.runs.case.index.producer[origin.name]
        where = f"At {label(node)}, '{origin.name}'"
        if origin.constant:
            lost = f"'{origin.constant}' holds an infinity, which a value beyond {numpy_type(origin.dtype)} turns into"
            return [f"{where} goes wrong because {lost}. A finite value there mends it.{source(node)}"]
        if origin.overflows:
            limit = f"{numpy_type(origin.dtype)} ends at {LARGEST[origin.dtype]:.6g}"
            return [f"{where} truly reaches {origin.size:.6g}, and {limit}.{source(node)}"]
        truth = f"It truly stays within {origin.size:.3g}."
        return [f"{where} turns to NaN or Inf once what it reads is rounded. {truth}{source(node)}"]
    if not simulation.verdict.cause:
        return []
    found, share = simulation.failure.difference, simulation.verdict.share
    assert found and share
    measured = f"Simulated rounding moves '{found.output}' by {percent(min(share, 1))} of the mismatch or more."
    return [
        measured
        if simulation.failure.wrong_values
        else f"Simulated rounding gives NaN or Inf in '{found.output}' too.",
        *(
            f"At {label(node)}, a relative error of {before:.1g} grows to {after:.1g} in '{node.outputs[0]}'."
            + source(node)
            for node, before, after in simulation.amplifiers()
        ),
    ]
