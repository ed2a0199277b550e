"""`bug` for a crash or an error, once the model, its inputs and the runtime's limits are cleared."""

from __future__ import annotations

from reducer.base.failure import Kind, Stage
from reducer.judge.causes.diagnosis import Diagnosis, rejection
from reducer.judge.evidence import Answer, Reason, Runs
from reducer.judge.vote import Outcome, Poll
from reducer.sandbox.reply import Reply, Status
from reducer.subjects.runs import Run


def stopped(d: Diagnosis) -> Answer:
    failure, messages = d.failure, d.runtime.backend.messages
    run = Run(d.runtime.for_case(d.case), Reply(Status.ERROR))
    run.failure = failure
    vote = Poll(d.judge, d.case, run, d.brief.timeout, quorum=1, known=d.elsewhere).vote()
    rejections = [rejection(each) for each in (*(ballot.run for ballot in vote.supporters), *vote.silent)]
    if not vote.opponents:
        return d.answer(Reason.NOTHING_RUNS_IT, *rejections)
    runs = [Runs(str(ballot.run.runtime.portable)) for ballot in vote.backers]
    if messages.is_refusal(failure) and failure.stage is Stage.PARSE:
        return d.answer(Reason.PARSER_REJECTS, *runs)
    by_optimiser = vote.backers[0].run.runtime.name == d.runtime.name
    if failure.kind is Kind.ERROR and messages.states_a_rule(failure) and not by_optimiser:
        return d.answer(Reason.READS_LIKE_A_LIMIT, *runs)
    if vote.outcome is not Outcome.OVERRULED:
        return d.answer(Reason.REFERENCES_DISAGREE, *runs, *rejections)
    return d.answer(Reason.CRASHES if failure.kind is Kind.CRASH else Reason.FAILS, *runs)
