"""Resampling, and regions of images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from strategies._draft import SELDOM, Draft, recipe
from strategies._edges import ANY, REALS, TAME, WHOLE
from strategies._tensors import F32, Array

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", "other")


@recipe(
    "Resize",
    REALS + WHOLE,
    mode=("nearest", "linear", "linear", "cubic", "cubic"),
    nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    cubic_coeff_a=(-0.5, -0.75),
    extrapolation_value=(0.0, 3.0),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def _resize(n: Draft) -> None:
    """Every new size is whole, since texts differ on which length or scale counts if it is not.

    Where the result jumps, as for `nearest`, coordinates are exact in binary: else rounding would decide a tie.
    """
    if n.g.opset < 11:
        return _upsample(n)
    mode = n["mode"] if n.dtype in REALS else "nearest"
    coordinates = n.choose("coordinates", _COORDINATES)
    if coordinates == "other":
        coordinates = "half_pixel_symmetric" if n.g.opset >= 19 else "half_pixel"
    x, crops = n.tensor((4, 4, 4, 2, 3, 5), ANY if mode == "nearest" else TAME), coordinates == "tf_crop_and_resize"

    moving = range(2 if x.rank > 2 else 0, x.rank)
    axes = n.g.rng.sample(moving, len(moving)) if n.wants("axes") else None
    by_size = crops or n.sometimes("sizes")
    n.require(n.dtype in REALS or not crops)
    policy = n["keep_aspect_ratio_policy"] if by_size and axes else "stretch"
    factor, sizes = n.g.choice((2, 0.5)), list(x.shape)
    for axis in moving:
        old = x.shape[axis]
        fitting = [
            new
            for new in range(1 + crops, 2 * old + 3)
            if _exact(old, new, coordinates, by_size, mode == "nearest" or crops)
        ]
        sizes[axis] = n.g.choice([new for new in fitting if policy == "stretch" or new == old * factor])
    listed = axes or range(x.rank)
    asked = [sizes[axis] for axis in listed]
    if policy != "stretch" and len(asked) > 1:  # It goes by the other axes.
        asked[0] = asked[0] + 1 if policy == "not_larger" else max(1, asked[0] - 1)
    unused: Any = None if n.g.opset >= 13 else []
    region = [
        n.g.choice(menu) if axis in moving else menu[0] for menu in ((0, 0.25, -0.5), (1, 0.75, 1.5)) for axis in listed
    ]
    n.bind("roi", F32)
    n.emit(
        x,
        region if crops else unused,
        unused if by_size else [sizes[axis] / x.shape[axis] for axis in listed],
        asked if by_size else None,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        antialias=n["antialias"] if mode != "nearest" and coordinates != "tf_crop_and_resize" else 0,
        exclude_outside=n["exclude_outside"] if mode == "cubic" else 0,
        keep_aspect_ratio_policy=policy,
        axes=axes and [axis - x.rank * n.g.chance(0.3) for axis in axes],
        peak=3 * x.peak + 3,
        dims=[tuple(sizes)],
    )


def _exact(old: int, new: int, coordinates: str, by_size: bool, jumps: bool) -> bool:
    def binary(numerator: int, denominator: int) -> bool:
        return (denominator // math.gcd(numerator, denominator)).bit_count() == 1

    if not (by_size or binary(new, old)):
        return False
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        return new > 1 and (not jumps or binary(old - 1, new - 1))
    return not jumps or (binary(old, new) and binary(new, old))


@recipe("Upsample", mode=("nearest",), weight=SELDOM)
def _upsample(n: Draft) -> None:
    """The first versions do not say where samples lie, which leaves only repeating each element."""
    x = n.tensor((4, 2, 3), ANY)
    n.emit(x, scales=[1.0 if at < x.rank - 2 else n.g.choice((2.0, 1.0, 3.0)) for at in range(x.rank)], mode="nearest")


@recipe("GridSample", REALS, padding_mode=("zeros", "border", "reflection"))
def _sample(n: Draft) -> None:
    """Points are exact in binary. Before opset 20 nothing says which neighbour is the nearest at a tie."""
    old = n.g.opset < 20
    mode = n.choose("mode", ("linear", "nearest", "cubic"))
    x = n.tensor((4,) if old or mode == "cubic" else (4, 4, 5))
    n.bind("grid", n.dtype)
    grid = n.integers((x.shape[0], *n.integers((x.rank - 2,), 1, 3), x.rank - 2), -12, 12) / 8
    n.require(max(x.shape[2:]) < 16)
    if mode == "cubic" and n["padding_mode"] != "zeros":  # Whether the point or its neighbours are moved in is open.
        grid = grid.clip(-1, 1)
    grid += old * (mode == "nearest") / 64
    n.emit(x, grid, mode="bi" + mode if old and mode != "nearest" else mode, peak=3 * x.peak)


@recipe("AffineGrid")
def _affine(n: Draft) -> None:
    axes, batch = n.choose("axes", (2, 3)), n.g.choice((1, 2))
    sizes = n.integers((axes,), 1 + n["align_corners"], 4)  # One pixel cannot be at both corners.
    n.emit(n.weights(batch, axes, axes + 1), [batch, 2, *sizes], peak=8)


def _boxes(n: Draft, count: int, height: int, width: int) -> Array:
    """Whole corners x1, y1, x2, y2, inside the image."""
    corners = np.sort(n.g.noise.integers((width, height), size=(count, 2, 2)), axis=1)
    return corners.reshape(count, 4)


@recipe(
    "RoiAlign",
    mode=("avg",),  # Implementations take the maximum of different things.
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
    output_height=(1, 2, 4),
    output_width=(1, 2, 4),
    sampling_ratio=(0, 1, 2),
    spatial_scale=(0.5, 1.0, 2.0),
)
def _align(n: Draft) -> None:
    x, count = n.tensor((4,), fits=lambda shape: min(shape[2:]) > 1), n.g.choice((1, 2, 3))
    boxes = _boxes(n, count, x.shape[2] - 1, x.shape[3] - 1) + np.array([0, 0, 1, 1])
    n.emit(x, boxes / n["spatial_scale"], n.integers((count,), 0, x.shape[0] - 1), peak=x.peak)


@recipe("MaxRoiPool", pooled_shape=([1, 1], [2, 2], [1, 2]), spatial_scale=(0.5, 1.0), weight=SELDOM)
def _pool_regions(n: Draft) -> None:
    x, count = n.tensor((4,)), n.g.choice((1, 2, 3))
    boxes = _boxes(n, count, *x.shape[2:]) / n["spatial_scale"]
    n.emit(x, np.hstack([n.integers((count, 1), 0, x.shape[0] - 1), boxes]), peak=x.peak)


@recipe("NonMaxSuppression")
def _suppress(n: Draft) -> None:
    """No two scores are equal, and no score or overlap equals its threshold. Either diagonal may give a box."""
    batch, classes, count = n.g.choice((1, 2)), n.g.choice((1, 2)), n.choose("boxes", (1, 3, 6))
    first, sizes = n.integers((batch, count, 2), -1, 2), n.integers((batch, count, 2), 1, 4)
    flipped = n.g.noise.choice((1, -1), sizes.shape) if n.sometimes("flipped", 3) else 1
    boxes = np.concatenate([first, sizes if n["center_point_box"] else first + sizes * flipped], -1)
    scores = (n.distinct((batch, classes, count)) + 13) / 32
    most = n.choose("most", (1, 2, 10, 2**40, 0, None))
    overlap = n.choose("overlap", (0.1234, 0.4321, 0.99)) if n.wants("iou_threshold") else None
    least = 0.35 if n.wants("score_threshold") else None
    n.emit(boxes, scores, *(None if limit is None else [limit] for limit in (most, overlap, least)), dims=[(-1, 3)])
