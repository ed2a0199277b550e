"""The trtexec line that shows a failure, and the raw files that it reads."""

from __future__ import annotations

import shlex

from onnx import TensorProto

from reducer.graph.case import Case
from reducer.graph.profile import quoted, shape_flags
from reducer.sandbox.spec import Spec

_SWITCHES = {"fp16": "--fp16", "bf16": "--bf16", "int8": "--int8", "typed": "--stronglyTyped"}


def raw_inputs(case: Case) -> dict[str, tuple[str, bytes]]:
    """For each file, its input's name and bytes. Files are numbered, since a name may hold anything."""
    fed = [(name, feed) for name, feed in case.feeds.items() if feed.dtype != TensorProto.STRING]
    return {f"inputs/{at}.bin": (name, feed.raw()) for at, (name, feed) in enumerate(fed)}


def command(case: Case, runtime: Spec) -> str:
    options = case.options
    words = ["tensorrt_rtx" if runtime.name == "trt-rtx" else "trtexec", "--onnx=model.onnx", *shape_flags(case, True)]
    if files := raw_inputs(case):
        words.append("--loadInputs=" + ",".join(f"{quoted(name)}:{file}" for file, (name, _) in files.items()))
    words += [flag for key, flag in _SWITCHES.items() if key in options]
    words += ["--noTF32"] * (options.get("tf32") == "0")
    if "workspace" in options:
        words.append(f"--memPoolSize=workspace:{options['workspace']}")
    if "level" in options:
        words.append(f"--builderOptimizationLevel={options['level']}")
    words += [f"--staticPlugins=PLUGIN_{at}.so" for at, _ in enumerate(runtime.libraries)]
    return shlex.join(words)
