"""Every place in a model that holds a name or a remark of its author's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, TensorShapeProto, TypeProto

from reducer.graph.scopes import all_graphs, all_nodes, declarations, graphs

Name = tuple[str, str]  # A kind (tensor, node, graph, dimension, function, domain, parameter) and a name.
_METADATA = {
    "doc_string", "metadata_props", "denotation", "producer_name", "producer_version", "model_version",
    "training_info", "quantization_annotation", "configuration", "device_configurations",
}  # fmt: skip
PUBLIC_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def names_in_model(model: ModelProto) -> list[Name]:
    """In the order in which a reader meets them."""
    named: list[Name] = []
    for graph in all_graphs(model):
        named.append(("graph", graph.name))
        named += (("tensor", item.name) for part in (graph.input, graph.initializer) for item in part)
        named += (("tensor", sparse.values.name) for sparse in graph.sparse_initializer)
    for node in all_nodes(model):
        named += [("node", node.name), *(("tensor", name) for name in (*node.input, *node.output))]
    for value in declarations(model):
        named += [("tensor", value.name), *(("dimension", dim.dim_param) for dim in _dims(value.type))]
    for function in model.functions:
        named += [("function", function.name), ("function", function.overload)]
        if function.domain not in PUBLIC_DOMAINS:
            named.append(("domain", function.domain))
        named += (("tensor", name) for name in (*function.input, *function.output))
        named += (("parameter", name) for name in (*function.attribute, *(a.name for a in function.attribute_proto)))
    return [entry for entry in dict.fromkeys(named) if entry[1]]


def rename(model: ModelProto, new: Mapping[Name, str]) -> None:
    def name(kind: str, old: str) -> str:
        return new.get((kind, old), old)

    tensors = {old: given for (kind, old), given in new.items() if kind == "tensor"}
    local = {(function.domain, function.name) for function in model.functions}
    rename_tensors(model.graph, tensors)
    for function in model.functions:
        rename_tensors(function, tensors)
    for graph in all_graphs(model):
        graph.name = name("graph", graph.name)
    for node in all_nodes(model):
        _set(node, "name", name("node", node.name))
        for entry in node.attribute:
            _set(entry, "ref_attr_name", name("parameter", entry.ref_attr_name))
        if (node.domain, node.op_type) in local:
            node.op_type = name("function", node.op_type)
            _set(node, "overload", name("function", node.overload))
            for entry in node.attribute:
                entry.name = name("parameter", entry.name)
        _set(node, "domain", name("domain", node.domain))
    for dim in (dim for value in declarations(model) for dim in _dims(value.type)):
        _set(dim, "dim_param", name("dimension", dim.dim_param))
    for function in model.functions:
        function.name, function.domain = name("function", function.name), name("domain", function.domain)
        _set(function, "overload", name("function", function.overload))
        function.attribute[:] = [name("parameter", old) for old in function.attribute]
        for entry in function.attribute_proto:
            entry.name = name("parameter", entry.name)
    for imported in (*model.opset_import, *(entry for f in model.functions for entry in f.opset_import)):
        _set(imported, "domain", name("domain", imported.domain))


def rename_tensors(scope: GraphProto | FunctionProto, new: Mapping[str, str]) -> None:
    """In every body too, whichever scope a name belongs to."""
    named: list[Any] = []
    lists: list[Any] = []
    if isinstance(scope, FunctionProto):
        named += scope.value_info
        lists += [scope.input, scope.output, *(part for node in scope.node for part in (node.input, node.output))]
    for graph in graphs(scope):
        named += [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
        named += (sparse.values for sparse in graph.sparse_initializer)
        lists += (part for node in graph.node for part in (node.input, node.output))
    for item in named:
        item.name = new.get(item.name, item.name)
    for names in lists:
        names[:] = [new.get(name, name) for name in names]


def metadata_kinds(message: Message, kind: str | None = None) -> set[str]:
    """The kinds of metadata that a model holds. The given kind is removed from it instead."""
    found = set()
    for field, value in message.ListFields():
        is_metadata = field.name in _METADATA or (field.name == "domain" and isinstance(message, ModelProto))
        if is_metadata and field.name == "metadata_props":
            found |= {f"metadata {entry.key}" for entry in value}
            for at in reversed(range(len(value))):
                if kind == f"metadata {value[at].key}":
                    del value[at]
        elif is_metadata and value:
            found.add(field.name)
            if kind == field.name:
                message.ClearField(field.name)
        elif field.message_type is not None:
            children: list[Any] = [value] if isinstance(value, Message) else value
            for child in children:
                found |= metadata_kinds(child, kind)
                if field.name in ("t", "tensors", "indices") and child.name:
                    found.add("names of constants")
                    if kind == "names of constants":
                        child.ClearField("name")
    return found


def _dims(declared: TypeProto) -> Iterator[TensorShapeProto.Dimension]:
    yield from (*declared.tensor_type.shape.dim, *declared.sparse_tensor_type.shape.dim)
    for kind, field in (("sequence_type", "elem_type"), ("optional_type", "elem_type"), ("map_type", "value_type")):
        if declared.WhichOneof("value") == kind:
            yield from _dims(getattr(getattr(declared, kind), field))


def _set(message: Message, field: str, value: str) -> None:
    """Leave an absent field absent."""
    if getattr(message, field) != value:
        setattr(message, field, value)
