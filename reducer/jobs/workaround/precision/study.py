"""The user's model, the wide one that it should match, and the runs of both."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from onnx import TensorProto

from reducer.align.alignment import Alignment
from reducer.align.divergence import uncontradicted
from reducer.align.drift import region_errors, relative_error
from reducer.base.failure import Stage, StepName
from reducer.bundle.report import Cause
from reducer.edits.pair.view import Side
from reducer.edits.precision import bounded, infinite_constants, widened, widened_finite, with_float_outputs
from reducer.edits.samples import sampled
from reducer.graph.arithmetic import LARGEST
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import is_narrow, lineage, narrowing
from reducer.graph.types import element_type
from reducer.jobs.workaround.precision.mix import Layers, Mix, Part, varying
from reducer.jobs.workaround.precision.splice import Splice
from reducer.jobs.workaround.precision.survey import Errors, Reading, simulated, survey
from reducer.jobs.workaround.precision.trial import Goal, Kept, Score, Trial
from reducer.jobs.workaround.report import Proof, Step
from reducer.jobs.workaround.samples import Source, fresh_samples, have_one_size, random_among_judged
from reducer.judge.arithmetic import Arithmetic
from reducer.judge.causes.validity import repaired
from reducer.judge.comparison import Comparison
from reducer.judge.evidence import CauseKind
from reducer.judge.thresholds import FAITHFUL
from reducer.search.journal import Journal
from reducer.session.baseline import Baseline
from reducer.session.session import Session, default_timeout
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions
from reducer.tracing import tools
from reducer.tracing.trace import Trace

_TIMED_RUNS = 7
_ENOUGH_SAMPLES = 5  # From here on, two or more are held back.
_QUICK_SECONDS = 0.5  # A run that takes longer is timed only twice more: the first may have warmed a GPU up.


def lost_precision(session: Session, case: Case) -> int:
    """The type that a conversion, the model itself or the runtime's options have narrowed it to, or 0."""
    return (narrowing(case, case.original) if case.original else 0) or _narrow_float(session, case)


def _narrow_float(session: Session, case: Case) -> int:
    if is_narrow(case) and not (case.original and is_narrow(case.original)):
        half = any(TensorProto.FLOAT16 in lineage(case, name).types for name in case.outputs)
        return TensorProto.FLOAT16 if half else TensorProto.BFLOAT16
    return 0 if case.original else _pinned_type(session, case)


def _pinned_type(session: Session, case: Case) -> int:
    """The float in which the runtime's options let it compute, if other options can exempt nodes from that."""
    runtime = session.subject.runtime
    if runtime is None or runtime.backend.keeping_wide(case.options, (), ()) is None:
        return 0
    return Arithmetic.of(session.executor, [runtime.for_case(case)]).least_range


