"""The public Python API."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.report import EARLIER, ORIGINAL, Cause
from reducer.exports.source import Module, is_export
from reducer.jobs.check import check as check_target
from reducer.jobs.export.job import check_exports, on_first_failure
from reducer.jobs.reduce.job import reduce_into
from reducer.jobs.workaround.job import work_around
from reducer.jobs.workaround.report import MODEL, Step, WorkaroundReport, works
from reducer.session.logs import with_log
from reducer.session.options import OPTIONS, parse_options
from reducer.session.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

_Function = TypeVar("_Function", bound=Callable[..., object])
_KEYWORDS = [name for name, option in OPTIONS.items() if option.keyword]
Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Result:
    model: ModelProto
    inputs: dict[str, NDArray[Any]]
    report: dict[str, Any]  # The content of report.json.
    output: Path | None  # The bundle's folder, if one was asked for.
    original: ModelProto | None = None  # The other side, if `against` was a model.
    earlier: Sequence[dict[str, NDArray[Any]]] = ()  # The inputs of any runs that the loaded model must make first.


@dataclass(frozen=True)
class CheckResult:
    """The fields are those of `check --json`."""

    passed: bool
    message: str
    cause: Cause | None
    outputs: Sequence[Mapping[str, Any]]
    unchecked: Sequence[str]

    def assert_passes(self) -> None:
        __tracebackhide__ = True  # For pytest.
        if not self.passed:
            raise AssertionError(str(self))

    def __str__(self) -> str:
        lines = [f"{'Passes' if self.passed else 'Fails'}: {self.message}"]
        if cause := self.cause:
            lines += [f"Cause: {cause['kind']}. {cause['summary']}", *(f"  {line}" for line in cause["evidence"])]
        return "\n".join([*lines, *(f"Not checked: {line}" for line in self.unchecked)])


@dataclass(frozen=True)
class WorkaroundResult:
    found: bool
    model: ModelProto | None  # None if a setting is enough, if the model was cut into parts, or if nothing was found.
    steps: Sequence[Step]  # What was changed in the model, or in its export.
    report: WorkaroundReport  # The content of workaround.json.
    output: Path | None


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


def _source(model: Any, args: Any, export: Mapping[str, Any] | None) -> Any:
    if hasattr(model, "named_modules"):
        if args is None and not (export and export.get("kwargs")):
            raise ReducerError("a PyTorch module needs its example inputs; give them as args=(x, ...)")
        return Module(model, () if args is None else args, export or {})
    if args is not None or export:
        raise ReducerError("args= and export= are for a PyTorch module")
    return Path(model) if isinstance(model, (str, os.PathLike)) else model


@contextlib.contextmanager
def _folder(output: Folder) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as temporary:
        yield Path(temporary if output is None else output)


@_lists_keywords
def check(model: Any, *, args: Any = None, export: Mapping[str, Any] | None = None, **options: Any) -> CheckResult:
    """Say whether a model fails, and whose fault that is. A failure does not raise.

    `model` is a path, a `ModelProto`, a graphsurgeon `Graph`, the path of an export script, or a `torch.nn.Module`.
    A module is exported with the example `args`, and with `export` as further keywords of `torch.onnx.export`. Of a
    script that exports several models, the first that fails is reported.

    Raises `ReducerError` for bad input or a broken environment, and where nothing could be compared.
    """
    settings, source = _settings("check", options), _source(model, args, export)
    if is_export(source, settings):
        found = max(
            (each for _, each in check_exports(source, settings, Progress())), key=lambda each: bool(each.failure)
        )
    else:
        found = check_target(source, settings, Progress())
    return CheckResult(found.failure is None, found.summary, found.cause, found.outputs, found.unchecked)


@_lists_keywords
def workaround(
    model: Any, *, args: Any = None, export: Mapping[str, Any] | None = None, output: Folder = None, **options: Any
) -> WorkaroundResult:
    """Find a change of the model, of its export or of a setting with which it works. `model` is as for `check`.

    Raises `DoesNotFail` if the model passes, and `ReducerError` for bad input or a broken environment.
    """
    settings, source, progress = _settings("workaround", options), _source(model, args, export), Progress()
    with _folder(output) as folder:
        of_model = partial(work_around, folder, progress=progress)
        if is_export(source, settings):
            from reducer.jobs.export.workaround import export_otherwise

            report = on_first_failure(folder, source, settings, progress, partial(export_otherwise, folder), of_model)
        else:
            report = of_model(source, settings)
        import onnx

        change = report["together"]["model"] if "together" in report else report["model"]
        changed = onnx.load(folder / MODEL) if change else None
    steps = change.get("steps", []) if change else []
    return WorkaroundResult(works(report), changed, steps, report, None if output is None else folder)


@_lists_keywords
def reduce(
    model: Any,
    predicate: Callable[..., object] | None = None,
    *,
    output: Folder = None,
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
    if hasattr(model, "named_modules") or is_export(_source(model, None, None), settings):
        raise ReducerError("reduce takes an ONNX model; for the repro of an export, run onnx-reduce on its script")
    with _folder(output) as folder:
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
