"""Spell fused quantised operators as DequantizeLinear, a float operator and QuantizeLinear."""

from __future__ import annotations

from onnx import NodeProto, TensorProto, helper

from reducer.edits.writer import Writer
from reducer.graph.case import Case
from reducer.graph.scopes import attribute

_ELEMENTWISE = ("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu")
_POOLS = ("QLinearAveragePool", "QLinearGlobalAveragePool")
_FUSED = {"QLinearConv", "QLinearMatMul", "QGemm", "QLinearConcat", "QLinearSoftmax", *_ELEMENTWISE, *_POOLS}
_FIRST_OPSET_WITH_AXES = 13


def unfused(case: Case) -> Case:
    """It computes the same, but for rounding. A form that cannot be spelled so stays as it is."""
    if _FUSED.isdisjoint(case.ops):
        return case
    writer = Writer(case)
    for node in writer.rewriting():
        if node.op_type not in _FUSED or not _unfuse(writer, node):
            writer.nodes.append(node)
    return writer.draft.case()


def _unfuse(w: Writer, node: NodeProto) -> bool:
    op, inputs = node.op_type.removeprefix("QLinear").removeprefix("Q"), [*node.input, *[""] * 9]
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    softmax_opset = attributes.pop("opset", w.opset)
    if attributes.pop("channels_last", 0) or (softmax_opset < 13) != (w.opset < 13):
        return False

    def real(at: int, axis: int | None = None) -> str:
        """The operand at this position, which its scale and its zero point follow."""
        integers, scale, zero = inputs[at : at + 3]
        if axis is None:
            return w.op("DequantizeLinear", integers, scale, zero)
        if w.opset >= _FIRST_OPSET_WITH_AXES:
            return w.op("DequantizeLinear", integers, scale, zero, axis=axis)
        rank = 2 + len(attribute(node, "kernel_shape", (1, 1))) if op == "Conv" else 2
        shape = w.number(tuple(-1 if each == axis % rank else 1 for each in range(rank)))
        levels = w.op("DequantizeLinear", integers, w.number(1, TensorProto.FLOAT))
        levels = w.op("Sub", levels, w.op("Reshape", w.cast(zero, TensorProto.FLOAT), shape)) if zero else levels
        return w.op("Mul", levels, w.op("Reshape", scale, shape))

    if op in ("Conv", "Gemm"):
        bias, output = (inputs[8], inputs[6:8]) if op == "Conv" else (inputs[6], inputs[7:9])
        operands = [real(0), real(3, 0 if op == "Conv" or attributes.get("transB") else 1)]
        if bias:
            operands.append(w.op("Mul", w.cast(bias, TensorProto.FLOAT), w.op("Mul", inputs[1], inputs[4])))
        attributes |= {"beta": attributes.get("alpha", 1.0)} if op == "Gemm" else {}
    elif op == "Concat":
        operands, output = [real(at) for at in range(2, len(node.input), 3)], inputs[:2]
    elif op in ("MatMul", "Add", "Mul"):
        operands, output = [real(0), real(3, -1 if op == "MatMul" else None)], inputs[6:8]
    else:
        operands, output = [real(0)], inputs[3:5]
    if output[0]:
        w.op("QuantizeLinear", w.op(op, *operands, name=node.name, **attributes), *output, output=node.output[0])
    else:
        w.op(op, *operands, output=node.output[0], name=node.name, **attributes)
    return True
