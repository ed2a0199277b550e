"""Try the passes' edits until none makes the case smaller."""

from __future__ import annotations

import enum
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from reducer import passes
from reducer.base.errors import debugging
from reducer.base.failure import Kind
from reducer.base.progress import Progress
from reducer.base.units import plural
from reducer.edits.base import Edit, apply
from reducer.graph.case import Size
from reducer.graph.facts import Candidate
from reducer.oracle.oracle import Oracle
from reducer.oracle.verdict import Verdict, logs_checks
from reducer.passes import pair
from reducer.passes.base import Context, Ladder, Mode, Pass, PassList
from reducer.search import rate
from reducer.search.shortcuts import Shortcuts, last_that_fails

Group = Sequence[Edit]
Made = TypeVar("Made")
_FEW_EDITS = 6  # With this few edits, halving saves no checks.
_SMALL_BYTES = 1 << 20
_QUICK_MEASURE_SECONDS = 0.05
_PATIENCE = 10  # The rate of a flaky failure is measured this many times longer.
_FINAL_MEASURE_SECONDS = 20.0
_NODES_WRITTEN_IN_A_SECOND, _BYTES_WRITTEN_IN_A_SECOND, _WORTH_SAVING = 1000, 200e6, 0.4


class OutOfTime(Exception):
    """The user's time budget is spent."""


