"""Element types, and the values of each at which kernels go wrong."""

from __future__ import annotations

import functools
import math

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from strategies._tensors import BOOL, Array, Bounds, Shape


def _types(names: str) -> tuple[int, ...]:
    """Those that the installed onnx has."""
    return tuple(getattr(TensorProto, name) for name in names.split() if hasattr(TensorProto, name))


F64, STRING = TensorProto.DOUBLE, TensorProto.STRING
REALS = _types("FLOAT FLOAT16 BFLOAT16 DOUBLE")
WHOLE = _types("INT64 INT32 INT16 INT8 UINT64 UINT32 UINT16 UINT8")
FLOAT8 = _types("FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ")
MINIFLOATS = FLOAT8 + _types("FLOAT4E2M1")
UNSIGNED = _types("UINT64 UINT32 UINT16 UINT8")
PACKED = _types("INT4 UINT4 INT2 UINT2")
RARE = (STRING, *MINIFLOATS, *PACKED)
TYPES = (*REALS, *WHOLE, BOOL, *RARE)

ANY: Bounds = (-math.inf, math.inf)
TAME: Bounds = (-8, 8)
MILD = ("plain", "ties")
STYLES = ("plain", "plain", "ties", "ties", "large", "large", "far", "tiny")

# Just past what a narrower type holds exactly, and where exp overflows in each float type.
_WHOLE_EDGES = (0, 1, 2, 3, 100, 127, 128, 255, 256, 2049, 32768, 65537, 2**24 + 1, 2**31, 2**32 + 1, 2**53 + 1)
_REAL_EDGES = (0.5, 1, 6, 12, 20, 50, 90, 110, 300, 750, 2049, 1e4, 6e4, 2**23 + 1, 2**24 + 1, 3e9, 1e19, 1e30)
_WORDS = ("", "a", "A", "ab", "a b", " a  b ", "b,a,,c", "été", "10")


@functools.cache
def limits(dtype: int) -> Bounds:
    if dtype in (BOOL, STRING):
        return 0, 1
    kind = helper.tensor_dtype_to_np_dtype(dtype)
    if dtype in WHOLE + PACKED:
        info = ml_dtypes.iinfo(kind)  # type: ignore[no-untyped-call]
        return int(info.min), int(info.max)
    most = min(float(ml_dtypes.finfo(kind).max), 1e30)  # type: ignore[no-untyped-call]
    return -most, most


def draw(rng: np.random.Generator, dtype: int, shape: Shape, within: Bounds, style: str) -> Array:
    """Values in a range, but for the rounding of its ends to the type.

    They are near zero if `plain`, nearer if `tiny`, and a few halves if `ties`. `large` ones are spread over the whole
    range, and `far` ones lie close together, away from zero.
    """
    kind = helper.tensor_dtype_to_np_dtype(dtype)
    if dtype == STRING:
        return np.asarray(rng.choice(np.array(_WORDS, object), shape), object)
    low, high = max(within[0], limits(dtype)[0]), min(within[1], limits(dtype)[1])
    menu = _reals(rng, low, high, style) if dtype in REALS + MINIFLOATS else _integers(rng, low, high, style)
    return np.asarray(menu[rng.integers(len(menu), size=shape)]).astype(kind)


def _reals(rng: np.random.Generator, low: float, high: float, style: str) -> Array:
    edges = [x for edge in _REAL_EDGES for x in (edge, -edge) if low <= x <= high]
    if style == "large" and edges:
        return np.array(edges)
    centre = rng.choice(edges) if style == "far" and edges else 0
    if style == "ties" and (halves := [x / 2 for x in range(-5, 6) if low <= x / 2 <= high]):
        return np.array(halves)
    radius = 2e-3 if style == "tiny" and low <= 0 <= high else 2
    drawn = rng.uniform(max(low, min(centre, high) - radius), min(high, max(centre, low) + radius), 256)
    return np.clip(np.where(abs(drawn) < 1e-4, 1e-4, drawn), low, high)  # Subnormal numbers may be flushed to zero.


def _integers(rng: np.random.Generator, low: float, high: float, style: str) -> Array:
    low, high = math.ceil(low), math.floor(high)
    edges = [low, high, *(x for edge in _WHOLE_EDGES for x in (edge, -edge) if low <= x <= high)]
    centre = edges[rng.integers(len(edges))] if style == "far" else min(max(0, low), high)
    radius = 4 if style == "plain" else 2
    near = range(max(low, centre - radius), min(high, centre + radius) + 1)
    return np.array(edges if style == "large" else list(near), np.int64 if low < 0 else np.uint64)
