"""The subject, with all that it takes to run cases on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.failure import COSTS, Kind, Stage
from reducer.base.progress import Progress
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.judge.judge import Judge
from reducer.judge.metric import parse_metrics
from reducer.judge.quality import Criteria
from reducer.judge.selection import Selection
from reducer.sandbox.executor import Executor
from reducer.session.generation.ports import plan_decoding
from reducer.session.runtimes import Runtimes
from reducer.session.samples import identity
from reducer.session.settings import Settings
from reducer.subjects.command import CommandSubject
from reducer.subjects.cost import DEFAULT_RATIO, CostSubject, FallbackSubject
from reducer.subjects.function import FunctionSubject
from reducer.subjects.pipeline import Pipeline, steps_for
from reducer.subjects.references import ReferenceRuns
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner


@dataclass(frozen=True)
class Session:
    settings: Settings
    runtimes: Runtimes
    subject: Subject
    executor: Executor
    store: Store
    progress: Progress

    @classmethod
    def open(
        cls, settings: Settings, runtimes: Runtimes, executor: Executor, progress: Progress, scratch: Path | None = None
    ) -> Session:
        scratch = scratch or executor.scratch
        settings = replace(settings, jobs=settings.jobs or executor.capacity)
        first = runtimes.tested and runtimes.tested.backend.first_stage
        if settings.last_stage is Stage.PARSE and first in (Stage.BUILD, Stage.RUN):  # It has no parser to stop after.
            settings = replace(settings, until=Stage.BUILD.value)
        subject = make_subject(settings, runtimes, executor, scratch)
        return cls(settings, runtimes, subject, executor, Store(scratch / "store"), progress)

    def runner(self, timeout: float, stage: Stage) -> ReferenceRunner:
        """For a failure at this stage."""
        references = list(self.runtimes.trusted)
        values_matter = stage is Stage.RUN or self.subject.tool is not None
        return ReferenceRunner(self.executor, self.store, references, timeout, self.settings.seed, values_matter)

    def judge(self, timeout: float, model: Case | None = None) -> Judge:
        """`model` is the user's own, whose outputs the options may name."""
        settings = self.settings
        metrics = parse_metrics(settings.metric) if settings.metric else {}
        if model and settings.generate and "" in metrics:  # A cache matters only by what it does to the logits.
            metrics = {plan_decoding(model, 1, settings.cache)["logits"]: metrics.pop(""), **metrics}
        selection = Selection.of(model, settings.outputs, metrics) if model else Selection()
        criteria = Criteria(settings.atol, settings.rtol, metrics.get(""), settings.kind is Kind.MISMATCH, selection)
        return Judge(self.subject, self.runner(timeout, Stage.RUN), criteria)

    def prefetch(self, case: Case) -> None:
        """While a builder that uses the GPU starts, run the reference in the background."""
        if self.subject.runtime and self.subject.runtime.backend.times_kernels:
            self.executor.share_memory(2 * (case.weight + case.feed_bytes))
            self.judge(default_timeout(case, None)).prefetch(case)

    def identity(self, samples: Sequence[Case]) -> str:
        """Of the run. It changes with the user's own code too, where that is the reference or the control."""
        control = [Runtime.parse(self.settings.control)] if self.settings.control else []
        own = (each for each in (*self.runtimes.references, *control) if each.backend.runs_own_code)
        judges = {str(each): str(self.executor.versions(each.launch)) for each in own}
        return identity(samples, self.settings, {**self.subject.versions(), **judges})

    def announce(self) -> None:
        """Wait until the subject and a reference that the user named have started."""
        title = self.subject.title()
        for reference in self.subject.references if self.settings.against else ():
            self.executor.versions(reference.launch)
        self.progress.started(title)


def make_subject(settings: Settings, runtimes: Runtimes, executor: Executor, scratch: Path) -> Subject:
    """The one place that knows the kinds of subject."""
    if settings.predicate is not None:
        return FunctionSubject(settings.predicate)
    if settings.check:
        return CommandSubject(executor, settings.check, scratch / "check")
    tested, references, runs = runtimes.tested, runtimes.references, ReferenceRuns(executor)
    assert tested
    if settings.kind in COSTS:
        rivals = [each for each in references if settings.against or each.is_related(tested)][:1]
        if rivals in ([], [tested]):
            raise ReducerError(
                f"--fail {settings.kind} needs something else than {tested} to compare with; give --against"
            )
        ratio = settings.ratio or DEFAULT_RATIO
        return CostSubject(
            executor=executor, runtime=tested, references=rivals, reference_runs=runs, kind=settings.kind, ratio=ratio
        )
    if settings.kind is Kind.FALLBACK and not tested.backend.names_fallbacks:
        raise ReducerError(f"--fail fallback needs a provider that can leave nodes to the CPU, not {tested}")
    kind = FallbackSubject if settings.kind is Kind.FALLBACK else Pipeline
    steps = steps_for(tested, settings.original is not None)
    return kind(executor=executor, runtime=tested, references=references, reference_runs=runs, steps=steps)


def default_timeout(case: Case, runtime: Runtime | None) -> float:
    """Generous, because a model that exceeds it is said to hang."""
    seconds = 60 + case.size.bytes / 2e6 + case.size.nodes / 50
    return seconds if runtime and not runtime.backend.builds_slowly else 10 * seconds
