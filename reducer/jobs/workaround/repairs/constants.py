"""Operands of the wrong type, rank or size, and nodes that were left in training mode."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx.defs
from onnx import NodeProto, TensorProto

from reducer.edits.cut import constant_tensors
from reducer.edits.draft import Draft
from reducer.graph.case import STANDARD, Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, attribute, keep_only, names_read
from reducer.graph.tensor import FLOATS
from reducer.jobs.workaround.inserter import NodeInserter
from reducer.jobs.workaround.repairs.floats import declared_types, match_floats

_MOST_ROUNDS = 40  # Behind each mistake nothing is inferred, so the next shows only once that is mended.
_MASK, _LOWEST_MILD = -1e4, -6e4
_SCALARS = {"Clip": (1, 2), "Range": (0, 1, 2), "Dropout": (1, 2), "Pad": (2,), "Trilu": (1,), "CumSum": (1,)}
_VECTORS = {
    "Conv": (2,), "ConvTranspose": (2,), "BatchNormalization": (1, 2, 3, 4), "InstanceNormalization": (1, 2),
    "GroupNormalization": (1, 2), "QuantizeLinear": (1, 2), "DequantizeLinear": (1, 2), "TopK": (1,),
}  # fmt: skip
_BY_CHANNEL = ("PRelu", "Add", "Sub", "Mul", "Div")


def with_right_operands(base: Candidate) -> tuple[Case, list[Place]] | None:
    """Give each operand the type and the rank that its reader demands. Also returns those readers."""
    mended: list[Place] = []
    declared = declared_types(base.case)
    for _ in range(_MOST_ROUNDS):
        inserter = NodeInserter(base)
        fixed = {slot.name for slot in inserter.draft.slots()} - base.case.feeds.keys() | constant_tensors(base)
        standard = [place for place in inserter.draft.places.values() if place.node.domain in STANDARD]
        found = [place for place in standard if _retype(inserter, place, fixed) or _reshape(inserter, place, fixed)]
        if not (found := found or [place for place in standard if match_floats(inserter, place, declared)]):
            break
        inserter.sort()
        mended += found
        case = inserter.draft.case().replace(annotations={})
        base = Candidate(case, base.facts.renewed(case))
    return (base.case, mended) if mended else None


def _retype(s: NodeInserter, place: Place, fixed: set[str]) -> bool:
    """A constant takes the type of the computed operand beside it, or the only kind that the operator allows."""
    node, opset, changed = place.node, s.base.case.opset, False
    if not onnx.defs.has(node.op_type, opset) or not (schema := onnx.defs.get_schema(node.op_type, opset)).inputs:
        return False
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    formals = [schema.inputs[min(at, len(schema.inputs) - 1)] for at in range(len(node.input))]
    for at, (name, formal) in enumerate(zip(list(node.input), formals, strict=True)):
        if name not in fixed or not s.dtype(name) or not formal.is_homogeneous:
            continue
        peers = [x for x, other in zip(node.input, formals, strict=True) if other.type_str == formal.type_str]
        legal = allowed.get(formal.type_str, [formal.type_str])
        types = [s.dtype(x) for x in sorted(peers, key=fixed.__contains__)] + [TensorProto.INT64, TensorProto.FLOAT]
        wanted = next((each for each in types if f"tensor({TensorProto.DataType.Name(each).lower()})" in legal), 0)
        if formal.type_str not in allowed:
            wanted = wanted or s.dtype(name)
        is_known = all(s.dtype(x) for x in peers if x)
        if wanted and is_known and wanted != s.dtype(name) and _holds_its_values(s, name, wanted):
            node.input[at], changed = s.op(place, "Cast", name, to=wanted), True
    return changed


def _holds_its_values(s: NodeInserter, name: str, dtype: int) -> bool:
    """A fraction beside integers means that the other operand has the wrong type, which is not ours to guess."""
    value = s.base.facts.values([name]).get(name) if s.dtype(name) in FLOATS and dtype not in FLOATS else None
    return value is None or bool((value.array() % 1 == 0).all())


def _reshape(s: NodeInserter, place: Place, fixed: set[str]) -> bool:
    changes = [(at, shape) for at, shape in _right_shapes(s, place.node) if place.node.input[at] in fixed]
    for at, shape in changes:
        place.node.input[at] = s.op(place, "Reshape", place.node.input[at], s.constant(place, shape, TensorProto.INT64))
    return bool(changes)


def _right_shapes(s: NodeInserter, node: NodeProto) -> Iterator[tuple[int, list[int]]]:
    """For the operands that have the right elements in a shape that the standard forbids."""
    shapes = [s.dims(name) if name else None for name in node.input]
    for at, dims in enumerate(shapes):
        if dims is None or not all(isinstance(size, int) for size in dims):
            continue
        long = [size for size in dims if size != 1]
        if at in _SCALARS.get(node.op_type, ()) and dims and not long:
            yield at, []
        elif at in _VECTORS.get(node.op_type, ()) and len(long) < 2 and not attribute(node, "block_size"):
            if len(dims) > 1 or (not dims and "Linear" not in node.op_type):
                yield at, [-1]
        elif node.op_type in _BY_CHANNEL and len(dims) == 1 and long:
            data = list(
                shapes[1 - at] or ()
            )  # PyTorch lays a value for each channel along axis 1, ONNX along the last.
            if len(data) > 2 and data[1] == dims[0] and isinstance(data[-1], int) and data[-1] not in (1, dims[0]):
                yield at, [-1, *[1] * (len(data) - 2)]


def in_eval_mode(base: Candidate) -> tuple[Case, list[Place]] | None:
    """Dropout passes its input on, and BatchNormalization uses its stored statistics."""
    draft, mended = Draft(base.case), []
    read = names_read(draft.model.graph)
    for place in draft.places.values():
        node = place.node
        if node.op_type == "Dropout" and any(node.input[2:]):
            del node.input[2:]
            mended.append(place)
        elif (
            node.op_type == "BatchNormalization"
            and attribute(node, "training_mode")
            and read.isdisjoint(node.output[1:])
        ):
            keep_only(node.attribute, lambda entry: entry.name != "training_mode")
            del node.output[1:]
            mended.append(place)
    changed = draft.pruned(base) if mended else None
    return (changed.case, mended) if changed else None


def with_mild_masks(base: Candidate) -> Case | None:
    """Exporters mask with the lowest float, which overflows fp16 and leaves a quantiser no steps for other values."""
    draft, changed = Draft(base.case), False
    softmaxes = [node for node in base.case.nodes if node.op in ("Softmax", "LogSoftmax", "Attention")]
    before = {
        name
        for node in base.case.index.upstream([n for each in softmaxes for n in each.outputs])
        for name in (*node.reads, *node.outputs)
    }
    for slot in draft.slots():
        if slot.name in before and slot.name not in draft.feeds and slot.tensor.dtype in FLOATS:
            is_mask = not slot.tensor.span or slot.tensor.mapped().min() < _LOWEST_MILD
            if is_mask and (array := slot.tensor.array()).size and (low := array.astype(float) < _LOWEST_MILD).any():
                slot.set(base.facts.store.put(np.where(low, np.asarray(_MASK, array.dtype), array)))
                changed = True
    return draft.case() if changed else None
