"""Raw bytes and text hold elements alone, and take their type and shape from the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.graph.tensor import Array, Shape, numpy_type, type_name
from reducer.graph.types import Dim, format_shape
from reducer.inputs.table import read_table

Dims = Sequence[Dim] | None


def read_raw(path: Path, name: str, dtype: int, dims: Dims) -> Array:
    _refuse_strings(path, name, dtype)
    kind, size = numpy_type(dtype), path.stat().st_size
    shape = _shape(f"{path} is raw", name, dims)
    needed = kind.itemsize * abs(math.prod(shape))
    if not _fills(size, needed, shape):
        other = {0.5: "half", 2: "twice"}.get(size / (needed or 1))
        hint = f"; that is {other} as many, so save it again with the right type, or as .npy" if other else ""
        raise ReducerError(
            f"{path} has {size:,} bytes, but '{name}' ({type_name(dtype)}{format_shape(dims)}) "
            f"needs {'a multiple of ' if -1 in shape else ''}{needed:,}{hint}"
        )
    return np.fromfile(path, kind).reshape(shape)


def looks_like_int32(path: Path, name: str, dims: Dims) -> bool:
    """For the raw file of an int64 input: it fits as int32, and as int64 it does not, or has values beyond int32."""
    shape, size = _shape(f"{path} is raw", name, dims), path.stat().st_size
    count, limits = abs(math.prod(shape)), np.iinfo(np.int32)
    if not (size and _fills(size, 4 * count, shape)):
        return False
    if not _fills(size, 8 * count, shape):
        return True
    values = np.fromfile(path, np.int64)
    return bool(values.min() < limits.min or values.max() > limits.max)


def read_numbers(path: Path, name: str, dtype: int, dims: Dims, note: Callable[[str], None]) -> Array:
    """Read a table in a text file. The caller converts the type."""
    _refuse_strings(path, name, dtype)
    # savetxt writes integers as floats, and a double does not hold all of 64 bits.
    kind = np.longdouble if dtype in (TensorProto.INT64, TensorProto.UINT64) else np.float64
    rows = read_table(path, note)
    table: Array = np.array(rows, kind)
    numbered = min(table.shape) > 1 and rows[0] == list(map(str, range(table.shape[1])))
    size = math.prod(dims) if dims and all(isinstance(dim, int) for dim in dims) else None  # type: ignore[arg-type]
    if numbered and size == table[1:].size:
        note(f"the first row of {path} numbers the columns, so it was left out")
        table = table[1:]
    elif numbered and size is None and path.suffix.lower() != ".txt":
        raise ReducerError(
            f"the first row of {path} is 0,1,..., which may be the header that pandas writes; "
            "save it with header=False, or give the shape with --shapes"
        )
    if dims is not None and len(dims) == 2 and not any(isinstance(dim, int) for dim in dims):
        return table
    shape = _shape(f"{path} is text", name, dims)
    if _fills(table.size, abs(math.prod(shape)), shape):
        array = table.reshape(shape)
        # A row must be whole trailing axes, or else the table is transposed or is another tensor's.
        if 1 in table.shape or table.shape[1] in (math.prod(array.shape[at:]) for at in range(array.ndim)):
            return array
    raise ReducerError(
        f"{path} has {table.shape[0]:,} by {table.shape[1]:,} numbers, which do not fit '{name}' {format_shape(dims)}"
    )


def _refuse_strings(path: Path, name: str, dtype: int) -> None:
    if dtype == TensorProto.STRING:
        raise ReducerError(f"'{name}' holds strings, which cannot be read from {path}; save them as .npy or .pb")


def _shape(what: str, name: str, dims: Dims) -> Shape:
    """With -1 for the one axis that the file's length may decide."""
    shape = tuple(dim if isinstance(dim, int) else -1 for dim in dims or ())
    if dims is None or shape.count(-1) > 1:
        raise ReducerError(f"{what}, and '{name}' is {format_shape(dims)}; give its shape with --shapes")
    return shape


def _fills(size: int, needed: int, shape: Shape) -> bool:
    return size == needed or bool(-1 in shape and size and needed and size % needed == 0)
