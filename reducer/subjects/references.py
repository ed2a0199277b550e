"""Runtimes that are trusted to be right, in order of preference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.sandbox.executor import Executor
from reducer.subjects import registry
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime

_EXPERIMENT_SECONDS, _PYTHON_SECONDS = 60.0, 20.0


def witnesses(*involved: Runtime) -> list[Runtime]:
    """The installed runtimes that may confirm a result of these, and never overrule it."""
    found = (Runtime(name) for name, backend in registry.backends().items() if backend.is_witness)
    return [each for each in found if each.installed and not any(map(each.is_related, involved))]


def working(executor: Executor, references: Iterable[Runtime]) -> Iterator[Runtime]:
    """Lazy, so that a reference is started only when its turn comes."""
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
    """For an experiment, which is not worth waiting for a reference in plain Python."""
    for runtime in working(executor, references):
        seconds = _PYTHON_SECONDS if runtime.backend.is_evaluator else _EXPERIMENT_SECONDS * (1 + case.size.bytes / 1e8)
        if (run := run_case(executor, runtime, case, RunOptions(seconds))).executed:
            return run
    return None


def first_to_load(executor: Executor, references: Iterable[Runtime], case: Case, options: RunOptions) -> Run | None:
    """If that one then rejects the inputs, a laxer one is not asked."""
    runs = attempts(executor, references, case, options)
    return next((run for run in runs if run.executed or run.reply.stage is Stage.RUN), None)
