"""Bounds far above real models, so that a damaged or hostile file is refused before it costs much."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import ModelProto

from reducer.base.errors import ReducerError
from reducer.base.units import format_bytes
from reducer.graph.tensor import byte_length
from reducer.graph.weights import model_tensors, subgraphs

MOST_NODES = 500_000
MOST_NESTING = 24
MOST_WEIGHT_BYTES = 64 << 30
MOST_GENERATED_BYTES = 4 << 30


def check_model(model: ModelProto) -> None:
    count, depth = 0, 0
    level = [model.graph.node, *(function.node for function in model.functions)]
    while level:
        count += sum(map(len, level))
        if count > MOST_NODES:
            raise ReducerError(f"the model has more than {MOST_NODES:,} nodes, which is the limit")
        check_nesting(depth)
        level, depth = [body.node for nodes in level for node in nodes for body in subgraphs(node)], depth + 1
    for tensor in model_tensors(model):
        check_size(f"the tensor '{tensor.name}'", tensor.data_type, tensor.dims, MOST_WEIGHT_BYTES)


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTING:
        raise ReducerError(f"the model nests If, Loop and Scan more than {MOST_NESTING} deep, which is the limit")


def check_generated(inputs: Mapping[str, tuple[int, Sequence[int]]]) -> None:
    """`inputs` has the type and the shape of each input that is to be generated."""
    for name, (dtype, shape) in inputs.items():
        check_size(f"the input '{name}'", dtype, shape, MOST_GENERATED_BYTES)
    sizes = {name: _size(*each) for name, each in inputs.items()}
    if (total := sum(sizes.values())) > MOST_GENERATED_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise ReducerError(
            f"the {len(sizes):,} generated inputs would take {format_bytes(total)}, and the limit is "
            f"{MOST_GENERATED_BYTES >> 30} GiB in all; the largest is '{largest}' {list(inputs[largest][1])}. "
            "Choose smaller --shapes, or give --inputs"
        )


def _size(dtype: int, shape: Sequence[int]) -> int:
    return byte_length(dtype, shape) or byte_length(7, shape) or 0  # A string takes a pointer at least.


def check_size(what: str, dtype: int, shape: Sequence[int], limit: int) -> None:
    size = _size(dtype, shape)
    if size > limit or any(dim < 0 for dim in shape):
        problem = (
            f"{format_bytes(min(size, 10**30))}, and the limit is {limit >> 30} GiB" if size > limit else "impossible"
        )
        raise ReducerError(f"{what} is declared with the shape {list(shape)}, which is {problem}")
