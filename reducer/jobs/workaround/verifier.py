"""Whether a changed model works, and computes what the user's does, on every input that is tried."""

from __future__ import annotations

import copy
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.graph.arithmetic import NARROW, is_quantised
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.lineage import narrowing
from reducer.jobs.workaround.report import Attempt, Proof
from reducer.jobs.workaround.samples import Sample, Source, fresh_samples, have_one_size, random_among_judged
from reducer.judge.allowance import in_float32
from reducer.judge.comparison import Comparison
from reducer.judge.evidence import CauseKind
from reducer.judge.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.oracle.outcomes import Outcome, Result, outcome_in, outcome_of
from reducer.sandbox.worker.protocol import CANNOT_RUN
from reducer.search.driver import OutOfTime
from reducer.search.journal import Journal
from reducer.session.session import Session
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions
from reducer.tracing import tools

Smaller = TypeVar("Smaller")
_TIMED_RUNS = 7
_TRIM_SECONDS = 20.0
_QUICK_BUILD_SECONDS = 3.0
_PASSES = Outcome(Result.PASSES)


class Verifier:
    def __init__(self, session: Session, oracle: Oracle, samples: Sequence[Case], seconds: float) -> None:
        """The first of the `samples` is the one that fails, and took `seconds` to check."""
        self.oracle = oracle  # Of the failure that is being cured.
        self.tried: list[Attempt] = []
        self._session, self._subject = session, oracle.subject
        self._first_judge = oracle.judge
        self._given = [Sample(case) for case in samples]
        self._original = samples[0]
        self._repair: Case | None = None  # It stands in for the original where no reference runs that.
        self._outcomes: dict[tuple[Oracle, str], Outcome] = {}
        self._misses: dict[str, Sample] = {}
        self._unjudged: dict[str, set[Sample]] = {}
        self._truths: dict[str, tuple[Case, Run] | None] = {}
        self._checks, self._pass_seconds = itertools.count(1), 0.0
        self._differences: dict[tuple[str, str], float] = {}  # By model and options.
        backend = self._subject.runtime and self._subject.runtime.backend
        self._builds_slowly = bool(backend and backend.builds_slowly)
        self.builds_are_dear = bool(backend and backend.times_kernels) or (
            self._builds_slowly and seconds > _QUICK_BUILD_SECONDS
        )

    @cached_property
    def samples(self) -> list[Sample]:
        return [*self._given, *fresh_samples(self._session, self._original, lambda case: self.truth(Sample(case)))]

    def of_output(self, output: Case) -> Verifier:
        """One for which this model stands in for the tool's output. It shares the samples and the list of tries."""
        other, first = copy.copy(self), self._first_judge
        other._first_judge = judge = replace(first, subject=first.subject.with_output(output))
        other.oracle = Oracle(judge, self.oracle.signature, self.oracle.options, self.oracle.runner, Journal())
        other._subject, other._differences = judge.subject, {}
        vars(other)["samples"] = self.samples
        vars(other).pop("_as_written", None)
        return other

    def second_judge(self, judge: Judge, case: Case) -> Judge | None:
        """One whose verdict counts too, for a case that this judge has just passed.

        A CPU hides what a conversion to 16 bits loses. As in `check`, that is no excuse unless the user has named it.
        """
        result, _ = judge.remembered(case) or (None, None)
        if not (result and self._subject.tool) or self._session.settings.against:
            return None
        if result.as_written:
            return None if judge.subject is self._subject else self._first_judge
        return self._as_written if narrowing(result.model, case) in NARROW else None

    @cached_property
    def _as_written(self) -> Judge:
        return self._first_judge.as_written()

    def trimming(self, works: Callable[[Smaller], bool]) -> Callable[[Smaller], bool]:
        """The test for a search that tries a working result without some of its changes.

        Unless the user asks for that search, it gets little time, and none where it costs builds.
        """
        settings, progress = self._session.settings, self._session.progress
        deadline = math.inf if settings.trim else time.monotonic() + _TRIM_SECONDS * (not self.builds_are_dear)
        told = self.builds_are_dear

        def limited(smaller: Smaller) -> bool:
            nonlocal told
            if (is_late := time.monotonic() + self._pass_seconds >= deadline) and not told:
                progress.note("fewer changes may be enough. To look for them, add --trim")
                told = True
            return not (is_late or settings.out_of_time) and works(smaller)

        return limited

    def check_time(self) -> None:
        """Called before each new try. What has been begun is verified to its end."""
        if self._session.settings.out_of_time:
            raise OutOfTime

    def note(self, change: str, outcome: str) -> None:
        if (entry := Attempt(change=change, outcome=outcome)) not in self.tried:
            self.tried.append(entry)

    def cures(self, label: str, repro: Case | None, before: Case) -> bool:
        """Whether the repro passes after a change. A setting that this release lacks is not listed as tried."""
        self.check_time()
        if repro is None or repro.key == before.key or not self.oracle.guard.is_valid(repro, before):
            return False
        try:
            outcome = outcome_of(self.oracle, repro, label)
        except ReducerError:
            return False
        if not outcome.passes:
            self.note(label, f"on the repro: {outcome}")
        return outcome.passes

    def attempt(self, label: str, case: Case) -> Outcome:
        self.note(label, str(self.judge(case)))
        return self.judge(case)

    def judge(self, case: Case | None, fresh: bool = False) -> Outcome:
        """On every sample, it must not fail in any way, and must give what the original gives on the reference."""
        if case is None:
            return Outcome(Result.UNKNOWN, "it is not a valid model")
        key = (self.oracle, case.key)
        if key not in self._outcomes and not self._failed_before(case):
            started = time.monotonic()
            self._outcomes[key] = self.on_samples(case, lambda fed, sample: self._on_one(fed, sample, fresh))
            if self._outcomes[key].passes:
                self._pass_seconds = time.monotonic() - started
            else:
                self._remember_failure(case)
        elif fresh and self._outcomes[key].passes and not self.builds_are_dear:
            self._outcomes[key] = self._on_one(self._given[0].fed_to(case), self._given[0], fresh)
        return self._outcomes[key]

    def _remember_failure(self, case: Case) -> None:
        """Note it in the journal, so that a resumed search skips it. A cost is not noted, since timing is noisy."""
        outcome = self._outcomes[self.oracle, case.key]
        if outcome.result is not Result.UNKNOWN and not self.oracle.signature.failure.cost:
            missed = self._misses[case.key].case.key
            self.oracle.cache.put(f"tried {case.key}", [outcome.result, outcome.detail, missed])

    def _failed_before(self, case: Case) -> bool:
        if not (known := self.oracle.cache.get(f"tried {case.key}")):
            return False
        result, detail, missed = known
        samples = itertools.chain.from_iterable(self.samples if is_fresh else self._given for is_fresh in (False, True))
        if sample := next((each for each in samples if each.case.key == missed), None):
            self._outcomes[self.oracle, case.key], self._misses[case.key] = Outcome(Result(result), detail), sample
        return sample is not None

    def on_samples(self, case: Case, judge: Callable[[Case, Sample], Outcome]) -> Outcome:
        """The sample that `case` has comes first. Fresh ones are made only once the user's own have passed."""
        self._unjudged[case.key] = set()
        for is_fresh in (False, True):
            listed = self.samples[len(self._given) :] if is_fresh else self._given
            for sample in sorted(listed, key=lambda each: each.case.feeds != case.feeds):
                outcome = judge(sample.fed_to(case), sample)
                self._session.progress.checked(next(self._checks))
                if outcome.result is Result.UNKNOWN and sample.source is not Source.GIVEN:
                    self._unjudged[case.key].add(sample)
                elif not outcome.passes:
                    self._misses[case.key] = sample
                    return outcome
        return _PASSES

    def as_it_fails(self, case: Case) -> Case:
        """With the inputs on which it was seen to fail."""
        return self._misses[case.key].fed_to(case) if case.key in self._misses else case

    def is_faithful(self, label: str, case: Case) -> bool:
        """For a model that may still fail: it is valid, and matches the original on the reference."""
        if not self.oracle.guard.is_valid(case, self._original):
            outcome = self.judge(None)
        else:
            outcome = self.on_samples(case, lambda fed, sample: self.compared(fed, self.on_reference(fed), sample))
        if not outcome.passes:
            self.note(label, str(outcome))
        return outcome.passes

    def start_from(self, repair: Case, also: Sequence[Case] = ()) -> None:
        """No reference may run an invalid model. `also` are more inputs, such as those that the original takes."""
        self._repair = repair
        self._truths = {key: found for key, found in self._truths.items() if found}
        self._given += map(Sample, also)
        vars(self).pop("samples", None)

    @property
    def expected(self) -> Run | None:
        return self.truth(self._given[0])

    def truth(self, sample: Sample) -> Run | None:
        found = self._truth(sample)
        return found[1] if found else None

    def time(self, case: Case) -> float | None:
        """None where that would take another build."""
        if CANNOT_RUN in self._subject.versions() or (self.builds_are_dear and case.key == self._original.key):
            return None
        options = RunOptions(self.oracle.options.timeout * _TIMED_RUNS, runs=_TIMED_RUNS, keeps_engine=True)
        run = self._subject.run(self._given[0].fed_to(case), options)
        return run.reply.result.get("run_seconds") if run else None

    def proof(self, case: Case) -> Proof:
        """For a case that has passed."""
        judged = [sample for sample in self.samples if sample not in self._unjudged.get(case.key, ())]
        counts = {source: sum(sample.source is source for sample in judged) for source in Source}
        executed = CANNOT_RUN not in self._subject.versions()
        return Proof(
            given=counts[Source.GIVEN],
            fresh=counts[Source.VALUES],
            sizes=counts[Source.SIZES],
            one_size=have_one_size([sample.case for sample in judged]),
            random=random_among_judged(self.oracle.judge, case),
            difference=self._differences.get((case.model_key, str(case.options)), 0.0),
            on_runtime=sum(map(self.goes_to_subject, judged)) * executed,
            has_inputs=any(feed.nbytes for feed in case.feeds.values()),
            objection=tools.objection(self._session.executor, case)[:300],
        )

    def compared(self, case: Case, run: Run | None, sample: Sample) -> Outcome:
        """Hold the outputs of a changed model against those of the user's. With no truth, it passes."""
        if (truth := self._truth(sample)) is None:
            return _PASSES
        if run is None:
            return Outcome(Result.UNKNOWN, "the reference cannot run it")
        source, expected = truth
        comparison = self.oracle.judge.compare(case, run, expected, source)
        if (found := self._departures(comparison)) and any(map(is_quantised, source.ops)):
            # An exact rewrite rounds as the original does. One step of that may flip, which only its arithmetic shows.
            theirs = {
                name: value for name, value in run.outputs.items() if owner(name, source.outputs) in source.outputs
            }
            alike = self.oracle.judge.compare(source, replace(run, outputs=theirs, keeps=run), expected)
            found = [] if not self._departures(alike) or _is_rounding(alike) else found
        if not found:
            self._note_difference(case, comparison)
            return _PASSES
        is_noise = sample.source is not Source.GIVEN and _is_rounding(comparison)
        said = f"other outputs than the original: {found[0].message}"
        return Outcome(Result.UNKNOWN if is_noise else Result.DIFFERENT, said)

    def on_reference(self, case: Case) -> Run | None:
        runner = self.oracle.runner
        trusted = [*self._subject.references, *runner.references]
        return references.first_outputs(
            runner.executor, trusted, in_float32(case, runner.store), RunOptions(runner.timeout)
        )

    def _truth(self, sample: Sample) -> tuple[Case, Run] | None:
        """With the model that gave it."""
        if (key := sample.case.key) not in self._truths:
            sources = [sample.case.original or sample.case, *([sample.fed_to(self._repair)] if self._repair else [])]
            runs = ((source, self.on_reference(source)) for source in sources)
            self._truths[key] = next(((source, run) for source, run in runs if run), None)
        return self._truths[key]

    def goes_to_subject(self, sample: Sample) -> bool:
        """The user's own check may know only its own inputs, a cost is of one, and another size may need a build."""
        if sample.source is Source.GIVEN:
            return True
        if not self._subject.gives_outputs or self.oracle.signature.failure.cost:
            return False
        return not (self.builds_are_dear and sample.source is Source.SIZES and not sample.case.profiles)

    def _on_one(self, case: Case, sample: Sample, fresh: bool) -> Outcome:
        only_builds = CANNOT_RUN in self._subject.versions() and (
            sample.source is Source.VALUES or sample.case.profiles
        )
        if not self.goes_to_subject(sample) or (only_builds and sample is not self._given[0]):
            return self.compared(case, self.on_reference(case), sample)
        fresh = fresh and sample is self._given[0]
        try:
            outcome = outcome_of(self.oracle, case, "the whole model, changed", fresh, keeps_engine=True)
        except ReducerError as error:  # An option that this release lacks.
            return Outcome(Result.UNKNOWN, str(error))
        judge = self.oracle.judge
        if outcome.passes and (second := self.second_judge(judge, case)):
            judge, options = second, replace(self.oracle.options.without_shortcuts, until=Stage.RUN, compare=True)
            outcome = outcome_in(judge.observe(case, options), self.oracle.signature, case)
        result, comparison = judge.remembered(case) or (None, None)
        if not outcome.passes:
            is_noise = sample.source is not Source.GIVEN and comparison and _is_rounding(comparison)
            return replace(outcome, result=Result.UNKNOWN) if is_noise else outcome
        if comparison and self._subject.tool:
            self._note_difference(case, comparison)
        # A tool's output has been judged against this case, which is therefore what must match the original.
        return self.compared(case, result.run if result and not self._subject.tool else self.on_reference(case), sample)

    def _note_difference(self, case: Case, comparison: Comparison) -> None:
        key, errors = (case.model_key, str(case.options)), (each.error for each in comparison.qualities.values())
        self._differences[key] = max([self._differences.get(key, 0.0), *filter(math.isfinite, errors)])

    def _departures(self, comparison: Comparison) -> list[Failure]:
        """A false declaration is none. Nor is NaN that the reference gives too, unless that is what is being cured."""
        cures_nan = self.oracle.signature.failure.kind is Kind.NAN
        return [
            each
            for each in comparison.failures
            if each.code != Wrong.DECLARATION and (cures_nan or not (each.difference and each.difference.finite_in))
        ]


def _is_rounding(comparison: Comparison) -> bool:
    """Inputs that we made up may lie where the model itself is of no use."""
    return bool(comparison.failures) and comparison.blame.kind in (CauseKind.ROUNDING, CauseKind.OVERFLOW)
