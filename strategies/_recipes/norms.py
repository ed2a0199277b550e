"""Normalisations. Data is large or tiny but centred: far from zero, the standard's own formulas lose the variance."""

from __future__ import annotations

import math
from collections.abc import Sequence

from strategies._draft import RANKS, SELDOM, Draft, recipe
from strategies._edges import F64
from strategies._recipes.elementwise import stretched
from strategies._tensors import F32, Value, symmetric

_EPSILONS = (1e-5, 1e-2, 1.0)


def _spread(n: Draft, ranks: Sequence[int]) -> Value:
    """With a small epsilon, an earlier result might be constant but for its rounding, which would be magnified."""
    if n.g.pool and (n["epsilon"] or 0) > 1e-3:
        return n.tensor(ranks)
    shape = n.shape(ranks)
    scale = {"large": 16, "far": 4, "tiny": 2**-12}.get(n.style, 2**-5)
    return n.operand(n.cast(n.distinct(shape) * scale), "data", leading=True)


@recipe("BatchNormalization", epsilon=_EPSILONS, momentum=(0.5, 0.0), spatial=(1,))
def _batch(n: Draft) -> None:
    training = n["training_mode"]
    x = _spread(n, (2, 3, 4, 5)) if training else n.tensor((2, 3, 4, 5), symmetric(1e3))
    scale, bias, mean = (n.weights(x.shape[1]) for _ in range(3))
    variance = n.array(x.shape[1:2], (0.25, 4))
    n.emit(
        x,
        scale,
        bias,
        mean,
        variance,
        outputs=3 if training else 1,
        peak=4 * x.peak + 24 + (x.peak**2 if training else 0),
    )


@recipe("InstanceNormalization GroupNormalization", epsilon=_EPSILONS, stash_type=(F32, F64))
def _by_channel(n: Draft) -> None:
    x = _spread(n, (3, 4, 4, 5))
    channels = x.shape[1]
    groups = n.g.choice([count for count in (1, 2, 3, channels) if channels % count == 0])
    peak = 2 * math.prod(x.shape[1:]) ** 0.5 + 2
    n.emit(x, n.weights(channels), n.weights(channels), num_groups=groups, peak=peak, dims=[x.shape])


@recipe("LayerNormalization RMSNormalization", epsilon=_EPSILONS, stash_type=(F32,))
def _by_layer(n: Draft) -> None:
    x = _spread(n, RANKS)
    axis = n.axis(x.rank)
    shape = stretched(n, x.shape[axis:]) if n.sometimes("broadcast", 3) else x.shape[axis:]
    n.bind("scale", n.dtype)
    results = n.emit(
        x,
        n.weights(*shape),
        B=n.weights(*shape) if n.wants("B") else None,
        axis=axis,
        peak=2 * math.prod(x.shape[axis:]) ** 0.5 + 2,
    )
    n.g.pool[-len(results) :] = [*map(Value.unbounded, results[1:]), results[0]]


@recipe("MeanVarianceNormalization", (F32,), epsilon=(1e-5, 1e-2))
def _standardise(n: Draft) -> None:
    """Of one element it is 0 / 0. onnx's checker rejects other types, and from opset 13 the default axes."""
    shape = n.shape((2, 3, 4, 4))
    axes = n.axes(len(shape)) if len(shape) < 4 or n.g.opset >= 13 or n.wants("axes") else None
    n.require(math.prod(shape[axis] for axis in axes or (0, 2, 3)) > 3)
    n.emit(n.distinct(shape) / 8, axes=axes, peak=11, dims=[shape])


@recipe("LpNormalization", p=(1, 2))
def _unit_length(n: Draft) -> None:
    x = n.array(n.shape(RANKS), (0.25, 200))
    n.emit(x.astype(float) * n.g.noise.choice((1, -1), x.shape), axis=n.axis(x.ndim), peak=1)


@recipe("LRN", size=(1, 2, 3, 4, 5), alpha=(0.5, 2.0), beta=(0.5, 1.0), bias=(0.5, 2.0), weight=SELDOM)
def _local_response(n: Draft) -> None:
    x = n.tensor((4, 4, 4, 3, 5))
    n.emit(x, peak=2 * x.peak)
