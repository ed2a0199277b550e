"""Run generated models on the subject, side by side or in packs, and put each to the vote."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor as Pool
from dataclasses import replace

from onnx import ModelProto

from reducer.base.failure import Kind, Stage
from reducer.graph.case import Case
from reducer.graph.profile import guessed_profiles
from reducer.graph.tensor import Array
from reducer.graph.trivial import trivial_case
from reducer.jobs.fuzz.packs import Packer
from reducer.jobs.fuzz.panel import Panel
from reducer.jobs.fuzz.trial import Tally, Trial
from reducer.oracle.verdict import log_check
from reducer.sandbox.executor import CannotDo
from reducer.session.session import Session
from reducer.subjects.backend import Options
from reducer.subjects.references import working
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.tracing.trace import at_extent

_SLOW_FACTOR = 4
_SECONDS, _GPU_SECONDS = 10.0, 30.0
_LEAST_PACK_SECONDS, _MOST_PACK_SECONDS, _PACKS_IN_A_BUDGET = 10.0, 60.0, 12


class Tester:
    def __init__(self, session: Session, pool: Pool, deadline: float) -> None:
        runtime = session.subject.runtime
        assert runtime
        self.session, self.runtime, self.pool, self.deadline = session, runtime, pool, deadline
        self.timeout = session.settings.timeout or (_GPU_SECONDS if runtime.backend.on_gpu else _SECONDS)
        self.packer: Packer | None = None
        if runtime.backend.builds_slowly:
            share = (deadline - time.monotonic()) / _PACKS_IN_A_BUDGET
            self.timeout = session.settings.timeout or min(max(share, _LEAST_PACK_SECONDS), _MOST_PACK_SECONDS)
            self.packer = Packer(session.subject, session.executor, self.timeout, deadline)
        self.runner = session.runner(self.timeout, Stage.RUN)
        self.panel = Panel(session, self.timeout)
        self.options = self._quickest_options()

    def case(self, model: ModelProto, inputs: Mapping[str, Array]) -> Case:
        feeds = {name: self.session.store.put(array) for name, array in inputs.items()}
        return self._with_profile(Case.of(model).replace(feeds=feeds, options=self.options))

    def trials(self, cases: Iterable[Case]) -> list[Trial]:
        """Outside packs, each starts as soon as it is given."""
        found = self._in_packs(self.packer, list(cases)) if self.packer else list(self.pool.map(self._alone, cases))
        for trial in found:
            log_check("a generated model", trial.case, trial.outcome, None)
        return found

    def loads(self, case: Case) -> bool:
        """Whether neither the subject nor the first reference refuses the model as a whole."""
        for runtime in working(self.session.executor, [self.runtime, *self.runner.references[:1]]):
            if not runtime.backend.rewrites:
                run = run_case(
                    self.session.executor, runtime, case, RunOptions(self.timeout, runtime.backend.first_stage)
                )
                if run.failure and runtime.backend.messages.is_refusal(run.failure):
                    return False
        return True

    def expect_a_verification(self) -> None:
        """It needs a new process, which is better started before it is needed."""
        if self.runtime.backend.times_kernels:
            self.session.executor.keep_spare(self.runtime.launch)

    def _alone(self, case: Case) -> Trial:
        if time.monotonic() > self.deadline:
            return Trial(Tally.NOT_JUDGED, case)
        trial = self._within(case, self.timeout)
        patience = min(_SLOW_FACTOR * self.timeout, self.deadline - time.monotonic())
        if trial.failure and trial.failure.kind is Kind.HANG:
            return self._within(case, patience) if patience > self.timeout else Trial(Tally.NOT_JUDGED, case)
        return trial

    def _within(self, case: Case, timeout: float) -> Trial:
        try:
            if self.session.subject.tool:
                return self._observe(case, RunOptions(timeout))
            return self._vote(case, self.session.subject.run(case, RunOptions(timeout)))
        except CannotDo:
            return Trial(Tally.INVALID, case)

    def _observe(self, case: Case, options: RunOptions) -> Trial:
        """A tool's output is held against its input, on one runtime. That needs no vote."""
        subject, seen = self.session.subject, self.panel.judge.observe(case, options)
        if seen.obstacle or seen.reference_not_finite:
            return Trial(Tally.INVALID, case)
        if not seen.failures:
            return Trial(Tally.PASSED, case)
        failure = seen.failures[0]
        return Trial(Tally.REFUSED if subject.messages.is_refusal(failure) else Tally.FAILED, case, failure)

    def _vote(self, case: Case, run: Run | None) -> Trial:
        return self.panel.vote(case, run) if run else Trial(Tally.NOT_JUDGED, case)

    def _in_packs(self, packer: Packer, cases: Sequence[Case]) -> list[Trial]:
        screened = list(self.pool.map(self._screen, cases))
        fit = [case for case, trial in zip(cases, screened, strict=True) if trial is None]
        built = self.pool.map(self._vote, fit, packer.run(fit))
        return [trial or next(built) for trial in screened]

    def _screen(self, case: Case) -> Trial | None:
        """The trial of one that is not worth a build. Parsing is cheap, so no refusal of the parser's spoils a pack."""
        backend = self.runtime.backend
        if time.monotonic() > self.deadline:
            return Trial(Tally.NOT_JUDGED, case)
        if backend.first_stage is Stage.PARSE:
            try:
                run = self.session.subject.run(case, RunOptions(self.timeout, Stage.PARSE))
            except CannotDo:
                return Trial(Tally.INVALID, case)
            if run and run.failure:
                return self.panel.vote(case, run)
        return Trial(Tally.INVALID, case) if backend.times_kernels and not self.panel.has_quorum(case) else None

    def _quickest_options(self) -> Options:
        """The first of the builder's shortcuts that this release has. The user's own options stay."""
        own = self.runtime.options
        case = trivial_case(Case.of(ModelProto())).replace(options=own)
        for cheaper in self.session.subject.cheaper_options(case, Stage.BUILD):
            options = RunOptions(self.timeout, self.runtime.backend.first_stage)
            with contextlib.suppress(CannotDo):
                if own.keys().isdisjoint(cheaper):
                    self.session.subject.run(case, replace(options, cheaper=cheaper))
                    return {**own, **cheaper}
                break
        return own

    def _with_profile(self, case: Case) -> Case:
        """A range of shapes for a runtime that builds for one, if the model takes both its ends."""
        runner = self.runner
        if not self.runtime.backend.takes_profiles or not case.dynamic or not runner.references:
            return case
        profiles = guessed_profiles(case, from_one=False)
        larger = {name: runner.store.put(at_extent(case, name, profile.max)) for name, profile in profiles.items()}
        largest = case.replace(feeds={**case.feeds, **larger})
        run = run_case(runner.executor, runner.references[0], largest, RunOptions(self.timeout))
        return case.replace(profiles=profiles) if run.executed else case
