"""The trtexec line that shows a failure, and the raw files that it reads."""

from __future__ import annotations

import shlex

from onnx import TensorProto

from reducer.graph.case import Case
from reducer.graph.profile import quoted, shape_flags

_SWITCHES = {"fp16": "--fp16", "bf16": "--bf16", "int8": "--int8", "typed": "--stronglyTyped"}


def raw_inputs(case: Case) -> dict[str, bytes]:
    return {file: case.feeds[name].raw() for name, file in _files(case).items()}


def _files(case: Case) -> dict[str, str]:
    """They are numbered, since a name may hold anything."""
    fed = [name for name, feed in case.feeds.items() if feed.dtype != TensorProto.STRING]
    return {name: f"inputs/{at}.bin" for at, name in enumerate(fed)}


def command(program: str, case: Case, plugins: bool) -> str:
    options = case.options
    words = [program, "--onnx=model.onnx", *shape_flags(case, True)]
    if files := _files(case):
        words.append("--loadInputs=" + ",".join(f"{quoted(name)}:{file}" for name, file in files.items()))
    words += [flag for key, flag in _SWITCHES.items() if key in options]
    if options.get("tf32") == "0":
        words.append("--noTF32")
    if "workspace" in options:
        words.append(f"--memPoolSize=workspace:{options['workspace']}")
    if "level" in options:
        words.append(f"--builderOptimizationLevel={options['level']}")
    if plugins:
        words.append("--staticPlugins=PLUGIN.so")
    return shlex.join(words)
