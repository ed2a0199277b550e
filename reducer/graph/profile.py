"""The profile: the range of shapes for which a runtime builds.

The profile of an input with a static shape is one of values: such an input is a shape tensor.
"""

from __future__ import annotations

from collections.abc import Collection

from onnx import TensorProto

from reducer.graph.case import Case, Profile
from reducer.graph.roles import describes
from reducer.graph.shape_text import format_shapes
from reducer.graph.tensor import Shape
from reducer.graph.types import dims_of, static_shape

STATIC = "static"  # The option that makes a runtime build for the inputs' own shapes, whatever the profile.


def extent(case: Case, name: str) -> Shape:
    """What the input's profile ranges over: its shape, or its values."""
    feed = case.feeds[name]
    return feed.shape if static_shape(case.inputs[name].type) is None else tuple(feed.array().ravel().tolist())


def guessed_profiles(case: Case, from_one: bool) -> dict[str, Profile]:
    """Let each dynamic dimension range up to twice its size, from 1 or from its size."""
    profiles = {}
    for name, feed in case.tensor_feeds.items():
        dims = dims_of(case.inputs[name].type) or [None] * len(feed.shape)
        sizes = list(zip(dims, feed.shape, strict=True))
        low = tuple(n if isinstance(d, int) or not from_one else min(n, 1) for d, n in sizes)
        high = tuple(n if isinstance(d, int) else 2 * n for d, n in sizes)
        if high != feed.shape:
            profiles[name] = Profile(low, feed.shape, high)
    return profiles


def full_profiles(case: Case, static: bool) -> dict[str, Profile]:
    """A profile for every dynamic input, and for each shape tensor whose values vary."""
    ranges = {} if static else case.profiles
    return {
        name: ranges.get(name, Profile(feed.shape, feed.shape, feed.shape))
        for name, feed in case.tensor_feeds.items()
        if static_shape(case.inputs[name].type) is None or name in ranges
    }


def shape_flags(case: Case, with_run: bool = False, shape_tensors: Collection[str] | None = None) -> list[str]:
    """The profile as flags. `with_run` adds the values of shape tensors, and the inputs' shapes where they differ.

    Where the runtime has not said which inputs are `shape_tensors`, the graph tells.
    """
    profiles = full_profiles(case, STATIC in case.options)
    for name, feed in case.tensor_feeds.items() if with_run else ():
        short = feed.dtype in (TensorProto.INT32, TensorProto.INT64) and len(feed.shape) <= 1
        holds_sizes = (short and describes(case, name, feed)) if shape_tensors is None else name in shape_tensors
        if holds_sizes and name not in profiles:
            profiles[name] = Profile(*[tuple(map(int, extent(case, name)))] * 3)
    flags = {
        f"--{bound}Shapes": {name: p[at] for name, p in profiles.items()} for at, bound in enumerate(Profile._fields)
    }
    if with_run and any(extent(case, name) != p.opt for name, p in profiles.items()):
        flags["--shapes"] = {name: extent(case, name) for name in profiles}
    return [f"{flag}={format_shapes(shapes)}" for flag, shapes in flags.items() if shapes]
