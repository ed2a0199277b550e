"""trtexec's flags, typed one by one or pasted as a whole line."""

from __future__ import annotations

import argparse
import re
import shlex
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.units import MIB, parse_bytes
from reducer.subjects.runtime import Runtime

_SWITCHES = {"fp16": "fp16", "bf16": "bf16", "int8": "int8", "stronglyTyped": "typed", "noTF32": "tf32=0"}
_VALUES = {
    "minShapes": "min_shapes", "optShapes": "opt_shapes", "maxShapes": "max_shapes", "shapes": "shapes",
    "loadInputs": "loadInputs", "memPoolSize": "memPoolSize", "workspace": "memPoolSize", "onnx": "model",
    "builderOptimizationLevel": "builderOptimizationLevel", "device": "device",
}  # fmt: skip


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("trtexec's flags, which make TensorRT the default runtime").add_argument
    add("--from-trtexec", metavar="LINE", help="a whole trtexec command line; MODEL may then be left out")
    for bound in ("min", "opt", "max"):
        add(
            f"--{bound}Shapes",
            f"--{bound}-shapes",
            dest=f"{bound}_shapes",
            metavar="SHAPES",
            help=f"the profile's {bound}",
        )
    add("--loadInputs", metavar="NAME:FILE,...", help="raw or .npy files")
    add("--memPoolSize", "--workspace", metavar="workspace:MIB", help="the builder's workspace")
    add("--builderOptimizationLevel", metavar="N", help="0 to 5")
    add("--staticPlugins", "--plugins", action="append", default=[], metavar="LIBRARY", help="may be repeated")
    for flag, key in _SWITCHES.items():
        add(f"--{flag}", action="store_true", help=f"the runtime's setting {key}")
    parser.set_defaults(device=None)


def translate(arguments: argparse.Namespace) -> list[str]:
    """Fold these flags into `runtime` and `inputs`, and return notes for the user."""
    program, ignored = _read_line(arguments) if arguments.from_trtexec is not None else ("", [])
    keys = [key for flag, key in _SWITCHES.items() if getattr(arguments, flag)]
    for pool in filter(None, (arguments.memPoolSize or "").split(",")):
        name, _, size = pool.rpartition(":")
        if name in ("", "workspace"):
            keys.append(f"workspace={max(1, parse_bytes(size) // MIB)}")
        else:
            ignored.append(f"--memPoolSize={pool}")
    given = {"level": arguments.builderOptimizationLevel, "device": arguments.device}
    keys += [
        f"{key}={value}" for key, value in {**given, "plugins": "+".join(arguments.staticPlugins)}.items() if value
    ]
    if arguments.loadInputs:
        arguments.inputs = [*(arguments.inputs or ()), arguments.loadInputs]
    if arguments.check and (keys or program):
        raise ReducerError(
            "trtexec's flags have no effect when your own check decides what fails; put them in the check"
        )
    profiled = arguments.min_shapes or arguments.opt_shapes or arguments.max_shapes
    if not (arguments.runtime or arguments.check) and (keys or program or profiled):
        names = ["trt-rtx"] if program.startswith("tensorrt_rtx") else ["trt", "trt-rtx"]
        arguments.runtime = next((name for name in names if Runtime(name).installed), names[0])
    if keys:
        arguments.runtime += ("," if ":" in arguments.runtime else ":") + ",".join(keys)
    return [f"ignored from the trtexec line: {' '.join(ignored)}"] if ignored else []


def _read_line(arguments: argparse.Namespace) -> tuple[str, list[str]]:
    """Flags that were typed by themselves win over the line's."""
    try:
        words = shlex.split(re.sub(r"[\\^`][ \t]*\r?\n", " ", arguments.from_trtexec.lstrip("\ufeff")))
    except ValueError as error:
        raise ReducerError(f"cannot read the trtexec line: {error}") from None
    # trtexec's own log starts with `&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=...`.
    first = next((at for at, word in enumerate(words) if word.startswith("--")), len(words))
    if first == len(words):
        raise ReducerError("the trtexec line holds no flags; put the whole line in quotes")
    ignored = []
    for word in words[first:]:
        flag, _, value = word.removeprefix("--").partition("=")
        if flag in _SWITCHES or flag == "best":
            for name in ("fp16", "int8") if flag == "best" else (flag,):
                setattr(arguments, name, True)
        elif flag in ("plugins", "staticPlugins") and value:
            arguments.staticPlugins = [*arguments.staticPlugins, value]
        elif flag in _VALUES and value:
            if getattr(arguments, _VALUES[flag]) is None:
                setattr(arguments, _VALUES[flag], Path(value) if flag == "onnx" else value)
        else:
            ignored.append(word)
    return Path(words[first - 1]).name if first else "trtexec", ignored
