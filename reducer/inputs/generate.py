"""Seeded values that a model can digest: indices in range, masks of ones, lengths that fit."""

from __future__ import annotations

import functools
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.edits.draft import Draft
from reducer.graph import limits
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.roles import describes
from reducer.graph.tensor import FLOATS, Array, Shape, byte_length, numpy_type
from reducer.graph.types import Dim, dims_of, element_type, format_shape, static_shape
from reducer.inputs.parts import generated_apart, with_distinct_keys
from reducer.inputs.solve import cache_length, solve_shapes

_MOVES_DATA = {
    "Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand", "Tile",
    "Concat", "Split", "Gather",
}  # fmt: skip
_GATHERS = {"Gather", "GatherElements", "GatherBlockQuantized"}
_MOST_FROZEN = 4
_PAST = 4  # Not the number of new tokens, so that a mix-up of the two shows.


@dataclass(frozen=True)
class Recipe:
    length: int | None = None  # The size of dynamic dimensions other than the batch.
    values: Literal["normal", "positive", "ones", "zeros"] = "normal"
    batch: int = 1
    cache: bool = True  # Whether what looks like a decoder gets a past, and a mask that covers it.
    growth: float = 1.0  # Every size that is guessed is multiplied by this.
    padded: bool = False  # The last quarter of an attention mask is 0.


def recipes(case: Case) -> Iterator[Recipe]:
    """Ways to make inputs, for when the first gives ones that the model rejects."""
    yield from (Recipe(None, "positive"), Recipe(None, "ones"), Recipe(None, "zeros"))
    if case.dynamic:
        yield Recipe(cache=False)
        weights = [size for tensor in case.constants.values() for size in tensor.shape if 0 < size <= 1024]
        frozen = _sizes_in_shapes(case)[:_MOST_FROZEN]
        for length in list(dict.fromkeys([*frozen, *weights[:4], 1, 4, 16, 128, 224, 512])):
            yield Recipe(length, "positive")
        for batch in dict.fromkeys([2, *frozen]):
            yield Recipe(None, "positive", batch=batch)


def _sizes_in_shapes(case: Case) -> list[int]:
    """The numbers in the model's constant shapes. An exporter may have frozen a dynamic dimension at one of them."""
    slots = (
        slot for slot in Draft(case).slots() if slot.name not in case.feeds and slot.tensor.dtype == TensorProto.INT64
    )
    shapes = (slot.tensor.array().ravel().tolist() for slot in slots if describes(case, slot.name, slot.tensor))
    return list(dict.fromkeys(size for shape in shapes for size in shape if len(shape) > 1 and 1 < size <= 1024))


def parse_ranges(items: Sequence[str], case: Case) -> dict[str, tuple[float, float]]:
    """Read Polygraphy's `name:[low,high]`. With no name, the range is that of all other inputs."""
    ranges = {}
    for item in items:
        try:
            name, _, bounds = item.rpartition(":")
            low, high = map(float, bounds.strip("[]() ").split(","))
        except ValueError:
            low = high = math.nan
        if not -math.inf < low <= high < math.inf:
            raise ReducerError(f"--val-range '{item}' is not a range; write it like input:[0,1]")
        if name and name not in case.free_inputs:
            raise ReducerError(f"the model has no input '{name}'; it has {', '.join(case.free_inputs) or 'none'}")
        ranges[name] = low, high
    return {name: found for name in case.free_inputs if (found := ranges.get(name) or ranges.get(""))}


