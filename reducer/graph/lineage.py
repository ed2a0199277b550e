"""Which narrow arithmetic lies behind each tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onnx import FunctionProto, NodeProto, TensorProto

from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.node import walk
from reducer.graph.weights import node_tensors

NARROW = (TensorProto.BFLOAT16, TensorProto.FLOAT16)
PRODUCTS = {
    "MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Attention", "MultiHeadAttention", "LSTM", "GRU", "RNN",
}  # fmt: skip
_MEASURES = {"Shape", "Size", "SequenceLength"}  # No rounding gets through these.
_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "precision", "softmax_precision"}


class Lineage(NamedTuple):
    types: frozenset[int] = frozenset()  # The element types among a tensor's ancestors.
    products: bool = False  # One of them multiplies matrices, which a GPU may do in TF32.


def lineage(case: Case, output: str) -> Lineage:
    if "lineage" not in case.memo:
        case.memo["lineage"] = _of_outputs(case)
    found: Lineage = case.memo["lineage"].get(owner(output, case.outputs), Lineage())
    return found


def is_narrow(case: Case) -> bool:
    """Whether a float of 16 bits lies behind some output."""
    return any(not lineage(case, name).types.isdisjoint(NARROW) for name in case.outputs)


def wider_types(case: Case) -> list[int]:
    """Those in which the case may be more precise, narrowest first."""
    return [*([TensorProto.FLOAT] if is_narrow(case) or "QuantizeLinear" in case.ops else []), TensorProto.DOUBLE]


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
