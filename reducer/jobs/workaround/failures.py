"""A failure that shows behind the first one: how it fails, and its repro."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.judge.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.search.driver import OutOfTime, Search
from reducer.session.baseline import Baseline
from reducer.session.session import Session
from reducer.subjects.runs import RunOptions
from reducer.tracing.trace import Trace

SecondJudge = Callable[[Judge, Case], Judge | None]


def examined(before: Baseline, case: Case, second: SecondJudge | None = None) -> Baseline | None:
    """How another model fails before the same judge, or else before the `second`. None if it passes."""
    judge = before.judge
    seen = judge.observe(case, RunOptions(before.timeout, keeps_engine=True))
    if not (failure := next(iter(seen.failures), None)):
        other = second and second(judge, case)
        return examined(replace(before, judge=other), case) if other else None
    signature = Signature.of(failure, case, judge.subject.messages, significant=judge.criteria.automatic)
    return replace(before, case=case, signature=signature, seconds=seen.seconds)


def reduced(session: Session, oracle: Oracle, case: Case) -> Case:
    """The repro keeps the model's names, by which its nodes are found there."""
    settings, progress = session.settings, session.progress
    search = Search(
        Candidate(case, Trace(oracle.runner, case)),
        oracle,
        progress,
        lambda best: progress.best(best.case.size.nodes, best.case.size.bytes),
        jobs=settings.workers,
        seed=settings.seed,
        deadline=settings.deadline,
        keep_names=True,
    )
    if not search.run():
        raise OutOfTime
    return search.best.case
