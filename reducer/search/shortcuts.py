"""Cheaper ways to run candidates, which are taken while the failure survives them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducer.graph.case import Case
from reducer.oracle.oracle import Oracle
from reducer.oracle.verdict import Verdict
from reducer.sandbox.executor import CannotDo

_WORTH_A_TRY_SECONDS = 0.3
_MOST_TRIES = 2


class Shortcuts:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._tries = 0
        self._tried_at = 0  # The size in nodes.
        self._abandoned = False

    @property
    def taken(self) -> bool:
        return self._oracle.options.reuse or bool(self._oracle.options.cheaper)

    def consider(self, case: Case) -> None:
        """Try cheaper settings on the best case, and once more when that is far smaller."""
        oracle = self._oracle
        due = self._tries < _MOST_TRIES and (not self._tries or 4 * case.size.nodes <= self._tried_at)
        if self._abandoned or oracle.options.cheaper or not due or oracle.slowest_lately < _WORTH_A_TRY_SECONDS:
            return
        self._tries, self._tried_at, usual = self._tries + 1, case.size.nodes, oracle.options
        for cheaper in oracle.subject.cheaper_options(case, usual.until):
            oracle.options = replace(usual, cheaper=cheaper)
            try:
                verdict = oracle.verdict(oracle.observe(case, 0), case)
            except CannotDo:
                continue
            oracle.log(f"try with {' '.join(f'{key}={value}' for key, value in cheaper.items())}", case, verdict)
            if verdict is Verdict.SAME:
                return
        oracle.options = usual

    def abandon(self) -> None:
        self._abandoned = True
        self._oracle.options = replace(self._oracle.options, reuse=False, cheaper={})


def last_that_fails(oracle: Oracle, cases: Sequence[Case]) -> int:
    """By bisection. The first is known to fail."""
    low, high = 0, len(cases)
    while high - low > 1:
        middle = (low + high) // 2
        verdict = oracle.verdict(oracle.observe(cases[middle], 0), cases[middle])
        oracle.log("without shortcuts", cases[middle], verdict)
        low, high = (middle, high) if verdict is Verdict.SAME else (low, middle)
    return low
