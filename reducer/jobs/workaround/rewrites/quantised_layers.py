"""The layers of a quantiser's QOperator format that the standard lacks: dequantise, compute in fp32, and quantise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from reducer.jobs.workaround.rewrites.quantised import centred, saturated
from reducer.jobs.workaround.rewrites.writer import MICROSOFT, Rewrite, Writer, require


def _real(w: Writer, operands: Sequence[str]) -> list[str]:
    """Each operand comes with its scale and its zero point."""
    triples = (operands[at : at + 3] for at in range(0, len(operands), 3))
    return [w.op("Mul", centred(w, x, zero), scale) for x, scale, zero in triples]


def _stored(w: Writer, y: str, scale: str, zero: str, like: str) -> list[str]:
    return [saturated(w, w.op("Div", y, scale), zero and w.as_float(zero), w.type_of(zero or like))]


def _layer(w: Writer, operands: int, compute: Callable[..., str]) -> list[str]:
    *given, scale, zero = w.inputs(3 * operands + 2)
    return _stored(w, compute(w, *_real(w, given)), scale, zero, given[0])


def _plain(op_type: str, operands: int = 1) -> Rewrite:
    return partial(_layer, operands=operands, compute=lambda w, *inputs: w.standard(op_type, *inputs))


def _pool(w: Writer, x: str, op_type: str) -> str:
    if not w.attribute("channels_last"):
        return w.standard(op_type, x)
    last = w.rank(w.node.input[0]) - 1
    pooled = w.standard(op_type, w.op("Transpose", x, perm=[0, last, *range(1, last)]))
    return w.op("Transpose", pooled, perm=[0, *range(2, last + 1), 1])


def _softmax(w: Writer, x: str) -> str:
    """The node names the opset that it follows. Before 13, Softmax also covered all later axes."""
    rank = w.rank(w.node.input[0])
    axis = w.attribute("axis", -1) % rank
    axes = [axis] if w.attribute("opset") >= 13 else list(range(axis, rank))
    powers = w.op("Exp", w.op("Sub", x, w.along("ReduceMax", x, axes)))
    return w.op("Div", powers, w.along("ReduceSum", powers, axes))


def _concat(w: Writer) -> list[str]:
    scale, zero, *operands = w.node.input
    return _stored(w, w.standard("Concat", *_real(w, operands)), scale, zero, operands[0])


def _where(w: Writer) -> list[str]:
    condition, *operands, scale, zero = w.inputs(9)
    return _stored(w, w.op("Where", condition, *_real(w, operands)), scale, zero, operands[0])


def _gemm(w: Writer) -> list[str]:
    """The bias is in steps of the whole product's scale. Without a scale of its own, the result stays in fp32."""
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = w.inputs(9)
    require(w.sheet.dims(a_scale) in ([], [1]))
    left, right = centred(w, a, a_zero), centred(w, b, b_zero, w.attribute("transB", 0))
    sums = w.op("Gemm", left, right, transA=w.attribute("transA", 0), transB=w.attribute("transB", 0))
    sums = w.op("Add", sums, w.as_float(bias)) if bias else sums
    y = w.op("Mul", sums, w.op("Mul", w.op("Mul", a_scale, w.attribute("alpha", 1.0)), b_scale))
    return _stored(w, y, scale, zero, a) if scale else [y]


REWRITES: dict[tuple[str, str], Rewrite] = {
    **{(MICROSOFT, f"QLinear{op}"): _plain(op, operands=2) for op in ("Add", "Mul")},
    **{(MICROSOFT, f"QLinear{op}"): _plain(op) for op in ("Sigmoid", "LeakyRelu")},
    **{
        (MICROSOFT, f"QLinear{op}"): partial(_layer, operands=1, compute=partial(_pool, op_type=op))
        for op in ("AveragePool", "GlobalAveragePool")
    },
    (MICROSOFT, "QLinearSoftmax"): partial(_layer, operands=1, compute=_softmax),
    (MICROSOFT, "QLinearConcat"): _concat,
    (MICROSOFT, "QLinearWhere"): _where,
    (MICROSOFT, "QGemm"): _gemm,
}