def generate_inputs(
    case: Case,
    seed: int,
    shapes: Mapping[str, Shape],
    recipe: Recipe,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Make a value for each free input. `shapes` fixes some shapes, and `sizes` some dimensions by name."""
    whole, case = case, generated_apart(case)
    ranges = ranges and {name: found for name in case.inputs if (found := ranges.get(owner(name, whole.inputs)))}
    past = _grown(recipe.length or _PAST, recipe) if recipe.cache else None
    chosen = solve_shapes(case, shapes, sizes or {}, functools.partial(_guess_size, recipe=recipe), past)
    types = {name: element_type(case.inputs[name].type) or TensorProto.FLOAT for name in chosen}
    for name, dtype in types.items():
        if byte_length(dtype, ()) is None and dtype != TensorProto.STRING:
            raise ReducerError(f"the input '{name}' has the element type {dtype}, which onnx does not know")
    limits.check_generated({name: (dtype, chosen[name]) for name, dtype in types.items()})
    length = max((shape[1] for shape in chosen.values() if len(shape) > 1), default=1)
    start = cache_length(case, chosen) if recipe.cache else 0
    arrays = {}
    for name, dtype in types.items():
        try:
            if ranges and name in ranges and dtype != TensorProto.STRING:
                arrays[name] = _within(name, dtype, chosen[name], seed, *ranges[name])
            else:
                arrays[name] = generate(case, name, dtype, chosen[name], seed, recipe, length, start)
        except MemoryError:
            raise ReducerError(
                f"there is not enough memory to generate the input '{name}' {format_shape(chosen[name])}"
            ) from None
    return with_distinct_keys(arrays, whole)


def describe_shapes(case: Case) -> str:
    """The shapes of the values of the dynamic inputs, as `--shapes` writes them. Equal ones are counted."""
    groups: dict[Shape, list[str]] = {}
    for name, feed in case.tensor_feeds.items():
        if static_shape(case.inputs[name].type) is None:
            groups.setdefault(feed.shape, []).append(name)
    parts = []
    for shape, names in groups.items():
        text = "x".join(map(str, shape)) or "scalar"
        many = [f"{names[0]}:{text} and {len(names) - 1:,} more like it"]
        parts += many if len(names) > 3 else [f"{name}:{text}" for name in names]
    return ", ".join(parts)


def _within(name: str, dtype: int, shape: Shape, seed: int, low: float, high: float) -> Array:
    rng, kind = np.random.default_rng([seed, zlib.crc32(name.encode())]), numpy_type(dtype)
    if dtype in FLOATS:
        return np.asarray(rng.uniform(low, high, shape)).astype(kind)
    least, most = int(low), int(high)
    if kind.kind in "iu":
        least, most = max(least, np.iinfo(kind).min), min(most, np.iinfo(kind).max)
    if least > most or max(-least, most + 1) > 1 << 63:
        raise ReducerError(f"--val-range [{low:g},{high:g}] does not fit '{name}', which is {kind}")
    return np.asarray(rng.integers(least, most + 1, shape)).astype(kind)


def concrete_shape(dims: list[Dim] | None, symbols: dict[Dim, int], recipe: Recipe) -> Shape:
    """Choose sizes for dynamic dimensions, and note new choices in `symbols`."""
    dims = [None] if dims is None else dims
    shape = []
    for axis, dim in enumerate(dims):
        if isinstance(dim, int):
            size = dim
        elif dim in symbols:
            size = symbols[dim]
        elif "+" in (dim or "") and all(part.strip() in symbols for part in str(dim).split("+")):
            size = sum(symbols[part.strip()] for part in str(dim).split("+"))
        else:
            size = _guess_size((dim or "").lower(), axis, len(dims), recipe)
        if isinstance(dim, str):
            symbols[dim] = size
        shape.append(size)
    return tuple(shape)


def _guess_size(symbol: str, axis: int, rank: int, recipe: Recipe) -> int:
    if "batch" in symbol or (axis == 0 and rank > 1 and not re.search("seq|len|time|frames", symbol)):
        return _grown(recipe.batch, recipe)
    if "past" in symbol and "+" not in symbol:
        return 0
    if "channel" in symbol and not recipe.length:
        return 3
    return _grown(recipe.length or (64 if rank >= 4 and axis >= 2 else 8), recipe)


def _grown(size: int, recipe: Recipe) -> int:
    """A short dimension shrinks to an odd size, where kernels take other paths. An image keeps its even size."""
    grown = int(size * recipe.growth)
    return grown | 1 if recipe.growth < 1 and size < 32 else grown


def generate(
    case: Case, name: str, dtype: int, shape: Shape, seed: int, recipe: Recipe, length: int = 1, start: int = 0
) -> Array:
    """`length` is that of the sequences, and `start` the position of their first token."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    kind, hint = numpy_type(dtype), name.lower()
    if dtype == TensorProto.STRING:
        return np.array(rng.choice(["a", "b", "c"], shape), dtype=object)
    if recipe.values in ("ones", "zeros") or "mask" in hint:
        values = np.full(shape, recipe.values != "zeros")
        if recipe.padded and "attention_mask" in hint and len(shape) == 2 and not start:
            values[:, shape[1] - shape[1] // 4 :] = 0
    elif dtype in FLOATS or kind.kind == "c":
        positive = recipe.values == "positive" or re.search("scale|speed|temperature|sigma", hint)
        values = rng.uniform(0.5, 1.5, shape) if positive else rng.standard_normal(shape, np.float32)
    elif dtype == TensorProto.BOOL:
        values = rng.integers(0, 2, shape)
    elif "position" in hint and shape:
        values = np.broadcast_to(np.arange(start, start + shape[-1]), shape)
    elif rows := _table_rows(case, name):
        values = rng.integers(0, min(rows, 1 << 8 * kind.itemsize - 1), shape)
    elif re.search("token_type|segment_id", hint):
        values = rng.integers(0, 2, shape)
    elif re.search(r"len(gth)?s?\b|len_", hint):
        values = np.full(shape, length)
    elif dtype in (TensorProto.INT8, TensorProto.UINT8) and recipe.values == "normal":
        values = rng.integers(np.iinfo(kind).min, np.iinfo(kind).max + 1, shape)
    else:
        values = rng.integers(1, 4, shape)  # Safe as a divisor, a size and a repeat count.
    return np.asarray(values).astype(kind)


def _table_rows(case: Case, name: str) -> int | None:
    """The rows of the smallest table that this tensor indexes, through any reshaping."""
    rows, queue = [], [name]
    for current in queue:
        for node in case.index.consumers.get(current, ()):
            inputs = list(node.proto.input)
            if node.op in _GATHERS and inputs[1:2] == [current]:
                axis = next((a.i for a in node.proto.attribute if a.name in ("axis", "gather_axis")), 0)
                dims = _table_shape(case, inputs[0])
                size = dims[axis] if -len(dims) <= axis < len(dims) else None
                rows.append(size if isinstance(size, int) else 1)
            elif node.op in _MOVES_DATA and (inputs[0] == current or node.op == "Concat"):
                queue.extend(output for output in node.outputs if output not in queue)
    return max(1, min(rows)) if rows else None


def _table_shape(case: Case, name: str) -> list[Dim]:
    while (node := case.index.producer.get(name)) and node.op in ("Cast", "Identity", "DequantizeLinear"):
        if not node.reads or node.reads[0] == name:
            break
        name = node.reads[0]
    if name in case.constants:
        return list(case.constants[name].shape)
    if node and node.op == "Constant" and node.proto.attribute:
        return list(node.proto.attribute[0].t.dims)
    declared = case.inputs.get(name) or case.annotations.get(name)
    return (dims_of(declared.type) if declared else None) or []
