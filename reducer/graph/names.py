"""Every place in a model that holds a name or a remark of its author's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, TensorShapeProto, TypeProto

from reducer.graph.scopes import all_graphs, all_nodes, declarations, graphs

Name = tuple[str, str]  # A kind (tensor, node, graph, dimension, function, domain, parameter) and a name.
# The fields that make up the computation. Any other is metadata, also one that a later release of onnx adds.
_COMPUTATION = {
    "ModelProto": "ir_version opset_import graph functions",
    "OperatorSetIdProto": "domain version",
    "GraphProto": "node name initializer sparse_initializer input output value_info",
    "FunctionProto": "name input output attribute attribute_proto node opset_import domain overload value_info",
    "NodeProto": "input output name op_type domain overload attribute",
    "AttributeProto": "name ref_attr_name type f i s t g sparse_tensor tp floats ints strings tensors graphs "
    "sparse_tensors type_protos",
    "TensorProto": "dims data_type name raw_data external_data data_location float_data int32_data string_data "
    "int64_data double_data uint64_data",
    "StringStringEntryProto": "key value",
    "SparseTensorProto": "values indices dims",
    "ValueInfoProto": "name type",
    "TypeProto": "tensor_type sequence_type map_type optional_type sparse_tensor_type opaque_type",
    "Tensor": "elem_type shape",
    "SparseTensor": "elem_type shape",
    "Sequence": "elem_type",
    "Optional": "elem_type",
    "Map": "key_type value_type",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param",
}
_NO_METADATA = {(message, field) for message, fields in _COMPUTATION.items() for field in fields.split()}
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
        named += [("tensor", value.name), *(("dimension", dim.dim_param) for dim in dims_in(value.type))]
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
    for dim in (dim for value in declarations(model) for dim in dims_in(value.type)):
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


def is_metadata(message: Message, field: str) -> bool:
    return (message.DESCRIPTOR.name, field) not in _NO_METADATA


def metadata_kinds(message: Message, kind: str | None = None) -> set[str]:
    """The kinds of metadata that a model holds. The given kind is removed from it instead."""
    found = set()
    for field, value in message.ListFields():
        if field.name == "metadata_props":
            found |= {f"metadata {entry.key}" for entry in value}
            for at in reversed(range(len(value))):
                if kind == f"metadata {value[at].key}":
                    del value[at]
        elif value and is_metadata(message, field.name):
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


def dims_in(declared: TypeProto) -> Iterator[TensorShapeProto.Dimension]:
    yield from (*declared.tensor_type.shape.dim, *declared.sparse_tensor_type.shape.dim)
    for kind, field in (("sequence_type", "elem_type"), ("optional_type", "elem_type"), ("map_type", "value_type")):
        if declared.WhichOneof("value") == kind:
            yield from dims_in(getattr(getattr(declared, kind), field))


def _set(message: Message, field: str, value: str) -> None:
    """Leave an absent field absent."""
    if getattr(message, field) != value:
        setattr(message, field, value)
