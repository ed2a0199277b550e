"""Which runtimes work on this machine."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from importlib import metadata

from reducer.entry import scratch_executor
from reducer.jobs.setup.settings import Settings
from reducer.lineup import describe_versions, installed, line_up
from reducer.sandbox.spec import RUNTIMES, Spec
from reducer.sandbox.worker import Unavailable

_ORT_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")


@dataclass(frozen=True)
class Health:
    runtime: str
    works: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    runtimes: list[Health]
    default: str
    warnings: list[str]


def diagnose(runtime: str | None = None) -> Diagnosis:
    """Start each runtime, or the given one, and have it run a known-good model."""
    specs = [Spec.parse(runtime)] if runtime else [Spec(name) for name in RUNTIMES if name != "ort-plugin"]
    found = []
    with scratch_executor() as (executor, _):
        present = [spec for spec in specs if runtime or installed(spec)]
        for spec in present:
            executor.warm(spec)
        for spec in specs:
            if spec not in present:
                found.append(Health(str(spec), False, f"not installed. {spec.install_hint}"))
                continue
            try:
                versions = executor.versions(spec)
            except Unavailable as error:
                found.append(Health(str(spec), False, str(error).removeprefix(f"{spec.name} cannot start: ")))
            else:
                scope = f"; builds, but cannot execute: {versions['cannot run']}" if "cannot run" in versions else ""
                found.append(Health(str(spec), True, describe_versions(versions) + scope))
        default = line_up(Settings(), executor, reducing=False).runtime
    return Diagnosis(found, str(default), _clashes())


def _clashes() -> list[str]:
    found = []
    for name in _ORT_DISTRIBUTIONS:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    if len(found) < 2:
        return []
    return [f"{' and '.join(found)} overwrite each other's files. Uninstall all of them, then install one."]
