"""Runtimes that are trusted to be right, in order of preference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.sandbox.executor import Executor
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime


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


def first_to_load(executor: Executor, references: Iterable[Runtime], case: Case, options: RunOptions) -> Run | None:
    """If that one then rejects the inputs, a laxer one is not asked."""
    runs = attempts(executor, references, case, options)
    return next((run for run in runs if run.executed or run.reply.stage is Stage.RUN), None)
