"""The passes, in the order in which they run."""

from __future__ import annotations

from functools import partial

from reducer.edits.values import STYLES
from reducer.passes import bypass, control_flow, cut, dims, fold, names, optional, ports, sequence, values, windows
from reducer.passes.base import Mode, Pass, Tier

# Run once, while the graph is large.
OPENING = (
    Pass("dropping earlier runs", sequence.runs, Mode.HALVE),
    Pass("sorting the nodes", optional.disorder, Mode.EACH),
    Pass("keeping the nodes that the error names", windows.around_hints, Mode.FIRST),
    Pass("keeping one part of the graph", windows.sliding, Mode.FIRST),
)

_REPLACE_VALUES = tuple(Pass("replacing values", partial(values.replace, style=style), Mode.HALVE) for style in STYLES)

# A tier runs only when those before it can do no more.
_STRUCTURE, _OTHER_CUTS, _DETAILS, _LAST_RESORTS = (
    Tier(
        Pass("dropping earlier runs", sequence.runs, Mode.HALVE),
        Pass("dropping unused inputs and weights", ports.unused, Mode.HALVE),
        Pass("dropping unused functions", control_flow.unused_functions, Mode.HALVE),
        Pass("removing nodes", cut.nodes, Mode.HALVE),
        Pass("dropping outputs", ports.outputs, Mode.HALVE),
        Pass("bypassing nodes", bypass.same_shape, Mode.HALVE),
        Pass("inlining functions", control_flow.functions, Mode.HALVE),
        Pass("lifting bodies", control_flow.lift, Mode.FIRST),
        Pass("dropping results of bodies", control_flow.results, Mode.HALVE),
        Pass("bypassing nodes in bodies", control_flow.bypass, Mode.HALVE),
        Pass("removing nodes in bodies", control_flow.cut, Mode.HALVE),
        whole=True,
    ),
    Tier(
        *(
            Pass(
                "removing nodes, with other inputs in their place",
                partial(cut.nodes, feed=feed, expose_shared=shared),
                Mode.HALVE,
            )
            for feed, shared in cut.STYLES[1:]
        ),
        Pass("folding constants", fold.from_trace, Mode.HALVE),
        Pass("bypassing nodes in bodies", partial(control_flow.bypass, choice=1), Mode.HALVE),
        Pass("removing nodes in bodies", partial(control_flow.cut, constant=True), Mode.HALVE),
        Pass("cutting what bodies read from outside", control_flow.captures, Mode.HALVE),
    ),
    Tier(
        Pass("dropping settings", optional.settings, Mode.HALVE),
        Pass("cutting trip counts", control_flow.trip_counts, Mode.LADDER),
        Pass("making dimensions static", dims.static, Mode.HALVE),
        Pass("shrinking dimensions", dims.together, Mode.FIRST),
        Pass("shrinking dimensions", dims.each, Mode.LADDER),
        Pass("shrinking the inputs of one run", sequence.sizes, Mode.LADDER),
        Pass("narrowing the profile", dims.profiles, Mode.EACH),
        Pass("dropping optional inputs", optional.ports, Mode.HALVE),
        Pass("dropping attributes", optional.attributes, Mode.HALVE),
        Pass("replacing the values of custom attributes", optional.attribute_values, Mode.HALVE),
        *_REPLACE_VALUES,
        *(Pass("replacing the inputs of one run", partial(sequence.inputs, style=s), Mode.HALVE) for s in STYLES),
        Pass("replacing values", values.refill, Mode.HALVE),
        Pass("shrinking dimensions", partial(dims.each, from_end=True), Mode.LADDER),
        *(Pass("isolating values", partial(values.isolate, fill=fill), Mode.HALVE) for fill in (0, 1)),
        whole=True,
    ),
    Tier(
        Pass("removing pairs of nodes", cut.pairs, Mode.EACH),
        Pass("removing nodes of rare types", cut.rare_types, Mode.EACH),
        Pass("bypassing paths", bypass.any_shape, Mode.EACH),
        Pass("folding everything", fold.wholesale, Mode.EACH),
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
    Pass("removing your names", names.everything, Mode.EACH),
    Pass("removing metadata", names.metadata, Mode.HALVE),
    Pass("ordering the inputs", names.order, Mode.EACH),
    Pass("renaming", names.names, Mode.HALVE),
)
