"""Fourier transforms and their windows."""

from __future__ import annotations

from strategies._draft import SELDOM, Draft, recipe
from strategies._edges import REALS
from strategies._tensors import F32


@recipe("DFT")
def _transform(n: Draft) -> None:
    """An inverse of half a spectrum is left out: its meaning has changed, and its ends must be real."""
    shape, onesided = n.shape((2, 2, 3)), n["onesided"] and not n["inverse"]
    x = n.weights(*shape, 1 if onesided else n.choose("parts", (1, 2)))
    axis = n.choose("axis", (*range(1, len(shape)), -2))
    length = max(1, x.shape[axis] + n.g.choice((0, -1, 1, 3))) if n.wants("dft_length") else None
    default = n.g.opset >= 20 and axis == -2 and n.g.chance(0.7)
    n.emit(x, length, axis=None if default else axis, onesided=int(onesided), peak=4 * x.shape[axis])


@recipe("STFT")
def _short_time(n: Draft) -> None:
    length, frame = n.choose("length", (8, 13, 16)), n.choose("frame", (4, 5, 8))
    x = n.weights(n.g.choice((1, 2)), length, 1 if n["onesided"] else n.choose("parts", (1, 2)))
    window = n.array((frame,), (0, 1)) if n.wants("window") else None
    given = window is None or n.wants("frame_length")
    n.emit(x, n.choose("step", (1, 2, 5)), window, frame if given else None, peak=4 * frame)


@recipe("HannWindow HammingWindow BlackmanWindow", REALS, lead="T2", alpha=(0.5, 0.54), beta=(0.5, 0.46))
def _window(n: Draft) -> None:
    n.emit(n.choose("size", (2, 3, 8, 17)), output_datatype=n.dtype, peak=2)


@recipe("MelWeightMatrix", REALS, lead="T3", weight=SELDOM)
def _mel(n: Draft) -> None:
    """The highest edge stays clear of the boundary between two bins."""
    n.bind("lower_edge_hertz", F32)
    bins, length = n.choose("bins", (2, 4, 8)), n.choose("length", (16, 32, 63))
    n.emit(bins, length, 8000, n.g.choice((0, 300)), n.g.choice((3000, 3900)), output_datatype=n.dtype, peak=1)
