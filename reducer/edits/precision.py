"""The same model in wider floats."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from onnx import TensorProto, helper

from reducer.edits.draft import Draft
from reducer.graph.arithmetic import LARGEST, NARROW, ULP
from reducer.graph.case import Case
from reducer.graph.names import rename_tensors
from reducer.graph.roles import describes, descriptions
from reducer.graph.scopes import all_nodes, declarations, keep_only
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor, numpy_type

_NARROW_SUFFIX = "_narrow"


def widened(case: Case, store: Store, wide: int = TensorProto.DOUBLE) -> Case:
    """The same computation with no float narrower than `wide`. A large weight gets a Cast, and is not copied."""
    kind, narrower = numpy_type(wide), {dtype for dtype in ULP if ULP[dtype] > ULP[wide]}
    draft = Draft(case.replace(nodes=tuple(case.index.order), annotations={}))
    graph = draft.model.graph
    large = {name for name, tensor in case.constants.items() if tensor.span and tensor.dtype in narrower}
    large -= case.feeds.keys()
    for slot in draft.slots():
        # Resize takes its scales only as float.
        fixed = slot.tensor.dtype == TensorProto.FLOAT and describes(case, slot.name, slot.tensor)
        if slot.tensor.dtype in narrower and slot.name not in large and not fixed:
            slot.set(store.put(slot.tensor.array().astype(kind)))
    for value in declarations(draft.model):
        feed = draft.feeds.get(value.name)
        if value.type.tensor_type.elem_type in narrower:
            value.type.tensor_type.elem_type = feed.dtype if feed else wide
    for node in all_nodes(draft.model):
        if node.op_type == "ConstantOfShape" and not node.attribute:
            node.attribute.append(helper.make_attribute("value", store.put(np.zeros(1, np.float32)).proto))
        for entry in node.attribute:
            if entry.name in ("to", "dtype", "output_dtype") and entry.i in narrower:
                fixed = entry.i == TensorProto.FLOAT and node.output[0] in descriptions(case)
                entry.i = entry.i if fixed else wide
            elif node.op_type == "ConstantOfShape" and entry.t.data_type in narrower:
                entry.t.CopyFrom(store.put(Tensor(entry.t).array().astype(kind)).proto)
    keep_only(graph.input, lambda value: value.name not in large)
    for weight in (weight for weight in graph.initializer if weight.name in large):
        name, weight.name = weight.name, draft.fresh_name(weight.name + _NARROW_SUFFIX)
        graph.node.insert(0, helper.make_node("Cast", [weight.name], [name], to=wide))
    return draft.case()


def widened_finite(case: Case, store: Store, wide: int) -> Case:
    """Infinite 16-bit constants become huge. Several masks may still be added up."""
    return bounded(widened(case, store, wide), store, infinite_constants(case), LARGEST[TensorProto.FLOAT] / 4, wide)


def bounded(case: Case, store: Store, names: Collection[str], largest: float, dtype: int) -> Case:
    """These constants are clipped, and get the type."""
    if not names:
        return case
    draft = Draft(case)
    for slot in draft.slots():
        if slot.name.removesuffix(_NARROW_SUFFIX) in names:
            slot.set(store.put(np.clip(slot.tensor.array().astype(numpy_type(dtype)), -largest, largest)))
    return draft.case()


def with_float_outputs(case: Case, names: Collection[str]) -> Case:
    """A Cast to float follows each of these outputs, and takes its name."""
    draft = Draft(case)
    graph, narrow = draft.model.graph, {name: draft.fresh_name(name + _NARROW_SUFFIX) for name in names}
    rename_tensors(graph, narrow)
    outputs = {value.name: value for value in graph.output}
    for name, inner in narrow.items():
        graph.node.append(helper.make_node("Cast", [inner], [name], to=TensorProto.FLOAT))
        outputs[inner].name, outputs[inner].type.tensor_type.elem_type = name, TensorProto.FLOAT
    return draft.case()


def infinite_constants(case: Case) -> dict[str, int]:
    """The type of each 16-bit one that is not finite, which is what a careless conversion makes of a mask's value."""
    if "infinite" not in case.memo:
        slots = (slot for slot in Draft(case).slots() if slot.tensor.dtype in NARROW and slot.name not in case.feeds)
        case.memo["infinite"] = {slot.name: slot.tensor.dtype for slot in slots if not slot.tensor.finite}
    return dict(case.memo["infinite"])
