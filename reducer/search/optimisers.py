"""Find the optimisers that a failure needs, on a runtime that can turn them off."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducer.graph.case import Case
from reducer.graph.trivial import trivial_case
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import outcome_of
from reducer.search.halving import minimise
from reducer.subjects.backend import Purpose
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime

_MOST_ANSWERS = 3


def disabling(runtime: Runtime, case: Case, names: Sequence[str]) -> Case:
    return case.replace(options=runtime.backend.disabling(case.options, names))


def culprits(oracle: Oracle, case: Case) -> list[list[str]]:
    """Find the smallest sets of optimisers that cure the failure when they are disabled."""
    runtime = oracle.subject.runtime
    if not (runtime and runtime.backend.lists_optimisers):
        return []
    listing = replace(RunOptions(oracle.runner.timeout), purpose=Purpose.LIST_OPTIMISERS)
    run = oracle.subject.run(trivial_case(case).replace(options=case.options), listing)
    found: list[list[str]] = []

    def cures(names: Sequence[str]) -> bool:
        return outcome_of(oracle, disabling(runtime, case, names), f"disable {len(names)} optimisers").passes

    for names in runtime.backend.optimisers(run.reply.log if run else ""):
        while len(found) < _MOST_ANSWERS and cures(names):
            found.append(minimise(names, cures))
            names = [name for name in names if name not in found[-1]]
        if found:
            break
    return sorted(found, key=len)
