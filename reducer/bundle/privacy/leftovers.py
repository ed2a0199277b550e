"""What is left of the user's in a result."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from reducer.bundle.privacy import public
from reducer.bundle.privacy.ordinary import is_ordinary_number
from reducer.bundle.report import Privacy, RemainingValue
from reducer.edits.anonymise import original_names
from reducer.edits.refill import is_uniform
from reducer.edits.values import fill_of, original_slots
from reducer.graph.case import Case
from reducer.graph.names import metadata_kinds
from reducer.graph.scopes import all_graphs, all_nodes, key_of
from reducer.graph.tensor import Tensor, type_name
from reducer.graph.weights import graph_tensors
from reducer.subjects.runtime import Runtime

_SMALL_WHOLE = range(-8, 9)


def leftovers(case: Case, runtime: Runtime | None) -> Privacy:
    """Shapes, axes, settings and everyday constants such as 0.5 belong to the graph, and are not listed."""
    left = _of_model(case, runtime)
    for number, run in enumerate(case.runs[:-1], 1):
        fed = (value for value in _tensors(run) if value["name"] in run.feeds)
        left["values"] += ({**value, "name": f"{value['name']} of earlier run {number}"} for value in fed)
    if case.original:
        more = _of_model(case.original, None)
        left["values"] += (
            {**value, "name": f"{value['name']} of the original"}
            for value in more["values"]
            if value["name"] not in case.feeds or value not in left["values"]
        )
        for key in ("names", "metadata", "operators"):
            left[key] = list(dict.fromkeys([*left[key], *more[key]]))
    return left


def _of_model(case: Case, runtime: Runtime | None) -> Privacy:
    model = case.model()
    local = {(function.domain, function.name) for function in model.functions}
    nodes = [node for node in all_nodes(model) if (node.domain, node.op_type) not in local]
    custom = [".".join(filter(None, (n.domain, n.op_type))) for n in nodes if not public.is_public_operator(n)]
    fixed = [name for name in _fixed_names(model, nodes) if name and name not in case.aliases]
    return {
        "values": [*_tensors(case), *_other_values(model), *_settings(case, runtime)],
        "names": list(dict.fromkeys([*(name for _, name in original_names(case)), *fixed])),
        "metadata": sorted(metadata_kinds(model) | _unknown_fields(model)),
        "operators": list(dict.fromkeys(custom)),
    }


def _fixed_names(model: ModelProto, operators: list[NodeProto]) -> Iterator[str]:
    """Those that no edit renames, because a runtime looks them up."""
    for node in operators:
        if not public.is_public_operator(node):
            yield node.op_type
        yield from (entry.name for entry in node.attribute if not public.is_public_attribute(node, entry.name))
    nodes = all_nodes(model)
    calls = {(function.domain, function.name) for function in model.functions}
    for node in nodes:
        yield from (node.overload, *(entry.ref_attr_name for entry in node.attribute))
        if (node.domain, node.op_type) in calls:
            yield from (entry.name for entry in node.attribute)
    imports = [*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)]
    domains = dict.fromkeys([*(node.domain for node in nodes), *(entry.domain for entry in imports)])
    yield from (domain for domain in domains if not public.is_public_domain(domain))


def _unknown_fields(model: ModelProto) -> set[str]:
    known = ModelProto()
    known.CopyFrom(model)
    known.DiscardUnknownFields()
    return set() if known.ByteSize() == model.ByteSize() else {"unknown fields"}


def _tensors(case: Case) -> Iterator[RemainingValue]:
    for slot in original_slots(case):
        tensor, fill = slot.tensor, fill_of(case, slot.name)
        size = math.prod(tensor.shape)
        if fill is not None:
            kept = sum(int(np.count_nonzero(piece != fill)) for piece in tensor.pieces())
        else:
            kept = 1 if is_uniform(tensor) else size
        yield {"name": slot.name, "type": type_name(tensor.dtype), "elements": kept, "of": size}


def _other_values(model: ModelProto) -> Iterator[RemainingValue]:
    """Those that no edit replaces."""
    for sparse in (sparse.values for graph in all_graphs(model) for sparse in graph.sparse_initializer):
        yield _whole(sparse.name, "sparse", math.prod(sparse.dims))
    for info in model.training_info:
        tensors = [*graph_tensors(info.initialization), *graph_tensors(info.algorithm)]
        if size := sum(math.prod(tensor.dims) for tensor in tensors):
            yield _whole("training_info", "training", size)
    for node in all_nodes(model):
        for entry in node.attribute:
            if not (_is_listed_as_tensor(node, entry) or public.is_setting(node, entry)) and (size := _size(entry)):
                yield _whole(f"{key_of(node)}.{entry.name}", "attribute", size)
    for function in model.functions:
        for entry in function.attribute_proto:
            if size := _size(entry) + entry.HasField("g") + len(entry.graphs):
                yield _whole(f"{function.name}.{entry.name}", "attribute", size)


def _is_listed_as_tensor(node: NodeProto, entry: AttributeProto) -> bool:
    return (
        node.op_type == "Constant"
        and bool(node.output)
        and len(node.attribute) == len(public.value_fields(entry)) == 1
        and public.is_public_attribute(node, entry.name)
        and entry.name != "sparse_value"
        and not entry.ref_attr_name
    )


def _size(entry: AttributeProto) -> int:
    """How many values it holds. A body is judged like any graph, and one everyday number tells nothing."""
    tensors = [*entry.tensors, *([entry.t] if entry.HasField("t") and not _is_one_ordinary_number(entry.t) else [])]
    sparse = [*entry.sparse_tensors, *([entry.sparse_tensor] if entry.HasField("sparse_tensor") else [])]
    single = (entry.i not in _SMALL_WHOLE, entry.f not in _SMALL_WHOLE, bool(entry.s), entry.HasField("tp"))
    return (
        sum(single)
        + sum(len(getattr(entry, field)) for field in ("ints", "floats", "strings", "type_protos"))
        + sum(max(1, math.prod(tensor.dims)) for tensor in (*tensors, *(each.values for each in sparse)))
    )


def _is_one_ordinary_number(proto: TensorProto) -> bool:
    """As in a ConstantOfShape."""
    if math.prod(proto.dims) != 1 or proto.data_type == TensorProto.STRING:
        return False
    try:
        return is_ordinary_number(Tensor(proto).array().item())
    except (ValueError, TypeError, KeyError):
        return False


def _settings(case: Case, runtime: Runtime | None) -> Iterator[RemainingValue]:
    for key, value in runtime.for_case(case).options.items() if runtime else ():
        is_own_keyword = runtime and runtime.backend.runs_own_code and runtime.backend.rewrites
        if is_own_keyword and runtime and not runtime.backend.is_local(key, value):
            yield _whole(f"the keyword {key}", "setting", 1)
        elif runtime and (setting := runtime.setting(key)) and setting.holds_data:
            yield _whole(f"the setting {key}", "setting", value.count("+") + 1)


def _whole(name: str, kind: str, size: int) -> RemainingValue:
    return {"name": name, "type": kind, "elements": size, "of": size}
