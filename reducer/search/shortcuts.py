"""Cheaper ways to run candidates, which are taken while the failure survives them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reducer.base.failure import ONLY_WHEN_ASKED, Stage
from reducer.graph.case import Case
from reducer.graph.trivial import trivial_case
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
        return self._oracle.options != self._oracle.options.without_shortcuts

    def begin(self, case: Case) -> None:
        """Look for a parser's error with the parser alone, since a wrapper would go on to build every candidate."""
        oracle = self._oracle
        if not self._abandoned and oracle.signature.failure.stops_the_run and oracle.subject.unwrapped(case):
            self._take("the inner runtime's parser", case, unwrapped=Stage.PARSE)

    def try_first(self, case: Case, attempt: Callable[[], bool]) -> bool:
        """Make the attempt with cheaper settings, and keep them if it succeeds.

        A part of a model may fuse otherwise than the whole, and its first full build can then take far longer.
        """
        oracle, usual, succeeded = self._oracle, self._oracle.options, False
        untried = not (self._abandoned or self._tries or usual.cheaper or usual.unwrapped)
        try:
            for cheaper in oracle.subject.cheaper_options(case, usual.until) if untried else ():
                oracle.options = replace(usual, cheaper=cheaper)
                if self._is_possible(case):
                    succeeded = attempt()
                    break
        finally:
            if not succeeded:
                oracle.options = usual
        return succeeded

    def consider(self, case: Case) -> None:
        """Try cheaper ways on the best case, and once more when that is far smaller."""
        oracle = self._oracle
        due = self._tries < _MOST_TRIES and (not self._tries or 4 * case.size.nodes <= self._tried_at)
        if self._abandoned or not due or oracle.slowest_lately < _WORTH_A_TRY_SECONDS:
            return
        self._tries, self._tried_at = self._tries + 1, case.size.nodes
        inner = None if oracle.signature.failure.kind in ONLY_WHEN_ASKED else oracle.subject.unwrapped(case)
        if inner and not oracle.options.unwrapped:
            self._take("the inner runtime", case, unwrapped=oracle.options.until)
        if oracle.options.cheaper:
            return
        subject, translated = inner if inner and oracle.options.unwrapped else (oracle.subject, case)
        for cheaper in subject.cheaper_options(translated, oracle.options.unwrapped or oracle.options.until):
            if self._take(" ".join(f"{key}={value}" for key, value in cheaper.items()), case, cheaper=cheaper):
                return

    def abandon(self) -> None:
        self._abandoned = True
        self._oracle.options = self._oracle.options.without_shortcuts

    def _is_possible(self, case: Case) -> bool:
        """Whether this release has the setting. One that lacks it rejects it for every model."""
        with contextlib.suppress(CannotDo):
            return self._oracle.observe(trivial_case(case), 0).passed
        return False

    def _take(self, what: str, case: Case, **change: Any) -> bool:
        """Keep the change if the case fails with it too."""
        oracle, usual, verdict = self._oracle, self._oracle.options, None
        oracle.options = replace(usual, **change)
        with contextlib.suppress(CannotDo):
            verdict = oracle.verdict(oracle.observe(case, 0), case)
            oracle.log(f"try with {what}", case, verdict)
        if verdict is not Verdict.SAME:
            oracle.options = usual
        return verdict is Verdict.SAME


def last_that_fails(oracle: Oracle, cases: Sequence[Case]) -> int:
    """Find the last case that fails, by bisection. The first one is known to fail."""
    low, high = 0, len(cases)
    while high - low > 1:
        middle = (low + high) // 2
        verdict = oracle.verdict(oracle.observe(cases[middle], 0), cases[middle])
        oracle.log("without shortcuts", cases[middle], verdict)
        low, high = (middle, high) if verdict is Verdict.SAME else (low, middle)
    return low
