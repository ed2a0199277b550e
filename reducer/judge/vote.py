"""The one vote among independent implementations on who is right."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx.defs

from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.graph.arithmetic import is_quantised
from reducer.graph.case import STANDARD, Case
from reducer.graph.scopes import all_nodes
from reducer.judge.allowance import in_float32
from reducer.judge.judge import Judge
from reducer.judge.overflow import damage
from reducer.judge.quality import Criteria
from reducer.judge.thresholds import UNFAITHFUL
from reducer.sandbox.executor import CannotDo
from reducer.sandbox.reply import Status
from reducer.subjects import references
from reducer.subjects.roles.computing import LARGE_BYTES
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime
from reducer.tracing import tools


class Outcome(enum.Enum):
    UNOPPOSED = enum.auto()  # Nobody says otherwise. There may be no supporter either.
    UPHELD = enum.auto()  # One voter differs, and an independent one sides with the subject.
    DISPUTED = enum.auto()
    OVERRULED = enum.auto()


@dataclass(frozen=True)
class Ballot:
    run: Run
    failure: Failure | None  # The subject's, against this voter. None if the two agree.
    by_body: bool = False  # The voter ran the standard's own definitions of the operators.

    @property
    def is_trusted(self) -> bool:
        """Whether its word alone counts. Plain Python is often wrong, and a witness has many bugs of its own."""
        backend = self.run.runtime.backend
        return self.by_body or not (backend.is_evaluator or backend.is_witness)


@dataclass(frozen=True)
class Vote:
    supporters: Sequence[Ballot] = ()
    opponents: Sequence[Ballot] = ()
    backers: Sequence[Ballot] = ()  # The largest group of opponents that agree with each other. The best comes first.
    admitted: bool = False  # The subject's failure is one that no runtime intends.
    agreed: bool = False  # Some voter gives the same result, if only one with the same kernels.
    silent: Sequence[Run] = ()  # Those that could not run the case.

    @property
    def outcome(self) -> Outcome:
        if not self.opponents:
            return Outcome.UNOPPOSED
        if self.supporters:
            return Outcome.UPHELD if len(self.backers) < 2 else Outcome.DISPUTED
        unanimous = len(self.backers) == len(self.opponents) and (self.backers[0].is_trusted or self.admitted)
        return Outcome.OVERRULED if len(self.backers) > 1 or unanimous else Outcome.DISPUTED


def voters(judge: Judge, tested: Runtime, case: Case | None = None) -> list[Runtime]:
    """The subject's references, then the other default ones, then the witnesses. No two share their kernels."""
    named = [each for each in judge.subject.references if each != tested]
    others = [*judge.runner.references, *references.witnesses(tested)]
    if (
        case and case.size.bytes > LARGE_BYTES and not any(map(is_quantised, case.ops))
    ):  # No two runtimes quantise alike.
        others.sort(key=lambda each: each.backend.is_evaluator)
        named = [each for each in named if not each.backend.is_evaluator or len(named) == 1]
    found: list[Runtime] = []
    for each in (*named, *others):
        if each != tested and not any(each.process == other.process or each.is_related(other) for other in found):
            found.append(each)
    return found


