"""Which runtime is under test, and which ones it is compared with.

This module does not import onnx, which is slow, so workers can start while the coordinator still does.
"""

from __future__ import annotations

import importlib.util
import os
from dataclasses import dataclass

from reducer.jobs.setup.settings import NO_REFERENCE, Settings
from reducer.sandbox.executor import Executor
from reducer.sandbox.spec import COMMAND, REFERENCES, RUNTIMES, TOOLS, Spec


@dataclass(frozen=True)
class Lineup:
    runtime: Spec | None  # None where the user's own check decides.
    references: list[Spec]  # To compare outputs with: the first that can run the model.
    tracers: list[Spec]  # To compute intermediates with.

    def describe(self, versions: dict[str, str]) -> str:
        return f"{self.runtime} ({describe_versions(versions)})" if self.runtime else "your own check"


def describe_versions(versions: dict[str, str]) -> str:
    packages = [f"{name} {versions[name]}" for name in versions if name.startswith(("onnx", "tensorrt"))]
    return ", ".join([*packages, *filter(None, [versions.get("gpu")])])


def line_up(settings: Settings, executor: Executor, reducing: bool = True) -> Lineup:
    """Choose the runtimes, and start their workers in the background."""
    if reducing:
        executor.warm(TOOLS)
    runtime = None
    if settings.check:
        executor.warm(COMMAND)
    elif not settings.external:
        runtime = Spec.parse(settings.runtime) if settings.runtime else _best_runtime(executor)
        executor.warm(runtime)
    defaults = list(REFERENCES)
    if runtime and runtime.backend == "ort":
        defaults[0] = runtime.process.translated("ort-cpu").with_options(defaults[0].options)
    if "python" not in defaults[0].settings and not installed(defaults[0]):
        del defaults[0]
    if settings.against == NO_REFERENCE:
        return Lineup(runtime, [], defaults)
    if settings.against:
        against = Spec.parse(settings.against)
        executor.warm(against)
        return Lineup(runtime, [against], [against] * (against.backend != "trt") + defaults)
    executor.warm(defaults[0])
    return Lineup(runtime, [spec for spec in defaults if spec != runtime], defaults)


def installed(spec: Spec) -> bool:
    modules = [{"ort": "onnxruntime", "reference": "onnx"}.get(spec.backend), RUNTIMES[spec.name].config.get("module")]
    return all(importlib.util.find_spec(module) is not None for module in modules if module)


def _best_runtime(executor: Executor) -> Spec:
    has_gpu = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
    names = ["ort-cuda", "trt", "trt-rtx", "ort-cpu"] if has_gpu else ["ort-cpu", "trt-rtx"]
    working = (spec for spec in map(Spec, names) if installed(spec) and executor.works(spec))
    return next(working, Spec("reference"))
