"""A model that passes its first check is looked at further, so that a pass is a pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reducer.base.cores import usable_cores
from reducer.base.errors import DoesNotFail, NothingCompared, ReducerError
from reducer.base.failure import Stage
from reducer.bundle import causes, passes
from reducer.bundle.passes import Basis, Passed
from reducer.graph.case import Case
from reducer.graph.tensor import Array
from reducer.inputs.generate import Recipe, describe_shapes
from reducer.inputs.solve import dynamic_sizes, shown_dimension
from reducer.judge.allowance import in_float32
from reducer.judge.causes.decide import decide
from reducer.judge.causes.diagnosis import Diagnosis
from reducer.judge.sizes import InputTrials
from reducer.judge.vote import Outcome, Poll, voters
from reducer.session.original import Attempt, OriginalRuns
from reducer.session.samples import with_generated_inputs
from reducer.session.session import Session
from reducer.subjects import references
from reducer.subjects.cost import FallbackSubject
from reducer.subjects.observation import Observation, Omission, OutputError, Unchecked
from reducer.subjects.references import ReferenceRuns
from reducer.subjects.runs import RunOptions
from reducer.tracing.tools_launch import tools_launch

_LEAST_VOTER_SECONDS, _MOST_VOTER_SECONDS = 3.0, 20.0
_MOST_EARLY_BYTES = 256 << 20
_GROWTHS = (2.0, 0.5)
_MOST_DIMENSIONS = 8  # Each may cost several runs of the reference.


def begin_vote(session: Session, case: Case) -> None:
    """Have the first independent runtime run a small model beside the first check, for `FurtherChecks` to ask."""
    settings, tested, reference = session.settings, session.subject.runtime, session.subject.reference
    if not (tested and reference and tested.name == reference.name and settings.compares and usable_cores() > 1):
        return
    if settings.against or settings.generate or case.original or case.size.bytes > _MOST_EARLY_BYTES:
        return
    independent = (each for each in voters(session.judge(0), tested, case) if each.process != tested.process)
    if voter := next(independent, None):
        session.subject.expect_soon(in_float32(case, session.store), voter, _LEAST_VOTER_SECONDS)
        session.executor.warm(tools_launch())


class FurtherChecks:
    def __init__(self, runs: OriginalRuns, samples: Sequence[Case], seen: Sequence[Observation] = ()) -> None:
        """`seen` is what the samples have shown already."""
        self._runs, self._samples, self._seen = runs, samples, list(seen)
        self._session, self._settings = runs.session, runs.session.settings
        self._passed = Passed(Basis.RUNS)

    def after(self, first: Attempt) -> Attempt:
        """Return an attempt that fails. If there is none, raise with all that was checked."""
        if first.failure:
            return self._on_kernels(first) or first
        if found := self._left_to_cpu(first):
            return found
        self._seen.append(first.seen)
        if self._compares and first.seen.outputs:
            found = self._on_kernels(first) or self._as_written(first, self._samples)
            if found := found or next(self._on_other_sizes(first), None):
                return found
        raise self.ending(first, self._basis(first))

    def after_generation(self, step: Attempt, as_written: bool, omitted: Sequence[Unchecked]) -> Attempt:
        """The same for a decoder's steps, which have had other sizes, and with `as_written` their real rounding too."""
        self._passed = replace(self._passed, as_written=as_written, unchecked=omitted)
        if not step.failure:
            found = self._on_kernels(step, by_quality=False)
            if found := found or (None if as_written else self._as_written(step, self._samples)):
                return found
        raise self.ending(replace(step, count=1), self._basis(step))

    def as_written(self, first: Attempt) -> Attempt | None:
        return self._as_written(first, self._samples)

    def ending(self, first: Attempt, basis: Basis) -> ReducerError:
        subject, worst = first.judge.subject, dict[str, OutputError]()
        for each in (each for seen in self._seen for each in seen.outputs):
            worst[each.name] = max(
                worst.get(each.name, each), each, key=lambda found: found.error / (found.allowed or 1)
            )
        unchecked = [*(each for seen in self._seen for each in seen.unchecked), *self._passed.unchecked]
        if basis in (Basis.STOPPED, Basis.VALID_OUTPUT):
            unchecked.append(Unchecked(Omission.NOT_RUN))
        found = replace(
            self._passed,
            basis=basis,
            tested=subject.runtime.shown if subject.runtime else "",
            reference=str(subject.reference),
            until=self._settings.until or "",
            attempts=first.count,
            samples=1 if self._settings.generate else len(self._samples),
            outputs=list(worst.values()),
            unchecked=unchecked,
            generated=self._settings.generates_inputs and bool(first.case.feeds) and self._compares,
        )
        if self._compares and subject.references and not worst and first.case.outputs:
            return NothingCompared(passes.nothing_compared(found), passes.details(found))
        return DoesNotFail(passes.message(found), passes.details(found))

    @property
    def _compares(self) -> bool:
        return self._session.subject.gives_outputs and self._settings.compares and not self._settings.until

    def _basis(self, first: Attempt) -> Basis:
        subject = first.judge.subject
        if not subject.runtime:
            return Basis.OWN_CHECK
        if subject.tool and (not subject.references or self._settings.last_stage is Stage.PARSE):
            return Basis.VALID_OUTPUT
        if self._settings.until:
            return Basis.STOPPED
        if not (self._compares and subject.references):
            return Basis.RUNS
        return Basis.TOOLS_INPUT if subject.tool else Basis.ORIGINAL if first.case.original else Basis.REFERENCE

    def _omit(self, why: Omission, names: Sequence[str] = (), reason: str = "") -> None:
        self._passed = replace(self._passed, unchecked=[*self._passed.unchecked, Unchecked(why, tuple(names), reason)])

    def _left_to_cpu(self, first: Attempt) -> Attempt | None:
        """A provider for an NPU gives right outputs when it does nothing at all."""
        session, runtime = self._session, self._session.subject.runtime
        is_left = any(each.why is Omission.ON_CPU for each in first.seen.unchecked)
        if not (is_left and runtime and runtime.backend.must_take_all(first.case.options)) or self._settings.fail:
            return None
        subject = FallbackSubject(
            executor=session.executor, runtime=runtime, references=[], reference_runs=ReferenceRuns(session.executor)
        )
        found = self._runs.attempt(
            replace(first.judge, subject=subject), first.case.replace(original=None), "its nodes on the CPU"
        )
        if found.failure:
            session.progress.note(
                "the outputs are right, but the CPU computes some nodes; the setting allow-cpu accepts that"
            )
        return found if found.failure else None

    def _on_kernels(self, first: Attempt, by_quality: bool = True) -> Attempt | None:
        """A wrong kernel passes against a reference that runs the same kernel, so independent ones are asked."""
        judge, case, subject = first.judge, first.case, first.judge.subject
        tested, reference = subject.runtime, subject.reference
        if self._settings.against or case.original or not (tested and reference and tested.name == reference.name):
            return None
        if not (examined := judge.examined(case, RunOptions(self._runs.timeout))):
            return None
        self._session.progress.begin("asking a runtime with other kernels")
        seconds = min(max(_LEAST_VOTER_SECONDS, 2 * first.seen.seconds), _MOST_VOTER_SECONDS)
        vote = Poll(judge, case, examined[0].run, seconds, by_quality=by_quality).vote()
        backers = [each.run.runtime for each in vote.backers if not each.run.runtime.backend.is_witness]
        if vote.outcome in (Outcome.UNOPPOSED, Outcome.UPHELD) and vote.supporters:
            self._passed = replace(self._passed, confirmed_by=str(vote.supporters[0].run.runtime.portable))
        elif backers := [each for each in backers if each.name != tested.name]:
            found = self._runs.attempt(judge.settled_on(backers[0]), case, f"against {backers[0]}")
            if found.failure:
                other = causes.named(str(backers[0]))
                self._session.progress.note(f"{reference} runs the same kernels, so {other} takes its place")
                return found
        else:
            self._omit(Omission.SHARED_KERNELS)
            for ballot in vote.opponents:
                self._omit(Omission.LONE_DISSENT, reason=ballot.run.runtime.name)
        return None

    def _as_written(self, first: Attempt, samples: Sequence[Case]) -> Attempt | None:
        """A CPU computes 16-bit floats in float32. That is no excuse unless the user has named it."""
        if not self._runs.hides_rounding(first) or self._passed.hidden:
            return None
        self._session.progress.begin("running the model with real 16-bit rounding")
        judge = first.judge.as_written()
        for sample in samples:
            found = self._runs.attempt(
                judge, sample if judge.subject.tool else sample.replace(options={}), "as written"
            )
            if not (found.failure and found.failure.in_outputs and judge.subject.runtime):
                self._passed = replace(self._passed, as_written=found.seen.passed)
                self._seen += [found.seen] * (found.seen.passed and not self._runs.is_runtime_named)
            elif self._runs.is_runtime_named:
                answer = decide(Diagnosis(judge, judge.subject.runtime, found.case, found.failure, self._runs.timeout))
                self._passed = replace(self._passed, as_written=False, hidden=answer)
                break
            else:
                self._runs.note_hidden_rounding(first.judge)
                return found
        return None

    def _on_other_sizes(self, first: Attempt) -> Iterator[Attempt]:
        """Yield what fails among larger and smaller generated inputs."""
        case, runtime, settings = first.case, first.judge.subject.executes_on, self._settings
        sizes = dynamic_sizes(case, {name: feed.shape for name, feed in case.tensor_feeds.items()})
        if not (settings.generates_inputs and runtime and sizes) or settings.shapes or case.profiles:
            return
        if runtime.backend.builds_slowly:
            self._omit(Omission.OTHER_SIZES, [shown_dimension(case, each) for each in sizes])
            return
        self._session.progress.begin("trying other sizes")
        for other in self._other_sizes(first, sizes):
            seen = self._runs.observe(other, what="other sizes")
            found = Attempt(self._runs.judge, other, seen, self._runs.demands.select(seen))
            if failing := found if found.failure else self._as_written(found, [other]):
                self._session.progress.note(f"it passes on the first shapes, and fails on {describe_shapes(other)}")
                yield failing
            elif seen.passed:
                self._seen.append(replace(seen, unchecked=()))
                self._passed = replace(self._passed, shapes=[*self._passed.shapes, describe_shapes(other)])

    def _other_sizes(self, first: Attempt, sizes: dict[str, int]) -> Iterator[Case]:
        """Those that the reference takes. Where it takes none for a dimension, one that it rejects."""
        case, runs = first.case, self._runs
        source, runner = case.original or case, first.judge.runner
        subject, options = first.judge.subject, RunOptions(runs.timeout)
        is_known = any(subject.known_run(each, source) for each in runner.references[:1])
        loaded = None if is_known else references.first_to_load(runner.executor, runner.references[:1], source, options)
        reference = runner.references[0] if is_known else loaded.runtime if loaded else subject.reference
        if reference is None:
            return
        trials, varied = InputTrials(runner, reference, source, runs.timeout), set[str]()

        def takes(other: Case) -> bool:
            """Where that run is the truth too, it is made once."""
            run = subject.expected(other, options) if is_known and subject.references == [reference] else None
            return run.executed if run else trials.takes(_arrays(other))

        for growth in _GROWTHS:
            # A converter may drop a mask. A runtime's fused kernels, though, may leave anything in the padded places.
            padded = growth > 1 and bool(case.original or first.judge.subject.tool)
            other = self._generated(case, replace(runs.recipe, growth=growth, padded=padded))
            if other and other.key != case.key and takes(other.original or other):
                found = dynamic_sizes(case, {name: feed.shape for name, feed in other.tensor_feeds.items()})
                varied.update(each for each in sizes if found.get(each) != sizes[each])
                yield other
        for dimension in [each for each in sizes if each not in varied][:_MOST_DIMENSIONS]:
            if dimension in varied or dimension not in dynamic_sizes(
                source, {n: f.shape for n, f in source.tensor_feeds.items()}
            ):
                continue
            taken = trials.other_size(sizes, dimension)
            if not (
                other := self._generated(case, runs.recipe, taken or {**sizes, dimension: 2 * sizes[dimension] or 1})
            ):
                continue
            varied.update(each for each in taken or () if taken and taken[each] != sizes.get(each))
            if not taken and trials.is_tied_to_weights(trials.run(_arrays(other.original or other))):
                self._omit(Omission.ONE_SIZE, [shown_dimension(case, dimension)])
            else:
                yield other

    def _generated(self, case: Case, recipe: Recipe, sizes: dict[str, int] | None = None) -> Case | None:
        try:
            return with_generated_inputs(case, self._settings, self._session.store, recipe, sizes)
        except ReducerError:  # They would be too large.
            return None


def _arrays(case: Case) -> dict[str, Array]:
    return {name: feed.array() for name, feed in case.tensor_feeds.items()}
