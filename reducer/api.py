"""The public Python API."""

from __future__ import annotations

import json
import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reducer.base.progress import Progress
from reducer.base.units import parse_bytes
from reducer.bundle.report import EARLIER, ORIGINAL
from reducer.jobs.reduce.job import reduce_into
from reducer.session.logs import with_log
from reducer.session.settings import Settings, Source

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto


@dataclass(frozen=True)
class Result:
    model: ModelProto
    inputs: dict[str, NDArray[Any]]
    report: dict[str, Any]  # The content of report.json.
    output: Path | None  # The bundle's folder, if one was asked for.
    original: ModelProto | None = None  # The other side, if `against` was a model.
    earlier: Sequence[dict[str, NDArray[Any]]] = ()  # The inputs of any runs that the loaded model must make first.


def reduce(
    model: Any,
    predicate: Callable[..., object] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    runtime: str | None = None,
    transform: str | os.PathLike[str] | None = None,
    against: Any = None,
    control: str | None = None,
    inputs: Source | Sequence[Source] | None = None,
    expected: Source | None = None,
    fail: str | None = None,
    fail_regex: str | Sequence[str] = (),
    fail_code: int | Sequence[int] = (),
    check: str | Sequence[str | os.PathLike[str]] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    metric: str | None = None,
    ratio: float | None = None,
    shapes: str | None = None,
    min_shapes: str | None = None,
    opt_shapes: str | None = None,
    max_shapes: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    timeout: float | None = None,
    memory: str | None = None,
    time_budget: float | None = None,
    repeat: int | None = None,
    ray: str | None = None,
    keep_names: bool = False,
    scrub: bool = False,
    min_good: bool | str | os.PathLike[str] = False,
    from_log: str | os.PathLike[str] | None = None,
) -> Result:
    """Shrink a failing model until no single edit keeps the same failure.

    `model` is a path, a `ModelProto` or a graphsurgeon `Graph`, and is never changed. `predicate(model)` or
    `predicate(model, inputs)` returns true while a candidate fails; without it, `runtime` or `check` judges.
    The keywords mean what the command line's options of the same names do. `against` is a runtime, or the
    model from which `model` was converted, in any of the same three forms.

    Raises `DoesNotFail` if the model passes, and `ReducerError` for bad input or a broken environment.
    """
    words = shlex.split(check) if isinstance(check, str) else check
    settings = Settings.of_user(
        runtime=runtime,
        transform=transform,
        against=against,
        control=control,
        inputs=inputs,
        expected=expected,
        fail=fail,
        fail_regex=[fail_regex] if isinstance(fail_regex, str) else list(fail_regex),
        fail_code=[fail_code] if isinstance(fail_code, int) else list(fail_code),
        check=None if words is None else [os.fspath(word) for word in words],
        predicate=predicate,
        atol=atol,
        rtol=rtol,
        metric=metric,
        ratio=ratio,
        shapes=shapes,
        min_shapes=min_shapes,
        opt_shapes=opt_shapes,
        max_shapes=max_shapes,
        seed=seed,
        jobs=jobs,
        timeout=timeout,
        memory=None if memory is None else parse_bytes(str(memory)),
        time_budget=time_budget,
        repeat=repeat,
        ray=ray,
        keep_names=keep_names,
        scrub=scrub,
        min_good=min_good,
        from_log=from_log,
    )
    settings = with_log(settings)[0]
    with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as temporary:
        folder = Path(temporary if output is None else output)
        report = reduce_into(folder, model, settings, Progress(), look_again=output is not None)
        import onnx

        from reducer.bundle.earlier import read_earlier
        from reducer.graph.case import Case
        from reducer.inputs.fit import fit_inputs, read_inputs

        reduced = onnx.load(folder / "model.onnx")
        original = onnx.load(folder / ORIGINAL) if "pair" in report else None
        arrays = read_inputs(folder / "inputs.npz", Case.of(reduced))
        runs = read_earlier(folder / EARLIER, count) if (count := report.get("earlier_runs")) else []
        earlier = [fit_inputs(run, Case.of(reduced), EARLIER) for run in runs]
    kept = None if output is None else folder
    return Result(reduced, arrays, json.loads(json.dumps(report)), kept, original, earlier)
