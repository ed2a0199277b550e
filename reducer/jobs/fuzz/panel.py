"""Vote among independent implementations. The subject is blamed only if it stands alone."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from reducer.base.failure import Failure, Kind
from reducer.compare import outputs as compare
from reducer.graph.case import Case
from reducer.jobs.fuzz.trial import Tally, Trial
from reducer.sandbox.executor import CannotDo
from reducer.sandbox.reply import Status
from reducer.session.runtimes import Runtimes
from reducer.session.session import Session, make_subject
from reducer.session.settings import NO_REFERENCE
from reducer.subjects.references import witnesses, working
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime

_VOTER_SECONDS = 10.0


class Panel:
    """A twin is the subject's own runtime with other options. It judges optimisers, and has no vote on kernels."""

    def __init__(self, session: Session) -> None:
        tested, settings = session.runtimes.tested, session.settings
        assert tested
        self._session, self._tested = session, tested
        self._compares = settings.against != NO_REFERENCE
        self._named = session.runtimes.references[0] if settings.against and self._compares else None
        others = [*session.runtimes.references, *session.runtimes.trusted, *witnesses(tested)]
        twins = [each for each in others if each.process == tested.process and each != tested]
        self._twin = next((each for each in twins if self._named in (None, each)), None)
        self._voters: list[Runtime] = []
        for each in others:
            if each.process != tested.process and not any(map(each.is_related, self._voters)):
                self._voters.append(each)
        self._tolerances = {str(each): self._backed_by([each]).subject.tolerance for each in others}
        for each in () if session.subject.rewrites else self._voters:
            session.executor.warm(each.launch)

    def vote(self, case: Case, run: Run) -> Trial:
        """On the subject's run of the case."""
        failure = run.failure
        if run.reply.status is Status.MEMORY:
            return Trial(Tally.RESOURCES, case, remark=run.problem)
        if not failure and run.reply.status is not Status.OK:
            return Trial(Tally.INVALID, case)
        if not failure and (not (run.executed and self._compares) or self._tested.backend.why_incomparable(case)):
            return Trial(Tally.PASSED, case)
        twin = self._twin and self._ask(self._twin, case)
        if twin and (found := self._against(case, run, twin)):
            return self._on_optimiser(case, run, twin, found)
        if twin and self._named:
            return Trial(Tally.PASSED, case)
        if failure and self._tested.backend.messages.is_refusal(failure):
            return Trial(Tally.REFUSED, case, failure)
        return self._on_kernel(case, run, confirmed=bool(twin))

    def has_quorum(self, case: Case) -> bool:
        """Whether two voters run it, or all that there are, so that a wrong result could be a finding."""
        wanted = min(2, len(self._voters)) if self._compares else 0
        return len(list(itertools.islice(self._opinions(case), wanted))) == wanted

    def session_for(self, trial: Trial) -> Session:
        """One on which only the trial's backers are asked, and all of them must go on agreeing."""
        return self._backed_by(trial.backers) if trial.backers else self._session

    def _backed_by(self, backers: Sequence[Runtime]) -> Session:
        session, (first, *rest) = self._session, backers
        control = str(rest[0]) if rest and first != self._twin else None
        settings = replace(session.settings, against=str(first), control=control)
        runtimes = Runtimes(self._tested, [first], list(backers))
        subject = make_subject(settings, runtimes, session.executor, session.executor.scratch)
        return replace(session, settings=settings, runtimes=runtimes, subject=subject)

    def _on_optimiser(self, case: Case, run: Run, twin: Run, failure: Failure) -> Trial:
        if not twin.finite:
            return Trial(Tally.INVALID, case)
        others = list(self._opinions(case))
        agreeing = [other.runtime for other in others if self._agree(case, twin, other)]
        if not agreeing and any(not self._against(case, run, other) for other in others):
            return Trial(Tally.OUTVOTED, case)
        return Trial(Tally.FAILED, case, failure, (twin.runtime, *agreeing))

    def _on_kernel(self, case: Case, run: Run, confirmed: bool) -> Trial:
        against: list[tuple[Run, Failure]] = []
        for other in self._opinions(case):
            if self._named and not against and other.runtime != self._named:
                break
            if not (found := self._against(case, run, other)):
                return Trial(Tally.OUTVOTED if against else Tally.PASSED, case)
            against.append((other, found))
        if not against:
            return Trial(Tally.PASSED if confirmed else Tally.INVALID, case)
        # A bundle cannot name another release's interpreter, so that one is the last choice of a reference.
        against.sort(key=lambda each: each[0].runtime.name == self._tested.name)
        for other, found in against:
            backers = [each.runtime for each, _ in against if each is not other and self._agree(case, other, each)]
            if backers or self._is_admission(found):
                return Trial(Tally.FAILED, case, found, (other.runtime, *backers))
        names = [str(other.runtime.portable) for other, _ in against]
        remark = f"Only {names[0]} runs it too." if len(names) == 1 else f"{' and '.join(names)} differ as well."
        return Trial(Tally.DISPUTED, case, against[0][1], (against[0][0].runtime,), remark)

    def _is_admission(self, failure: Failure) -> bool:
        """Whether the failure is one that no runtime intends."""
        internal = re.search(self._tested.backend.messages.internal_errors, failure.message, re.IGNORECASE)
        return failure.kind is Kind.CRASH or (failure.kind is Kind.ERROR and bool(internal))

    def _opinions(self, case: Case) -> Iterator[Run]:
        return filter(None, (self._ask(voter, case) for voter in working(self._session.executor, self._voters)))

    def _ask(self, voter: Runtime, case: Case) -> Run | None:
        if voter.backend.why_incomparable(case.replace(options=voter.options)):
            return None
        try:
            run = run_case(self._session.executor, voter, case, RunOptions(_VOTER_SECONDS))
        except CannotDo:
            return None
        return run if run.executed else None

    def _against(self, case: Case, run: Run, other: Run) -> Failure | None:
        tolerance = self._tolerances[str(other.runtime)]
        return run.failure or next(iter(compare.differences(case, run.outputs, other.outputs, tolerance)), None)

    def _agree(self, case: Case, first: Run, second: Run) -> bool:
        """Within the tolerance of the less precise one."""
        if first.finite != second.finite:
            return False
        return not (self._against(case, first, second) and self._against(case, second, first))
