"""Name what a model exercises."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper

from strategies._registry import schema_at


class Feature(NamedTuple):
    op: str
    aspect: str  # "version", "type", "rank", or "attribute", "input" or "output" and the schema's name for it.
    value: str


def coverage(model: ModelProto) -> frozenset[Feature]:
    """The features of each node of the default domain. Types and ranks count where the model declares them.

    A list counts by its length and the kinds of number in it, so that there are finitely many features.
    """
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    return frozenset(_features(model.graph, opset))


def _features(graph: GraphProto, opset: int) -> Iterator[Feature]:
    known = {tensor.name: ("constant", tensor.data_type, len(tensor.dims)) for tensor in graph.initializer}
    for source, values in (("fed", graph.input), ("computed", graph.output), ("computed", graph.value_info)):
        for value in values:
            declared = value.type.tensor_type
            known.setdefault(value.name, (source, declared.elem_type, len(declared.shape.dim)))
    for node in graph.node:
        op, schema = node.op_type, None if node.domain else schema_at(node.op_type, opset)
        if schema is None:
            continue
        yield Feature(op, "version", str(schema.since_version))
        for name in (*node.input, *node.output):
            if name in known:
                yield Feature(op, "type", TensorProto.DataType.Name(known[name][1]).lower())
        if node.input and node.input[0] in known:
            yield Feature(op, "rank", str(known[node.input[0]][2]))
        for formal, name in zip(schema.inputs, [*node.input, *[""] * len(schema.inputs)], strict=False):
            yield Feature(op, f"input {formal.name}", known.get(name, ("computed",))[0] if name else "omitted")
        for formal, name in zip(schema.outputs, [*node.output, *[""] * len(schema.outputs)], strict=False):
            yield Feature(op, f"output {formal.name}", "present" if name else "omitted")
        given = {attribute.name: _described(attribute) for attribute in node.attribute}
        yield from (Feature(op, f"attribute {name}", given.get(name, "omitted")) for name in schema.attributes)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _features(attribute.g, opset)


def _described(attribute: AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float):
        return f"{value:g}"
    if attribute.ints:
        kinds = sorted({"negative" if n < 0 else str(n) if n < 2 else "more" for n in value})
        return f"{len(value)} of {', '.join(kinds)}"
    return f"{len(value)} values" if isinstance(value, list) else "given"
