"""Variants of a case that show how much its results owe to rounding."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.lineage import NARROW
from reducer.graph.names import rename_tensors
from reducer.graph.roles import describes, descriptions
from reducer.graph.scopes import all_nodes, declarations, keep_only
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor, numpy_type

ULP: dict[int, float] = {
    TensorProto.BFLOAT16: 2.0**-7,
    TensorProto.FLOAT16: 2.0**-10,
    TensorProto.FLOAT: 2.0**-23,
    TensorProto.DOUBLE: 2.0**-52,
}
_NARROW_SUFFIX = "_narrow"
_QUANTISED = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
LARGEST: dict[int, float] = {
    TensorProto.BFLOAT16: 3.3895e38,
    TensorProto.FLOAT16: 65504.0,
    TensorProto.FLOAT: float(np.finfo(np.float32).max),
    TensorProto.INT32: 2.0**31,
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


def restored(case: Case, store: Store, wide: int) -> Case:
    """As near as the case can be brought to what it was before it lost precision."""
    return _unquantised(widened_finite(case, store, wide))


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


def _unquantised(case: Case) -> Case:
    """Each pair of QuantizeLinear and DequantizeLinear with one scale only clips, which may be a fused Relu."""
    if "QuantizeLinear" not in case.ops:
        return case
    draft = Draft(case.replace(nodes=tuple(case.index.order)))
    graph, held = draft.model.graph, {slot.name: slot.tensor for slot in draft.slots()}
    for at, node in reversed(list(enumerate(graph.node))):
        source = case.index.producer.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        zero = held.get(node.input[2]) if len(node.input) > 2 else None
        if not (source and source.op == "QuantizeLinear" and zero and zero.dtype in _QUANTISED and not zero.shape):
            continue
        limits, value = np.iinfo(numpy_type(zero.dtype)), source.proto.input[0]
        nodes = []
        for op, limit in (("Max", limits.min), ("Min", limits.max)):
            level, bound, clipped = (draft.fresh_name(f"{node.output[0]}_{op}{part}") for part in range(3))
            nodes += [
                helper.make_node("Constant", [], [level], value=numpy_helper.from_array(np.array(limit, limits.dtype))),
                helper.make_node("DequantizeLinear", [level, *node.input[1:]], [bound], domain=node.domain),
                helper.make_node(op, [value, bound], [clipped]),
            ]
            value = clipped
        node.CopyFrom(helper.make_node("Identity", [value], node.output))
        for new in reversed(nodes):
            graph.node.insert(at, new)
    return draft.case()
