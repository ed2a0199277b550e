"""Read trtexec's flags. One that changes the build is honoured or refused, and never ignored."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal

from reducer.backends.tensorrt import command_line, named
from reducer.base.errors import ReducerError
from reducer.base.units import MIB, format_bytes

ONES = "*=1"  # What trtexec makes of the dynamic dimensions for which it is given no shape.
SWITCHES = {"fp16": "fp16", "bf16": "bf16", "int8": "int8", "best": "best", "stronglyTyped": "typed"}
_SETTINGS = {
    "onnx": "model", "minShapes": "min_shapes", "optShapes": "opt_shapes", "maxShapes": "max_shapes",
    "shapes": "shapes", "loadInputs": "inputs",
}  # fmt: skip
# These steer what is logged, saved or timed.
_HARMLESS = re.compile(
    r"verbose|saveEngine|buildOnly|skipInference|explicitBatch|dump\w+|export\w+|profilingVerbosity|nvtxMode"
    r"|iterations|warmUp|duration|sleepTime|idleTime|avgRuns|percentile|(inf)?[sS]treams|threads|exposeDMA"
    r"|noDataTransfers|includeDataTransfers|useSpinWait|noSpinWait|useCudaGraph|noCudaGraph|useManagedMemory"
    r"|separateProfileRun|timeDeserialize|monitorMemory|tempdir|tempfileControls|persistentCacheRatio|saveDebugTensors"
    r"|runtimeCacheFile|cpuOnly"
)
_UNITS = {"": MIB, "B": 1, "K": 1 << 10, "M": MIB, "G": 1 << 30}
_LISTS = re.compile(
    r"(\w+S|s)hapes|loadInputs|layer\w+|tacticSources|\w+IOFormats"
)  # A second would replace the first.


@dataclass
class Flags:
    options: dict[str, str] = field(default_factory=dict)  # The runtime's settings.
    settings: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    program: str = ""
    has_units: bool = True  # Before release 10, trtexec reads every size as MiB.

    @property
    def notes(self) -> list[str]:
        ignored = [f"ignored from the trtexec line: {' '.join(self.ignored)}"] if self.ignored else []
        return [*ignored, *self.remarks]

    def drop_unbinding_layers(self, other_options: Mapping[str, str]) -> None:
        """trtexec applies the types of layers only under --precisionConstraints."""
        for key, flag in (("layers", "layerPrecisions"), ("layer-outputs", "layerOutputTypes")):
            if key in self.options and "constraints" not in {**other_options, **self.options}:
                del self.options[key]
                self.remarks.append(f"--{flag} is ignored, as in trtexec; add --precisionConstraints=obey to apply it")

    def accepted(self) -> Flags:
        if self.refused:
            raise ReducerError(
                f"cannot build as trtexec does with {' '.join(self.refused)}, so the result might be another failure "
                "or none. Leave it out if the failure does not need it, or run trtexec itself with --check"
            )
        return self


def read_line(line: str) -> Flags:
    """It may come from a shell script or from a log, where it follows `&&&& RUNNING TensorRT.trtexec [...] #`."""
    program, words = command_line.split(line)
    return replace(read_words(words, not re.search(r"\[TensorRT v[5-9]\d{3}\]", line)), program=program)


def read_words(words: Iterable[str], has_units: bool = True) -> Flags:
    flags, seen = Flags(has_units=has_units), set()
    for word in words:
        flag, _, value = word.removeprefix("--").partition("=")
        if flag in seen and _LISTS.fullmatch(flag):
            flags.refused.append(f"a second --{flag}")
        elif flag in SWITCHES or flag == "noTF32":
            flags.options |= {SWITCHES[flag]: ""} if flag in SWITCHES else {"tf32": "0"}
            flags.remarks += [f"trtexec reads {word} as --{flag}, whatever the value"] if value else []
        elif flag in _SETTINGS and value:
            flags.settings[_SETTINGS[flag]] = value
        elif flag in VALUED and value:
            VALUED[flag](flags, word, value)
        elif _HARMLESS.fullmatch(flag) or word in ("-v", "--profile=0", "--useProfile=0", "--useDLACore=-1"):
            flags.ignored.append(word)
        else:
            flags.refused.append(word)
        seen.add(flag)
    return flags


_Reader = Callable[[Flags, str, str], None]


def _option(key: str, convert: Callable[[str], str] = str) -> _Reader:
    def read(flags: Flags, word: str, value: str) -> None:
        flags.options[key] = (
            "+".join(filter(None, [flags.options.get(key), convert(value)])) if key in _REPEATED else convert(value)
        )

    return read


def _pools(flags: Flags, word: str, value: str) -> None:
    for pool in value.split(","):
        name, _, size = pool.rpartition(":")
        found = re.fullmatch(r"(\d+(?:\.\d+)?)([A-Za-z]*)", size)
        last = found[2][-1:].upper() if found and flags.has_units and word.startswith("--memPoolSize") else ""
        if name not in ("", "workspace") or not found or last not in _UNITS:
            flags.refused.append(f"--memPoolSize={pool}")
            continue
        taken = int(float(found[1]) * _UNITS[last])
        flags.options["workspace"] = f"{Decimal(taken) / MIB:f}"
        if found[2] and _UNITS.get(found[2][0].upper()) != _UNITS[last]:
            reason = "only the last letter of a unit counts" if last else "it takes no unit there"
            flags.remarks.append(
                f"trtexec reads the workspace {size} as {format_bytes(taken)}, because {reason}, and so it is here. "
                "That may be the whole failure; a bare number is MiB in every release"
            )


def _choice(key: str, values: dict[str, str | None]) -> _Reader:
    def read(flags: Flags, word: str, value: str) -> None:
        if value not in values:
            flags.refused.append(word)
        elif (chosen := values[value]) is not None:
            flags.options[key] = chosen

    return read


def _timing_cache(flags: Flags, word: str, value: str) -> None:
    """trtexec makes the file if there is none. We only ever read it."""
    if os.path.exists(value):
        flags.options["timing-cache"] = value
    else:
        flags.ignored.append(word)


def _by_layer(value: str) -> str:
    pairs = (item.rpartition(":") for item in value.split(","))
    return named.joined({name.strip("'"): types.replace("+", "|") for name, _, types in pairs})


def _formats(value: str) -> str:
    return "+".join(item.replace("+", "|").replace(":", "/") for item in value.split(","))


_REPEATED = ("plugins", "dynamic-plugins")
VALUED: dict[str, _Reader] = {
    "memPoolSize": _pools,
    "workspace": _pools,
    "builderOptimizationLevel": _option("level"),
    "device": _option("device"),
    "plugins": _option("plugins"),
    "staticPlugins": _option("plugins"),
    "dynamicPlugins": _option("dynamic-plugins"),
    "precisionConstraints": _choice("constraints", {"none": None, "obey": "obey", "prefer": "prefer"}),
    "layerPrecisions": _option("layers", _by_layer),
    "layerOutputTypes": _option("layer-outputs", _by_layer),
    "inputIOFormats": _option("input-formats", _formats),
    "outputIOFormats": _option("output-formats", _formats),
    "tacticSources": _option("tactics", lambda value: value.replace(",", "").upper().replace("BLASLT", "BLAS_LT")),
    "sparsity": _choice("sparsity", {"disable": None, "enable": ""}),  # `force` rewrites the weights.
    "calib": _option("calib"),
    "timingCacheFile": _timing_cache,
}
