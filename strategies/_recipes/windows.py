"""Convolutions and pools."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from strategies._draft import SELDOM, Draft, recipe
from strategies._edges import ANY, REALS, WHOLE
from strategies._recipes.linear import SEVEN_BITS, rescaling, zero_points
from strategies._tensors import Shape, symmetric

_IMAGES = (3, 4, 4, 4, 5)
_PADDINGS = ("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


def _window(n: Draft, sizes: Shape, fits: bool = True) -> tuple[list[int], dict[str, Any]]:
    """A kernel, and the attributes. If it `fits`, it is no wider than the image, so no window holds only padding."""
    strides, dilations = (
        [n.g.choice(menu) for _ in sizes] if n.wants(name) else None
        for name, menu in (("strides", (2, 1, 2, 3)), ("dilations", (2, 1, 2)))
    )
    kernel = [
        n.g.choice([k for k in (1, 2, 2, 3, 3) if (k - 1) * dilation < size or not fits])
        for size, dilation in zip(sizes, dilations or [1] * len(sizes), strict=True)
    ]
    explicit = n["auto_pad"] in ("NOTSET", None) and not n.sometimes("unpadded", 3)
    pads = [n.g.choice(range(k)) for k in kernel * 2] if explicit else None
    shape = kernel if n.wants("kernel_shape") else None
    return kernel, {"kernel_shape": shape, "strides": strides, "dilations": dilations, "pads": pads}


def _spans(kernel: list[int], window: dict[str, Any]) -> tuple[Any, Any, Any]:
    """On each axis: the stride, the extent of the dilated kernel, and the padding of both ends together."""
    extents = (np.array(kernel) - 1) * (window["dilations"] or 1) + 1
    pads = np.reshape(window["pads"] or [0, 0], (2, -1)).sum(0)
    return np.array(window["strides"] or 1), extents, pads


def _positions(sizes: Shape, kernel: list[int], window: dict[str, Any]) -> list[int]:
    strides, extents, pads = _spans(kernel, window)
    return [int(count) for count in (sizes + pads - extents) // strides + 1]


def _check_same(n: Draft, sizes: Shape, kernel: list[int], window: dict[str, Any]) -> None:
    """The formula for SAME can ask for negative padding. Before opset 11 its text ignores strides."""
    strides, extents, _ = _spans(kernel, window)
    if n["auto_pad"].startswith("SAME"):
        n.require(((-(-np.array(sizes) // strides) - 1) * strides + extents >= sizes).all())
        n.require(n.g.opset >= 11 or (strides == 1).all())


def _groups(n: Draft, channels: int) -> tuple[int, int]:
    """Groups, and output channels."""
    group = n.choose("group", [size for size in (1, 2, channels) if channels % size == 0])
    return group, group * n.g.choice((1, 2, 3, 8 if group < 4 else 1))


@recipe("Conv", auto_pad=_PADDINGS)
@recipe("ConvInteger QLinearConv", auto_pad=_PADDINGS, weight=SELDOM)
def _convolution(n: Draft) -> None:
    x = n.tensor(_IMAGES, (-2, 2) if n.op == "Conv" else ANY)
    (group, maps), (kernel, window) = _groups(n, x.shape[1]), _window(n, x.shape[2:])
    _check_same(n, x.shape[2:], kernel, window)
    shape, peak = (maps, x.shape[1] // group, *kernel), math.inf
    per_map = (maps,) if n.sometimes("per channel", 3) else ()
    rest: list[Any]
    if n.op == "Conv":
        rest, peak = [n.weights(*shape), n.weights(maps) if n.wants("B") else None], 4 * math.prod(shape[1:]) + 2
    elif n.op == "ConvInteger":
        zeros = [
            zero_points(n, f"{of}_zero_point", s) if n.wants(f"{of}_zero_point") else None
            for of, s in (("x", ()), ("w", per_map))
        ]
        rest = [n.array(shape, SEVEN_BITS, "w"), *zeros]
    else:
        x_scale, w_scale, y_scale = rescaling(n, per_map)
        rest = [x_scale, zero_points(n, "x", ()), n.array(shape, SEVEN_BITS, "w")]
        rest += [w_scale, zero_points(n, "w", per_map), y_scale, zero_points(n, "y_zero_point", ())]
        rest += [n.integers((maps,), -50, 50) if n.wants("B") else None]
    n.emit(x, *rest, group=group, peak=peak, **window)


@recipe("ConvTranspose", auto_pad=_PADDINGS)
def _transposed(n: Draft) -> None:
    """Which end loses more for SAME or for an `output_shape` was reversed in opset 11."""
    x = n.tensor(_IMAGES, (-2, 2))
    (group, maps), (kernel, window) = _groups(n, x.shape[1]), _window(n, x.shape[2:], fits=False)
    strides, extents, pads = _spans(kernel, window)
    same = n["auto_pad"].startswith("SAME")
    extra = n.g.noise.integers(strides, size=len(kernel)) if n.wants("output_padding") and not same else None
    sizes = strides * (np.array(x.shape[2:]) - 1) + extents + (0 if extra is None else extra) - pads
    n.require(sizes.min() > 0 and (not same or (n.g.opset >= 11 and (extents >= strides).all())))
    if n.g.opset >= 11 and n["auto_pad"] == "NOTSET" and n.sometimes("output shape", 3):
        window |= {"pads": None, "output_shape": sizes}
    w, bias = n.weights(x.shape[1], maps // group, *kernel), n.weights(maps) if n.wants("B") else None
    n.emit(x, w, bias, group=group, output_padding=extra, peak=4 * x.shape[1] * math.prod(kernel) + 2, **window)


@recipe("DeformConv", weight=SELDOM)
def _deformed(n: Draft) -> None:
    x = n.tensor((4,), (-2, 2))
    (group, maps), (kernel, window) = _groups(n, x.shape[1]), _window(n, x.shape[2:])
    sets = n.g.choice([size for size in (1, 2) if x.shape[1] % size == 0])
    taps, places = sets * math.prod(kernel), _positions(x.shape[2:], kernel, window)
    w, offsets = n.weights(maps, x.shape[1] // group, *kernel), n.weights(x.shape[0], 2 * taps, *places)
    bias = n.weights(maps) if n.wants("B") else None
    mask = n.array((x.shape[0], taps, *places), (0, 1)) if n.wants("mask") else None
    n.emit(x, w, offsets, bias, mask, group=group, offset_group=sets, peak=4 * x.shape[1] * taps + 2, **window)


@recipe("CausalConvWithState", activation=("none", "silu", "swish"), dilation=(1, 2, 3))
def _causal(n: Draft) -> None:
    x, kernel = n.tensor((3,), (-2, 2)), n.choose("kernel", (1, 2, 3, 4))
    batch, channels, _ = x.shape
    past = n.weights(batch, channels, (kernel - 1) * (n["dilation"] or 1)) if n.wants("past_state") else None
    n.emit(x, n.weights(channels, 1, kernel), n.weights(channels) if n.wants("bias") else None, past, peak=18)


@recipe("MaxPool AveragePool LpPool", auto_pad=_PADDINGS, p=(1, 2, 3))
def _pool(n: Draft) -> None:
    """Open: the index of equal maxima, and of a channel by columns; before opset 22, a window past the image."""
    indexed = n.op == "MaxPool" and n.g.opset >= 8 and n.sometimes("indices", 3)
    within = {"MaxPool": ANY, "AveragePool": symmetric(1e3)}.get(n.op, symmetric(8))
    planes = (1, 1) if n["storage_order"] else (n.g.choice((1, 2)), n.g.choice((1, 3)))
    x = n.distinct((*planes, *n.shape(_IMAGES)[2:])) if indexed else n.tensor(_IMAGES, within)
    sizes = x.shape[2:]
    kernel, window = _window(n, sizes)
    _check_same(n, sizes, kernel, window)
    ceil = n["ceil_mode"] if n["auto_pad"] == "NOTSET" else 0
    strides, extents, pads = _spans(kernel, window)
    last = -(-(sizes + pads - extents) // strides) * strides - (window["pads"] or [0] * len(sizes))[: len(sizes)]
    n.require(not ceil or n.g.opset >= 22 or (last < sizes).all())
    peak = 216 if n.op == "LpPool" else 120 if indexed else None
    n.emit(x, ceil_mode=ceil, outputs=1 + indexed, peak=peak, **window)


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool", p=(1, 2, 3))
def _global_pool(n: Draft) -> None:
    x = n.tensor(_IMAGES, {"GlobalMaxPool": ANY, "GlobalAveragePool": symmetric(1e3)}.get(n.op, symmetric(4)))
    n.emit(x, peak=x.peak * math.prod(x.shape[2:]) if n.op == "GlobalLpPool" else None)


@recipe("MaxUnpool")
def _unpool(n: Draft) -> None:
    """What the indices mean in a larger `output_shape` is open."""
    x = n.tensor((3, 4, 5), ANY)
    kernel, window = _window(n, x.shape[2:], fits=False)
    strides, extents, pads = _spans(kernel, window)
    shape = (*x.shape[:2], *map(int, strides * (np.array(x.shape[2:]) - 1) + extents - pads))
    planes, count, places = math.prod(shape[:2]), math.prod(x.shape[2:]), math.prod(shape[2:])
    n.require(min(shape) > 0 and places >= count)
    indices = np.sort(n.g.noise.choice(places, count, replace=False)) + places * np.arange(planes)[:, None]
    n.emit(x, indices.reshape(x.shape), shape if n.wants("output_shape") else None, dims=[shape], **window)


@recipe("Col2Im", REALS + WHOLE)
def _fold(n: Draft) -> None:
    image = tuple(n.g.rng.randint(2, 4) for _ in range(n.choose("axes", (2, 2, 3))))
    block, window = _window(n, image)
    shape = (n.g.choice((1, 2)), n.g.choice((1, 2)) * math.prod(block), math.prod(_positions(image, block, window)))
    n.emit(n.weights(*shape), image, block, peak=2 * math.prod(block), **window)
