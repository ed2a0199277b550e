"""Resize between fixed sizes: a Gather along each axis, or a product with a matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from reducer.graph.tensor import FLOATS, Array
from reducer.jobs.workaround.rewrites.windows import weighted
from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require

_LARGEST_MATRIX = 1 << 20
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _targets(w: Writer, x: str) -> Iterator[tuple[int, int, int, float]]:
    """Each axis that changes, with its size before and after, and its scale."""
    rank = w.rank(x)
    axes = [axis % rank for axis in w.attribute("axes") or range(rank)]
    if sizes := w.numbers("sizes", 3):
        before = [w.size(x, axis) for axis in axes]
        require(all(before))
        scales = [new / old for new, old in zip(sizes, before, strict=True)]
        if (policy := w.text("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [math.floor(scales[0] * old + 0.5) for old in before]
    else:
        scales = w.numbers("scales", 2) or []
        sizes = [0 if s == 1 else int(np.float32(s) * w.size(x, axis)) for axis, s in zip(axes, scales, strict=False)]
    require(len(scales) == len(axes))
    yield from ((axis, w.size(x, axis), new, s) for axis, new, s in zip(axes, sizes, scales, strict=True) if s != 1)


def _sources(mode: str, old: int, new: int, scale: float) -> Array:
    """Where in the input each element of the output lies."""
    at = np.arange(new, dtype=np.float64)
    centred = (at + 0.5) / scale - 0.5
    places = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": at * (old - 1) / max(new - 1, 1),
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": (at + 0.5) / scale,
    }
    require(mode in places and new)
    return places[mode]


def _taps(w: Writer, places: Array, old: int, scale: float) -> tuple[Array, Array]:
    """The indices and the weights of the elements that each one is interpolated from."""
    is_cubic, a = w.text("mode", "nearest") == "cubic", w.attribute("cubic_coeff_a", -0.75)
    narrowing = min(scale, 1.0) if w.attribute("antialias") else 1.0
    reach = math.ceil((1 + is_cubic) / narrowing)
    indices = np.floor(places).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - places[:, None]) * narrowing
    cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (d < 2) * a * (((d - 5) * d + 8) * d - 4))
    weights = cubic if is_cubic else np.maximum(1 - d, 0)
    if w.attribute("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < old))
    return indices.clip(0, old - 1), weights / weights.sum(axis=1, keepdims=True)


def _resize(w: Writer, by_matrix: bool) -> list[str]:
    y = x = w.typed_inputs(4)[0]
    is_nearest, rank = w.text("mode", "nearest") == "nearest", w.rank(x)
    mode = w.text("coordinate_transformation_mode", "half_pixel")
    require(w.opset >= 11 and mode != "tf_crop_and_resize" and (not by_matrix if is_nearest else w.dtype in FLOATS))
    for axis, old, new, scale in _targets(w, x):
        places = _sources(mode, old, new, scale)
        if is_nearest:
            places = np.round(places, 5)  # So that a place which is exactly between two elements is seen as that.
            y = w.pick(y, axis, _ROUNDINGS[w.text("nearest_mode", "round_prefer_floor")](places).clip(0, old - 1))
            continue
        indices, weights = _taps(w, places, old, scale)
        if by_matrix:
            require(old * new <= _LARGEST_MATRIX)
            matrix = np.zeros((old, new))
            np.add.at(matrix, (indices, np.arange(new)[:, None]), weights)
            order = [rank - 1 if at == axis else axis if at == rank - 1 else at for at in range(rank)]
            y = w.op("Transpose", w.op("MatMul", w.op("Transpose", y, perm=order), w.constant(matrix)), perm=order)
        else:
            y = weighted(w, y, axis, rank, indices, weights)
    return [y]


SPELLINGS: dict[str, list[Rewrite]] = {"Resize": [partial(_resize, by_matrix=False), partial(_resize, by_matrix=True)]}
