"""Put a generated model to the judge's vote. It is a finding only if the subject stands alone."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reducer.base.failure import Failure
from reducer.graph.case import Case
from reducer.jobs.fuzz.trial import Tally, Trial
from reducer.judge.judge import Judge
from reducer.judge.vote import Outcome, Poll, Vote, voters
from reducer.sandbox.executor import CannotDo
from reducer.sandbox.reply import Status
from reducer.session.runtimes import Runtimes
from reducer.session.session import Session, make_subject
from reducer.session.settings import NO_REFERENCE
from reducer.subjects.references import working
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime

_VOTER_SECONDS = 10.0


class Panel:
    def __init__(self, session: Session, timeout: float) -> None:
        tested = session.runtimes.tested
        assert tested
        self._session, self._tested = session, tested
        self._compares = session.settings.against != NO_REFERENCE
        self.judge = session.judge(timeout)
        everyone = voters(self.judge, tested)
        self._independent = [each for each in everyone if each.process != tested.process]
        for each in () if session.subject.tool else self._independent:
            session.executor.warm(each.launch)

    def vote(self, case: Case, run: Run) -> Trial:
        """On the subject's run of the case."""
        failure, tested = run.failure, self._tested
        if run.reply.status is Status.MEMORY:
            return Trial(Tally.RESOURCES, case, remark=run.problem)
        if not failure and run.reply.status is not Status.OK:
            return Trial(Tally.INVALID, case)
        if not failure and (not (run.executed and self._compares) or tested.backend.why_incomparable(case)):
            return Trial(Tally.PASSED, case)
        refuses = bool(failure and tested.backend.messages.is_refusal(failure))
        named = self._session.runtimes.references[0] if self._session.settings.against and self._compares else None
        # A refusal is a bug only if the same runtime runs the model with other options.
        twins = [each for each in voters(self.judge, tested) if each.process == tested.process]
        poll = Poll(self.judge, case, run, _VOTER_SECONDS, only=twins if refuses else None, only_if_opposed_by=named)
        vote = poll.vote()
        if not vote.opponents:
            return Trial(
                Tally.REFUSED if refuses else Tally.PASSED if vote.agreed else Tally.INVALID,
                case,
                failure if refuses else None,
            )
        if vote.outcome is Outcome.UPHELD:
            return Trial(Tally.OUTVOTED, case)
        return self._opposed(case, run, vote)

    def has_quorum(self, case: Case) -> bool:
        """Whether two voters run it, or all that there are, so that a wrong result could be a finding."""
        wanted, executor = min(2, len(self._independent)) if self._compares else 0, self._session.executor

        def runs_it(voter: Runtime) -> bool:
            try:
                return run_case(executor, voter, case, RunOptions(_VOTER_SECONDS)).executed
            except CannotDo:
                return False

        able = filter(runs_it, working(executor, self._independent))
        return len(list(itertools.islice(able, wanted))) == wanted

    def judge_for(self, trial: Trial) -> Judge:
        """One whose reference is the trial's first backer."""
        return self.judge.against(trial.backers[:1]) if trial.backers else self.judge

    def session_for(self, trial: Trial) -> Session:
        """One on which the trial's first backer is the reference, and the second must go on agreeing."""
        session, backers = self._session, trial.backers
        if not backers:
            return session
        is_twin = backers[0].process == self._tested.process
        control = str(backers[1]) if backers[1:] and not is_twin else None
        settings = replace(session.settings, against=str(backers[0]), control=control)
        runtimes = Runtimes(self._tested, [backers[0]], list(backers))
        subject = make_subject(settings, runtimes, session.executor, session.executor.scratch)
        return replace(session, settings=settings, runtimes=runtimes, subject=subject)

    def _meets_metric(self, failure: Failure | None, run: Run) -> bool:
        """With a metric, the user wants only those bugs that miss it."""
        found = failure.difference if failure and failure.wrong_values else None
        return bool(
            found and not found.metric and self.judge.criteria.metric_for(found.output, run.outputs[found.output])
        )

    def _opposed(self, case: Case, run: Run, vote: Vote) -> Trial:
        """Among thousands of models, one reference alone is wrong too often, so a finding needs a second."""
        # A bundle cannot name another release's interpreter, so that one is the last choice of a reference.
        ballots = [
            each for each in vote.backers if not (each.by_body and each.run.runtime.process == self._tested.process)
        ]
        ballots = sorted(ballots, key=lambda each: "python" in each.run.runtime.settings) or list(vote.backers)
        first, backers = ballots[0], tuple(each.run.runtime for each in ballots)
        if self._meets_metric(first.failure, run):
            return Trial(Tally.PASSED, case)
        is_twin = first.run.runtime.process == self._tested.process
        if is_twin and not first.run.finite:
            return Trial(Tally.INVALID, case)
        if vote.outcome is Outcome.OVERRULED and (len(vote.backers) > 1 or is_twin or vote.admitted):
            return Trial(Tally.FAILED, case, first.failure, backers, run=run if run.executed else None)
        names = [str(each.run.runtime.portable) for each in vote.opponents]
        remark = f"Only {names[0]} runs it too." if len(names) == 1 else f"{' and '.join(names)} differ as well."
        return Trial(Tally.DISPUTED, case, first.failure, backers[:1], remark, run if run.executed else None)
