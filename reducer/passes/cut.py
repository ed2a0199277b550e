"""Remove nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnx import TensorProto

from reducer.edits.cut import Cut, Feed
from reducer.edits.retype import CutAs
from reducer.graph.types import element_type
from reducer.passes.base import Context

STYLES = list(itertools.product(Feed, (True, False)))
_MOST_NODES_FOR_PAIRS = 32
_COMMONER_TYPES: dict[int, int] = {
    TensorProto.UINT8: TensorProto.INT8,
    TensorProto.INT16: TensorProto.INT32,
    TensorProto.UINT16: TensorProto.INT32,
    TensorProto.UINT32: TensorProto.INT32,
    TensorProto.UINT64: TensorProto.INT64,
    TensorProto.DOUBLE: TensorProto.FLOAT,
}


def nodes(context: Context, feed: Feed = Feed.AS_BEFORE, expose_shared: bool = True) -> Iterator[Cut]:
    """Each node, last first: removing the end of a graph needs no traced values."""
    for node in reversed(context.case.index.order):
        yield Cut(frozenset([node.id]), feed, expose_shared)


def pairs(context: Context) -> Iterator[Cut]:
    """Two neighbours at once, for where the tensor between them cannot be an input or an output."""
    index = context.case.index
    if 2 < len(index.order) <= _MOST_NODES_FOR_PAIRS:
        for node in reversed(index.order):
            for parent in dict.fromkeys(index.parents(node)):
                yield Cut(frozenset([node.id, parent.id]))


def rare_types(context: Context) -> Iterator[CutAs]:
    """Each node that passes on a rare type, with a common one in its place."""
    index, types = context.case.index, context.best.facts.types
    for node in index.order:
        for dtype in {element_type(types.get(name)) for name in node.outputs if name in index.consumers}:
            if dtype in _COMMONER_TYPES:
                yield CutAs(Cut(frozenset([node.id])), dtype, _COMMONER_TYPES[dtype])
