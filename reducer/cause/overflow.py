"""`overflow`: computed in a wider type, a tensor is outside the range of its own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from reducer.cause.inquiry import Answer, Inquiry, label
from reducer.edits.precision import widened
from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.tensor import Tensor
from reducer.graph.types import element_type
from reducer.oracle.evidence import CauseKind
from reducer.oracle.trace import Trace

_FLOAT_LIMITS: dict[int, tuple[str, float]] = {
    TensorProto.FLOAT16: ("float16", 65504.0),
    TensorProto.BFLOAT16: ("bfloat16", 3.3895e38),
    TensorProto.FLOAT: ("float32", float(np.finfo(np.float32).max)),
}
_MOST_WIDENED_BYTES = 512 << 20
_MOST_NODES = 200


class _Excess(NamedTuple):
    node: Node
    name: str
    size: float
    type: str
    limit: float

    def __str__(self) -> str:
        where = f"At {label(self.node)}, '{self.name}'"
        return f"{where} truly reaches {self.size:.6g}, and {self.type} ends at {self.limit:.6g}."


def overflow(inquiry: Inquiry) -> Answer | None:
    """Many healthy models overflow somewhere, as in a mask. So it counts only in a repro, which needs it."""
    case = inquiry.case
    if not (inquiry.minimal and inquiry.failure.in_outputs and case.size.nodes <= _MOST_NODES):
        return None
    names = [name for node in case.index.order for name in node.outputs]
    if not (found := _first_excess(inquiry, case, names, TensorProto.DOUBLE)):
        return None
    original, name = inquiry.original, case.aliases.get(found.name, found.name)
    private = []
    if name in original.index.producer and original.size.bytes <= _MOST_WIDENED_BYTES:
        wide = TensorProto.FLOAT if found.type == "float16" else TensorProto.DOUBLE
        if not (there := _first_excess(inquiry, original, [name], wide)):
            summary = (
                "The repro overflows, but that tensor is within range in your model, so it may show another fault."
            )
            return Answer(CauseKind.UNKNOWN, summary, [str(found)])
        private.append(str(there))
    summary = f"A true value is too large for {found.type}. Keep that node in a wider type."
    return Answer(CauseKind.OVERFLOW, summary, [str(found)], private)


def _first_excess(inquiry: Inquiry, case: Case, names: list[str], wide: int) -> _Excess | None:
    tracer = inquiry.tracer
    types, values = Trace(tracer, case).types, Trace(tracer, widened(case, tracer.store, wide)).values(names)
    for name in (name for name in names if name in values):
        limit = _limit(inquiry, case, element_type(types.get(name)))
        if limit and (size := _largest(values[name])) > limit[1]:
            return _Excess(case.index.producer[name], name, size, *limit)
    return None


def _limit(inquiry: Inquiry, case: Case, dtype: int) -> tuple[str, float] | None:
    """Of the narrowest type in which the runtime may hold a tensor that is declared so."""
    if dtype == TensorProto.INT64 and not inquiry.runtime.backend.has_int64(inquiry.subject.versions()):
        return "the int32 that stands in for int64", 2.0**31
    allowed = [each for key, each in inquiry.subject.tolerance.precisions.items() if key in case.options]
    narrow = dtype == TensorProto.FLOAT and TensorProto.FLOAT16 in allowed
    return _FLOAT_LIMITS.get(TensorProto.FLOAT16 if narrow else dtype)


def _largest(tensor: Tensor) -> float:
    """Of the finite elements: an infinity in the wide run is the model's own."""
    sizes = (np.abs(piece.astype(np.float64)) for piece in tensor.pieces())
    return max((float(each[np.isfinite(each)].max(initial=0)) for each in sizes), default=0.0)
