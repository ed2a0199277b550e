"""Drop what a model or a run can do without."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import onnx.defs
from onnx import AttributeProto, NodeProto, helper

from reducer.edits.draft import is_sorted
from reducer.edits.trim import DropAttribute, DropPort, DropSetting, Sort
from reducer.graph.case import STANDARD
from reducer.graph.scopes import all_graphs, all_nodes, names_read, places
from reducer.passes.base import Context


def ports(context: Context) -> Iterator[DropPort]:
    graph = context.case.model().graph
    read = names_read(graph)
    for site, _, node in places(graph):
        # Some runtimes reject a Loop without a condition, and one without a trip count may never end.
        schema = _schema(context, node) if node.op_type != "Loop" else None
        for side, formals in (("input", schema.inputs), ("output", schema.outputs)) if schema else ():
            for at, (name, formal) in reversed(list(enumerate(zip(getattr(node, side), formals, strict=False)))):
                optional = formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional
                if name and optional and (side == "input" or (name not in read and name != site[-1])):
                    yield DropPort(site, side, at)


def attributes(context: Context) -> Iterator[DropAttribute]:
    """Those with their default values, and all that the standard does not define, since they may be confidential."""
    for site, _, node in places(context.case.model().graph):
        schema = _schema(context, node)
        for entry in node.attribute:
            if schema and _is_default(entry, schema):
                yield DropAttribute(site, entry.name)
            elif not (entry.HasField("g") or _is_defined(node, entry.name)):
                yield DropAttribute(site, entry.name, is_default=False)


def attribute_values(context: Context) -> Iterator[DropAttribute]:
    """A runtime may need an attribute of a custom operator, and not its value."""
    for each in attributes(context):
        if not each.is_default:
            yield replace(each, keeps_name=True)


def _is_defined(node: NodeProto, name: str) -> bool:
    return name in _defined_attributes().get(("" if node.domain in STANDARD else node.domain, node.op_type), ())


@functools.cache
def _defined_attributes() -> dict[tuple[str, str], set[str]]:
    found: dict[tuple[str, str], set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        found.setdefault((schema.domain, schema.name), set()).update(schema.attributes)
    return found


def _is_default(entry: AttributeProto, schema: onnx.defs.OpSchema) -> bool:
    if entry.name in ("strides", "dilations", "pads") and schema.name != "Pad":  # Their defaults are only in prose.
        return set(entry.ints) == {int(entry.name != "pads")}
    default = schema.attributes[entry.name].default_value if entry.name in schema.attributes else AttributeProto()
    return 0 != default.type == entry.type and helper.get_attribute_value(default) == helper.get_attribute_value(entry)


def settings(context: Context) -> Iterator[DropSetting]:
    case = context.case
    model = case.model()
    used = {*STANDARD, *(node.domain for node in all_nodes(model))}
    yield from (DropSetting(opset=entry.domain) for entry in model.opset_import if entry.domain not in used)
    if any(graph.value_info for graph in all_graphs(model)):
        yield DropSetting()
    for key in (key for key in case.options if not (context.runtime and context.runtime.is_at_start(key))):
        setting = context.runtime and context.runtime.setting(key)
        if not (setting and setting.changes_rounding and context.failure.in_outputs):
            yield DropSetting(option=key)


def _schema(context: Context, node: NodeProto) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(node.op_type, context.case.opset) if node.domain in STANDARD else None
    except onnx.defs.SchemaError:
        return None


def disorder(context: Context) -> Iterator[Sort]:
    if not is_sorted(context.case):
        yield Sort()
