"""The user's input values, checked against what the model declares."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.dtypes import NUMPY_TYPES
from reducer.graph.tensor import FLOATS, Array, numpy_type, type_name
from reducer.graph.types import dims_of, element_type, format_shape, static_shape
from reducer.inputs.files import Reader, match_name
from reducer.inputs.parts import given_apart


def fit_inputs(given: Mapping[str, Any], case: Case, where: str) -> dict[str, Array]:
    """Return arrays of the declared types and shapes, or say what does not fit. A container becomes its parts."""
    given, case = given_apart(given, case, where)
    arrays = {match_name(name, case.inputs): value for name, value in given.items() if name not in case.inputs}
    arrays.update(given.items())
    if list(given) == ["arr_0"] and len(case.free_inputs) == 1:  # From numpy.savez(path, array).
        arrays.update(dict.fromkeys(case.free_inputs, given["arr_0"]))
    missing = [name for name in case.free_inputs if name not in arrays]
    if missing:
        raise ReducerError(f"{where}: no array for the input {_quoted(missing)}; found {_quoted(given) or 'none'}")
    return {name: _fit(arrays[name], value) for name, value in case.inputs.items() if name in arrays}


def read_inputs(path: str | os.PathLike[str], case: Case) -> dict[str, Array]:
    return fit_inputs(Reader(case.free_inputs, {}).samples(path)[0], case, os.fspath(path))


def check_shape(shape: tuple[int, ...], value: ValueInfoProto) -> None:
    dims = dims_of(value.type)
    if dims is None:
        return
    if len(dims) != len(shape) or any(isinstance(d, int) and d != n for d, n in zip(dims, shape, strict=True)):
        raise ReducerError(f"the input '{value.name}' is declared as {format_shape(dims)}, not {format_shape(shape)}")


def _quoted(names: Any) -> str:
    return ", ".join(f"'{name}'" for name in names)


def _strings(array: Array, name: str) -> Array:
    """ONNX's strings are UTF-8, and numpy keeps them as text or as bytes."""
    try:
        if array.dtype.kind == "U":  # numpy does not check the characters that it loads.
            array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
        items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
        if not all(isinstance(item, str) for item in items):
            raise ReducerError(f"the input '{name}' must be string, and not all its values are")
        "".join(items).encode()
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        raise ReducerError(f"the input '{name}' holds a string that is not UTF-8: {error.reason}") from None
    return np.array(items, object).reshape(array.shape)


def _fit(given: Any, value: ValueInfoProto) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise ReducerError(f"the value of the input '{value.name}' is not an array: {error}") from None
    if array.size == 1 and (shape := static_shape(value.type)) in ((), (1,)):
        array = array.reshape(shape or ())
    check_shape(array.shape, value)
    dtype = element_type(value.type)
    if not dtype:
        return array
    wanted = numpy_type(dtype)
    if dtype == TensorProto.STRING and array.dtype.kind in "OUST":
        return _strings(array, value.name)
    if array.dtype == wanted:
        return array
    problem = f"the input '{value.name}' must be {type_name(dtype)}, and its {array.dtype} values"
    if dtype == TensorProto.STRING or array.dtype.kind in "OUSTMm" or array.dtype.names:
        raise ReducerError(f"{problem} cannot be converted")
    bits = array.dtype.kind == "u" or array.dtype.type is np.void
    if dtype not in NUMPY_TYPES and bits and array.itemsize == wanted.itemsize:
        # numpy stores the types that it lacks as bits.
        return array.astype(array.dtype.newbyteorder("="), copy=False).view(wanted)
    if array.dtype.type is np.void or (array.dtype.kind == "c" and wanted.kind != "c" and array.imag.any()):
        raise ReducerError(f"{problem} cannot be converted")
    array = array.real if array.dtype.kind == "c" and wanted.kind != "c" else array
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(wanted)
            restored = converted.astype(array.dtype)
    except (TypeError, ValueError):
        raise ReducerError(f"{problem} cannot be converted") from None
    if dtype in FLOATS and array.dtype.kind == "f":  # Rounding is harmless, overflow is not.
        lossless = np.array_equal(np.isfinite(restored), np.isfinite(array))
    else:
        lossless = np.array_equal(restored, array) and np.array_equal(converted < 0, array < 0)
    if not lossless:
        raise ReducerError(f"{problem} do not fit that type")
    return converted
