"""Which runtime is under test, and which ones it is compared with.

This module does not import onnx, which is slow, so workers can start while the coordinator still does.
"""

from __future__ import annotations

from dataclasses import dataclass

from reducer.base.files import require_utf8
from reducer.sandbox.executor import Executor
from reducer.sandbox.launch import COMMAND
from reducer.sandbox.system import has_nvidia_gpu
from reducer.session.settings import NO_REFERENCE, Settings
from reducer.subjects import registry
from reducer.subjects.roles.computing import LARGE_BYTES
from reducer.subjects.runtime import Runtime
from reducer.tracing.tools_launch import tools_launch


@dataclass(frozen=True)
class Runtimes:
    tested: Runtime | None  # None where the user's own check decides.
    references: list[Runtime]  # To compare outputs with: the first that can run the model.
    trusted: list[Runtime]  # To compute intermediates with.


def start_runtimes(settings: Settings, executor: Executor, reducing: bool = True) -> Runtimes:
    """Choose them, and start their workers in the background."""
    require_utf8(executor.scratch.resolve(), "choose another folder with -o or TMPDIR")
    tested = None
    if settings.check:
        executor.warm(COMMAND)
    elif not settings.external:
        tested = Runtime.parse(settings.runtime) if settings.runtime else default_runtime(executor)
        executor.warm(tested.launch)
        if reducing and tested.backend.times_kernels:
            executor.keep_spare(tested.launch)  # For the final verdict. It takes as long to start as several checks.
            for name in tested.backend.underlying()[:1]:
                executor.warm(tested.translated(name).launch)
    if reducing:
        executor.warm(tools_launch())
    defaults = default_references(tested)
    if settings.against == NO_REFERENCE:
        return Runtimes(tested, [], defaults)
    if settings.against:
        against = Runtime.parse(settings.against)
        executor.warm(against.launch)
        return Runtimes(tested, [against], defaults if against.backend.builds_slowly else [against, *defaults])
    executor.warm(defaults[0].launch)
    if tested and tested.backend.rewrites and (python := tested.settings.get("python")):
        # One beside the tool comes first, so that a single script can run both.
        beside = Runtime(defaults[0].name, {"python": python, **defaults[0].settings})
        executor.warm(beside.launch)
        return Runtimes(tested, [beside, *defaults], defaults)
    others = [runtime for runtime in defaults if runtime != tested or settings.original is not None]
    return Runtimes(tested, others, defaults)


def start_voter(runtimes: Runtimes, executor: Executor, model_bytes: int) -> None:
    """A model that passes against its own kernels is put to a vote. Start the runtime that is likely to be asked."""
    if runtimes.tested and [each.name for each in runtimes.references[:1]] == [runtimes.tested.name]:
        found = (Runtime(name) for name, each in registry.backends().items() if each.is_witness or each.is_evaluator)
        voters = sorted((each for each in found if each.installed), key=lambda each: each.backend.is_evaluator)
        executor.warm(voters[0 if model_bytes > LARGE_BYTES else -1].launch)


def default_references(tested: Runtime | None = None) -> list[Runtime]:
    """One from the same package as the runtime under test shares its interpreter and libraries."""
    ranked = sorted(registry.backends().items(), key=lambda item: -item[1].reference_rank)
    found = [Runtime(name, dict(backend.reference_options)) for name, backend in ranked if backend.reference_rank]
    if tested:
        found[0] = found[0].in_process_of(tested)
    return [runtime for runtime in found if "python" in runtime.settings or runtime.installed]


def default_runtime(executor: Executor) -> Runtime:
    has_gpu = has_nvidia_gpu()
    ranks = {name: backend.default_ranks[has_gpu] for name, backend in registry.backends().items()}
    *better, last = [Runtime(name) for name in sorted(ranks, key=lambda name: -ranks[name]) if ranks[name]]
    return next((runtime for runtime in better if runtime.installed and executor.works(runtime.launch)), last)
