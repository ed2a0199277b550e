"""The subject, with all that it takes to run cases on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import TensorProto

from reducer.base.failure import COSTS, Kind, Stage
from reducer.base.progress import Progress
from reducer.compare.metric import Metric
from reducer.compare.tolerance import Tolerance, option_keys
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.sandbox.executor import Executor
from reducer.session.runtimes import Runtimes
from reducer.session.samples import identity
from reducer.session.settings import Settings
from reducer.subjects.command import CommandSubject
from reducer.subjects.cost import DEFAULT_RATIO, CostSubject, FallbackSubject
from reducer.subjects.function import FunctionSubject
from reducer.subjects.on_runtime import RuntimeSubject
from reducer.subjects.pair import PairSubject
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Subject
from reducer.subjects.transform import TransformSubject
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
        values_matter = stage is Stage.RUN or self.subject.rewrites
        return ReferenceRunner(self.executor, self.store, references, timeout, self.settings.seed, values_matter)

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
    assert runtimes.tested
    if settings.kind in COSTS:
        related = [each for each in runtimes.references if settings.against or each.is_related(runtimes.tested)]
        return CostSubject(executor, runtimes.tested, related, settings.kind, settings.ratio or DEFAULT_RATIO)
    tf32 = any(each.backend.uses_tf32(each.options) for each in (runtimes.tested, *runtimes.references))
    coarse = frozenset(
        dtype
        for each in runtimes.references
        for key, dtype in _precisions(each).items()
        if key in option_keys(each.settings)
    )
    if not all(each.backend.has_double for each in (runtimes.tested, *runtimes.references)):
        coarse |= {TensorProto.FLOAT}
    metric = Metric.parse(settings.metric) if settings.metric else None
    tolerance = Tolerance(settings.atol, settings.rtol, tf32, _precisions(runtimes.tested), coarse, metric)
    kind = RuntimeSubject if settings.original is None else PairSubject
    kind = TransformSubject if runtimes.tested.backend.rewrites else kind
    kind = FallbackSubject if settings.kind is Kind.FALLBACK else kind
    return kind(executor, runtimes.tested, runtimes.references, tolerance)


def _precisions(runtime: Runtime) -> dict[str, int]:
    settings = runtime.backend.settings.items()
    by_value = {f"{key}={value}": dtype for key, each in settings for value, dtype in each.precision_by_value.items()}
    return {**by_value, **{key: each.precision for key, each in settings if each.precision}}


def default_timeout(case: Case, runtime: Runtime | None) -> float:
    """Generous, because a model that exceeds it is said to hang."""
    seconds = 60 + case.size.bytes / 2e6 + case.size.nodes / 50
    return seconds if runtime and not runtime.backend.builds_slowly else 10 * seconds
