"""Declared types of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TypeProto, ValueInfoProto, helper

Dim = int | str | None


def element_type(declared: TypeProto | None) -> int:
    """The element type, or 0 if unknown or not a tensor."""
    return int(declared.tensor_type.elem_type) if declared is not None else 0


def is_container(declared: TypeProto | None) -> bool:
    """Whether it is known to be a sequence, an optional, a map or sparse."""
    return declared is not None and declared.WhichOneof("value") not in (None, "tensor_type")


def dims_of(declared: TypeProto | None) -> list[Dim] | None:
    """Each dimension as a size, a symbol or None. None if even the rank is unknown."""
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.tensor_type.shape.dim
    ]


def static_shape(declared: TypeProto | None) -> tuple[int, ...] | None:
    dims = dims_of(declared)
    sizes = tuple(dim for dim in dims or () if isinstance(dim, int))
    return sizes if dims is not None and len(sizes) == len(dims) else None


def value_info(name: str, dtype: int, dims: Sequence[Dim] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, dims)


def format_shape(dims: Sequence[Dim] | None) -> str:
    return "[...]" if dims is None else "[" + ",".join("?" if dim is None else str(dim) for dim in dims) + "]"
