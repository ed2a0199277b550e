"""Change an element type throughout a case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto

from reducer.edits.base import retyped
from reducer.edits.cut import Cut
from reducer.graph.facts import Candidate
from reducer.graph.tensor import Tensor, numpy_type
from reducer.graph.types import element_type


@dataclass(frozen=True)
class CutAs:
    """Make a cut whose tensor has a type that the runtime allows only inside a graph, such as uint8."""

    cut: Cut
    old: int
    new: int

    @classmethod
    def apply(cls, edits: Sequence[CutAs], base: Candidate) -> Candidate | None:
        old, new = edits[0].old, edits[0].new
        candidate = Cut.apply([edit.cut for edit in edits], base)
        if candidate is None:
            return None
        case, facts = candidate

        def convert(tensor: Tensor) -> Tensor:
            return facts.store.put(tensor.array().astype(numpy_type(new))) if tensor.dtype == old else tensor

        def declare(value: ValueInfoProto) -> ValueInfoProto:
            changed = ValueInfoProto.FromString(value.SerializeToString())
            if element_type(value.type) == old:
                changed.type.tensor_type.elem_type = new
            return changed

        case = case.replace(
            inputs={name: declare(value) for name, value in case.inputs.items()},
            feeds={name: convert(feed) for name, feed in case.feeds.items()},
            constants={name: convert(tensor).named(name) for name, tensor in case.constants.items()},
        )
        return retyped(
            case, [name for name in case.index.producer if element_type(facts.types.get(name)) == old], facts
        )
