"""What becomes of the failure in a changed case."""

from __future__ import annotations

from dataclasses import replace

from reducer.graph.case import Case
from reducer.oracle.oracle import Oracle
from reducer.oracle.runtime_probe import NOT_EXECUTED
from reducer.oracle.signature import Filter, Signature
from reducer.oracle.verdict import Observation

PASSES, SAME, DIFFERENT, UNKNOWN = "passes", "same failure", "different failure", "cannot tell"


def outcome_of(oracle: Oracle, case: Case, fresh: bool = False) -> str:
    """Run it to the end, as often as a flaky failure demands. Where no engine can run, to build is to pass."""
    question = replace(oracle.question, until="run", compare=True, fresh=fresh)
    runs = (describe(oracle.probe.observe(case, question), oracle.signature, case) for _ in range(oracle.repeats))
    return next((outcome for outcome in runs if outcome != PASSES), PASSES)


def describe(seen: Observation, signature: Signature, case: Case) -> str:
    if replace(signature, plain=False).find(seen, case):
        return SAME
    if seen.failures:
        return f"{DIFFERENT}: {str(Signature.of(seen.failures[0], case, Filter()))[:160]}"
    doubt = seen.invalid or ("" if seen.doubt.startswith(NOT_EXECUTED) else seen.doubt)
    return f"{UNKNOWN}: {doubt[:160]}" if doubt else PASSES
