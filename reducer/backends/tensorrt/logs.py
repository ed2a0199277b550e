"""Read the log of trtexec, of Polygraphy, or of a program that uses TensorRT's own logger."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter

from reducer.backends.tensorrt import flags
from reducer.backends.tensorrt.messages import TensorRTMessages
from reducer.base.failure import Failure, Stage
from reducer.subjects.backend import LogReading

_COMMAND = re.compile(
    r"^.*&&&& (?:RUNNING|FAILED|PASSED) TensorRT\S* .*$|^.*\b(?:trtexec|tensorrt_rtx)(?:\.exe)? +--.*$", re.MULTILINE
)
# Each tool marks TensorRT's entries in its own way. They become those of TensorRT's logger.
_SPELLINGS = (
    (r"^.*?(?:\[[\d/]+-[\d:]+\] )?\[E\] (?:\[TRT\] |Error\[\d+\]: )", "[TRT] [E] "),
    (r"^.*?\[TRT\] \[([EFWIV])\] ", r"[TRT] [\1] "),
    (r"^.*?\[TensorRT\] (?:INTERNAL )?ERROR: ", "[TRT] [E] "),
    (r"^\[[\d/]+-[\d:]+\] (\[[EWIV]\] )", r"\1"),
    (r"^\[E\] (?=\d+: \[|\w+::\w+: Error Code|.*Error Code \d+|ModelImporter|In node -?\d+)", "[TRT] [E] "),
)
_PREFIX = re.compile(r"^(.*?)(?:\[[\d/]+-[\d:]+\] )?\[(?:[EFWIV!]|TRT|TensorRT)\] ", re.MULTILINE)
_CODED_ENTRY = re.compile(r"^\[TRT\] \[E\] .*Error Code \d+.*\n(?:(?!\[).*\n?)*", re.MULTILINE)
_PROFILES = re.compile(r"Configuring with profiles:.*\n((?:[ \t].*\n)*)")
_RANGE = re.compile(r"([^\s{][^\n]*?) \[min=[(\[]([\d, ]*)[)\]], opt=[(\[]([\d, ]*)[)\]], max=[(\[]([\d, ]*)[)\]]\]")
_BUILDER_FLAGS = {
    "FP16": ("fp16", ""), "BF16": ("bf16", ""), "INT8": ("int8", ""), "SPARSE_WEIGHTS": ("sparsity", ""),
    "OBEY_PRECISION_CONSTRAINTS": ("constraints", "obey"), "PREFER_PRECISION_CONSTRAINTS": ("constraints", "prefer"),
    "STRONGLY_TYPED": ("typed", ""),
}  # fmt: skip
_PARSER_SUMMARY = re.compile(r"In node -?\d+[^\n]*(?:\n(?!\[|&&&& |Traceback)[^\n]+)*")
_PARSING = re.compile(r"While parsing node|Failed to parse onnx|Could not parse ONNX|In node -?\d+")
_RUNNING = re.compile(r"Engine built in|Finished engine building|Starting inference|IExecutionContext::|enqueueV\d")


def read(text: str, messages: TensorRTMessages, program: str) -> LogReading | None:
    """`program` is the name of this product's trtexec."""
    text = _without_prefixes(re.sub(r"\x1b\[[\d;]*m", "", text))
    command = _COMMAND.search(text)
    line = flags.read_line(command[0]) if command else _configuration(text)
    failure = _failure(text, messages)
    if not (command or failure):
        return None
    rtx = line.program == "tensorrt_rtx" or bool(re.search(r"(?i)tensorrt.rtx", text))
    named = rtx == (program == "tensorrt_rtx") and bool(command or rtx)
    # A trtexec line alone says nothing against TensorRT-RTX, if that is what is installed.
    return LogReading(
        3 if named and rtx else 1 if rtx else 2, failure, line.options, line.settings, line.notes, bool(command)
    )


def _without_prefixes(text: str) -> str:
    """A CI service, Docker or syslog puts its own before every line, and so inside an entry of several lines."""
    shapes = Counter(re.sub(r"\d+", r"\\d+", re.escape(prefix)) for prefix in _PREFIX.findall(text))
    return re.sub(f"^{shapes.most_common(1)[0][0]}", "", text, flags=re.MULTILINE) if shapes else text


def _without_what_follows(entry: re.Match[str]) -> str:
    """An error with a code ends with the line that closes its brackets. What follows, the user's program printed."""
    lines = entry[0].splitlines(keepends=True)
    depths = itertools.accumulate(line.count("(") - line.count(")") for line in lines)
    end = next((at for at, depth in enumerate(depths, 1) if depth <= 0), len(lines))
    return "".join([*lines[:end], "[I] \n", *lines[end:]])


def _configuration(text: str) -> flags.Flags:
    """From what Polygraphy prints before its last build."""
    found = flags.Flags()
    for listed in re.findall(r"^ *Flags +\| \[(.*)\]", text, re.MULTILINE)[-1:]:
        names = listed.split(", ")
        found.options = dict(setting for name, setting in _BUILDER_FLAGS.items() if name in names)
        found.options |= {} if "TF32" in names else {"tf32": "0"}
    for size, memory in re.findall(r"WORKSPACE: ([\d.]+) MiB, TACTIC_DRAM: ([\d.]+) MiB", text)[-1:]:
        if float(size) < float(memory):  # By default, both are all of the GPU's memory.
            found.options["workspace"] = str(math.ceil(float(size)))
    profile = "".join(_PROFILES.findall(text)[-1:])
    ranges = {name: bounds for name, *bounds in _RANGE.findall(profile) if all(bounds)}
    spans = any(low != high for low, _, high in ranges.values())  # Fixed shapes may be its own guess.
    for at, key in enumerate(("min_shapes", "opt_shapes", "max_shapes") if spans else ()):
        shapes = {name: "x".join(re.findall(r"\d+", bounds[at])) for name, bounds in ranges.items()}
        found.settings[key] = ",".join(f"'{name}':{shape}" for name, shape in shapes.items())
    return found


def _failure(text: str, messages: TensorRTMessages) -> Failure | None:
    log = text
    for pattern, replacement in _SPELLINGS:
        log = re.sub(pattern, replacement, log, flags=re.MULTILINE)
    log = _CODED_ENTRY.sub(_without_what_follows, log)
    log = messages.clean(re.sub(r"^(?:(?:\[TRT\] )?\[[IVW]\] .*\n?)+", "[I] \n", log, flags=re.MULTILINE))
    causes, parser = messages.causes(log), messages.parser_errors(log)
    if _PARSING.search(log) and (causes or parser):
        summary = _PARSER_SUMMARY.findall(log)
        own = [entry for entry in parser if re.search(r"ERROR: |In function", entry)]
        return messages.error(Stage.PARSE, "", next(iter([*summary, *own, *causes, *parser])), log)
    if not causes:
        return None
    before = text[: max(0, text.find(causes[0].strip().splitlines()[0])) + len(causes[0])]
    return messages.error(Stage.RUN if _RUNNING.search(before) else Stage.BUILD, "", "", log)
