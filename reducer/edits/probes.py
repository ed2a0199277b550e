"""Small outputs that show what becomes of a model's tensors, and real rounding of chosen ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import TensorProto, ValueInfoProto

from reducer.edits.writer import Writer
from reducer.graph.case import Case
from reducer.graph.tensor import FLOATS

_SAMPLE_SIZE = 509  # A prime, so that a sample does not fall on one channel.
_FIRST_OPSET_WITH_STEPS = 10


def with_rounding(case: Case, types: Mapping[str, int], wide: int) -> Case:
    """Each of these tensors is cast to its type and back, so it rounds and overflows as that type does.

    `wide` is the type of the floats in `case`. The tensors may lie in bodies.
    """
    writer = Writer(case)
    for node in writer.rewriting():
        writer.nodes.append(node)
        for at, name in enumerate(node.output):
            if name in types:
                narrow = writer.cast(writer.divert(node, at)[0], types[name])
                writer.op("Cast", narrow, output=name, to=wide if types[name] in FLOATS else TensorProto.INT64)
    return writer.draft.case()


def with_probes(case: Case, names: Iterable[str], samples: bool = False) -> tuple[Case, dict[str, str]]:
    """Add a small output for each tensor, since together they may be larger than the disk. Also returns their names.

    It is the largest magnitude, or NaN if any element is not finite; or else a sample, the same in every run.
    """
    writer, probes = Writer(case), {}
    flat, zero, one, size = (writer.number((value,)) for value in (-1, 0, 1, _SAMPLE_SIZE))
    for name in names if case.opset >= _FIRST_OPSET_WITH_STEPS or not samples else ():
        wide = writer.cast(name, TensorProto.DOUBLE)
        if samples:
            row = writer.op("Reshape", wide, flat)
            length = writer.op("Shape", row)
            step = writer.op("Add", writer.op("Div", length, size), one)
            probes[name] = writer.op("Slice", row, zero, length, zero, step)
        else:
            non_finite = writer.op("ReduceSum", writer.op("Sub", wide, wide), keepdims=0)  # A maximum may skip NaN.
            probes[name] = writer.op("Add", writer.peak(wide), non_finite)
    graph = writer.draft.model.graph
    graph.node.extend(writer.nodes)
    graph.output.extend(ValueInfoProto(name=name) for name in probes.values())
    return writer.draft.case(), probes


def exposing(case: Case, names: Iterable[str]) -> Case:
    """With these tensors as outputs too."""
    new = {name: ValueInfoProto(name=name) for name in names if name not in case.outputs}
    return case.replace(outputs={**case.outputs, **new}) if new else case
