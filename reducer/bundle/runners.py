"""The `run` function of `repro.py`, for each kind of runtime."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import TensorProto

from reducer.bundle import snippets
from reducer.bundle.snippets import fill
from reducer.graph.case import Case
from reducer.graph.types import element_type
from reducer.oracle.runs import profile_request
from reducer.runtimes import ort, trt
from reducer.runtimes.tensors import NUMPY_TYPES
from reducer.sandbox.spec import RUNTIMES, Spec


@dataclass(frozen=True)
class Runner:
    needs: str
    imports: list[str]
    parts: list[str]
    calls: list[str]  # An expression for each runtime, which gives its outputs by name.


def runner_for(case: Case, stage: str, runtime: Spec, *others: Spec) -> Runner:
    if runtime.backend == "ort":
        return _onnxruntime(case, [runtime, *others])
    if runtime.backend == "trt":
        return _tensorrt(case, runtime, executes=stage == "run")
    return Runner(
        "numpy and onnx", ["import numpy as np", "import onnx.reference"], [snippets.REFERENCE_RUN], ["run()"]
    )


def _onnxruntime(case: Case, specs: list[Spec]) -> Runner:
    runtime = specs[0]
    types = [feed.dtype for feed in case.feeds.values()] + [element_type(v.type) for v in case.outputs.values()]
    exotic = any(dtype not in (*NUMPY_TYPES, TensorProto.STRING, 0) for dtype in types)
    raw = {name: feed.dtype for name, feed in case.feeds.items() if feed.dtype not in NUMPY_TYPES}
    extras = [_ort_arguments(case, spec) for spec in specs]
    used = {key for arguments in extras for key in arguments}
    setup = [snippets.ORT_PRELOAD] * any(spec.name in ("ort-cuda", "ort-trt") for spec in specs)
    setup += [snippets.ORT_CONFIG] * ("config" in used) + [snippets.ORT_LIBRARIES] * ("custom-ops" in runtime.settings)
    setup.append(snippets.ORT_PLUGIN_CHOICE if runtime.plugin else snippets.ORT_CHOICE)
    setup += [snippets.ORT_CUDA_NEXT] * (runtime.name == "ort-trt")
    defaults = {"provider_options": "{}", "config": "{}", "disabled": "[]"}
    run = fill(
        snippets.ORT_RUN,
        parameters="".join(f", {key}={value}" for key, value in defaults.items() if key in used),
        setup="".join(setup).replace("provider_options", "provider_options" if "provider_options" in used else "{}"),
        disabled=", disabled_optimizers=disabled" * ("disabled" in used),
        execute="return run_raw(session, inputs)" if exotic else snippets.ORT_EXECUTE,
    )
    imports = ['os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")', "import numpy as np", "import onnxruntime as ort"]
    parts = [fill(snippets.ORT_RAW, types=repr(raw))] * exotic
    module = RUNTIMES[runtime.name].config.get("module")
    if runtime.plugin:
        imports += [f"import {module}"] * bool(module)
        library = f"{module}.get_library_path()" if module else 'os.environ["PROVIDER_LIBRARY"]'
        parts.append(fill(snippets.ORT_PLUGIN, library=library))
    calls = []
    for spec, arguments in zip(specs, extras, strict=True):
        provider = "PLUGIN[0].ep_name" if spec.plugin else f'"{RUNTIMES[spec.name].config["provider"]}"'
        level = f"ort.GraphOptimizationLevel.{ort.LEVELS[spec.options.get('opt', 'all')]}"
        calls.append(f"run({provider}, {level}{''.join(f', {key}={value!r}' for key, value in arguments.items())})")
    return Runner(_needs(runtime, "onnxruntime", module), imports, [*parts, run], calls)


def _ort_arguments(case: Case, spec: Spec) -> dict[str, object]:
    options = spec.portable.options
    provider = RUNTIMES[spec.name].config.get("provider", "")
    arguments = {
        "provider_options": ort.provider_options(provider, options, profile_request(case, spec)),
        "config": ort.config_entries(options),
        "disabled": ort.disabled_optimizers(options),
    }
    return {key: value for key, value in arguments.items() if value}


def _tensorrt(case: Case, runtime: Spec, executes: bool) -> Runner:
    options, module = runtime.options, RUNTIMES[runtime.name].config["module"]
    lines = [f"config.set_flag(trt.BuilderFlag.{flag})" for key, flag in trt.PRECISIONS.items() if key in options]
    if "workspace" in options:
        lines.append(f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {options['workspace']} << 20)")
    if "level" in options:
        lines.append(f"config.builder_optimization_level = {options['level']}")
    if options.get("tf32") == "0":
        lines.append("config.clear_flag(trt.BuilderFlag.TF32)")
    if case.dynamic or any(feed.dtype in (TensorProto.INT32, TensorProto.INT64) for feed in case.feeds.values()):
        profiles = {} if "static" in options else case.profiles
        lines.append(fill(snippets.TRT_PROFILE, ranges=repr({name: tuple(p) for name, p in profiles.items()})))
    run = fill(
        snippets.TRT_RUN,
        plugins=snippets.TRT_PLUGINS * bool(runtime.libraries),
        typed=" | 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)" * ("typed" in options),
        configure="".join(f"    {line.strip()}\n" for line in lines),
    )
    imports = ["import numpy as np", f"import {module} as trt"]
    if executes:
        imports = ['os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"'] * (runtime.name == "trt-rtx") + imports
        imports += ["from polygraphy.backend.trt import TrtRunner", "from polygraphy.common import FormattedArray"]
        declared = {name: NUMPY_TYPES.get(element_type(value.type)) for name, value in case.outputs.items()}
        run += fill(snippets.TRT_EXECUTE, declared=repr(declared))
    return Runner(_needs(runtime, module, "polygraphy" if executes else None), imports, [run], ["run()"])


def _needs(runtime: Spec, *modules: str | None) -> str:
    needs = ["numpy", *filter(None, modules), *(f"your own library, named in ${name}" for name in runtime.libraries)]
    return f"{', '.join(needs[:-1])} and {needs[-1]}"
