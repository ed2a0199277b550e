"""Take nodes out of a path and close the gap, for failures that need both ends connected."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.edits.rewire import Bypass, alike
from reducer.graph.types import element_type
from reducer.passes.base import Context

_REACH = 8


def same_shape(context: Context) -> Iterator[Bypass]:
    """Each node that has an input just like its output. Any number of these can be made at once."""
    case = context.case
    for node in reversed(case.index.order):
        for output in node.outputs:
            sources = [name for name in node.reads if alike(output, name, context.best)]
            if sources and output in case.index.consumers:
                yield Bypass(output, min(sources, key=lambda name: name not in case.index.producer))


def any_shape(context: Context) -> Iterator[Bypass]:
    """Each tensor replaced by one of its type a few steps upstream, such as across two Casts or a Reshape."""
    index, types = context.case.index, context.best.facts.types
    for node in reversed(index.order):
        upstream = list(node.reads)
        for name in upstream:
            if len(upstream) < _REACH and name in index.producer:
                upstream += [read for read in index.producer[name].reads if read not in upstream]
        for output in filter(index.consumers.__contains__, node.outputs):
            for source in upstream:
                if element_type(types.get(source)) == element_type(types.get(output)):
                    yield Bypass(output, source)
