"""The shapes and the profile that the user gives on the command line."""

from __future__ import annotations

import re
from collections.abc import Mapping

from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.graph.case import Case, Profile
from reducer.graph.profile import extent
from reducer.graph.tensor import Shape
from reducer.graph.types import Dim, dims_of, element_type, format_shape, static_shape
from reducer.inputs.files import match_name
from reducer.inputs.fit import check_shape
from reducer.inputs.solve import EVERY_OTHER, dimension_names

Shapes = Mapping[str, Shape]


def split_sizes(text: str | None, case: Case) -> tuple[str, dict[str, int]]:
    """Take out the sizes of named dimensions, `batch=2` or `batch:2`. With a colon, an input of that name wins.

    `*=1` is the size of every dimension of which nothing else is said.
    """
    rest, sizes, known = [], {}, dimension_names(case) if text else []
    for item in (text or "").split(","):
        match = re.fullmatch(r"\s*'?(.+?)'?\s*([:=])\s*(\d+)\s*", item)
        if not match or (match[2] == ":" and (match_name(match[1], case.free_inputs) or "*" in match[1])):
            rest.append(item)
        elif match[1] in (*known, EVERY_OTHER):
            sizes[match[1]] = int(match[3])
        else:
            raise ReducerError(
                f"the model has no input or dimension '{match[1]}'; its inputs are "
                f"{', '.join(case.free_inputs) or 'none'}, and their named dimensions {', '.join(known) or 'none'}"
                if match[2] == ":"
                else f"the inputs have no dimension '{match[1]}'; they have {', '.join(known) or 'none with a name'}"
            )
    return ",".join(rest), sizes


def with_sizes(case: Case, sizes: Mapping[str, int]) -> dict[str, list[Dim]]:
    """The inputs' declared dimensions, with these sizes in place of their names."""
    return {
        name: [dim if isinstance(dim, int) else sizes.get(dim or "", sizes.get(EVERY_OTHER, dim)) for dim in dims]
        for name, value in case.free_inputs.items()
        if (dims := dims_of(value.type)) is not None
    }


def check_sizes(case: Case, name: str, shape: Shape, sizes: Mapping[str, int]) -> None:
    for dim, size in zip(dims_of(case.inputs[name].type) or (), shape, strict=False):
        if isinstance(dim, str) and sizes.get(dim, size) != size:
            raise ReducerError(f"--shapes sets {dim} to {sizes[dim]}, but '{name}' has the shape {list(shape)}")


def parse_shapes(text: str | None, case: Case) -> dict[str, Shape]:
    """Read `name:1x3x8,other:4`. A name may hold colons, and may be in single quotes. `*` stands for any text."""
    shapes: dict[str, Shape] = {}
    for item in filter(None, (part.strip() for part in (text or "").split(","))):
        name, _, sizes = item.rpartition(":")
        name = name.strip("'")
        if not name or not re.fullmatch(r"\d+(x\d+)*|scalar", sizes):
            raise ReducerError(f"'{item}' is not a shape; write it like input:1x3x224x224")
        shape = () if sizes == "scalar" else tuple(map(int, sizes.split("x")))
        exact = match_name(name, case.free_inputs)
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))), re.DOTALL)
        names = [exact] if exact else list(filter(pattern.fullmatch, case.free_inputs))
        if not names:
            raise ReducerError(f"the model has no input '{name}'; it has {', '.join(case.free_inputs) or 'none'}")
        shapes |= {each: shape for each in names if exact or each not in shapes}
    for name, shape in shapes.items():
        if not holds_shape(case, name, shape):
            check_shape(shape, case.inputs[name])
    return shapes


def holds_shape(case: Case, name: str, sizes: Shape) -> bool:
    """Whether these sizes can only be meant as the input's values."""
    declared = case.inputs[name].type
    shape = static_shape(declared)
    integer = element_type(declared) in (TensorProto.INT32, TensorProto.INT64)
    return integer and shape != sizes and (shape == (len(sizes),) or (shape == () and len(sizes) == 1))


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
