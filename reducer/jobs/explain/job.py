"""Vary a repro one factor at a time, and say which changes end the failure."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.files import Report
from reducer.edits.base import apply
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.explain.factors import model_variations, option_variations
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import DIFFERENT, PASSES, SAME, UNKNOWN, outcome_of
from reducer.oracle.runtime_probe import RuntimeProbe
from reducer.oracle.trace import Trace
from reducer.search import optimisers

_MOST_NODES = 200
_MOST_NAMED = 8


def explain(oracle: Oracle, case: Case, progress: Progress) -> Report:
    if case.size.nodes > _MOST_NODES:
        raise ReducerError(
            f"this repro has {case.size.nodes:,} nodes, and explain takes up to {_MOST_NODES}; finish reducing it"
        )
    rows = []
    for factor, change, variant in _variants(oracle, case):
        progress.begin(change)
        try:
            outcome = outcome_of(oracle, variant)
        except ReducerError:  # An option that this release lacks.
            continue
        if not outcome.startswith(UNKNOWN):
            rows.append({"factor": factor, "change": change, "outcome": outcome})
        progress.checked(len(rows))
    progress.begin("find the optimiser")
    found = optimisers.culprits(oracle, case)
    rows += [{"factor": "optimiser", "change": f"{' and '.join(names)} disabled", "outcome": PASSES} for names in found]
    return {"summary": _summary(rows, found), "optimisers": found, "rows": rows}


def _variants(oracle: Oracle, case: Case) -> Iterator[tuple[str, str, Case]]:
    base, seen = Candidate(case, Trace(oracle.tracer, case)), {case.key}
    for factor, change, ways in model_variations(base):
        for variant in (found.case for way in ways if (found := apply([way], base))):
            # Only the checker may turn a variant away: the reference lacks kernels for some types.
            sound = factor == "type" or oracle.guard.runs_as_well(variant, case, oracle.question.timeout)
            if variant.key not in seen and oracle.guard.is_valid(variant, case) and sound:
                seen.add(variant.key)
                yield factor, change, variant
                break
    if isinstance(oracle.probe, RuntimeProbe):
        for options in option_variations(case, oracle.probe.runtime):
            yield "option", str(oracle.probe.runtime.with_options(options).portable), case.replace(options=options)


def _summary(rows: list[Report], culprits: list[list[str]]) -> str:
    def listed(outcome: str) -> str:
        changes = [r["change"] for r in rows if r["outcome"].startswith(outcome) and r["factor"] != "optimiser"]
        rest = len(changes) - _MOST_NAMED
        return "; ".join(changes[:_MOST_NAMED] + [f"{rest} more"] * (rest > 0))

    sentences = []
    if culprits:
        sentences.append(f"It passes once {' or '.join(' and '.join(names) for names in culprits)} is disabled.")
    if listed(PASSES):
        sentences.append(f"Each of these changes alone makes it pass: {listed(PASSES)}.")
    if listed(DIFFERENT):
        sentences.append(f"Each of these turns it into another failure: {listed(DIFFERENT)}.")
    factors = dict.fromkeys(row["factor"] for row in rows)
    idle = [factor for factor in factors if all(r["outcome"] == SAME for r in rows if r["factor"] == factor)]
    if idle:
        sentences.append(f"No tried change of {' or '.join(idle)} matters.")
    return " ".join(sentences) or "No single change gave a valid model to try."
