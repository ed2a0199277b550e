import random

import pytest

import reducer
from reducer.search.rate import Rate
from tests.helpers import chain, ops, parse

MODEL = chain(40, {5: "Erf", 20: "Sin", 33: "Cos"})
NEEDED = ["Erf", "Sin", "Cos"]


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_that_shows_half_the_time_reduces_like_a_steady_one(seed):
    rng = random.Random(seed)
    result = reducer.reduce(parse(MODEL), lambda m: set(NEEDED) <= set(ops(m)) and rng.random() < 0.5)
    assert ops(result.model) == NEEDED
    rate = result.report["rate"]
    assert 0 < rate["failed"] < rate["runs"]


def test_a_candidate_accepted_by_a_fluke_is_rolled_back():
    flukes = [True]

    def predicate(model):
        return set(NEEDED) <= set(ops(model)) or (len(model.graph.node) <= 3 and bool(flukes) and flukes.pop())

    assert ops(reducer.reduce(parse(MODEL), predicate).model) == NEEDED
    assert not flukes


def test_a_rarer_failure_needs_more_repeats():
    assert 1 == Rate(8, 8).repeats < Rate(20, 24).repeats < Rate(12, 24).repeats < Rate(3, 24).repeats
