"""A subject whose cheap builds fail more readily than its real ones, and one whose message varies."""

import itertools

from reducer.base.failure import Failure, Kind, Stage
from reducer.base.progress import Progress
from reducer.graph.facts import Candidate
from reducer.judge.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.search.driver import Search
from reducer.search.journal import Journal
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Execution, Subject
from reducer.tracing.trace import Trace
from tests.helpers import case_of, chain, noise


def error(message):
    return Failure(Kind.ERROR, Stage.BUILD, message=message)


class Builder(Subject):
    def __init__(self, outcome):
        self.outcome = outcome

    def title(self):
        return "a builder"

    def cheaper_options(self, case, until):
        return [{"level": "0"}]

    def execute(self, case, options):
        failure = self.outcome(case.ops, bool(options.cheaper))
        return Execution(Observation((failure,) if failure else (), seconds=1.0))


def search_with(subject, runner, first):
    case = case_of(chain(60, {30: "Erf", 32: "Sin"})).replace(feeds={"t0": runner.store.put(noise(4))})
    signature = Signature.of(first, case, subject.messages)
    oracle = Oracle(Judge(subject, runner), signature, RunOptions(60, Stage.BUILD), runner, Journal())
    return Search(Candidate(case, Trace(runner, case)), oracle, Progress(), lambda _: None), oracle


def test_a_result_that_needs_the_shortcut_is_taken_back_and_reduced_without_it(runner):
    subject = Builder(lambda ops, cheap: "Erf" in ops and (cheap or "Sin" in ops) and error("boom"))
    search, oracle = search_with(subject, runner, error("boom"))
    search.run()
    assert search.best.case.ops == {"Erf"} and oracle.options.cheaper
    assert search.abandon_shortcuts() and {"Erf", "Sin"} <= search.best.case.ops
    search.run()
    assert [node.op for node in search.best.case.nodes] == ["Erf", "Sin"] and not search.abandon_shortcuts()


def test_a_shortcut_that_hides_the_failure_is_not_taken(runner):
    search, oracle = search_with(
        Builder(lambda ops, cheap: "Erf" in ops and not cheap and error("boom")), runner, error("boom")
    )
    search.run()
    assert search.best.case.size.nodes == 1 and not oracle.options.cheaper


def test_a_rare_first_message_gives_way_to_the_usual_one(runner):
    runs = itertools.count()
    subject = Builder(lambda ops, cheap: next(runs) >= 0 and "Erf" in ops and error("the usual"))
    search, oracle = search_with(subject, runner, error("a rare one"))
    search.run()
    assert search.best.case.ops == {"Erf"} and oracle.signature.failure.message == "the usual" and next(runs) < 60


def test_a_budget_that_ends_during_the_cheap_try_leaves_no_shortcut_behind(runner):
    search, oracle = search_with(
        Builder(lambda ops, cheap: "Erf" in ops and not cheap and error("boom")), runner, error("boom")
    )
    search.deadline = 0
    assert not search.run() and not oracle.options.cheaper
    assert list(search.best.case.inputs) == ["x0"]


def test_no_full_build_is_made_while_the_cheap_ones_show_the_failure(runner):
    builds = []
    subject = Builder(lambda ops, cheap: builds.append(cheap) or ("Erf" in ops and error("boom")))
    search, _ = search_with(subject, runner, error("boom"))
    search.run()
    assert search.best.case.ops == {"Erf"} and set(builds) == {True}
