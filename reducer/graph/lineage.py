"""Which narrow arithmetic lies behind each tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from onnx import FunctionProto, NodeProto, TensorProto

from reducer.graph.arithmetic import NARROW, PRODUCTS, is_quantised
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.node import walk
from reducer.graph.weights import node_tensors

_MEASURES = {"Shape", "Size", "SequenceLength"}  # No rounding gets through these.
_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "precision", "softmax_precision"}


class Lineage(NamedTuple):
    types: frozenset[int] = frozenset()  # The element types among a tensor's ancestors.
    products: bool = False  # One of them multiplies matrices, which a GPU may do in TF32.
    quantised: bool = False  # One of them is a quantised operator.

    @property
    def narrowest(self) -> int:
        """int8 if it is quantised, or else its coarsest 16-bit float. 0 if it has neither."""
        return TensorProto.INT8 if self.quantised else next((dtype for dtype in NARROW if dtype in self.types), 0)


def lineage(case: Case, output: str) -> Lineage:
    if "lineage" not in case.memo:
        case.memo["lineage"] = _of_outputs(case)
    found: Lineage = case.memo["lineage"].get(owner(output, case.outputs), Lineage())
    return found


def is_narrow(case: Case) -> bool:
    """Whether a float of 16 bits lies behind some output."""
    return any(not lineage(case, name).types.isdisjoint(NARROW) for name in case.outputs)


def narrowing(converted: Case, original: Case | None = None) -> int:
    """The coarsest of int8, bf16 and fp16 that a conversion has brought in, or 0 if it has taken no precision away.

    An original that is narrow in one part still has precision to lose in another.
    """

    def narrow_types(case: Case, outputs: Iterable[str]) -> set[int]:
        found = [lineage(case, output) for output in outputs]
        return {dtype for each in found for dtype in (each.narrowest, *each.types.intersection(NARROW))}

    added = narrow_types(converted, converted.outputs)
    if original:
        # An input that is only widened, as in a bundle, leaves the original its precision.
        readers = original.index.consumers
        feeds = {n: feed for n, feed in original.feeds.items() if any(node.op != "Cast" for node in readers.get(n, ()))}
        original = original if len(feeds) == len(original.feeds) else original.replace(feeds=feeds)
        added -= narrow_types(original, original.outputs)
        for name in converted.outputs.keys() & original.outputs.keys():
            added |= narrow_types(converted, [name]) - narrow_types(original, [name])
        if _quantised_steps(converted) > _quantised_steps(original):
            added.add(TensorProto.INT8)
    return next((dtype for dtype in (TensorProto.INT8, *NARROW) if dtype in added), 0)


def _quantised_steps(case: Case) -> int:
    """The copies that an optimiser makes of one, for each of its readers, count once."""
    nodes = (inner for node in case.nodes for inner in walk(node.proto))
    return len({(node.op_type, *node.input) for node in nodes if is_quantised(node.op_type)})


def _of_outputs(case: Case) -> dict[str, Lineage]:
    held: dict[str, set[int]] = {}
    for name, tensor in (*case.feeds.items(), *case.constants.items()):
        held.setdefault(owner(name, case.inputs), set()).add(tensor.dtype)
    for sparse in case.shell.graph.sparse_initializer:
        held[sparse.values.name] = {sparse.values.data_type}
    known = {name: Lineage(frozenset(types)) for name, types in held.items()}
    functions = {(function.domain, function.name): function for function in case.shell.functions}
    for node in case.index.order:
        if node.op in _MEASURES:
            continue
        inside, parents = _inside(node.proto, functions), [known[name] for name in node.reads if name in known]
        own = Lineage(
            frozenset(_types_made(inside)).union(*(parent.types for parent in parents)),
            any(parent.products for parent in parents) or any(inner.op_type in PRODUCTS for inner in inside),
            any(parent.quantised for parent in parents) or any(is_quantised(inner.op_type) for inner in inside),
        )
        known.update(dict.fromkeys(node.outputs, own))
    return {name: known[name] for name in case.outputs if name in known}


def _inside(node: NodeProto, functions: Mapping[tuple[str, str], FunctionProto]) -> list[NodeProto]:
    """The node, its bodies, and the functions that they call."""
    found, called = list(walk(node)), set()
    for inner in found:
        if (call := (inner.domain, inner.op_type)) in functions and call not in called:
            called.add(call)
            found += (nested for member in functions[call].node for nested in walk(member))
    return found


def _types_made(nodes: list[NodeProto]) -> Iterator[int]:
    yield from (tensor.data_type for tensor in node_tensors(nodes))
    yield from (entry.i for node in nodes for entry in node.attribute if entry.name in _TYPE_ATTRIBUTES)
