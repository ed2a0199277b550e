"""Read the log of trtexec, of Polygraphy, or of a program that uses TensorRT's own logger."""

from __future__ import annotations

import re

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
_PARSER_SUMMARY = re.compile(r"In node -?\d+[^\n]*(?:\n(?!\[|&&&& |Traceback)[^\n]+)*")
_PARSING = re.compile(r"While parsing node|Failed to parse onnx|Could not parse ONNX|In node -?\d+")
_RUNNING = re.compile(r"Engine built in|Finished engine building|Starting inference|IExecutionContext::|enqueueV\d")


def read(text: str, messages: TensorRTMessages, program: str) -> LogReading | None:
    """`program` is the name of this product's trtexec."""
    command = _COMMAND.search(text)
    line = flags.read_line(command[0]) if command else flags.Flags()
    failure = _failure(text, messages)
    if not (command or failure):
        return None
    rtx = line.program == "tensorrt_rtx" or bool(re.search(r"(?i)tensorrt.rtx", text))
    named = rtx == (program == "tensorrt_rtx") and bool(command or rtx)
    # A trtexec line alone says nothing against TensorRT-RTX, if that is what is installed.
    return LogReading(3 if named and rtx else 1 if rtx else 2, failure, line.options, line.settings, line.notes)


def _failure(text: str, messages: TensorRTMessages) -> Failure | None:
    log = re.sub(r"\x1b\[[\d;]*m", "", text)
    for pattern, replacement in _SPELLINGS:
        log = re.sub(pattern, replacement, log, flags=re.MULTILINE)
    log = messages.clean(
        re.sub(r"^(\[TRT\] )?\[[IVW]\] .*\n?", r"[I] \n", log, flags=re.MULTILINE).replace("[I] \n" * 2, "")
    )
    causes, parser = messages.causes(log), messages.parser_errors(log)
    if _PARSING.search(log) and (causes or parser):
        summary = _PARSER_SUMMARY.findall(log)
        own = [entry for entry in parser if re.search(r"ERROR: |In function", entry)]
        return messages.error(Stage.PARSE, "", next(iter([*summary, *own, *causes, *parser])), log)
    if not causes:
        return None
    before = text[: max(0, text.find(causes[0].strip().splitlines()[0])) + len(causes[0])]
    return messages.error(Stage.RUN if _RUNNING.search(before) else Stage.BUILD, "", "", log)