class Study:
    def __init__(
        self,
        session: Session,
        baseline: Baseline,
        samples: Sequence[Case],
        cause: Cause,
        journal: Journal,
        given: int = 0,
    ) -> None:
        """The first `given` samples are the user's. If that is 0, all are, and fresh ones are added to them.

        Where the failing inputs were generated, they take the place of the `samples`. `journal` remembers every score.
        """
        self.baseline, self._subject, self.cause = baseline, baseline.judge.subject, cause
        assert self._subject.runtime
        if session.settings.generates_inputs and not given:
            samples = [baseline.case]
        samples = [sample.replace(options=baseline.case.options) for sample in samples]
        self.samples, self.case, self.runtime = samples, samples[0], self._subject.runtime
        self._session, self._journal, self._runs = session, journal, 0
        self._made_from: object = None
        self._first_choice = ""  # The model that a slow builder builds with no timing cache.
        self._timeout = session.settings.timeout or default_timeout(self.case.original or self.case, self.runtime)
        self._runner = session.runner(self._timeout, Stage.RUN)
        self._seconds: dict[str, float] = {}
        self.narrowed = lost_precision(session, self.case)
        self.narrow_type = _narrow_float(session, self.case)  # The float that is simulated, or 0.
        self._pins = bool(_pinned_type(session, self.case))
        self.given = given or len(samples)
        self.samples += [] if given else self._fresh()

    def _fresh(self) -> list[Case]:
        """Without a profile, another size would cost a slow builder another build.

        Where some of the user's samples are held back, those stand in for made-up values, which may lie outside what
        the model was calibrated for.
        """
        fresh = fresh_samples(
            self._session, self.case, lambda case: self._on_reference(self._widened(case)), gentle=True
        )
        same_engine = self.case.profiles or not self.runtime.backend.builds_slowly
        wanted = {Source.SIZES: same_engine, Source.VALUES: self.given < _ENOUGH_SAMPLES}
        return [each.case for each in fresh if wanted[each.source]]

    @property
    def failing(self) -> int:
        """The sample with which the failure was found."""
        return next((at for at, each in enumerate(self.samples) if each.feeds == self.baseline.case.feeds), 0)

    def proof(self, case: Case) -> Proof:
        shapes = [[feed.shape for feed in each.feeds.values()] for each in self.samples]
        sizes = sum(each != shapes[0] for each in shapes[self.given :])
        return Proof(
            given=self.given,
            fresh=len(shapes) - self.given - sizes,
            sizes=sizes,
            one_size=have_one_size(self.samples),
            random=random_among_judged(self.baseline.judge, case),
            on_runtime=len(shapes) * (self.runtime == self._session.runtimes.tested),
            has_inputs=bool(case.feeds),
            objection=tools.objection(self._session.executor, case),
        )

    def with_model(self, case: Case) -> Study:
        """The same, for another narrow model with the same inputs."""
        samples = [
            case.replace(feeds=s.feeds, profiles=s.profiles, original=s.original, earlier=()) for s in self.samples
        ]
        study = Study(self._session, self.baseline, samples, self.cause, self._journal, self.given)
        study._runs, study._made_from = self._runs, (self, case)  # A tool's output keeps its weights' file alive.
        return study

    @property
    def simulates(self) -> bool:
        """Whether a run costs so much that the search is done on a simulation."""
        backend = self.runtime.backend
        only_floats = not self.case.original or self.narrowed == TensorProto.FLOAT16
        return bool(self.narrow_type) and only_floats and (backend.builds_slowly or backend.is_evaluator)

    @cached_property
    def mix(self) -> Mix:
        case, backend = self.case.replace(original=None), self.runtime.backend
        if not (self.case.original or is_narrow(case)):
            return Layers(case, Trace(self._runner, case).types, backend)
        wide = self._wide[0]
        matches = {origin: name for name, origin in self._links.items()}
        # The alignment leaves out what depends only on shapes, as a position's embedding does. Names may tell those.
        if 2 * sum(origin == name for origin, name in matches.items()) >= len(matches):
            unlinked = varying(case) & varying(wide)
            unlinked = unlinked.difference(Side.of(wide).data) if self.case.original else unlinked
            matches |= {name: name for name in unlinked}
        types = Trace(self._runner, case).types, Trace(self._runner, wide).types
        everything = not self.narrowed or bool(self.case.original and self._unfaithful)
        return Splice(case, wide, matches, types, backend if self._pins else None, everything)

    @cached_property
    def _unfaithful(self) -> Comparison | None:
        """The failing comparison, if more than lost precision is wrong with it."""
        if self.cause["kind"] in (CauseKind.OVERFLOW, CauseKind.ROUNDING):
            return None
        examined = self.baseline.judge.examined(self.baseline.case, RunOptions(self._timeout))
        found = examined[1] if examined and examined[1].failures else None
        return found if found and found.blame.kind not in (CauseKind.OVERFLOW, CauseKind.ROUNDING) else None

    @cached_property
    def _mistaken(self) -> list[Part]:
        """Each mistake of the converter must go, even one that the noise of a narrow type hides."""
        wrong = self._unfaithful if self.narrowed else None
        regions = wrong.regions.mistakes() if wrong and wrong.blame.step is StepName.CONVERT else []
        origins = {region.origin for region in regions}
        return [part for part in self.mix.parts if not origins.isdisjoint(part.outputs)] if origins else []

    def goal(self) -> Goal | None:
        """None if no reference runs the wide model. A converter's mistake must end, and not merely be of use."""
        baseline, expected, bars = self.baseline, self._expected, {}
        if len(expected) < len(self.samples):
            return None
        if wrong := self._unfaithful:
            bars = {each.name: FAITHFUL * wrong.allowed(each.name) for each in wrong.errors}

        def compare(run: Run, truth: Run) -> Comparison:
            sample = self.samples[expected.index(truth)]
            return baseline.judge.compare(
                sample, run, truth, sample.original or sample, [self.runtime.for_case(sample)]
            )

        return Goal(compare, expected, bars)

    def prepared(self) -> tuple[list[Step], Study]:
        """After the changes that no choice of nodes can stand in for."""
        case, steps, half = self.case, list[Step](), TensorProto.FLOAT16
        if self._infinite:
            case = bounded(case, self._session.store, self._infinite, LARGEST[half], half)
            steps.append(Step(change=f"make infinite constants finite: {', '.join(self._infinite)}", nodes=[]))
        halves = [name for name, value in case.outputs.items() if element_type(value.type) == half]
        if large := [name for name in halves if name in case.index.producer and self._peak(name) > LARGEST[half]]:
            case = with_float_outputs(case, large)
            steps.append(Step(change=f"declare as float32 the outputs beyond float16: {', '.join(large)}", nodes=[]))
        if tools.objection(self._session.executor, case) and (repair := repaired(self._session.executor, case)):
            steps, case = [Step(change=str(repair[0]), nodes=[]), *steps], repair[1]
        return steps, self.with_model(case) if steps else self

    def loss(self, goal: Goal, case: Case, samples: Sequence[int]) -> float:
        """Of another narrow model, on the worst of these samples."""
        return max(self._score(goal, case.replace(options=self.case.options, earlier=()), at).excess for at in samples)

    def on_runtime(self, goal: Goal) -> Trial:
        def judge(case: Case, sample: int) -> Score:
            return self._score(goal, case, sample)

        backend = self.runtime.backend
        width = 1 if backend.on_gpu or backend.builds_slowly else self._session.settings.workers
        return Trial(self.built, judge, width, self._mistaken)

    def in_simulation(self, goal: Goal) -> Trial:
        def judge(case: Case, sample: int) -> Score:
            fed = case.replace(feeds=self._wide[sample].feeds)
            return self._remembered(f"simulated {fed.key}", lambda: goal.score(self._on_reference(fed), sample))

        mix = self.mix
        return Trial(lambda kept: simulated(mix, kept, self.narrow_type), judge, self._session.settings.workers)

    def built(self, kept: Kept) -> Case:
        return self.mix.build(kept) if kept else self.case.replace(original=None)

    def holds_afresh(self, goal: Goal, kept: Kept, sample: int) -> bool:
        """In a new process, where a builder chooses its kernels anew. One that had no timing cache has done so."""
        case = self.built(kept)
        if self._journal.get(f"built anew {self._fed(case, sample).key}"):
            return True
        return goal.score(self._run(case, sample, fresh=True), sample).excess <= 1

    def readings(self, samples: Sequence[int], also: Sequence[int]) -> dict[Part, Reading]:
        """The errors are those of the first of these samples. The ranges cover those in `also` too."""
        errors = self._errors(self.samples[samples[0]]) if self.case.original else None
        wide = [self._wide[at] for at in ([*samples, *also] if self.narrow_type else samples[:1])]
        return survey(self.mix, self.narrow_type, wide, self._on_reference, errors)

    def seconds(self, kept: Kept, sample: int) -> float | None:
        """The best of several runs, without building. None for a simulation, whose time means nothing."""
        if self._subject.runtime != self._session.runtimes.tested:
            return None
        case = self._fed(self.built(kept), sample)
        if not (self.runtime.backend.builds_slowly or self._session.settings.out_of_time):
            if self._seconds.get(case.key, 0) >= _QUICK_SECONDS:
                self._run(case, sample, runs=2)
            if self._seconds.get(case.key, 0) < _QUICK_SECONDS:
                self._run(case, sample, runs=_TIMED_RUNS)
        return self._seconds.get(case.key)

    @cached_property
    def _links(self) -> Mapping[str, str]:
        """At a false link, a node could only be put back with its neighbours, and never be dropped alone."""
        case = self.case
        return uncontradicted(Candidate(case, Trace(self._runner, case))).roots if case.original else {}

    @cached_property
    def _wide(self) -> list[Case]:
        return list(map(self._widened, self.samples))

    def _widened(self, case: Case) -> Case:
        widen = widened_finite if self._infinite else widened
        return case.original or (widen(case, self._session.store, TensorProto.FLOAT) if is_narrow(case) else case)

    @cached_property
    def _infinite(self) -> list[str]:
        """The infinite fp16 constants, if the model gives NaN in fp32 too. A mask of -inf can be quite right."""
        lost = [name for name, dtype in infinite_constants(self.case).items() if dtype == TensorProto.FLOAT16]
        if self.case.original or not lost:
            return []
        runs = (self._on_reference(widened(sample, self._session.store, TensorProto.FLOAT)) for sample in self.samples)
        outputs = (output for run in runs if run for output in run.outputs.values())
        return lost if any(not output.finite and np.isnan(output.mapped()).any() for output in outputs) else []

    def _peak(self, output: str) -> float:
        values = (run.outputs[output].mapped() for run in self._expected if output in run.outputs)
        return max((float(np.abs(value).max(where=np.isfinite(value), initial=0)) for value in values), default=0.0)

    @cached_property
    def _expected(self) -> list[Run]:
        found = []
        for wide in self._wide:
            if not (run := self._on_reference(wide)):
                break
            found.append(run)
            self._runner.references = [run.runtime]
        return found

    def _errors(self, pair: Case) -> Errors:
        """Of a part that the alignment leaves out, the whole error is taken to be its own."""
        assert pair.original and isinstance(self.mix, Splice)
        ours, theirs = (Candidate(side, Trace(self._runner, side)) for side in (pair, pair.original))
        measured = region_errors(ours, Alignment(pair, self._links))
        errors = {each.region.origin: (each.local, each.inherited) for each in measured}
        outputs = (name for part in self.mix.parts for name in part.outputs)
        if left := {n: self.mix.narrow_name(n) for n in outputs if n not in errors and self.mix.is_float(n)}:
            got, want = sampled(ours, left.values()), sampled(theirs, left)
            errors |= {name: (relative_error(got.get(other), want.get(name)), 0.0) for name, other in left.items()}
        return {name: (min(local, 1.0), min(inherited, 1.0)) for name, (local, inherited) in errors.items()}

    def _fed(self, case: Case, sample: int) -> Case:
        return case.replace(feeds=self.samples[sample].feeds, profiles=self.samples[sample].profiles)

    def _score(self, goal: Goal, case: Case, sample: int) -> Score:
        """The run that showed the failure is not repeated."""
        fed, shown = self._fed(case, sample), self.baseline.case
        known = self.baseline.judge.remembered(shown) if fed.key == shown.replace(original=None).key else None
        return self._remembered(
            f"run {fed.key}", lambda: goal.score(known[0].run if known else self._run(case, sample), sample)
        )

    def _remembered(self, key: str, score: Callable[[], Score]) -> Score:
        if (found := self._journal.get(key)) is None and (found := score()).ran:
            self._journal.put(key, found)
        return Score(*found)

    def _run(self, case: Case, sample: int, runs: int = 1, fresh: bool = False) -> Run:
        """Where a build is dear, every run is timed, so that timing needs none of its own.

        The first choice is mostly the answer, so it is built as the user will build it. Later ones use a timing cache.
        """
        case, backend = self._fed(case, sample), self.runtime.backend
        runs, choice = _TIMED_RUNS if backend.builds_slowly else runs, f"{case.model_key} {case.options}"
        if backend.times_kernels and not self._first_choice:
            self._first_choice = choice
        if anew := self._first_choice == choice:
            self._journal.put(f"built anew {case.key}", True)
        reuse = backend.times_kernels and not anew
        options = RunOptions(self._timeout, fresh=fresh, runs=runs, reuse=reuse, keeps_engine=backend.builds_slowly)
        run = self._subject.run(case, options)
        assert run
        if (seconds := run.reply.result.get("run_seconds")) is not None:
            self._seconds[case.key] = min(seconds, self._seconds.get(case.key, seconds))
        self._count()
        return run

    def _on_reference(self, case: Case) -> Run | None:
        self._count()
        options = RunOptions(max(self._timeout, default_timeout(case, None)))
        return references.first_outputs(self._session.executor, self._runner.references, case, options)

    def _count(self) -> None:
        self._runs += 1
        self._session.progress.checked(self._runs)
