"""How far a right result may lie from the reference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from reducer.compare.metric import FOR_HALVES, FOR_INTEGERS, Metric
from reducer.graph.case import Case
from reducer.graph.lineage import lineage
from reducer.graph.node import walk
from reducer.graph.tensor import FLOATS, Tensor

# For each precision, coarsest first: the relative tolerance, and the least absolute one.
_DEFAULTS: dict[int, tuple[float, float]] = {
    TensorProto.BFLOAT16: (1e-1, 1e-2),
    TensorProto.FLOAT16: (2e-2, 1e-3),
    TensorProto.FLOAT: (1e-3, 1e-5),
    TensorProto.DOUBLE: (1e-6, 1e-9),
}
_TF32 = (1e-2, 1e-4)
_STEPS = {
    "QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "Round", "Floor", "Ceil", "Sign",
    "ArgMax", "ArgMin", "Hardmax", "TopK", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero",
    "ThresholdedRelu", "Shrink", "Mod", "NonMaxSuppression",
}  # fmt: skip
_LEVELS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
_QUANTISED = {"QuantizeLinear", "DequantizeLinear", "MatMulNBits", "GatherBlockQuantized", "QGemm", "QAttention"}
# Attention masks hold values like -1e9, which say nothing about the scale of the rest.
_SENTINEL = 1e4


@dataclass(frozen=True)
class Tolerance:
    """The user's `atol` and `rtol` mean what they do in `np.allclose`. None is the default."""

    atol: float | None = None
    rtol: float | None = None
    tf32: bool = False
    precisions: Mapping[str, int] = field(default_factory=dict)  # The type that `key` or `key=value` allows.
    reference_types: frozenset[int] = frozenset()
    metric: Metric | None = None  # It decides in their place, for the outputs that it suits.

    @property
    def automatic(self) -> bool:
        return self.atol is None and self.rtol is None and self.metric is None

    def metric_for(self, expected: Tensor) -> Metric | None:
        """Narrow integers may be pixels or sound. Wider ones are labels and counts, which stay exact."""
        suits = expected.dtype in FLOATS or expected.dtype in _LEVELS
        return self.metric if self.metric and suits and self.metric.applies_to(expected.shape) else None

    def bounds(self, case: Case, output: str, expected: Tensor) -> tuple[float, float]:
        """`atol` and `rtol` for one output, from the types of its own ancestors. Integers are exact by default."""
        if expected.dtype not in FLOATS and expected.dtype not in (TensorProto.COMPLEX64, TensorProto.COMPLEX128):
            return self.atol or 0.0, self.rtol or 0.0
        coarsest = self._coarsest(case, output, expected.dtype)
        relative, least = _TF32 if self._uses_tf32(case, output, coarsest) else _DEFAULTS[coarsest]
        rtol = relative if self.rtol is None else self.rtol
        return (max(min(relative, rtol) * scale(expected), least) if self.atol is None else self.atol), rtol

    def precision(self, case: Case, output: str, output_type: int) -> int:
        """The type whose rounding an output may show. TF32 has the mantissa of fp16."""
        coarsest = self._coarsest(case, output, output_type)
        return TensorProto.FLOAT16 if self._uses_tf32(case, output, coarsest) else coarsest

    def narrowest_allowed(self, case: Case) -> int:
        """The type that the case's options put in place of float, or 0. fp16 has the least range."""
        return min(self._allowed(case), key=lambda dtype: dtype != TensorProto.FLOAT16, default=0)

    def _allowed(self, case: Case) -> set[int]:
        chosen = option_keys(case.options)
        return {dtype for key, dtype in self.precisions.items() if key in chosen}

    def _coarsest(self, case: Case, output: str, output_type: int) -> int:
        used = lineage(case, output).types | {output_type} | self._allowed(case) | self.reference_types
        return next((dtype for dtype in _DEFAULTS if dtype in used), TensorProto.FLOAT)

    def _uses_tf32(self, case: Case, output: str, coarsest: int) -> bool:
        return self.tf32 and coarsest == TensorProto.FLOAT and lineage(case, output).products


def option_keys(options: Mapping[str, str]) -> set[str]:
    """The keys of `Tolerance.precisions` that these options choose."""
    return {*options, *(f"{key}={value}" for key, value in options.items())}


def is_quantised(op: str) -> bool:
    return op in _QUANTISED or op.startswith(("QLinear", "DynamicQuantize")) or "Integer" in op


def default_metric(converted: Case, original: Case | None = None) -> Metric | None:
    """What suits the precision that a conversion has taken away. None if it has taken none.

    An original that is narrow in one part still has precision to lose in another.
    """

    def narrowings(case: Case, outputs: Iterable[str]) -> set[Metric]:
        types = {dtype for output in outputs for dtype in lineage(case, output).types}
        coarse = any(map(is_quantised, case.ops)) or TensorProto.BFLOAT16 in types
        return {*([FOR_INTEGERS] if coarse else []), *([FOR_HALVES] if TensorProto.FLOAT16 in types else [])}

    if original:  # An input that is only widened, as in a bundle, leaves the original its precision.
        readers = original.index.consumers
        feeds = {n: feed for n, feed in original.feeds.items() if any(node.op != "Cast" for node in readers.get(n, ()))}
        original = original if len(feeds) == len(original.feeds) else original.replace(feeds=feeds)
    added = narrowings(converted, converted.outputs)
    if original:
        added -= narrowings(original, original.outputs)
        for name in converted.outputs.keys() & original.outputs.keys():
            added |= narrowings(converted, [name]) - narrowings(original, [name])
        if _quantised_steps(converted) > _quantised_steps(original):
            added.add(FOR_INTEGERS)
    return min(added, key=lambda metric: metric.value, default=None)


def _quantised_steps(case: Case) -> int:
    """The copies that an optimiser makes of one, for each of its readers, count once."""
    nodes = (inner for node in case.nodes for inner in walk(node.proto))
    return len({(node.op_type, *node.input) for node in nodes if is_quantised(node.op_type)})


def scale(tensor: Tensor) -> float:
    """The root mean square of the finite elements. A sum's rounding error follows this, not the sum's own size."""
    total, count = 0.0, 0
    for piece in tensor.pieces():
        sizes = np.abs(piece.astype(np.result_type(np.float64, piece.dtype if piece.dtype.kind == "c" else float)))
        sizes = sizes[np.isfinite(sizes)]
        ordinary = sizes[sizes < _SENTINEL]
        if ordinary.size < sizes.size and ordinary.any() and sizes.max() > _SENTINEL * ordinary.max():
            sizes = ordinary
        total += float(np.square(np.minimum(sizes, 1e150)).sum())
        count += sizes.size
    return (total / count) ** 0.5 if count else 0.0


def stepped_tensors(case: Case) -> set[str]:
    """The tensors in which one unit of rounding upstream can show as a large error."""

    def is_step(op: str, to: int | None) -> bool:
        return op in _STEPS or (op == "Cast" and to not in _DEFAULTS)

    return case.index.downstream(
        node
        for node in case.nodes
        if any(is_step(n.op_type, next((a.i for a in n.attribute if a.name == "to"), None)) for n in walk(node.proto))
    )
