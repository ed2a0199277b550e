"""Times are scripted here, since real noise cannot be had on demand."""

import threading

import pytest

from reducer.base.failure import Cost, Failure, Kind, Stage
from reducer.graph.facts import Candidate
from reducer.judge.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import Verdict
from reducer.search.journal import Journal
from reducer.subjects.observation import Observation
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Execution, Subject
from reducer.tracing.trace import Trace
from tests.helpers import case_of, chain, noise


def slow(milliseconds):
    return Failure(Kind.SLOW, Stage.RUN, cost=Cost(milliseconds / 1000, 0.0004, 1.5, 0.001))


class Timed(Subject):
    def __init__(self, by_nodes):
        self.by_nodes = by_nodes

    def title(self):
        return "a clock"

    def execute(self, case, options):
        return Execution(Observation((slow(self.by_nodes[case.size.nodes]),)))


@pytest.mark.parametrize(("parent_again", "verdict"), [(3.2, Verdict.SAME), (7.0, Verdict.PASSES)])
def test_a_cut_is_refused_only_if_the_larger_model_is_far_slower_twice(parent_again, verdict, runner):
    parent, cut = (Candidate(case, Trace(runner, case)) for case in (case_of(chain(2)), case_of(chain(1))))
    subject = Timed({2: parent_again, 1: 3.0})
    signature = Signature.of(slow(7.0), parent.case, subject.messages)
    oracle = Oracle(Judge(subject, runner), signature, RunOptions(60), runner, Journal())
    assert oracle.check(cut, parent, threading.Event()) is verdict


def test_smaller_tensors_do_not_give_the_margin_away_step_by_step(runner):
    """Each is within the noise of the one before it, and the last would hardly fail."""
    times = {32: 4.4, 16: 3.5, 8: 2.8, 4: 2.3, 2: 1.9}
    subject = Timed({})
    subject.execute = lambda case, _: Execution(Observation((slow(times[case.feeds["t0"].shape[0]]),)))
    cases = [case_of(chain(1, shape=size)).replace(feeds={"t0": runner.store.put(noise(size))}) for size in times]
    best, *smaller = (Candidate(case, Trace(runner, case, altered=True)) for case in cases)
    signature = Signature.of(slow(times[32]), best.case, subject.messages)
    oracle = Oracle(Judge(subject, runner), signature, RunOptions(60), runner, Journal())
    for candidate in smaller:
        best = candidate if oracle.check(candidate, best, threading.Event()) is Verdict.SAME else best
    assert best.case is cases[1]
