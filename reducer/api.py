"""The public Python API."""

from __future__ import annotations

import inspect
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reducer.base.progress import Progress
from reducer.bundle.report import EARLIER, ORIGINAL
from reducer.jobs.reduce.job import reduce_into
from reducer.session.logs import with_log
from reducer.session.options import OPTIONS, parse_options
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

_Function = TypeVar("_Function", bound=Callable[..., object])
_KEYWORDS = [name for name, option in OPTIONS.items() if option.keyword]


@dataclass(frozen=True)
class Result:
    model: ModelProto
    inputs: dict[str, NDArray[Any]]
    report: dict[str, Any]  # The content of report.json.
    output: Path | None  # The bundle's folder, if one was asked for.
    original: ModelProto | None = None  # The other side, if `against` was a model.
    earlier: Sequence[dict[str, NDArray[Any]]] = ()  # The inputs of any runs that the loaded model must make first.


def _lists_keywords(function: _Function) -> _Function:
    """Show the keywords in place of `**options`, in `help()` and `inspect.signature`."""
    signature, kind = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    *own, _ = signature.parameters.values()
    keywords = [inspect.Parameter(name, kind, default=getattr(Settings, name)) for name in _KEYWORDS]
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
    return function


def _settings(function: str, options: dict[str, Any], predicate: Callable[..., object] | None = None) -> Settings:
    if unknown := [name for name in options if name not in _KEYWORDS]:
        raise TypeError(f"{function}() got an unexpected keyword argument '{unknown[0]}'")
    return with_log(Settings.of_user(**parse_options(options), predicate=predicate))[0]


@_lists_keywords
def reduce(
    model: Any,
    predicate: Callable[..., object] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Result:
    """Shrink a failing model until no single edit keeps the same failure.

    `model` is a path, a `ModelProto` or a graphsurgeon `Graph`, and is never changed. `predicate(model)` or
    `predicate(model, inputs)` returns true while a candidate fails; without it, `runtime` or `check` judges.
    The keywords mean what the command line's options of the same names do. `against` is a runtime, or the
    model from which `model` was converted, in any of the same three forms.

    Raises `DoesNotFail` if the model passes, and `ReducerError` for bad input or a broken environment.
    """
    settings = _settings("reduce", options, predicate)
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
