"""A wrong kernel passes against a reference that runs the same kernel, so an independent one is asked too."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from reducer.base.failure import Kind, Stage, Wrong
from reducer.compare import outputs as compare
from reducer.compare.tolerance import is_quantised
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import is_narrow
from reducer.oracle.simulation import Simulation
from reducer.sandbox.reply import Status
from reducer.session.original import OriginalRuns
from reducer.subjects.observation import Observation
from reducer.subjects.references import witnesses, working
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import Trace

_LEAST_SECONDS, _MOST_SECONDS = 1.0, 20.0
_LARGE_BYTES = 8 << 20


class SecondOpinion:
    """It runs beside the repeats of a model that passed, and may take about as long as they do."""

    def __init__(self, runs: OriginalRuns, case: Case, seen: Observation) -> None:
        session, subject = runs.session, runs.session.subject
        self._runs, self._case = runs, case
        self._options = RunOptions(min(max(_LEAST_SECONDS, 2 * seen.seconds), _MOST_SECONDS))
        self._pool = ThreadPoolExecutor(1)
        self._dissenter: Runtime | None = None
        self._answer: Future[Run | None] | None = None
        settings, tested = session.settings, subject.runtime
        compared = settings.kind in (None, Kind.NAN, Kind.MISMATCH) and not (settings.against or settings.until)
        shared = tested and subject.reference and subject.reference.name == tested.name
        self._witnesses = [each for each in session.runtimes.trusted if tested and not each.is_related(tested)]
        if compared and tested and shared and seen.passed and self._witnesses:
            able = [each for each in self._witnesses if not (is_narrow(case) and each.backend.rounds_every_step)]
            # On a large model, one that compiles is quicker than plain Python. But no two quantise alike.
            pays = case.size.bytes > _LARGE_BYTES and not any(map(is_quantised, case.ops))
            self._answer = self._pool.submit(self._ask, [*witnesses(tested), *able] if pays else able)

    def _ask(self, runtimes: list[Runtime]) -> Run | None:
        """The first answer that counts. That of a mere witness does only if it agrees."""
        session, case = self._runs.session, self._case
        for runtime in working(session.executor, runtimes):
            run = run_case(session.executor, runtime, case, self._options)
            if run.reply.status is Status.TIMEOUT and runtime.backend.is_witness:
                break  # Plain Python would be slower still.
            if not run.executed:
                continue
            first = runtime.backend.is_witness and session.subject.expected(case, RunOptions(self._runs.timeout))
            if not (first and compare.differences(case, first.outputs, run.outputs, session.subject.tolerance)):
                return run
            self._dissenter = runtime
        return None

    def __enter__(self) -> SecondOpinion:
        return self

    def __exit__(self, *_: object) -> None:
        self._options.cancel.set()
        self._pool.shutdown(wait=False)

    def on(self, seen: Observation) -> Observation:
        """If the witness disagrees by more than noise, it becomes the reference, and this is the failure against it."""
        if self._answer is None or not seen.passed:
            return seen
        runs, case, subject = self._runs, self._case, self._runs.session.subject
        second, first = self._answer.result(), subject.expected(case, RunOptions(runs.timeout))
        found = compare.differences(case, first.outputs, second.outputs, subject.tolerance) if first and second else []
        if second is None or any(failure.code == Wrong.DTYPE for failure in found):  # Its types are often loose.
            unchecked = (
                f"{subject.reference} runs the same kernels, so only the optimiser was checked; "
                f"--against {self._witnesses[0]} checks the kernels, and may take long"
            )
            if self._dissenter:
                unchecked += f". {self._dissenter} gives other outputs; --against {self._dissenter} looks into that"
            return replace(seen, notes=(*seen.notes, unchecked))
        runner = runs.session.runner(runs.timeout, Stage.RUN)
        whole = Candidate(case, Trace(runner, case))
        if all(Simulation.of(subject, runner, whole, failure).verdict.cause for failure in found):
            agrees = f"{second.runtime}, which shares no kernel with it, agrees{' but for rounding' if found else ''}"
            return replace(seen, notes=(*seen.notes, agrees))
        subject.compare_with(second.runtime)
        again = subject.observe(case, RunOptions(runs.timeout))
        note = (
            f"{first and first.runtime} agrees, but shares its kernels; {second.runtime} is the reference from here on"
        )
        return replace(again, notes=(note,))
