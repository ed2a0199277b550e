"""Find a decoder's first wrong step.

A step is judged as any case is, with the cache that the model itself has built as an input of both sides, so that no
error is inherited. That costs several runs, so two decode loops first show which steps are worth it.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from reducer.base.errors import ReducerError
from reducer.bundle.generation import Generation
from reducer.graph.case import Case, Profile
from reducer.graph.tensor import Array, numpy_type
from reducer.judge.drift import Drift
from reducer.judge.errors import HUGE
from reducer.judge.evidence import CauseKind
from reducer.judge.judge import Judge
from reducer.judge.simulation import KERNEL_ERROR
from reducer.judge.thresholds import UNFAITHFUL, USABLE_IN_32_BITS
from reducer.sandbox.worker.protocol import Decoding
from reducer.session.generation.prompt import Prompt
from reducer.session.original import Attempt, OriginalRuns
from reducer.subjects.decoding import Decoded, decode
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime

_MOST_LOSSY = 4  # The steps that are tried as the start of a search, where only their sum is of no use.


def with_profile(first: Case, reference: Decoded) -> Case:
    """One engine must take every step's shapes."""
    shapes = [{name: array.shape for name, array in feeds.items()} for feeds in reference.inputs(first)][:-1]
    varying = (name for name in first.tensor_feeds if any(each[name] != shapes[0][name] for each in shapes))
    sizes = {name: list(zip(*(each[name] for each in shapes), strict=True)) for name in varying}
    found = {n: Profile(tuple(map(min, axes)), shapes[-1][n], tuple(map(max, axes))) for n, axes in sizes.items()}
    return first.replace(profiles={**found, **first.profiles})


