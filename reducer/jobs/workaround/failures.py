"""A failure that shows behind the first one: how it fails, and its repro."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.judge.judge import Judge
from reducer.oracle.guard import Cache
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.search.driver import OutOfTime, Search
from reducer.session.baseline import Baseline
from reducer.session.oracle import make_oracle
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


@dataclass(frozen=True)
class _Section:
    """The entries of a cache that belong to one failure."""

    cache: Cache
    prefix: str

    def get(self, key: str) -> Any:
        return self.cache.get(f"{self.prefix} {key}")

    def put(self, key: str, value: Any) -> None:
        self.cache.put(f"{self.prefix} {key}", value)


def next_oracle(session: Session, before: Oracle, baseline: Baseline) -> Oracle:
    """Its checks go into the same journal, so that the same command goes on from there."""
    return make_oracle(session, baseline, _Section(before.cache, f"behind {baseline.case.key}"))


def shows_everywhere(oracle: Oracle) -> bool:
    """Whether every faulty place shows at once, whatever the inputs, in a check that costs no engine."""
    return bool(oracle.subject.tool) and oracle.signature.failure.stage is not Stage.RUN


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
