"""TensorRT's optimisation profile, in trtexec's spelling.

The profile of an input with a static shape is one of values: TensorRT calls such an input a shape tensor.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from onnx import TensorProto

from reducer.errors import ReducerError
from reducer.inputs.files import match_name
from reducer.inputs.fit import check_shape
from reducer.model.case import Case, Profile
from reducer.model.roles import describes
from reducer.model.tensor import Shape
from reducer.model.types import dims_of, element_type, format_shape, static_shape

Shapes = Mapping[str, Shape]


def parse_shapes(text: str | None, case: Case) -> dict[str, Shape]:
    """Read `name:1x3x8,other:4`. A name may hold colons, and may be in single quotes."""
    shapes = {}
    for item in filter(None, (part.strip() for part in (text or "").split(","))):
        name, _, sizes = item.rpartition(":")
        name = name.strip("'")
        if not name or not re.fullmatch(r"\d+(x\d+)*|scalar", sizes):
            raise ReducerError(f"'{item}' is not a shape; write it like input:1x3x224x224")
        name = match_name(name, case.free_inputs) or name
        if name not in case.free_inputs:
            raise ReducerError(f"the model has no input '{name}'; it has {', '.join(case.free_inputs) or 'none'}")
        shapes[name] = () if sizes == "scalar" else tuple(map(int, sizes.split("x")))
        if not holds_shape(case, name, shapes[name]):
            check_shape(shapes[name], case.inputs[name])
    return shapes


def holds_shape(case: Case, name: str, sizes: Shape) -> bool:
    """Whether these sizes can only be meant as the input's values."""
    declared = case.inputs[name].type
    shape = static_shape(declared)
    integer = element_type(declared) in (TensorProto.INT32, TensorProto.INT64)
    return integer and shape != sizes and shape in ((len(sizes),), *[()] * (len(sizes) == 1))


def extent(case: Case, name: str) -> Shape:
    """What the input's profile ranges over: its shape, or its values."""
    feed = case.feeds[name]
    return feed.shape if static_shape(case.inputs[name].type) is None else tuple(feed.array().ravel().tolist())


def given_profiles(case: Case, low: Shapes, best: Shapes, high: Shapes) -> dict[str, Profile]:
    """Complete the user's profile: a missing bound is the shape of the input's value."""
    profiles = {}
    for name, sizes in {**low, **best, **high}.items():
        if static_shape(case.inputs[name].type) is not None and not holds_shape(case, name, sizes):
            continue
        shape = extent(case, name)
        profile = Profile(low.get(name, shape), best.get(name, shape), high.get(name, shape))
        if len({len(shape), *map(len, profile)}) > 1 or not all(
            a <= b <= c and a <= n <= c for a, b, c, n in zip(*profile, shape, strict=True)
        ):
            bounds = " <= ".join(map(format_shape, profile))
            raise ReducerError(
                f"the profile of '{name}' must satisfy {bounds} and cover its value {format_shape(shape)}"
            )
        profiles[name] = profile
    return profiles


def guessed_profiles(case: Case, from_one: bool) -> dict[str, Profile]:
    """Let each dynamic dimension range up to twice its size, from 1 or from its size."""
    profiles = {}
    for name, feed in case.feeds.items():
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
        for name, feed in case.feeds.items()
        if static_shape(case.inputs[name].type) is None or name in ranges
    }


def shape_flags(case: Case, with_run: bool = False) -> list[str]:
    """The profile as trtexec's flags, which are ours too. `with_run` adds the inputs' shapes where they differ."""
    profiles = full_profiles(case, "static" in case.options)
    for name, feed in case.feeds.items() if with_run else ():
        sizes = (
            feed.dtype in (TensorProto.INT32, TensorProto.INT64)
            and len(feed.shape) <= 1
            and describes(case, name, feed)
        )
        if sizes and name not in profiles:
            profiles[name] = Profile(*[extent(case, name)] * 3)
    flags = {
        f"--{bound}Shapes": {name: p[at] for name, p in profiles.items()} for at, bound in enumerate(Profile._fields)
    }
    if with_run and any(extent(case, name) != p.opt for name, p in profiles.items()):
        flags["--shapes"] = {name: extent(case, name) for name in profiles}
    return [
        f"{flag}="
        + ",".join(f"{quoted(name)}:{'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items())
        for flag, shapes in flags.items()
        if shapes
    ]


def quoted(name: str) -> str:
    return f"'{name}'" if ":" in name else name
