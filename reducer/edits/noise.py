"""Add to a case the errors that a runtime may make, and outputs that show what becomes of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.scopes import graphs
from reducer.graph.tensor import FLOATS

_SAMPLE_SIZE = 509  # A prime, so that a sample does not fall on one channel.
_FIRST_OPSET_WITH_STEPS = 10


class Noise(NamedTuple):
    """What happens to one tensor. Both leave its type as it is."""

    narrow: int = 0  # It is rounded to this type, and so overflows as that does.
    jitter: float = 0.0  # Each element is multiplied by a random number, this far from 1 at most.
    spill: float = 0.0  # A random number is added to each, of at most this share of the largest.


class _Writer:
    def __init__(self, draft: Draft) -> None:
        self.nodes: list[NodeProto] = []
        self.name = draft.fresh_name

    def op(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or self.name(f"added{len(self.nodes)}")
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def random(self, like: str, low: float, high: float, seed: int) -> str:
        return self.op("RandomUniformLike", like, low=low, high=high, seed=float(seed + len(self.nodes)))

    def integers(self, *values: int) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))


def with_noise(case: Case, noise: Mapping[str, Noise], wide: int, seed: int = 0) -> Case:
    """`wide` is the type of the floats in `case`. The jitter is seeded, and the tensors may lie in bodies."""
    draft = Draft(case.replace(nodes=tuple(case.index.order)))
    for graph in reversed(list(graphs(draft.model.graph))):
        writer = _Writer(draft)
        for node in graph.node:
            writer.nodes.append(node := NodeProto.FromString(node.SerializeToString()))
            for at, name in enumerate(node.output):
                if name in noise:
                    value = node.output[at] = writer.name(f"{name}_exact")
                    narrow, jitter, spill = noise[name]
                    if jitter:
                        value = writer.op("Mul", value, writer.random(value, 1 - jitter, 1 + jitter, seed))
                    if spill:
                        peak = writer.op("ReduceMax", writer.op("Abs", value), keepdims=0)
                        value = writer.op(
                            "Add", value, writer.op("Mul", peak, writer.random(value, -spill, spill, seed))
                        )
                    if narrow:
                        back = wide if narrow in FLOATS else TensorProto.INT64
                        value = writer.op("Cast", writer.op("Cast", value, to=narrow), to=back)
                    writer.nodes[-1].output[0] = name
        del graph.node[:]
        graph.node.extend(writer.nodes)
    return draft.case()


def with_probes(case: Case, names: Iterable[str], samples: bool = False) -> tuple[Case, dict[str, str]]:
    """Add a small output for each tensor, since together they may be larger than the disk. Also returns their names.

    It is the largest magnitude, or NaN if any element is not finite; or else a sample, the same in every run.
    """
    draft, probes = Draft(case), {}
    writer = _Writer(draft)
    flat, zero, one, size = (writer.integers(value) for value in (-1, 0, 1, _SAMPLE_SIZE))
    for name in names if case.opset >= _FIRST_OPSET_WITH_STEPS or not samples else ():
        wide = writer.op("Cast", name, to=TensorProto.DOUBLE)
        if samples:
            row = writer.op("Reshape", wide, flat)
            length = writer.op("Shape", row)
            step = writer.op("Add", writer.op("Div", length, size), one)
            probes[name] = writer.op("Slice", row, zero, length, zero, step)
        else:
            spoilt = writer.op("ReduceSum", writer.op("Sub", wide, wide), keepdims=0)  # A maximum may skip NaN.
            probes[name] = writer.op("Add", writer.op("ReduceMax", writer.op("Abs", wide), keepdims=0), spoilt)
    draft.model.graph.node.extend(writer.nodes)
    draft.model.graph.output.extend(ValueInfoProto(name=name) for name in probes.values())
    return draft.case(), probes
