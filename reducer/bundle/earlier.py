"""earlier.npz: the inputs of the runs before the failing one, each named `RUN/NAME`."""

from __future__ import annotations

import zipfile
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.tensor import Tensor
from reducer.inputs.files import Sample, read_npz


def earlier_arrays(case: Case) -> dict[str, Tensor]:
    return {f"{at}/{name}": feed for at, run in enumerate(case.earlier) for name, feed in run.feeds.items()}


def read_earlier(path: Path, count: int) -> list[Sample]:
    try:
        arrays = [(*key.partition("/"), array) for key, array in read_npz(path).items()]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ReducerError(f"cannot read the earlier runs in {path}: {error}") from None
    return [{name: array for run, _, name, array in arrays if run == str(at)} for at in range(count)]
