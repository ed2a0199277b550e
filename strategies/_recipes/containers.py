"""Sequences and optionals. They are made from tensors and end as tensors, which every runtime can take and give."""

from __future__ import annotations

from typing import Any

from onnx import helper

from strategies._draft import RANKS, SELDOM, Draft, recipe
from strategies._edges import ANY, REALS, WHOLE
from strategies._recipes.control import SIGNED, body
from strategies._recipes.movement import lengths, resized
from strategies._tensors import BOOL, F32, Value


def _sequence(n: Draft, x: Value, count: int) -> Value:
    rest = [n.operand(n.array(x.shape, ANY), f"element {at}") for at in range(1, count)]
    return n.companion("SequenceConstruct", x, *rest)


def _position(n: Draft, least: int, most: int) -> int | None:
    return n.choose("position", range(least, most + 1)) if n.wants("position") else None


def _stacked(n: Draft, sequence: Value, like: Value, count: int) -> None:
    n.companion("ConcatFromSequence", sequence, axis=0, new_axis=1, dims=(count, *like.shape))


@recipe("SequenceConstruct SequenceAt SequenceLength SequenceInsert SequenceErase")
def _edit(n: Draft) -> None:
    x, count = n.tensor((0, 1, 2, 3), ANY), n.choose("length", (2, 3, 1))
    sequence = _sequence(n, x, count)
    if n.op == "SequenceAt":
        n.emit(sequence, _position(n, -count, count - 1), dims=[x.shape])
    elif n.op == "SequenceLength":
        n.emit(sequence, peak=count)
    elif n.op == "SequenceInsert":
        n.bind("tensor", n.dtype)
        _stacked(n, n.emit(sequence, n.array(x.shape, ANY), _position(n, -count, count))[0], x, count + 1)
    elif n.op == "SequenceErase":
        (rest,) = n.emit(sequence, _position(n, -count, count - 1))
        n.companion("SequenceLength", rest)
        if count > 1:
            _stacked(n, rest, x, count - 1)
    else:
        _stacked(n, sequence, x, count)


@recipe("SequenceEmpty")
def _empty(n: Draft) -> None:
    x = n.tensor(within=ANY)
    (sequence,) = n.emit(dtype=None if n.dtype == F32 and n.sometimes("default") else n.dtype, peak=0)
    _stacked(n, n.companion("SequenceInsert", sequence, x), x, 1)


@recipe("ConcatFromSequence")
def _join(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    axis, shape = n.axis(x.rank + n["new_axis"]), list(x.shape)
    if n["new_axis"]:
        other = x.shape
        shape.insert(axis % (x.rank + 1), 2)
    else:
        other = resized(x.shape, axis, n.g.choice((1, 2, 0)))
        shape[axis] += other[axis]
    sequence = n.companion("SequenceConstruct", x, n.operand(n.array(other, ANY), "other"))
    n.emit(sequence, axis=axis, dims=[tuple(shape)])


@recipe("SplitToSequence")
def _split(n: Draft) -> None:
    x = n.tensor(RANKS, ANY)
    axis = n.axis(x.rank)
    size = x.shape[axis]
    split: Any = n.choose("split", (None, None, 1, 2, 3, "lengths"))
    if split == "lengths":
        split = parts = [length for length in lengths(n, size, 3) if length]
    else:
        parts = [min(split or 1, size - start) for start in range(0, size, split or 1)]
    (sequence,) = n.emit(x, split, axis=axis)
    at = n.g.choice(range(-len(parts), len(parts)))
    shape = list(resized(x.shape, axis, parts[at]))
    if split is None and not n["keepdims"]:
        del shape[axis]
    n.companion("SequenceLength", sequence)
    n.companion("SequenceAt", sequence, n.g.constant(at), dims=tuple(shape))


@recipe("SequenceMap", SIGNED)
def _map(n: Draft) -> None:
    x, count = n.tensor(RANKS), n.choose("length", (1, 2, 3))
    sequence = n.companion("SequenceConstruct", *[x] * count)
    other = n.operand(n.array(x.shape), "other")
    extra = n.companion("SequenceConstruct", *[other] * count) if n.sometimes("two sequences") else other
    graph = body(n, {"a": x, "b": x}, [("Sub", "a", "b")], [x])
    _stacked(n, n.emit(sequence, extra, body=graph, peak=16)[0], x, count)


@recipe("Optional OptionalGetElement OptionalHasElement", (*REALS, *WHOLE, BOOL), weight=SELDOM)
def _optional(n: Draft) -> None:
    x = n.tensor(within=ANY)
    asks = n.op == "OptionalHasElement" or (n.op == "Optional" and n.sometimes("asks"))
    kind = n.choose("kind", ("full", *["empty"] * asks, *["bare"] * (n.g.opset >= 18 and n.op != "Optional")))
    if kind == "empty":
        x = n.companion("Optional", type=helper.make_tensor_type_proto(x.dtype, x.shape))
    elif kind == "full":
        x = n.companion("Optional", x)
    n.companion("OptionalHasElement" if asks else "OptionalGetElement", x)
