"""Runtimes that are trusted to be right, in order of preference."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from reducer.base.errors import ReducerError
from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.sandbox.executor import Executor
from reducer.sandbox.pool import Cancelled
from reducer.subjects import registry
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime

_EXPERIMENT_SECONDS, _PYTHON_SECONDS = 60.0, 20.0
_LEAST_SECONDS = 600.0  # The reference may be a CPU, or plain Python, where the runtime is a GPU.
_REMEMBERED_RUNS = 8


class ReferenceRuns:
    """Runs cases on references, and remembers the last few. Thread-safe."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._known: dict[tuple[str, str], Run] = {}
        self._failed: set[tuple[str, str]] = set()  # Those that gave way to a later reference.
        self._coming: dict[tuple[str, str], threading.Thread] = {}
        self._lock = threading.Lock()

    def first(self, references: Sequence[Runtime], case: Case, options: RunOptions) -> Run | None:
        """The run of the first reference that gives outputs, or else the failed run of the first one."""
        for each in () if options.fresh else references:
            if run := self.known(each, case):
                return run
            if (str(each), case.key) not in self._failed:  # A later one may have run, but only as a voter.
                break
        return self._run(references, case, replace(options, timeout=max(options.timeout, _LEAST_SECONDS)))

    def known(self, reference: Runtime, case: Case) -> Run | None:
        """The remembered run of this reference, if any. It waits for one that has been started."""
        if thread := self._coming.pop((str(reference), case.key), None):
            thread.join()
        return self._known.get((str(reference), case.key))

    def begin(self, references: Sequence[Runtime], case: Case, seconds: float | None = None) -> None:
        """Start the run in the background. An error is raised later, by the call that needs the answer."""

        def run() -> None:
            with contextlib.suppress(ReducerError, Cancelled, OSError):
                self._run(references, case, RunOptions(seconds or _LEAST_SECONDS))

        key = str(references[0]), case.key
        if key not in self._coming and not any((str(each), case.key) in self._known for each in references):
            self._coming[key] = thread = threading.Thread(target=run, daemon=True)
            thread.start()

    def _run(self, references: Sequence[Runtime], case: Case, options: RunOptions) -> Run | None:
        options = replace(options, until=Stage.RUN)
        runs = list(attempts(self._executor, references, case, options))
        if not (runs and runs[-1].executed):
            return runs[0] if runs else None
        with self._lock:
            self._failed.update((str(each), case.key) for each in references[: references.index(runs[-1].runtime)])
            self._known[str(runs[-1].runtime), case.key] = runs[-1]
            if len(self._known) > _REMEMBERED_RUNS:
                del self._known[next(iter(self._known))]
        return runs[-1]


def witnesses(*involved: Runtime) -> list[Runtime]:
    """The installed runtimes that may confirm a result of these, and never overrule it."""
    found = (Runtime(name, dict(b.reference_options)) for name, b in registry.backends().items() if b.is_witness)
    return [each for each in found if each.installed and not any(map(each.is_related, involved))]


def evaluator() -> Runtime:
    """The reference in plain Python, which rounds every tensor to its type."""
    return next(Runtime(name) for name, backend in registry.backends().items() if backend.is_evaluator)


def working(executor: Executor, references: Iterable[Runtime]) -> Iterator[Runtime]:
    """Yield the references that work. Each is started only when its turn comes."""
    return (runtime for runtime in list(references) if executor.works(runtime.launch))


def attempts(executor: Executor, references: Iterable[Runtime], case: Case, options: RunOptions) -> Iterator[Run]:
    """Run the case on one after the other, until one gives outputs."""
    for runtime in working(executor, references):
        yield (run := run_case(executor, runtime, case, options))
        if run.executed:
            return


def first_outputs(executor: Executor, references: Iterable[Runtime], case: Case, options: RunOptions) -> Run | None:
    return next((run for run in attempts(executor, references, case, options) if run.executed), None)


def first_in_time(executor: Executor, references: Iterable[Runtime], case: Case) -> Run | None:
    """The first run with outputs, under a short timeout. An experiment is not worth a long wait."""
    for runtime in working(executor, references):
        seconds = _PYTHON_SECONDS if runtime.backend.is_evaluator else _EXPERIMENT_SECONDS * (1 + case.size.bytes / 1e8)
        if (run := run_case(executor, runtime, case, RunOptions(seconds))).executed:
            return run
    return None


def first_to_load(executor: Executor, references: Iterable[Runtime], case: Case, options: RunOptions) -> Run | None:
    """Run the case on the first reference that loads it, even if that then rejects the inputs."""
    runs = attempts(executor, references, case, options)
    return next((run for run in runs if run.executed or run.reply.stage is Stage.RUN), None)
