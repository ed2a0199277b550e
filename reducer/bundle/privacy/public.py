"""The operators and attributes that may stay in a scrubbed model. All that is not listed here is the user's."""

from __future__ import annotations

import functools
from collections import defaultdict

import onnx.defs
from onnx import AttributeProto, NodeProto

from reducer.bundle.privacy import extensions
from reducer.bundle.privacy.ordinary import is_ordinary_text
from reducer.graph.case import STANDARD
from reducer.graph.names import dims_in

_CLASSICAL = "ai.onnx.ml"  # Its operators hold a trained model in their attributes.
_CLASSICAL_SETTINGS = {
    "aggregate_function", "cast_to", "kernel_type", "map_form", "max_map", "multi_class", "n_supports", "n_targets",
    "nodes_modes", "norm", "one_class", "post_transform", "targets", "zeros",
}  # fmt: skip
# In the rest of the standard, these beside every single number, body and type.
_SETTINGS = {
    "activation_alpha", "activation_beta", "axes", "consumed_inputs", "dilations", "directions", "ends", "kernel_shape",
    "output_padding", "output_shape", "paddings", "pads", "perm", "pooled_shape", "scales", "scan_input_axes",
    "scan_input_directions", "scan_output_axes", "scan_output_directions", "shape", "split", "starts", "strides",
    "activation", "activations", "approximate", "auto_pad", "case_change_action", "coordinate_transformation_mode",
    "direction", "equation", "format", "keep_aspect_ratio_policy", "mode", "nearest_mode", "padding_mode",
    "pixel_format", "reduction", "round_mode", "to", "update_rule",
}  # fmt: skip
_SINGLE = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.GRAPH, AttributeProto.TYPE_PROTO)
_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS)
_FIELDS = {
    AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s", AttributeProto.GRAPH: "g",
    AttributeProto.TYPE_PROTO: "tp", AttributeProto.INTS: "ints", AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}  # fmt: skip
_LABELS = {"name", "type", "ref_attr_name", "doc_string"}
_MOST_SIZES = 16


@functools.cache
def _standard() -> dict[tuple[str, str], dict[str, set[int]]]:
    """For each operator, the types that each attribute has had."""
    found: dict[tuple[str, str], dict[str, set[int]]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        attributes = found.setdefault((schema.domain, schema.name), defaultdict(set))
        for name, entry in schema.attributes.items():
            attributes[name].add(int(entry.type))  # type: ignore[call-overload]
    return found


def _key(node: NodeProto) -> tuple[str, str]:
    return "" if node.domain in STANDARD else node.domain, node.op_type


def is_public_domain(domain: str) -> bool:
    return domain in (*STANDARD, *extensions.DOMAINS) or any(domain == known for known, _ in _standard())


def is_public_operator(node: NodeProto) -> bool:
    if node.domain in extensions.DOMAINS:
        return node.op_type in extensions.OPERATORS or ("", node.op_type) in _standard()
    return _key(node) in _standard() or (node.domain in STANDARD and node.op_type in extensions.IN_DEFAULT_DOMAIN)


def is_public_attribute(node: NodeProto, name: str) -> bool:
    """Whether the name is public, whatever the value."""
    if _key(node) in _standard():
        return name in _standard()[_key(node)]
    return is_public_operator(node) and (name in extensions.SETTINGS or name in extensions.CHOICES)


def value_fields(entry: AttributeProto) -> set[str]:
    """A sound attribute has one at most."""
    return {field.name for field, _ in entry.ListFields()} - _LABELS


def is_setting(node: NodeProto, entry: AttributeProto) -> bool:
    """Whether the value says how a public operator works, and not what a model has learnt."""
    if not is_public_attribute(node, entry.name) or not value_fields(entry) <= {_FIELDS.get(entry.type)}:
        return False
    if not all(is_ordinary_text(text.decode(errors="replace")) for text in (entry.s, *entry.strings) if text):
        return False
    if any(dim.dim_param for dim in dims_in(entry.tp)):
        return False
    if node.domain == _CLASSICAL:
        return entry.name in _CLASSICAL_SETTINGS and entry.type in _standard()[_key(node)][entry.name]
    if _key(node) in _standard():
        return entry.type in _SINGLE or entry.name in _SETTINGS
    if entry.type in _LISTS:
        return len(entry.ints) + len(entry.floats) <= _MOST_SIZES
    return entry.type in _SINGLE or entry.name in extensions.CHOICES
