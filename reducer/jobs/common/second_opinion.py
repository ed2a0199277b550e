"""A wrong kernel passes against a reference that runs the same kernel, so an independent one is asked too."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from reducer.base.failure import Kind, Stage, Wrong
from reducer.compare import outputs as compare
from reducer.compare.lineage import is_narrow
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.common.original import OriginalRuns
from reducer.oracle.simulation import Simulation
from reducer.oracle.trace import Trace
from reducer.subjects.observation import Observation
from reducer.subjects.references import first_outputs
from reducer.subjects.runs import Run, RunOptions

_LEAST_SECONDS, _MOST_SECONDS = 1.0, 20.0


class SecondOpinion:
    """It runs beside the repeats of a model that passed, and may take about as long as they do."""

    def __init__(self, runs: OriginalRuns, case: Case, seen: Observation) -> None:
        bench, subject = runs.bench, runs.bench.subject
        self._runs, self._case = runs, case
        self._options = RunOptions(min(max(_LEAST_SECONDS, 2 * seen.seconds), _MOST_SECONDS))
        self._pool = ThreadPoolExecutor(1)
        self._answer: Future[Run | None] | None = None
        settings, tested = bench.settings, subject.runtime
        compared = settings.kind in (None, Kind.NAN, Kind.MISMATCH) and not (settings.against or settings.until)
        shared = tested and subject.reference and subject.reference.name == tested.name
        self._witnesses = [each for each in bench.runtimes.tracers if tested and not each.is_related(tested)]
        if compared and shared and seen.passed and self._witnesses:
            able = [each for each in self._witnesses if not (is_narrow(case) and each.backend.rounds_every_step)]
            self._answer = self._pool.submit(first_outputs, bench.executor, able, case, self._options)

    def __enter__(self) -> SecondOpinion:
        return self

    def __exit__(self, *_: object) -> None:
        self._options.cancel.set()
        self._pool.shutdown(wait=False)

    def on(self, seen: Observation) -> Observation:
        """If the witness disagrees by more than noise, it becomes the reference, and this is the failure against it."""
        if self._answer is None or not seen.passed:
            return seen
        runs, case, subject = self._runs, self._case, self._runs.bench.subject
        second, first = self._answer.result(), subject.expected(case, RunOptions(runs.timeout))
        found = compare.differences(case, first.outputs, second.outputs, subject.tolerance) if first and second else []
        if second is None or any(failure.code == Wrong.DTYPE for failure in found):  # Its types are often loose.
            unchecked = (
                f"{subject.reference} runs the same kernels, so only the optimiser was checked; "
                f"--against {self._witnesses[0]} checks the kernels, and may take long"
            )
            return replace(seen, notes=(*seen.notes, unchecked))
        tracer = runs.bench.tracer(runs.timeout, Stage.RUN)
        whole = Candidate(case, Trace(tracer, case))
        if all(Simulation.of(subject, tracer, whole, failure).verdict.cause for failure in found):
            agrees = f"{second.runtime}, which shares no kernel with it, agrees{' but for rounding' if found else ''}"
            return replace(seen, notes=(*seen.notes, agrees))
        subject.compare_with(second.runtime)
        again = subject.observe(case, RunOptions(runs.timeout))
        note = (
            f"{first and first.runtime} agrees, but shares its kernels; {second.runtime} is the reference from here on"
        )
        return replace(again, notes=(note,))