class Search:
    """Candidates are made and chosen in a fixed order, so timing never changes the result."""

    def __init__(
        self,
        start: Candidate,
        oracle: Oracle,
        progress: Progress,
        on_best: Callable[[Candidate], None],
        *,
        jobs: int = 1,
        seed: int = 0,
        deadline: float = math.inf,
        keep_names: bool = False,
        on_settled: Callable[[Candidate], None] = lambda _: None,
        pass_list: PassList | None = None,
    ) -> None:
        """`on_settled` is called whenever the first tier can do no more. By default the passes are those for ONNX."""
        self.history = [start]
        self._passes: PassList = pass_list or (pair if start.case.original else passes)
        self.rate: rate.Rate | None = None
        self.inconclusive = 0  # How many edits of the best case got no verdict.
        self._oracle = oracle
        self._progress = progress
        self._on_best = on_best
        self._on_settled = on_settled
        self._jobs = jobs
        self._seed = seed
        self.deadline = deadline
        self._keep_names = keep_names
        self._visited = {start.case.key}  # No case is accepted twice, which is why every search ends.
        self._ran: set[Pass] = set()
        self._climbed: set[Hashable] = set()
        self._measured_early = False
        self._tripped = False
        self._step = ""
        self._shortcuts = Shortcuts(oracle)
        self._suspicious = False  # Something suggests that the failure is flaky.

    @property
    def best(self) -> Candidate:
        return self.history[-1]

    def run(self) -> bool:
        """Search until no edit helps, with as many repeats as a flaky failure needs. False if time ran out."""
        # Abandoned checks may still be running, so there are threads for those and for the new ones.
        self._pool, self._began = ThreadPoolExecutor(2 * self._jobs), time.monotonic()
        try:
            self._open()
            while True:
                self._to_fixed_point()
                self._close()
                if not self._measure(self._measuring_time()):
                    return True
        except OutOfTime:
            self.deadline, deadline = math.inf, self.deadline
            self._close()
            self.deadline = deadline
            return False
        finally:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def abandon_shortcuts(self) -> bool:
        """Go back to the last case that fails without them. False if none was taken."""
        if not self._shortcuts.taken:
            return False
        self._shortcuts.abandon()
        self._go_back_to(last_that_fails(self._oracle, [candidate.case for candidate in self.history]))
        return True

    def recheck(self) -> bool:
        """Measure thoroughly, and go back to the last case that still fails. True if that calls for more searching."""
        self._suspicious = True
        return self._measure(_FINAL_MEASURE_SECONDS)

    def _go_back_to(self, position: int) -> None:
        self._visited -= {candidate.case.key for candidate in self.history[position + 1 :]}
        del self.history[position + 1 :]
        self._climbed.clear()
        self._on_best(self.best)

    def _open(self) -> None:
        self._shortcuts.begin(self.best.case)
        opened = self._shortcuts.try_first(self.best.case, self._run_opening) or self._run_opening()
        if not opened and self._oracle.side_findings and self._follow_usual_failure():
            self._run_opening()

    def _run_opening(self) -> bool:
        for opening in self._passes.OPENING:
            self._run_pass(opening)
        return len(self.history) > 1

    def _follow_usual_failure(self) -> bool:
        if followed := self._oracle.follow_usual_failure(self.best.case):
            self._progress.note(
                f"the first failure was a rare one; following the usual one: {self._oracle.signature.brief}"
            )
        return followed

    def _to_fixed_point(self) -> None:
        position = 0
        while position < len(tiers := self._passes.tiers(self.best.case.size.nodes)):
            before = self.best
            for each in tiers[position].passes:
                self._run_pass(each)
                if not tiers[position].whole and self.best is not before:
                    break
            position = position + 1 if self.best is before else 0
            if position == 1:
                self._on_settled(self.best)

    def _close(self) -> None:
        if self._keep_names:
            return
        undecided, before = self.inconclusive, self.best
        at_once, *one_by_one = self._passes.CLOSING
        self._run_pass(at_once)
        if self.best is before:
            self._suspicious = True  # A real failure seldom depends on a name, so this one may be flaky.
            for each in one_by_one:
                self._run_pass(each)
            self._run_in_new_process(at_once)  # A used process may have misled the last checks.
        self.inconclusive = undecided

    def _run_in_new_process(self, each: Pass) -> None:
        usual = self._oracle.options
        self._oracle.options = replace(usual, fresh=True)
        try:
            self._run_pass(each)
        finally:
            self._oracle.options = usual

    def _measuring_time(self) -> float:
        """The seconds for measuring the rate. Few are needed by default, since verifying repeats the failure."""
        if self._suspicious or not self._oracle.subject.runtime:
            return _FINAL_MEASURE_SECONDS
        return min(_FINAL_MEASURE_SECONDS, max(_QUICK_MEASURE_SECONDS, self._oracle.spent / 20))

    def _run_pass(self, each: Pass) -> None:
        self._measure_if_cheap()
        self._progress.begin(each.name)
        self._step = each.name
        if each.mode is Mode.FIRST:
            while self._take_first(self._list(each)) is not None:
                pass
            return
        if each.mode is Mode.LADDER:
            for ladder in self._list(each):
                self._climb_down(ladder)
            return
        edits = self._list(each)
        again = each in self._ran and len(edits) <= 2 * _FEW_EDITS
        size = len(edits) if each.mode is Mode.HALVE and not again else 1
        self._ran.add(each)
        while edits:
            before = self.best
            self._sweep([edits[start : start + size] for start in range(0, len(edits), size)])
            if size == 1:
                return
            if self.best is not before:
                edits = self._list(each)
            size = 1 if len(edits) <= _FEW_EDITS else (min(size, len(edits)) + 1) // 2

    def _list(self, each: Pass) -> list[Any]:
        context = Context(self.best, self._oracle.signature.failure, self._seed, self._oracle.subject.runtime)
        return self._guarded(lambda: list(each.edits(context))) or []

    def _guarded(self, work: Callable[[], Made]) -> Made | None:
        """Skip an edit that raises, so that one odd model does not end a long run."""
        try:
            return work()
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            if debugging():
                raise
            if not self._tripped:
                self._progress.note(f"skipping edits that cannot handle this model ({type(error).__name__}: {error})")
            self._tripped = True
            self.inconclusive += 1
            return None

    def _take_first(self, edits: Sequence[Edit]) -> int | None:
        """Accept the first edit that works, and say which it was."""
        queue = deque[Group]([edit] for edit in edits)
        while queue:
            if winners := self._try(queue, first_only=True):
                self._accept(winners[0][1])
                return edits.index(winners[0][0][0])
        return None

    def _climb_down(self, ladder: Ladder) -> None:
        """Lower a size through the powers of two, at which kernels change, and then by bisection."""
        top = ladder.top
        sizes = sorted({*(1 << n for n in range(top.bit_length())), top * 3 // 4, top - 1} - {0, top})
        failure = self._oracle.signature.failure
        if failure.cost:
            sizes = [size for size in sizes if 2 * size <= top]  # A smaller step would be lost in the noise.
        if failure.kind is Kind.HANG:
            sizes = sizes[:1]  # A size that only just exceeds the timeout is no hang.
        elif ladder.name in self._climbed:
            sizes = sorted({*sizes[:2], *sizes[-1:]})
        self._climbed.add(ladder.name)
        found = self._take_first([ladder.rung(size) for size in sizes])
        if found and not failure.cost:
            low, high = sizes[found - 1], sizes[found]
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self._take_first([ladder.rung(middle)]) is None else (low, middle)

    def _sweep(self, groups: Sequence[Group]) -> None:
        """Try every group. Groups that work side by side are tried together, then again one by one."""
        queue = deque(groups)
        while queue:
            winners = self._try(queue)
            if len(winners) > 1:
                merged = self._try(deque([[edit for group, _ in winners for edit in group]]))
                if not merged:
                    queue.extendleft(group for group, _ in reversed(winners[1:]))
                winners = merged or winners
            if winners:
                self._accept(winners[0][1])

    def _try(self, queue: deque[Group], first_only: bool = False) -> list[tuple[Group, Candidate]]:
        """Check the queue's next candidates side by side, and return those that keep the failure."""
        if self._seconds_left() < 0:
            raise OutOfTime
        parent, cancel = self.best, threading.Event()
        running: dict[str, tuple[Group, Candidate, Future[Verdict]]] = {}
        winners, width = [], self._oracle.subject.checks_at_once(self._jobs, self._oracle.options.until)
        try:
            while queue and len(running) < width:
                group = queue.popleft()
                candidate = self._guarded(partial(apply, group, parent))
                if candidate and self._is_progress(candidate.case.size, parent.case.size):
                    key = candidate.case.key
                    if key not in running and key not in self._visited:
                        running[key] = group, candidate, self._submit(candidate, parent, cancel)
            for group, candidate, future in running.values():
                verdict = self._await(future)
                self._progress.checked(self._oracle.checks)
                if logs_checks():
                    self._oracle.log(f"{self._step}: {_describe(group)}", candidate.case, verdict)
                self.inconclusive += verdict is Verdict.INCONCLUSIVE
                if verdict is Verdict.SAME:
                    winners.append((group, candidate))
                    if first_only:
                        break
        finally:
            cancel.set()
        return winners

    def _is_progress(self, size: Size, before: Size) -> bool:
        """Once dimensions have been shrunk, an edit may not remove a node at the price of a huge input."""
        bloated = self._climbed and size.bytes > max(_SMALL_BYTES, 4 * before.bytes)
        return size.rank <= before.rank and not bloated

    def _submit(self, candidate: Candidate, parent: Candidate, cancel: threading.Event) -> Future[Verdict]:
        if self._oracle.subject.sandboxed:
            return self._pool.submit(self._oracle.check, candidate, parent, cancel)
        future = Future[Verdict]()  # The user's function runs on the user's thread.
        future.set_result(self._oracle.check(candidate, parent, cancel))
        return future

    def _await(self, future: Future[Verdict]) -> Verdict:
        if not wait([future], None if math.isinf(self.deadline) else self._seconds_left()).done:
            raise OutOfTime
        return future.result()

    def _seconds_left(self) -> float:
        """The search may pass its budget by the time that a smaller case would save in verifying and writing."""
        size = self.best.case.size
        saved = size.nodes / _NODES_WRITTEN_IN_A_SECOND + size.bytes / _BYTES_WRITTEN_IN_A_SECOND
        return (max(self.deadline, self._began) + saved if saved > _WORTH_SAVING else self.deadline) - time.monotonic()

    def _accept(self, candidate: Candidate) -> None:
        self.history.append(candidate)
        self._visited.add(candidate.case.key)
        self.inconclusive = 0
        self._on_best(candidate)
        self._shortcuts.consider(candidate.case)

    def _measure_if_cheap(self) -> None:
        """Learn early whether the failure is flaky, but not by running a large model again and again."""
        if not self._measured_early:
            seconds = self._oracle.seconds(self.best.case)
            if seconds * rate.STEADY_RUNS <= _QUICK_MEASURE_SECONDS:
                self._measure(_QUICK_MEASURE_SECONDS)
                self._measured_early = True

    def _measure(self, seconds: float) -> bool:
        """Measure the best case's rate, and say whether that calls for more searching."""
        self._progress.begin("measuring the failure's rate")
        seconds = min(seconds, max(0.0, self.deadline - time.monotonic()))
        before, repeats = self.best, self._oracle.repeats
        patience = _PATIENCE * (
            _FINAL_MEASURE_SECONDS if self._measured_early or seconds > _QUICK_MEASURE_SECONDS else 0.5
        )
        self.rate = rate.measure(self._oracle, self.best.case, seconds, patience)
        if 4 * self.rate.failed < self.rate.runs and self._follow_usual_failure():
            return True
        while self.rate.runs and not self.rate.failed and len(self.history) > 1:
            self._progress.note("an accepted candidate has stopped failing; going back to the one before")
            self.history.pop()
            self._on_best(self.best)
            self.rate = rate.measure(self._oracle, self.best.case, seconds, patience)
        needed = min(self.rate.repeats, self._oracle.subject.most_repeats)
        if self.rate.failed and needed > repeats:
            self._oracle.repeats = needed
            self._progress.note(
                f"the failure shows in {self.rate.failed} of {self.rate.runs} runs, "
                f"so a candidate must pass {needed} times"
            )
        return self.best is not before or self._oracle.repeats > repeats


def _describe(group: Group) -> str:
    """Describe the edits in one line of the log."""
    kind = type(group[0]).__name__
    if len(group) > 1:
        return f"{len(group)} times {kind}"
    values = [
        plural(len(value), "node")
        if isinstance(value, frozenset)
        else value.name.lower().replace("_", " ")
        if isinstance(value, enum.Enum)
        else str(value)
        for value in vars(group[0]).values()
        if not isinstance(value, bool)
    ]
    return f"{kind}({', '.join(values)[:80]})"
