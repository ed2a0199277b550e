"""The public Python API."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.report import EARLIER, ORIGINAL
from reducer.exports.source import Module, is_export
from reducer.jobs.check import check as check_target
from reducer.jobs.export.job import check_exports, on_first_failure
from reducer.jobs.reduce.job import reduce_into
from reducer.jobs.workaround.job import work_around
from reducer.jobs.workaround.report import MODEL, TRANSFORMED, WorkaroundReport, works
from reducer.results import CheckResult, Result, WorkaroundResult
from reducer.session.command_line import command_line
from reducer.session.logs import with_log
from reducer.session.options import OPTIONS, parse_options
from reducer.session.settings import Settings

if TYPE_CHECKING:
    pass

_Function = TypeVar("_Function", bound=Callable[..., object])
_KEYWORDS = [name for name, option in OPTIONS.items() if option.keyword]
Folder = str | os.PathLike[str] | None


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


def _page(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _shown(report: WorkaroundReport, folder: Path, kept: bool) -> str:
    """What the command prints."""
    from reducer.cli.display import make_console
    from reducer.cli.workaround import show_workaround

    with (console := make_console(plain=True)).capture() as captured:
        show_workaround(console, report, folder)
    text = captured.get() if kept else captured.get().replace(str(folder / MODEL), "the result's `model`")
    return text.strip() if kept else text.replace(f"{folder}{os.sep}", "").strip()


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
    failure, message = found.failure, found.summary
    if failure and failure["difference"] and failure["message"] not in message:
        message += f"\n  {failure['message']}"
    is_reducible = failure and found.is_reducible and not isinstance(source, Module)
    command = command_line("", source, options) if is_reducible else ""
    return CheckResult(
        not failure, message, found.cause, found.outputs, found.unchecked, found.blockers, found.generation, command
    )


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
        transformed = onnx.load(folder / TRANSFORMED) if "transformed" in report else None
        text, page = _shown(report, folder, kept=output is not None), _page(folder / "report.html")
    steps = change.get("steps", []) if change else []
    kept = None if output is None else folder
    return WorkaroundResult(works(report), changed, steps, report, kept, transformed, text, page)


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
        page = _page(folder / "report.html")
    kept = None if output is None else folder
    return Result(reduced, arrays, json.loads(json.dumps(report)), kept, original, earlier, page)
