"""What the guard turns away, on real references."""

from dataclasses import replace

import numpy as np
import pytest

from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.judge.evidence import CauseKind
from reducer.judge.judge import Judge
from reducer.oracle.guard import Guard, KeptCause
from reducer.search.journal import Journal
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime
from tests.helpers import case_of, needs_ort, noise, pipeline

pytestmark = needs_ort
GATHER = "g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
OPTIONS = RunOptions(60)


@pytest.fixture
def guard(runner):
    return Guard(runner, Journal())


@pytest.fixture
def fed(runner):
    def make(graph, **arrays):
        return case_of(graph).replace(feeds={name: runner.store.put(array) for name, array in arrays.items()})

    return make


def test_a_candidate_must_pass_only_the_checks_that_its_parent_passes(guard):
    valid = case_of("g (float[2] x) => (float[2] y) { y = Abs(x) }")
    false_shape = case_of("g (float[2] x) => (float[3] y) { y = Abs(x) }")
    unsorted = case_of("g (float[2] x) => (float[2] y) { y = Abs(t)  t = Neg(x) }")
    assert not guard.is_valid(false_shape, valid) and not guard.is_valid(unsorted, false_shape)
    assert guard.is_valid(valid, false_shape) and guard.is_valid(false_shape, unsorted)


def test_values_that_the_reference_rejects_are_turned_away(guard, fed):
    good, wild = (fed(GATHER, x=noise(3), i=np.array([index])) for index in (1, 9))
    error = Failure(Kind.ERROR, Stage.RUN, message="anything")
    assert not guard.runs_as_well(wild, good) and not guard.allows_values(wild, error, good, error, 60)
    assert guard.runs_as_well(good, wild) and guard.runs_as_well(wild, wild)


def test_a_candidate_may_not_come_to_need_a_laxer_reference(guard, fed):
    common = fed("g (float[2] x) => (float[2] y) { y = Abs(x) }", x=noise(2))
    rare = fed("g (float[2] x) => (bfloat16[2] y) { a = Cast<to = 16>(x)  y = Neg(a) }", x=noise(2))
    assert guard.runs_as_well(rare, rare) and not guard.runs_as_well(rare, common)


def test_without_a_reference_values_change_only_once_one_node_is_left(guard, fed):
    nan = Failure(Kind.NAN, Stage.RUN, difference=Difference("y"))
    one, two = (
        fed(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", x=noise(2))
        for nodes in ("y = Sqrt(x)", "t = Neg(x) y = Sqrt(t)")
    )
    assert guard.allows_values(one, nan, one, nan, 60) and not guard.allows_values(two, nan, two, nan, 60)


def test_a_wrong_result_may_not_fade_change_its_kind_or_become_rounding(runner, fed):
    wrong = "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }"
    rounding = """g (float[8,64] a, float[64,8] b) => (float[8,8] y) <float k = {33333.3}> {
        s = Mul(a, k)  m = MatMul(s, b)  y = Sin(m) }"""
    parent, other = (fed(wrong, x=noise(4, 4) * scale, w=noise(4)) for scale in (1, 2))
    noisy = fed(rounding, a=noise(8, 64) * 30, b=noise(64, 8) * 30)
    runtime = Runtime("ort-cpu")
    judge = Judge(pipeline(runner.executor, runtime, runner.references), runner)
    before, found, amplified = (judge.observe(case, OPTIONS).failures[0] for case in (parent, other, noisy))
    guard = Guard(runner, Journal(), KeptCause(Diagnosis(judge, runtime, parent, before, 60), CauseKind.BUG))
    assert guard.allows_values(other, found, parent, before, 60) and guard.keeps_cause(other, found)
    faint = replace(found, difference=replace(found.difference, severity=2.0))
    assert not guard.allows_values(other, faint, parent, before, 60)
    assert not guard.allows_values(other, replace(found, code="shape"), parent, before, 60)
    assert amplified.difference.relative > 0.1 and not guard.keeps_cause(noisy, amplified)
