"""Vary a repro one factor at a time, and say which changes end the failure."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.base.units import plural
from reducer.bundle.report import (
    Explanation,
    ExplanationRow,
)
from reducer.edits.base import apply
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.explain.factors import model_variations
from reducer.judge.evidence import CauseKind
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import Outcome, Result, outcome_of
from reducer.sandbox.executor import Executor
from reducer.search import optimisers
from reducer.search.journal import Journal
from reducer.session.finished import finished_bundle, rewrite
from reducer.session.oracle import make_oracle
from reducer.session.privacy import scrubber_for
from reducer.session.settings import Settings
from reducer.tracing.trace import Trace

_MOST_NODES = 200


class _Row(NamedTuple):
    factor: str
    change: str
    outcome: Outcome


def explain_bundle(folder: Path, settings: Settings, progress: Progress) -> Explanation:
    with finished_bundle(folder, settings) as (replay, scratch), Executor(scratch, settings.memory) as executor:
        session, baseline = replay.run(executor, progress, reducing=True)
        progress.failing(baseline.signature.shown)
        invalid = "cause" in replay.report and replay.report["cause"]["kind"] is CauseKind.INVALID_MODEL
        if invalid:
            progress.note("only options are varied: the model is invalid, and an edit would repair it on the way")
        elif baseline.case.original:
            progress.note("only options are varied: after an edit, the model would no longer stand for its original")
        oracle, options_only = make_oracle(session, baseline, Journal()), invalid or bool(baseline.case.original)
        scrubber = scrubber_for(replay.settings, [folder], baseline.case.names | baseline.case.ops)
        found = scrubber.fields(explain(oracle, baseline.case, progress, options_only, settings.deadline))
        rewrite(replay, {**replay.report, "explanation": found}, baseline.case)
    return found


def explain(
    oracle: Oracle, case: Case, progress: Progress, options_only: bool = False, deadline: float = math.inf
) -> Explanation:
    if case.size.nodes > _MOST_NODES:
        raise ReducerError(
            f"this repro has {case.size.nodes:,} nodes, and explain takes up to {_MOST_NODES}; finish reducing it"
        )
    rows = []
    for factor, change, variant in _variants(oracle, case, options_only):
        if time.monotonic() > deadline:
            break
        progress.begin(f"trying a change: {change}")
        try:
            outcome = outcome_of(oracle, variant, change)
        except ReducerError:  # An option that this release lacks.
            continue
        if outcome.result is not Result.UNKNOWN:
            rows.append(_Row(factor, change, outcome))
        progress.checked(len(rows))
    progress.begin("finding the faulty optimiser")
    is_late = time.monotonic() > deadline
    found = [] if is_late else optimisers.culprits(oracle, case)
    disabled = [_Row("optimiser", f"{' and '.join(names)} disabled", Outcome(Result.PASSES)) for names in found]
    table = [ExplanationRow(factor=row.factor, change=row.change, outcome=str(row.outcome)) for row in rows + disabled]
    return {"summary": _summary(rows, found, is_late), "optimisers": found, "rows": table}


def _variants(oracle: Oracle, case: Case, options_only: bool) -> Iterator[tuple[str, str, Case]]:
    base, seen = Candidate(case, Trace(oracle.runner, case)), {case.key}
    for factor, change, ways in () if options_only else model_variations(base):
        for variant in (found.case for way in ways if (found := apply([way], base))):
            # Only the checker may turn a variant away: the reference lacks kernels for some types.
            sound = factor == "type" or oracle.guard.runs_as_well(variant, case, oracle.options.timeout)
            if variant.key not in seen and oracle.guard.is_valid(variant, case) and sound:
                seen.add(variant.key)
                yield factor, change, variant
                break
    if runtime := oracle.subject.runtime:
        for options in oracle.subject.option_variations(case):
            dropped = case.options.keys() - options.keys()
            change = f"without {', '.join(dropped)}" if dropped else str(runtime.with_options(options).portable)
            yield "option", change, case.replace(options=options)


def _summary(rows: list[_Row], culprits: list[list[str]], is_late: bool) -> str:
    sentences = []
    if culprits:
        sentences.append(f"It passes once {' or '.join(' and '.join(names) for names in culprits)} is disabled.")
    if rows:
        cures = sum(row.outcome.passes for row in rows) or "none"
        sentences.append(f"It passes with {cures} of the {plural(len(rows), 'change')} that were tried one at a time.")
    if different := sum(row.outcome.result is Result.DIFFERENT for row in rows):
        sentences.append(f"It fails in another way with {different} of them.")
    factors = dict.fromkeys(row.factor for row in rows)
    idle = [factor for factor in factors if all(r.outcome.result is Result.SAME for r in rows if r.factor == factor)]
    if idle:
        sentences.append(f"Changes of {' or '.join(idle).replace('shape', 'dynamic axes')} make no difference.")
    if is_late:
        sentences.append("The time budget ended before every change was tried.")
    return " ".join(sentences) or "No single change gave a valid model to try."
