"""Plan what `repro.py` must do to take a pipeline's steps."""

from __future__ import annotations

from dataclasses import replace

from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.graph.case import Case
from reducer.graph.lineage import is_narrow
from reducer.subjects.backend import Purpose
from reducer.subjects.runs import RunOptions, workload_of
from reducer.subjects.runtime import Runtime
from reducer.subjects.subject import Rewriting, ScriptPlan

_WRITTEN = RunOptions(0, purpose=Purpose.SCRIPT)


def for_runtime(runtime: Runtime, reference: Runtime | None, case: Case, failure: Failure) -> ScriptPlan:
    """The script computes the expected outputs itself if the reference can join it. Otherwise they are stored."""
    backend, source = runtime.backend, case.original or case
    compares = reference is not None and _needs_expected(failure)
    # A runtime that parses before it builds can do both where it cannot execute.
    executes = failure.stage is Stage.RUN or backend.first_stage is not Stage.PARSE
    workload = workload_of(runtime, case, replace(_WRITTEN, until=Stage.RUN if executes else Stage.BUILD))
    workload = replace(workload, in_order=bool(case.earlier), lists_fallbacks=failure.kind is Kind.FALLBACK)
    tasks = [backend.task(runtime.for_script, workload)]
    if compares and reference and _joins(reference, runtime) and not is_narrow(source):
        tasks.append(reference.backend.task(reference.for_script, workload_of(reference, source, _WRITTEN)))
    libraries = [*runtime.launch.libraries, *runtime.launch.names, *runtime.launch.withheld]
    fails_by_log = bool(backend.messages.final_log)
    return ScriptPlan(
        backend.driver,
        tasks,
        libraries,
        compares,
        executes,
        backend.logs_errors,
        fails_by_log,
        withheld=list(runtime.launch.withheld),
    )


def for_tool(tool: Runtime, runtime: Runtime | None, case: Case, output: Case | None, failure: Failure) -> ScriptPlan:
    """`output` is what the tool makes of the case, if the script must run that."""
    launch = tool.launch
    rewriting = Rewriting(
        tool.backend.driver, tool.backend.task(tool, workload_of(tool, case, _WRITTEN)), failure.stage
    )
    plan = ScriptPlan(libraries=list(launch.users_variables()), withheld=list(launch.withheld), rewriting=rewriting)
    if not (runtime and output):
        return plan
    backend, compares = runtime.backend, _needs_expected(failure)
    sides = [output, case] if compares and not is_narrow(case) else [output]
    return replace(
        plan,
        driver=backend.driver,
        tasks=[backend.task(runtime.for_script, workload_of(runtime, side, _WRITTEN)) for side in sides],
        libraries=[*plan.libraries, *runtime.launch.users_variables()],
        compares=compares,
        reads_log=backend.logs_errors,
        runnable=runtime.launch.interpreter == launch.interpreter,
    )


def _needs_expected(failure: Failure) -> bool:
    """Whether the script needs expected outputs. Shared NaN and a false declaration show without them."""
    return bool(failure.difference and not failure.difference.finite_in and failure.code != Wrong.DECLARATION)


def _joins(reference: Runtime, runtime: Runtime) -> bool:
    related = reference.backend.joins_scripts and reference.is_related(runtime)
    return related and reference.launch.interpreter == runtime.launch.interpreter
