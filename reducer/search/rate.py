"""How often a failure shows, and how many runs it takes to be sure that it is gone."""

from __future__ import annotations

import math
from typing import NamedTuple

from reducer.graph.case import Case
from reducer.oracle.oracle import Oracle
from reducer.oracle.verdict import Verdict

STEADY_RUNS = 8  # With 8 runs, a failure that shows half the time looks steady once in 256 measurements.
_FLAKY_RUNS = 24
_MISS_CHANCE = 0.005
_FIRST_NUMBER = 1000  # The runs that accepted the case are not counted, since they are known to fail.


class Rate(NamedTuple):
    failed: int
    runs: int

    @property
    def repeats(self) -> int:
        """How many runs in a row must pass before a failure of this rate is taken to be gone."""
        if self.failed == self.runs:
            return 1
        cautious = (self.failed + 0.5) / (self.runs + 4)
        return math.ceil(math.log(_MISS_CHANCE) / math.log1p(-cautious))


def measure(oracle: Oracle, case: Case, seconds: float, patience: float) -> Rate:
    """Run the case again: for about `seconds` if it fails every time, and for up to `patience` if not."""
    failed = runs = 0
    spent = 0.0
    for number in range(max(_FLAKY_RUNS, oracle.repeats)):
        observation = oracle.observe(case, _FIRST_NUMBER + number)
        verdict = oracle.verdict(observation, case)
        oracle.log("run it again", case, verdict)
        spent += observation.seconds
        failed += verdict is Verdict.SAME
        runs += verdict is not Verdict.INCONCLUSIVE
        steady = failed == runs and oracle.repeats == 1
        if steady and (runs >= STEADY_RUNS or spent > seconds):
            break
        if not steady and spent > patience and runs >= max(oracle.repeats, STEADY_RUNS):
            break
    return Rate(failed, runs)
