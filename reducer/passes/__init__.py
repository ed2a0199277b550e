"""The passes, in the order in which they run."""

from __future__ import annotations

from functools import partial

from reducer.edits.values import STYLES
from reducer.passes import bypass, control_flow, cut, dims, fold, names, optional, ports, sequence, values, windows
from reducer.passes.base import Mode, Pass, Tier

# Run once, while the graph is large.
OPENING = (
    Pass("drop earlier runs", sequence.runs, Mode.HALVE),
    Pass("sort the nodes", optional.disorder, Mode.EACH),
    Pass("follow the error", windows.around_hints, Mode.FIRST),
    Pass("keep a window", windows.sliding, Mode.FIRST),
)

_REPLACE_VALUES = tuple(Pass("replace values", partial(values.replace, style=style), Mode.HALVE) for style in STYLES)

# A tier runs only when those before it can do no more.
_STRUCTURE, _OTHER_CUTS, _DETAILS, _LAST_RESORTS = (
    Tier(
        Pass("drop earlier runs", sequence.runs, Mode.HALVE),
        Pass("drop unused", ports.unused, Mode.HALVE),
        Pass("drop unused functions", control_flow.unused_functions, Mode.HALVE),
        Pass("remove nodes", cut.nodes, Mode.HALVE),
        Pass("drop outputs", ports.outputs, Mode.HALVE),
        Pass("bypass nodes", bypass.same_shape, Mode.HALVE),
        Pass("inline functions", control_flow.functions, Mode.HALVE),
        Pass("lift bodies", control_flow.lift, Mode.FIRST),
        Pass("drop results of bodies", control_flow.results, Mode.HALVE),
        Pass("bypass nodes in bodies", control_flow.bypass, Mode.HALVE),
        Pass("remove nodes in bodies", control_flow.cut, Mode.HALVE),
        whole=True,
    ),
    Tier(
        *(
            Pass("remove nodes, fed otherwise", partial(cut.nodes, feed=feed, expose_shared=shared), Mode.HALVE)
            for feed, shared in cut.STYLES[1:]
        ),
        Pass("fold constants", fold.from_trace, Mode.HALVE),
        Pass("bypass nodes in bodies", partial(control_flow.bypass, choice=1), Mode.HALVE),
        Pass("remove nodes in bodies", partial(control_flow.cut, constant=True), Mode.HALVE),
        Pass("cut captures", control_flow.captures, Mode.HALVE),
    ),
    Tier(
        Pass("drop settings", optional.settings, Mode.HALVE),
        Pass("cut trip counts", control_flow.trip_counts, Mode.LADDER),
        Pass("make dimensions static", dims.static, Mode.HALVE),
        Pass("shrink dimensions", dims.together, Mode.FIRST),
        Pass("shrink dimensions", dims.each, Mode.LADDER),
        Pass("shrink the inputs of one run", sequence.sizes, Mode.LADDER),
        Pass("narrow the profile", dims.profiles, Mode.EACH),
        Pass("drop optional inputs", optional.ports, Mode.HALVE),
        Pass("drop attributes", optional.attributes, Mode.HALVE),
        Pass("replace the values of custom attributes", optional.attribute_values, Mode.HALVE),
        *_REPLACE_VALUES,
        *(Pass("replace the inputs of one run", partial(sequence.inputs, style=s), Mode.HALVE) for s in STYLES),
        Pass("replace values", values.refill, Mode.HALVE),
        Pass("shrink dimensions", partial(dims.each, from_end=True), Mode.LADDER),
        *(Pass("isolate values", partial(values.isolate, fill=fill), Mode.HALVE) for fill in (0, 1)),
        whole=True,
    ),
    Tier(
        Pass("remove pairs", cut.pairs, Mode.EACH),
        Pass("remove nodes of rare types", cut.rare_types, Mode.EACH),
        Pass("bypass paths", bypass.any_shape, Mode.EACH),
        Pass("fold everything", fold.wholesale, Mode.EACH),
    ),
)

# In a graph this small, sizes and values go before the rarer ways to cut, which then need to be tried only once.
_SMALL_NODES = 16


def tiers(nodes: int) -> tuple[Tier, ...]:
    return (
        (_STRUCTURE, _DETAILS, _OTHER_CUTS, _LAST_RESORTS)
        if nodes <= _SMALL_NODES
        else (_STRUCTURE, _OTHER_CUTS, _DETAILS, _LAST_RESORTS)
    )


# Run last, even when the time budget is spent.
CLOSING = (
    Pass("anonymise", names.everything, Mode.EACH),
    Pass("remove metadata", names.metadata, Mode.HALVE),
    Pass("order the inputs", names.order, Mode.EACH),
    Pass("rename", names.names, Mode.HALVE),
)
