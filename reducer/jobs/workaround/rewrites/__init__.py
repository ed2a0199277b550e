"""Operators written in terms of others, for a runtime that refuses them or computes them wrongly."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import NodeProto

from reducer.graph.case import STANDARD
from reducer.jobs.workaround.rewrites import (
    attention,
    blocks,
    elementwise,
    fused,
    grouped_attention,
    indexing,
    layout,
    mathematics,
    norms,
    products,
    quantised,
    quantised_layers,
    recurrent,
    reductions,
    resize,
    windows,
)
from reducer.jobs.workaround.rewrites.writer import Rewrite

# By domain and operator. Where one has several spellings, the cheapest comes first.
LIBRARY: dict[tuple[str, str], Sequence[Rewrite]] = {
    **{
        key: [rewrite]
        for each in (quantised, quantised_layers, fused, attention, grouped_attention, mathematics)
        for key, rewrite in each.REWRITES.items()
    },
    **blocks.ALTERNATIVES,
    **{
        ("", op): spellings
        for each in (elementwise, indexing, layout, norms, products, recurrent, reductions, resize, windows)
        for op, spellings in each.SPELLINGS.items()
    },
}


def spellings(node: NodeProto) -> Sequence[Rewrite]:
    return LIBRARY.get(("" if node.domain in STANDARD else node.domain, node.op_type), ())
