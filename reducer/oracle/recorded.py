"""Outputs that the user recorded elsewhere, such as in PyTorch. They can judge only the original."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.compare import outputs as compare
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.graph.tensor import numpy_type
from reducer.inputs.files import Reader, match_name
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.subject import Subject


def read_recorded(
    source: str | os.PathLike[str] | Mapping[str, Any], case: Case, samples: int
) -> list[Mapping[str, Any]]:
    found = [source] if isinstance(source, Mapping) else Reader(case.outputs, {}, "output").samples(source)
    if len(found) != samples:
        raise ReducerError(f"--expected holds {len(found)} samples, and the inputs {samples}")
    named = [{match_name(name, case.outputs): value for name, value in sample.items()} for sample in found]
    if any(not sample.keys() - {None} for sample in named):
        raise ReducerError(f"--expected names none of the model's outputs, which are {', '.join(case.outputs)}")
    return [{name: value for name, value in sample.items() if name} for sample in named]


def confirm(recorded: Mapping[str, Any], case: Case, subject: Subject, store: Store, timeout: float) -> None:
    """Raise unless the runtime departs from the record, and the reference can stand in for the record from here on."""

    def departure(run: Run | None) -> str:
        actual = {name: tensor for name, tensor in run.outputs.items() if name in recorded} if run else {}
        wanted = {n: store.put(np.asarray(recorded[n]).astype(numpy_type(t.dtype))) for n, t in actual.items()}
        return "".join(failure.message for failure in compare.differences(case, actual, wanted, subject.tolerance)[:1])

    run = subject.run(case, RunOptions(timeout))
    if not (run and run.executed):
        return
    if not departure(run):
        raise DoesNotFail(f"the model does not fail on {subject.runtime}: its outputs match the expected ones")
    if problem := departure(subject.expected(case, RunOptions(timeout))):
        raise ReducerError(
            f"the reference ({subject.reference}) misses the expected outputs too: {problem}. So the fault lies in the "
            "export, the inputs or the record. Smaller models need a reference that is right; name one with --against"
        )