class Steps:
    """Of one prompt, for one judge. Here steps count from 0."""

    def __init__(self, runs: OriginalRuns, judge: Judge, prompt: Prompt, reference: Decoded, what: str) -> None:
        """`what` names the judge."""
        self._runs, self._judge, self._prompt, self._reference, self._what = runs, judge, prompt, reference, what
        self._options = RunOptions(runs.timeout)
        self.judged: dict[int, Attempt] = {}
        self.wrong: int | None = None
        self.is_of_use = True

    def failing(self) -> Attempt | None:
        """The first step that is wrong. Or else, if the logits are of no use, a step that shows that by itself."""
        faithful = -1
        for step in self._suspects():
            if self._is_wrong(step):
                # Noise may hide an earlier one, unless the error has only just jumped.
                earlier = max((each for each in self.judged if each < step), default=faithful)
                hidden = range(earlier + 1, step) if step not in self._jumps else range(step, step)
                self.wrong = hidden.start + bisect.bisect_left(hidden, True, key=self._is_wrong)
                return self.judged[self.wrong]
        if stopped := self._tested.stopped:
            raise ReducerError(
                f"{stopped.runtime.shown} does not finish step {self._tested.steps + 1}: {stopped.problem}"
            )
        drift, logits = self.drift, self._prompt.plan["logits"]
        self.is_of_use = drift.is_of_use(self._judge.criteria, self._precision)
        if self.is_of_use:
            return None
        worst = sorted(range(len(drift.errors)), key=lambda at: (drift.agreements[at], -drift.errors[at]))
        for step in dict.fromkeys([*sorted(self.judged), *worst[:_MOST_LOSSY]]):
            failure = self._attempt(step).failure
            if failure and failure.difference and failure.difference.output == logits:
                return self.judged[step]
        return None

    @cached_property
    def drift(self) -> Drift:
        return Drift(self._tested, self._reference)

    def record(self) -> Generation:
        drift, skipped = self.drift, len(self._prompt.plan["forced"])
        others = (at + 1 for at, share in enumerate(drift.agreements) if share < 1)
        return Generation(
            steps=len(drift.errors),
            first_wrong_step=None if self.wrong is None else self.wrong + 1,
            position=None if self.wrong is None else self._position(self.judged[self.wrong].case, self.wrong),
            agreement=float(np.mean(drift.agreements or [0])),
            first_other_token=next(others, None),
            errors=[None if error >= HUGE else error for error in drift.errors],
            judged_steps=[step + 1 for step in sorted(self.judged)],
            text=self._text(self._by_itself(), skipped),
            reference_text=self._text(self._reference, skipped),
        )

    def _position(self, case: Case, step: int) -> int:
        plan = self._prompt.plan
        if plan["positions"]:
            return int(case.feeds[plan["positions"][0]].array().max())
        return self._prompt.case.feeds[plan["tokens"]].shape[1] - 1 + step

    def _text(self, side: Decoded, skipped: int) -> str | None:
        tokenizer = self._prompt.tokenizer
        return tokenizer.decode([tokens[0] for tokens in side.best[skipped:]], self._prompt.ends) if tokenizer else None

    def _by_itself(self) -> Decoded:
        """The model's loop on its own tokens."""
        if not self._prompt.tokenizer or self._tested.best == self._reference.best[: self._tested.steps]:
            return self._tested
        self._runs.session.progress.begin("letting the model write by itself")
        return self._loop([])

    def _suspects(self) -> Iterator[int]:
        """The first two, which may take other branches; each at which the error jumps; the worst; and the last."""
        yield 0
        errors, last = self.drift.largest_errors, min(self._tested.steps, self._reference.steps - 1)
        worst = [int(np.argmax(errors))] if errors else []
        yield from sorted({min(1, last), *self._jumps, *worst, last})

    @cached_property
    def _jumps(self) -> list[int]:
        found, level = [], KERNEL_ERROR
        for step, error in enumerate(self.drift.largest_errors):
            if step < 2 or error > UNFAITHFUL * level:
                found.append(step)
                level = max(level, error)
        return found

    def _is_wrong(self, step: int) -> bool:
        """A faithful step that is of no use by itself is not wrong. All steps together decide on that."""
        attempt = self._attempt(step)
        if not (attempt.failure and attempt.failure.in_outputs):
            return bool(attempt.failure)
        examined = self._judge.examined(attempt.case, self._options)
        return not (examined and examined[1].failures and examined[1].blame.kind is CauseKind.ROUNDING)

    def _attempt(self, step: int) -> Attempt:
        if step not in self.judged:
            self._runs.session.progress.begin(f"judging step {step + 1}")
            inputs = itertools.islice(self._tested.inputs(self._prompt.case), step, None) if step else None
            case = self._fed(next(inputs)) if inputs else self._prompt.case
            attempt = self._runs.attempt(self._judge, case, self._what)
            if not attempt.failure and step and self._judge.subject.runs_in_order and not self._recurs(case, step):
                earlier = map(self._fed, itertools.islice(self._tested.inputs(self._prompt.case), step))
                attempt = self._runs.attempt(self._judge, case.after(earlier), self._what)
            if attempt.seen.obstacle and not attempt.failure:
                raise ReducerError(f"step {step + 1} cannot be judged: {attempt.seen.obstacle}")
            self.judged[step] = attempt
        return self.judged[step]

    def _recurs(self, case: Case, step: int) -> bool:
        """Whether the step gives by itself what it gave in the loop. If not, the earlier runs may be to blame."""
        if step == self._tested.steps:
            return False
        if not (remembered := self._judge.remembered(case)):
            return True
        in_loop, alone = (
            self._tested.logits(step).array(),
            remembered[0].run.outputs[self._prompt.plan["logits"]].array(),
        )
        alone = (alone[:, -1] if alone.ndim == 3 else alone).astype(np.float32)
        return alone.shape == in_loop.shape and np.allclose(in_loop, alone, 0, USABLE_IN_32_BITS * np.abs(alone).max())

    def _fed(self, arrays: Mapping[str, Array]) -> Case:
        def fed(side: Case) -> Case:
            with np.errstate(over="ignore"):
                typed = {name: arrays[name].astype(numpy_type(feed.dtype)) for name, feed in side.feeds.items()}
            return side.replace(feeds={name: self._runs.session.store.put(array) for name, array in typed.items()})

        first = self._prompt.case
        return fed(first).replace(original=first.original and fed(first.original))

    @cached_property
    def _tested(self) -> Decoded:
        self._runs.session.progress.begin("generating with the model")
        return self._loop(self._reference.fed)

    def _loop(self, forced: list[list[int]]) -> Decoded:
        plan: Decoding = {**self._prompt.plan, "steps": self._reference.steps if self._side else 0}
        if not self._side:
            return Decoded(plan, None)
        return decode(self._runs.session.executor, *self._side[:2], plan, self._runs.timeout, forced)

    @property
    def _precision(self) -> int:
        assert self._side
        return self._side[2]

    @cached_property
    def _side(self) -> tuple[Runtime, Case, int] | None:
        """What runs the model under test, that model, and its precision. None if its first step gives no outputs."""
        failure = self._attempt(0).failure
        examined = (
            None if failure and not failure.in_outputs else self._judge.examined(self._prompt.case, self._options)
        )
        if not examined:
            return None
        result, comparison = examined
        allowance, model = comparison.allowance, replace(result.model, original=None)
        model = allowance.as_written(allowance.narrow_types()) if result.as_written else model
        return result.run.runtime, model, comparison.precision(self._prompt.plan["logits"])
