"""Which runtimes work on this machine."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.base.errors import ReducerError
from reducer.sandbox.executor import Executor
from reducer.sandbox.launch import Launch
from reducer.sandbox.process import Unavailable
from reducer.sandbox.worker.protocol import CANNOT_RUN
from reducer.session.resources import scratch_executor
from reducer.session.runtimes import default_runtime
from reducer.subjects import registry
from reducer.subjects.backend import Workload
from reducer.subjects.runtime import Runtime


@dataclass(frozen=True)
class Health:
    runtime: str
    works: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    runtimes: list[Health]
    default: str
    warnings: list[str]


def diagnose(named: str | None = None) -> Checkup:
    """Start each runtime, or the given one, and have it run a known-good model."""
    backends = registry.backends()
    complete = [name for name, backend in backends.items() if not any(s.required for s in backend.settings.values())]
    runtimes = [Runtime.parse(named)] if named else list(map(Runtime, complete))
    with scratch_executor() as executor:
        present = [runtime for runtime in runtimes if named or runtime.installed]
        for runtime in present:
            executor.warm(_launch(runtime))
        found = [_health(executor, runtime, runtime in present) for runtime in runtimes]
        default = default_runtime(executor)
    warnings = list(dict.fromkeys(text for backend in backends.values() for text in backend.warnings()))
    for name in registry.names():
        try:
            registry.backend(name)
        except ReducerError as error:
            warnings.append(str(error))
    return Checkup(found, str(default), warnings)


def _launch(runtime: Runtime) -> Launch:
    """A device that each case chooses anew must run the known-good model too."""
    if "device" not in runtime.options:
        return runtime.launch
    return replace(runtime.launch, key=str(runtime), task=dict(runtime.backend.task(runtime, Workload())))


def _health(executor: Executor, runtime: Runtime, installed: bool) -> Health:
    if not installed:
        return Health(str(runtime), False, f"not installed. {runtime.launch.install_hint}".strip())
    try:
        versions = executor.versions(_launch(runtime))
    except Unavailable as error:
        return Health(str(runtime), False, str(error).removeprefix(f"{runtime.label} cannot start: "))
    scope = f"; builds, but cannot execute: {versions[CANNOT_RUN]}" if CANNOT_RUN in versions else ""
    return Health(str(runtime), True, runtime.describe(versions) + scope)
