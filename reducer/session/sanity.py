"""A check or a tool that fails on any model says nothing about this one."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reducer.base.errors import ReducerError
from reducer.base.failure import Kind, Stage
from reducer.base.units import shortened
from reducer.graph.case import Case
from reducer.graph.trivial import trivial_case
from reducer.oracle.signature import Signature
from reducer.session.original import OriginalRuns

_TRIVIAL_RUNS = 3  # A check that fails at random may fail on anything once, but not every time.


def require_working_tool(runs: OriginalRuns, case: Case, signature: Signature) -> None:
    """A transform that raises alike on any model has been given a bad keyword, or is itself broken."""
    failure, tool = signature.failure, runs.session.subject.runtime
    if not (tool and failure.stage is Stage.TRANSFORM and failure.kind is Kind.ERROR):
        return
    trivial = trivial_case(case).replace(options=case.options)
    if signature.find(runs.observe(trivial, settles=False), trivial):
        raise ReducerError(
            f"{tool.shown} fails in the same way on a trivial one-node model, so look at the "
            f"transform and its keywords, and not at the model: {shortened(failure.message, 400)}"
        )


def telling_from_trivial(runs: OriginalRuns, case: Case, signature: Signature) -> Signature:
    """Return a signature that a trivial model does not match. If need be, it holds the check to its last line too."""
    if not runs.session.subject.may_ignore_the_model:
        return signature
    trivial = trivial_case(case)
    for held in (signature, replace(signature, demands=replace(signature.demands, same_last_line=True))):
        found = (held.find(runs.observe(trivial, attempt), trivial) for attempt in range(_TRIVIAL_RUNS))
        if len(failures := list(itertools.takewhile(bool, found))) < _TRIVIAL_RUNS:
            return held
    assert failures[0]
    said = "".join(f"\n  {line}" for line in failures[0].log.strip().splitlines()[-5:])
    raise ReducerError(
        f"the check command fails in the same way ({failures[0].code}) on a trivial one-node model, so it "
        "does not test the model. It must exit 0 when the failure is absent; {} stands for the candidate, "
        f"and --fail-regex can tell the failure from other errors.{said}"
    )
