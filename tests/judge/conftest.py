import numpy as np
import pytest

from reducer.judge.allowance import Allowance
from reducer.judge.arithmetic import Arithmetic
from reducer.judge.comparison import Comparison
from reducer.judge.quality import Criteria
from tests.helpers import case_of


@pytest.fixture
def verdict(runner):
    """Judge outputs that the test has computed itself. Gives `pass` or the cause."""

    def judge(graph, feeds, actual, expected, criteria=None, opset=17, **arithmetic):
        def stored(arrays):
            named = arrays if isinstance(arrays, dict) else {"y": arrays}
            return {name: runner.store.put(np.asarray(array)) for name, array in named.items()}

        allowance = Allowance(
            runner, case_of(graph, opset=opset).replace(feeds=stored(feeds)), Arithmetic(**arithmetic)
        )
        comparison = Comparison(allowance, criteria or Criteria(), stored(actual), stored(expected))
        judge.failures = [(failure.kind, failure.code) for failure in comparison.failures]
        return comparison.blame.kind if comparison.failures else "pass"

    return judge
