"""Variants of a case that show how much its results owe to rounding."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.roles import describes
from reducer.graph.scopes import all_nodes, declarations
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor, numpy_type

ULP: dict[int, float] = {
    TensorProto.BFLOAT16: 2.0**-7,
    TensorProto.FLOAT16: 2.0**-10,
    TensorProto.FLOAT: 2.0**-23,
    TensorProto.DOUBLE: 2.0**-52,
}


def nudged(case: Case, store: Store, ulp: float, seed: int) -> Case | None:
    """Move each float input and weight up or down by about one unit in the last place. None if there is none."""
    draft, rng, moved = Draft(case), np.random.default_rng(seed), False
    for slot in draft.slots():
        tensor = slot.tensor
        # A scalar constant may be an exponent or a threshold, which no runtime rounds.
        exact = describes(case, slot.name, tensor) or (slot.name not in case.feeds and np.prod(tensor.shape) == 1)
        if tensor.dtype in ULP and not exact:
            array = tensor.array()
            steps = rng.choice(np.array([-1, 1], np.int8), array.shape) * max(ulp, ULP[tensor.dtype])
            with np.errstate(all="ignore"):
                slot.set(store.put(np.asarray(array.astype(np.float64) * (1 + steps)).astype(array.dtype)))
            moved = True
    return draft.case() if moved else None


def widened(case: Case, store: Store, wide: int = TensorProto.DOUBLE) -> Case:
    """The same computation with every float in one type."""
    kind = numpy_type(wide)
    draft = Draft(case)
    for slot in draft.slots():
        if slot.tensor.dtype in ULP and not describes(case, slot.name, slot.tensor):
            slot.set(store.put(slot.tensor.array().astype(kind)))
    for value in declarations(draft.model):
        feed = draft.feeds.get(value.name)
        if value.type.tensor_type.elem_type in ULP:
            value.type.tensor_type.elem_type = feed.dtype if feed else wide
    for node in all_nodes(draft.model):
        if node.op_type == "ConstantOfShape" and not node.attribute:
            node.attribute.append(helper.make_attribute("value", store.put(np.zeros(1, kind)).proto))
        for entry in node.attribute:
            if entry.name in ("to", "dtype") and entry.i in ULP:
                entry.i = wide
            elif node.op_type == "ConstantOfShape" and entry.t.data_type in ULP:
                entry.t.CopyFrom(store.put(Tensor(entry.t).array().astype(kind)).proto)
    return draft.case(annotations={})
