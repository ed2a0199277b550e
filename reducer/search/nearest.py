"""Find the passing model that is most like the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducer.base.failure import Stage
from reducer.edits.base import Edit, apply
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.oracle.oracle import Oracle
from reducer.passes import bypass, control_flow, cut, dims, optional, ports
from reducer.passes.base import Context

_EDITS = (
    dims.static,
    optional.ports,
    ports.outputs,
    bypass.same_shape,
    cut.nodes,
    control_flow.bypass,
    control_flow.lift,
)
_MOST_TRIES = 40


def nearest_passing(history: Sequence[Candidate], oracle: Oracle) -> Case | None:
    """Find the largest passing model that is one edit from the result, or else from an earlier best case."""
    options = replace(oracle.options, until=Stage.RUN, compare=True, cheaper={})
    last_of_each_size = {candidate.case.size.nodes: candidate for candidate in history}
    for base in list(last_of_each_size.values())[::-1][:4]:
        context = Context(base, oracle.signature.failure, 0)
        edits: list[Edit] = [ladder.rung(ladder.top - 1) for ladder in dims.each(context)]
        edits += [edit for each in _EDITS for edit in each(context)]
        cases = [found.case for edit in edits[:_MOST_TRIES] if (found := apply([edit], base))]
        for case in sorted(cases, key=lambda case: case.size, reverse=True):
            if oracle.guard.is_valid(case, base.case):
                runs = (oracle.judge.observe(case, options) for _ in range(oracle.repeats))
                if all(seen.passed for seen in runs):
                    return case
    return None
