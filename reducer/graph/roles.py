"""Tell the tensors that describe the graph, such as shapes and axes, from those that carry data."""

from __future__ import annotations

import math

from onnx import NodeProto

from reducer.graph.case import Case
from reducer.graph.scopes import all_nodes
from reducer.graph.tensor import Tensor

_DESCRIBING_INPUTS = {
    "AffineGrid": (1,), "BlackmanWindow": (0,), "CenterCropPad": (1, 2), "Col2Im": (1, 2), "ConstantOfShape": (0,),
    "CumSum": (1,), "DFT": (1, 2), "Expand": (1,), "HammingWindow": (0,), "HannWindow": (0,), "Loop": (0,),
    "MaxUnpool": (2,), "OneHot": (1,), "Pad": (1, 3), "Range": (0, 1, 2), "Reshape": (1,), "Resize": (1, 2, 3),
    "STFT": (1, 3), "SequenceAt": (1,), "Slice": (1, 2, 3, 4), "Split": (1,), "SplitToSequence": (1,),
    "Squeeze": (1,), "Tile": (1,), "TopK": (1,), "Trilu": (1,), "Unsqueeze": (1,), "Upsample": (1,),
}  # fmt: skip
_SHAPE_ARITHMETIC = {
    "Add", "Sub", "Mul", "Div", "Min", "Max", "Concat", "Gather", "Cast", "Identity", "Reshape", "Squeeze",
    "Unsqueeze", "Slice", "Where", "Equal",
}  # fmt: skip
_MOST_ELEMENTS = 16


def descriptions(case: Case) -> frozenset[str]:
    """The tensors that are read as shapes, axes, bounds or counts, or that go into computing such."""
    if "descriptions" not in case.memo:
        found: set[str] = set()
        for node in reversed(all_nodes(case.model())):
            found.update(node.input[at] for at in _describing(node) if at < len(node.input))
            if node.op_type in _SHAPE_ARITHMETIC and not found.isdisjoint(node.output):
                found.update(node.input)
        case.memo["descriptions"] = frozenset(found - {""})
    return frozenset(case.memo["descriptions"])


def describes(case: Case, name: str, tensor: Tensor) -> bool:
    """Whether this value is part of the graph's structure, as an attribute is."""
    return math.prod(tensor.shape) <= _MOST_ELEMENTS and name in descriptions(case)


def _describing(node: NodeProto) -> tuple[int, ...]:
    return (1,) if node.op_type.startswith("Reduce") else _DESCRIBING_INPUTS.get(node.op_type, ())
