"""Export a bundle's program again, from its data alone: with this torch, or with one release after the other."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.base.errors import NotInstallable, ReducerError
from reducer.base.failure import Failure, Kind, Stage
from reducer.base.progress import Progress
from reducer.base.units import shortened
from reducer.bundle.report import Releases
from reducer.bundle.workspace import Workspace
from reducer.exports import worker
from reducer.exports.reduction import signature_of
from reducer.exports.subject import ExportSubject, as_compared
from reducer.exports.trial import Trial
from reducer.jobs.export import bundle
from reducer.jobs.versions import environments
from reducer.jobs.versions.bisection import bisect_releases
from reducer.oracle.outcomes import Outcome, Result
from reducer.sandbox.executor import CannotDo
from reducer.sandbox.launch import Launch
from reducer.sandbox.process import Unavailable
from reducer.session.resources import os_errors, scratch_executor
from reducer.session.runtimes import start_runtimes
from reducer.session.session import Session
from reducer.session.settings import Settings

_OF_ONNXSCRIPT = ("onnxscript", "onnx_ir")


def replay(path: Path, launch: Launch, settings: Settings, progress: Progress) -> tuple[Trial, Outcome]:
    report = bundle.read_report(path)
    with scratch_executor(settings.memory) as executor:
        torch = worker.Worker(executor, launch, settings)
        session = Session.open(settings, start_runtimes(settings, executor, reducing=False), executor, progress)
        repro, case = bundle.read_repro(path, report, session.store)
        progress.started(title(torch.versions, repro["options"].get("dynamo", False)))
        trial = (subject := ExportSubject(session, torch, repro["options"])).trial(case)
    was = report["failure"]
    first = Failure(Kind(was["kind"]), Stage(was["stage"]), was["code"], message=was["message"])
    if not trial.failure:
        return trial, Outcome(Result.UNKNOWN, trial.obstacle) if trial.obstacle else Outcome(Result.PASSES)
    is_same = signature_of(first, case, subject).matches(as_compared(trial.failure), case)
    return trial, Outcome(Result.SAME) if is_same else Outcome(Result.DIFFERENT, shortened(trial.failure.message, 160))


def title(versions: dict[str, str], dynamo: bool) -> str:
    translator = f", onnxscript {versions['onnxscript']}" if dynamo and "onnxscript" in versions else ""
    return f"{'the dynamo' if dynamo else 'the TorchScript'} exporter (torch {versions['torch']}{translator})"


def bisect_export(
    folder: Path, settings: Settings, chosen: Sequence[str], interpreters: Sequence[str], progress: Progress
) -> Releases:
    """Of the project that is at fault. onnxscript's releases are tried beside the torch that is here."""
    if not folder.is_dir():
        raise ReducerError(f"{folder} is not a bundle's folder; unpack it first")
    with os_errors(), Workspace(folder, shared=True) as workspace:
        report = bundle.read_report(folder)
        if not report["export"]:
            raise ReducerError(f"the cause in {folder} is {report['cause']['kind']}, so no release bears on it")
        package = "onnxscript" if report["export"]["owner"] == "onnxscript" else "torch"
        with scratch_executor() as executor:
            ready = {_release(executor.versions(worker.launch(each)), package): each for each in interpreters}
        if len(ready) < len(interpreters):
            raise ReducerError(
                f"each interpreter must have another release of {package}; they have: {', '.join(ready)}"
            )
        made_on = "" if ready else _release(report["environment"], package)

        def outcome(release: str) -> Outcome:
            try:
                launch = (
                    worker.launch(ready[release])
                    if release in ready
                    else _installed(package, release, settings, workspace.scratch)
                )
                return replay(folder, launch, replace(settings, python=None), Progress())[1]
            except NotInstallable:
                return Outcome(Result.NOT_INSTALLABLE)
            except (Unavailable, CannotDo):
                return Outcome(Result.UNKNOWN, "it does not start")

        progress.started(f"the exporter, on releases of {package}")
        found = bisect_releases(package, made_on, [*ready, *chosen], ready, outcome, settings, progress)
        bundle.write_documents(folder, {**report, "versions": found})
    return found


def _release(versions: dict[str, str], package: str) -> str:
    return versions.get(package, "").partition("+")[0]


def _installed(package: str, release: str, settings: Settings, scratch: Path) -> Launch:
    if package == "torch":
        return worker.launch(str(environments.interpreter(package, release, companions=("onnx", "onnxscript"))))
    home, packages = environments.interpreter(package, release).parents[1], scratch / f"{package}-{release}"
    for path in (path for name in _OF_ONNXSCRIPT for path in home.glob(f"**/site-packages/{name}*")):
        shutil.copytree(path, packages / path.name)
    return worker.launch(settings.python, packages)
