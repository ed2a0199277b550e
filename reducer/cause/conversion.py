"""Why a converted model differs from its original: the converter's mistake, the precision, or the runtime."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from reducer.align.alignment import Alignment, Region
from reducer.align.divergence import borne_out, suspects
from reducer.align.drift import local_errors
from reducer.align.likeness import is_alike, operators
from reducer.base.failure import Failure
from reducer.base.units import percent
from reducer.cause import validity
from reducer.cause.decide import decide, measured
from reducer.cause.inquiry import Answer, Inquiry
from reducer.compare import outputs as compare
from reducer.compare.tolerance import default_metric, is_quantised
from reducer.edits.pair.view import Side
from reducer.edits.precision import LARGEST, widened
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import is_narrow
from reducer.graph.node import Node, label
from reducer.graph.tensor import Array, Tensor, numpy_type
from reducer.oracle.evidence import CauseKind, RoundingVerdict
from reducer.oracle.rounding import weigh
from reducer.subjects import references
from reducer.tracing.trace import ReferenceRunner, Trace

# Relative errors of one region: more than 16 bits lose, and more than a quantiser mostly does.
_BEYOND_ROUNDING, _BEYOND_QUANTISING = 0.02, 0.1
_BEYOND_NOISE = 1e-5
_MOST_STEPS = 1.5  # Rounding to the nearest is off by 0.3 steps, and a quantiser that learns its rounding by more.
_MOST_CHANNELS, _MOST_ELEMENTS = 64, 1 << 16
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_MOST_MEASURED, _MOST_NAMED, _MOST_OPERATORS = 8, 3, 6
_AUXILIARY = ("Constant", "Cast", "Identity", "Reshape", "QuantizeLinear", "DequantizeLinear")
_AFFORDABLE_BYTES = 1 << 30


@dataclass(frozen=True)
class Mistake(Answer):
    """A bug of the tool that wrote the model, and none of the runtime."""


def decide_pair(inquiry: Inquiry) -> Answer:
    return measured(_decide, inquiry)


def _decide(inquiry: Inquiry) -> Answer:
    case, runner, whole = inquiry.case, inquiry.runner, inquiry.original
    assert case.original
    if answer := validity.invalid_model(inquiry, validity.objection(runner.executor, case)):
        return answer
    lossy = default_metric(whole, whole.original) is not None
    # What the converter wrote, with no rounding but that of its weights.
    wide = widened(case, runner.store, TensorProto.FLOAT) if lossy and is_narrow(case) else case
    run = references.first_in_time(runner.executor, runner.references, wide)
    expected = inquiry.subject.expected(case, inquiry.options)
    if not (run and expected and expected.executed):
        return Answer(CauseKind.UNKNOWN, "No reference runs the converted model, so converter or runtime may be wrong.")
    outputs = compare.in_types_of(run.outputs, expected.outputs, runner.store)
    if not (found := compare.differences(case, outputs, expected.outputs, inquiry.subject.tolerance)):
        alone = case.replace(original=None)
        answer = decide(replace(inquiry, case=alone, original=alone if whole is case else whole.replace(original=None)))
        right = f"On {run.runtime.portable}{'' if wide is case else ', in float32'}, it agrees with the original."
        return replace(answer, evidence=[*answer.evidence, right])
    pair = Candidate(wide, Trace(runner, wide))
    if lossy:
        return _of_lossy(inquiry, pair, found[0])
    if found[0].wrong_values and found[0].difference and case.original.size.bytes <= _AFFORDABLE_BYTES >> 4:
        weighed = weigh(inquiry.subject, runner, case.original, found[0].difference, inquiry.options)
        if weighed.verdict is RoundingVerdict.ROUNDING:
            return Answer(
                CauseKind.ROUNDING, "The model amplifies ordinary rounding.", [f"In the original, {weighed}."]
            )
    errors = local_errors(pair, borne_out(pair), suspects(pair)[:_MOST_MEASURED])
    return _mistake(inquiry, found[0], next((each for each in errors.items() if each[1] > _BEYOND_NOISE), None))


def _of_lossy(inquiry: Inquiry, pair: Candidate, found: Failure) -> Answer:
    case, whole = inquiry.case, inquiry.original
    losses = _losses(pair)
    if clamped := next(
        filter(None, (_clamped(case, region) for region, loss in losses if loss > _BEYOND_ROUNDING)), ""
    ):
        return Answer(CauseKind.OVERFLOW, "A weight is too large for its new type. Keep that node wide.", [clamped])
    if mistake := _first_mistake(pair, losses, inquiry.runner):
        return _mistake(inquiry, found, mistake)
    private, quantised = [], any(map(is_quantised, whole.ops))
    if whole is not case and whole.size.bytes <= _AFFORDABLE_BYTES:
        private = _table(all_losses := _losses(uncut := Candidate(whole, Trace(inquiry.runner, whole))))
        # A weight that has been cropped to a few elements lies on any line.
        if quantised and (mistake := _first_mistake(uncut, all_losses, inquiry.runner)):
            answer = _mistake(inquiry, found, next(iter(losses), None))
            return replace(answer, private=[*_table([mistake]), *answer.private])
    what = "quantisation" if quantised else "rounding"
    return Answer(CauseKind.ROUNDING, f"The conversion loses this much by ordinary {what}.", _table(losses), private)


def _losses(pair: Candidate) -> list[tuple[Region, float]]:
    alignment = borne_out(pair)
    return sorted(local_errors(pair, alignment, alignment.regions).items(), key=lambda each: -each[1])


def _table(losses: Sequence[tuple[Region, float]]) -> list[str]:
    return [
        f"Fed the original's values, {_nodes(region.original)} is off by {_amount(loss)} once converted."
        for region, loss in losses[:_MOST_NAMED]
        if loss and region.original
    ]


def _first_mistake(
    pair: Candidate, losses: Sequence[tuple[Region, float]], runner: ReferenceRunner
) -> tuple[Region, float] | None:
    return next((each for each in losses if _is_mistake(borne_out(pair), *each, runner)), None)


def _is_mistake(alignment: Alignment, region: Region, loss: float, runner: ReferenceRunner) -> bool:
    if loss <= _BEYOND_ROUNDING or is_alike(alignment, region):
        return False
    if not any(is_quantised(node.op) for node in region.converted):
        return True
    ours = operators(Side.of(alignment.case), region.converted)
    rewired = ours == operators(Side.of(alignment.original), region.original)
    if rewired and not is_alike(alignment, region, weights=False):
        return True
    return loss > _BEYOND_QUANTISING and _has_other_weight(alignment, region, runner)


def _has_other_weight(alignment: Alignment, region: Region, runner: ReferenceRunner) -> bool:
    """Whether a weight of the original has integers of its shape on the converted side, and none that stand for it."""
    ours = Side.of(alignment.case)
    fixed = (name for node in region.converted for name in node.reads if name not in ours.data)
    held = [value for value in Trace(runner, alignment.case).values(fixed).values() if value.dtype in _BYTES]
    for weight in _weights(Side.of(alignment.original), region.original).values():
        rivals = [each for each in held if each.shape == weight.shape and weight.dtype in LARGEST]
        if rivals and not any(_is_quantisation_of(each.mapped(), weight.mapped()) for each in rivals):
            return True
    return False


def _is_quantisation_of(integers: Array, weight: Array) -> bool:
    """They then lie on one straight line, or on one for each channel, however much the quantiser loses."""
    for axis in (None, *range(min(weight.ndim, 2))):
        rows = (each.reshape(1, -1) if axis is None else np.moveaxis(each, axis, 0) for each in (integers, weight))
        q, w = (each[:_MOST_CHANNELS].reshape(min(len(each), _MOST_CHANNELS), -1)[:, :_MOST_ELEMENTS] for each in rows)
        q, w = (each - each.mean(axis=1, keepdims=True, dtype=np.float64) for each in (q, w))
        slopes = np.maximum((q * w).sum(axis=1), 0) / np.maximum((w * w).sum(axis=1), 1e-300)
        if np.std(q - slopes[:, None] * w) <= max(_MOST_STEPS, _BEYOND_QUANTISING * np.std(q)):
            return True
    return False


def _clamped(case: Case, region: Region) -> str:
    """Converters bring a weight that the narrow type cannot hold into its range."""
    assert case.original
    theirs, limit = Side.of(case.original), LARGEST[TensorProto.FLOAT16]
    if not any(weight.dtype == TensorProto.FLOAT16 for weight in _weights(Side.of(case), case.nodes).values()):
        return ""
    peaks = {name: _peak(weight) for name, weight in _weights(theirs, region.original).items()}
    if name := next((name for name, peak in peaks.items() if limit < peak < math.inf), None):
        return f"'{name}' truly reaches {peaks[name]:.6g}, and {numpy_type(TensorProto.FLOAT16)} ends at {limit:.6g}."
    return ""


def _weights(side: Side, nodes: Sequence[Node]) -> dict[str, Tensor]:
    return {name: weight for node in nodes for name in node.reads if (weight := side.weight(name))}


def _peak(weight: Tensor) -> float:
    return max((float(abs(piece).max()) for piece in weight.pieces()), default=0) if weight.dtype in LARGEST else 0


def _mistake(inquiry: Inquiry, found: Failure, place: tuple[Region, float] | None) -> Mistake:
    case, shell = inquiry.case, inquiry.original.shell
    assert case.original
    evidence, private = [f"With both on the reference, {found.message}."], []
    if place:
        region, error = place
        ours, theirs = _nodes(region.converted), _nodes(region.original)
        evidence.append(f"Fed the same values, {ours} is off by {_amount(error)} from {theirs} of the original.")
        evidence += _miswired(case, region)
        if named := _names_before(case.original, region.original, inquiry.original.original):
            private.append(f"In your original, see {', '.join(map(repr, named))}.")
    if case.opset != case.original.opset:
        evidence.append(f"The model has opset {case.opset}, and its original {case.original.opset}.")
    if shell.producer_name:
        producer = f"{shell.producer_name} {shell.producer_version}".strip()
        private.append(f"The model names {producer} as its producer; a converter may have left that as it found it.")
    summary = "The tool that converted the model changed what it computes. The runtime is not at fault."
    return Mistake(CauseKind.BUG, summary, evidence, private)


def _names_before(reduced: Case, nodes: Sequence[Node], whole: Case | None) -> list[str]:
    """A node that the reduction added has none."""
    known = {name for node in whole.nodes for name in (node.proto.name, *node.outputs)} if whole else set()
    names = (reduced.aliases.get(node.proto.name) or reduced.aliases.get(node.outputs[0]) for node in nodes)
    return [name for name in names if name and name in known]


def _miswired(case: Case, region: Region) -> list[str]:
    ours, theirs = ({n for node in nodes for n in node.reads} for nodes in (region.converted, region.original))
    alone = [[n for n in case.free_inputs if n in one - other] for one, other in ((ours, theirs), (theirs, ours))]
    return [f"It reads '{alone[0][0]}' where the original reads '{alone[1][0]}'."] if all(alone) else []


def _nodes(nodes: Sequence[Node]) -> str:
    if not nodes:
        return "an input"
    main = next((node for node in reversed(nodes) if node.op not in _AUXILIARY), nodes[-1])
    others = list(dict.fromkeys(node.op for node in nodes if node is not main and node.op != "Constant"))
    listed = ", ".join(others[:_MOST_OPERATORS]) + ", ..." * (len(others) > _MOST_OPERATORS)
    return f"{label(main)} (with {listed})" if others else label(main)


def _amount(error: float) -> str:
    return f"{percent(error)} of its size" if math.isfinite(error) else "NaN, Inf or its shape"