@dataclass(eq=False)
class Poll:
    """Asks one voter after the other about a run of the case, until the outcome is clear.

    A voter with the subject's own kernels can show that an optimiser is wrong, but its agreement is no support. Nor is
    that of a voter which agrees with both sides.
    """

    judge: Judge
    case: Case
    run: Run
    seconds: float  # For each voter.
    quorum: int = 2  # The backers after which nobody else is asked.
    by_quality: bool = False  # A faithful result that is of no use counts as a difference too.
    known: Sequence[Run] = ()  # Runs of the case that need not be made again.
    shown: tuple[Runtime, Failure] | None = None  # The judge has found this against that reference already.
    only: Sequence[Runtime] | None = None  # Those to ask, if not all.
    only_if_opposed_by: Runtime | None = None  # If this one does not oppose, nobody else is asked.

    def vote(self) -> Vote:
        asked = voters(self.judge, self.run.runtime, self.case) if self.only is None else self.only
        found = self._count(self._ballots(asked, self.case))
        if (
            found.outcome in (Outcome.UPHELD, Outcome.DISPUTED)
            and self.run.executed
            and (body := self._by_definition())
        ):
            # The standard's own definition of an operator outranks any voter's kernel for it.
            again = self._count(self._ballots(asked, body, by_body=True))
            return again if again.supporters or again.opponents else found
        return found

    def _count(self, ballots: Iterable[Ballot | Run]) -> Vote:
        failure = self.run.failure
        vote = Vote(admitted=bool(failure and self.run.runtime.backend.messages.is_admission(failure)))
        for ballot in ballots:
            if isinstance(ballot, Run):
                vote = replace(vote, silent=[*vote.silent, ballot])
            elif ballot.failure:
                group = [*(other for other in vote.opponents if self._agree(other.run, ballot.run)), ballot]
                vote = replace(vote, opponents=[*vote.opponents, ballot], backers=max(vote.backers, group, key=len))
            elif not (ballot.run.executed and any(self._agree(each.run, ballot.run) for each in vote.opponents)):
                is_independent = ballot.run.runtime.process != self.run.runtime.process
                vote = replace(
                    vote,
                    supporters=[*vote.supporters, *[ballot] * is_independent],
                    agreed=vote.agreed or ballot.run.executed,
                )
            if self.only_if_opposed_by and not vote.opponents:
                break
            if vote.supporters or (vote.outcome is Outcome.OVERRULED and len(vote.backers) >= self.quorum):
                break
        return vote

    def _ballots(self, asked: Sequence[Runtime], case: Case, by_body: bool = False) -> Iterator[Ballot | Run]:
        """A run in place of a ballot is that of a voter that could not tell."""
        options = RunOptions(self.seconds)
        for voter in references.working(self.judge.runner.executor, asked):
            backend = voter.backend
            if backend.why_incomparable(case.replace(options=voter.options)):
                continue
            if self.run.executed and _has_known_fault(voter, case):
                continue
            is_wide = self.run.executed and (backend.reference_rank or backend.is_witness)
            try:
                run = self._ask(voter, in_float32(case, self.judge.runner.store) if is_wide else case, options)
            except CannotDo:
                continue
            if not run.executed:
                rejects = run.failure and run.failure.kind is Kind.ERROR and run.reply.stage is Stage.RUN
                is_same_verdict = rejects and self.run.failure and not (backend.is_evaluator or backend.is_witness)
                yield Ballot(run, None) if is_same_verdict and voter.process != self.run.runtime.process else run
                if run.reply.status is Status.TIMEOUT and backend.is_witness:
                    return  # Plain Python would be slower still.
                continue
            shown = self.shown[1] if self.shown and self.shown[0] == voter and not by_body else None
            failure = self.run.failure or shown or self._difference(self.run, run, self.by_quality)
            if failure and failure.code == Wrong.DTYPE and backend.is_evaluator:
                yield run  # Its types are often loose.
            else:
                yield Ballot(run, failure, by_body and not backend.is_witness)

    def _ask(self, voter: Runtime, case: Case, options: RunOptions) -> Run:
        known = next((run for run in self.known if run.runtime == voter and case is self.case), None)
        known = known or self.judge.subject.known_run(voter, case)
        return known or run_case(self.judge.runner.executor, voter, case, options)

    def _agree(self, first: Run, second: Run) -> bool:
        return first.finite == second.finite and not self._difference(first, second, by_quality=False)

    def _difference(self, run: Run, other: Run, by_quality: bool) -> Failure | None:
        comparison = self.judge.compare(self.case, run, other)
        comparison.criteria = self.judge.criteria if run is self.run else Criteria()
        found = (each for each in comparison.failures if each.code != Wrong.DECLARATION)
        failure = next((each for each in found if not (each.difference and each.difference.finite_in)), None)
        return failure if failure and (by_quality or not comparison.is_faithful) else None

    def _by_definition(self) -> Case | None:
        """The case with each operator that the standard defines by a function replaced by that."""
        defined = standard_functions(self.case)
        return tools.inline_functions(self.judge.runner.executor, self.case, defined) if defined else None


def agrees_elsewhere(
    judge: Judge, source: Case, model: Case, reference: Runtime, seconds: float, error: float = math.inf
) -> Runtime | None:
    """Another runtime than the reference, on which a converted model computes what its source does.

    `error` is the relative one on the reference. A runtime that shows about as much does not count.
    """
    executor, options = judge.runner.executor, RunOptions(seconds)
    for voter in references.working(executor, voters(judge, reference, model)):
        if voter.process == reference.process or any(_has_known_fault(voter, each) for each in (source, model)):
            continue
        try:
            after = run_case(executor, voter, model, options)
            before = run_case(executor, voter, source, options) if after.executed else after
        except CannotDo:
            continue
        if before.executed:
            shows_it = damage(after.outputs, before.outputs, before.outputs) > error / UNFAITHFUL
            return None if shows_it or judge.compare(model, after, before).failures else voter
        if before.reply.status is Status.TIMEOUT:
            break
    return None


def _has_known_fault(voter: Runtime, case: Case) -> bool:
    return any(voter.backend.has_known_fault(node, case.opset) for node in all_nodes(case.model()))


def standard_functions(case: Case) -> list[tuple[str, str]]:
    """The domain and the name of each of the case's operators that the standard defines in terms of others."""
    ops = {node.op_type for node in all_nodes(case.model()) if node.domain in STANDARD}
    schemas = (onnx.defs.get_schema(op, case.opset) for op in sorted(ops) if onnx.defs.has(op, case.opset))
    return [("", each.name) for each in schemas if each.has_function or each.has_context_dependent_function]  # type: ignore[attr-defined]
