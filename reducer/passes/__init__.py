"""The passes, in the order in which they run."""

from __future__ import annotations

from functools import partial

from reducer.passes import bypass, cut, fold, ports, windows
from reducer.passes.base import Mode, Pass

# Run once, while the graph is large.
OPENING = (
    Pass("follow the error", windows.around_hints, Mode.FIRST),
    Pass("keep a window", windows.sliding, Mode.FIRST),
)

# A tier runs only when those before it can do no more.
TIERS = (
    (
        Pass("drop unused", ports.unused, Mode.HALVE),
        Pass("remove nodes", cut.nodes, Mode.HALVE),
        Pass("drop outputs", ports.outputs, Mode.HALVE),
        Pass("bypass nodes", bypass.same_shape, Mode.HALVE),
    ),
    (
        *(
            Pass("remove nodes, fed otherwise", partial(cut.nodes, feed=feed, expose_shared=shared), Mode.HALVE)
            for feed, shared in cut.STYLES[1:]
        ),
        Pass("fold constants", fold.from_trace, Mode.HALVE),
    ),
    (
        Pass("remove pairs", cut.pairs, Mode.EACH),
        Pass("remove nodes of rare types", cut.rare_types, Mode.EACH),
        Pass("bypass paths", bypass.any_shape, Mode.EACH),
        Pass("fold everything", fold.wholesale, Mode.EACH),
    ),
)
