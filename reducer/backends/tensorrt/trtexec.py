"""The trtexec line that shows a failure, and the files that it reads."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Collection, Mapping, Sequence

from onnx import TensorProto
from packaging.version import InvalidVersion, Version

from reducer.backends.tensorrt import named
from reducer.backends.tensorrt.builder import TYPES
from reducer.backends.tensorrt.flags import SWITCHES
from reducer.graph.case import Case
from reducer.graph.profile import shape_flags
from reducer.graph.shape_text import quoted
from reducer.sandbox.system import command_text

_CALIBRATION = "inputs/calibration.cache"
_FLOATS = ("fp32", "fp16")
_NUMPY_TYPES = {"fp32": "float32", "fp16": "float16", "int32": "int32", "int64": "int64"}
_LAYER_FLAGS: dict[str, Callable[[str], str]] = {
    "constraints": lambda value: f"--precisionConstraints={value}",
    "layers": lambda value: f"--layerPrecisions={_by_layer(value)}",
    "layer-outputs": lambda value: f"--layerOutputTypes={_by_layer(value)}",
}


def command(
    program: str, case: Case, libraries: Collection[str], found: Mapping[str, str], shape_tensors: Sequence[str] | None
) -> str:
    """`libraries` has the keys of the settings that name some. `found` has the versions."""
    options, takes_types = case.options, (0,) < _release(found)[:1] < (11,)
    words = [program, "--onnx=model.onnx", *shape_flags(case, True, shape_tensors)]
    if files := _files(case):
        words.append("--loadInputs=" + ",".join(f"{quoted(name)}:{file}" for name, file in files.items()))
    words += [f"--{flag}" for flag, key in SWITCHES.items() if key in options]
    if options.get("tf32") == "0":
        words.append("--noTF32")
    spelt: dict[str, Callable[[str], str]] = {
        "workspace": lambda value: f"--memPoolSize=workspace:{value}",
        "level": lambda value: f"--builderOptimizationLevel={value}",
        **_LAYER_FLAGS,
        "input-formats": lambda value: f"--inputIOFormats={_formats(value, case, True, takes_types)}",
        "output-formats": lambda value: f"--outputIOFormats={_formats(value, case, False, takes_types)}",
        "tactics": lambda value: f"--tacticSources={','.join(re.findall('[+-][A-Z_]+', value))}",
        "sparsity": lambda _: "--sparsity=enable",
        "ranges": lambda _: f"--calib={_CALIBRATION}",
        "timing-cache": lambda _: "--timingCacheFile=TIMING.cache",
    }
    words += [spelt[key](value) for key, value in _binding(options).items() if key in spelt]
    if "plugins" in libraries:
        words.append("--plugins=PLUGIN.so" if _is_release_8(found) else "--staticPlugins=PLUGIN.so")
    if "dynamic-plugins" in libraries:
        words.append("--dynamicPlugins=DYNAMIC_PLUGIN.so")
    return command_text(words)


def layer_flags(options: Mapping[str, str]) -> str:
    return command_text(_LAYER_FLAGS[key](value) for key, value in _binding(options).items() if key in _LAYER_FLAGS)


def _binding(options: Mapping[str, str]) -> Mapping[str, str]:
    """trtexec ignores the types of layers unless it is told how binding they are."""
    return {"constraints": "prefer", **options} if options.keys() & {"layers", "layer-outputs"} else options


def attachments(case: Case, found: Mapping[str, str]) -> dict[str, bytes]:
    """An input's file has the type that it has in the engine."""
    narrowed = {TensorProto.DOUBLE: "float32", **({TensorProto.INT64: "int32"} if _is_release_8(found) else {})}
    formats, files = named.entries(case.options.get("input-formats", "")), {}
    for name, file in _files(case).items():
        feed = case.feeds[name]
        for_all = formats.get(named.ALL, "") if feed.dtype in (TensorProto.FLOAT, TensorProto.FLOAT16) else ""
        dtype = _NUMPY_TYPES.get(formats.get(name, for_all).partition("/")[0])
        dtype = dtype or {int(old): new for old, new in narrowed.items()}.get(feed.dtype)
        files[file] = feed.array().astype(dtype).tobytes() if dtype else feed.raw()
    if ranges := named.entries(case.options.get("ranges", "")):
        lines = [f"{name}: {struct.pack('>f', float(size) / 127).hex()}" for name, size in ranges.items()]
        major, minor, patch = (*_release(found), 0, 0, 0)[:3]
        number = major * (1000 if major < 10 else 10000) + 100 * minor + patch
        files[_CALIBRATION] = "\n".join([f"TRT-{number}-EntropyCalibration2", *lines, ""]).encode()
    return files


def _release(found: Mapping[str, str]) -> tuple[int, ...]:
    try:
        return Version(found.get("tensorrt", "")).release
    except InvalidVersion:
        return ()


def _is_release_8(found: Mapping[str, str]) -> bool:
    """It has no int64, and 8.5 knows static plugins only as --plugins."""
    return _release(found)[:1] == (8,)


def _files(case: Case) -> dict[str, str]:
    """They are numbered, since a name may hold anything."""
    fed = [name for name, feed in case.tensor_feeds.items() if feed.dtype != TensorProto.STRING]
    return {name: f"inputs/{at}.bin" for at, name in enumerate(fed)}


def _by_layer(value: str) -> str:
    return ",".join(f"{name}:{types.replace('|', '+')}" for name, types in named.entries(value).items())


def _formats(value: str, case: Case, inputs: bool, takes_types: bool) -> str:
    """By position. `*` covers only floats, and a port of which nothing is said keeps its own type.

    From release 11 on, and in TensorRT-RTX, trtexec takes a layout alone.
    """
    given, formats = named.entries(value), []
    spelling = {
        "FLOAT16": "fp16",
        "BFLOAT16": "bf16",
        "DOUBLE": "fp32",
        **{long: short for short, long in TYPES.items()},
    }
    for name, declared in (case.free_inputs if inputs else case.outputs).items():
        own = spelling.get(TensorProto.DataType.Name(declared.type.tensor_type.elem_type), "fp32")
        chosen = given.get(name) or (own in _FLOATS and given.get(named.ALL)) or "chw"
        formats.append(f"{own}/{chosen}" if ("/" in value or takes_types) and "/" not in chosen else chosen)
    return ",".join(item.replace("/", ":").replace("|", "+") for item in formats)
