"""Read the log of trtexec, of Polygraphy, or of a program that uses TensorRT's own logger."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from reducer.backends.tensorrt import flags, polygraphy_log
from reducer.backends.tensorrt.command_line import CONTINUATION, LOGGED, PROGRAM
from reducer.backends.tensorrt.messages import TensorRTMessages
from reducer.base.failure import Failure, Stage
from reducer.subjects.backend import LogReading

_LOGGED_COMMAND = re.compile(rf"({LOGGED}.*)\n?(.*)")
_ECHOED_COMMAND = re.compile(rf"\b{PROGRAM}(?=[ \t\"'])(?:.*{CONTINUATION})*.*")
_BOUNDARY = re.compile(
    r"^.*?(?:(&&&& RUNNING |RUNNING \| Command: )|&&&& (?:PASSED|FAILED) |(?:PASSED|FAILED) \| Runtime: ).*\n?",
    re.MULTILINE,
)
# The only end that `polygraphy convert` marks. Its group is empty, since that of `_BOUNDARY` means a start.
_GIVING_UP = re.compile(r"^()\[!\] .*\n?", re.MULTILINE)
_VERBOSE = re.compile(r"^(?:(?:\[[\d/]+-[\d:]+\] )?(?:\[TRT\] )?\[[VX]\] .*\n)+", re.MULTILINE)
_PASSED = re.compile(r"&&&& PASSED |PASSED \| Runtime: ")
_POLYGRAPHY_FORMAT = re.compile(r"^(\[[EWIVX!]\] )(?:\([\d:]+(?: [AP]M)?\) )?(?:\[\S+\.py:\d+\] )? *", re.MULTILINE)
# How TensorRT's own errors begin. By these they are known behind any prefix, or behind none.
_OWN_WORDS = (
    r"(?:\d+: )?\[\w+\.\w+::\S+\] Error Code \d|\w+::\w+: Error Code \d|In node -?\d+ (?:with name|\()"
    r"|(?:\S*/)?ModelImporter\.cpp:\d+: (?:While parsing|--- |ERROR)|While parsing node number"
)
# Each tool marks TensorRT's entries in its own way. They become those of TensorRT's logger.
_SPELLINGS = (
    (r"^.*?(?:\[[\d/]+-[\d:]+\] )?\[E\] (?:\[TRT\] |Error\[\d+\]: )", "[TRT] [E] "),
    (r"^.*?\[TRT\] \[([EFWIV])\] ", r"[TRT] [\1] "),
    (r"^.*?(?:\[TensorRT\] (?:INTERNAL )?ERROR: |ERROR: \[TRT\]: )", "[TRT] [E] "),
    (r"^.*?(?:\[TensorRT\] ([WIV])[A-Z]+: |\b([WI])[A-Z]+: \[TRT\]: )", r"[TRT] [\1\2] "),
    (r"^\[[\d/]+-[\d:]+\] (\[[EWIV]\] )", r"\1"),
    (r"^\[E\] (?=\d+: \[|.*Error Code \d+|ModelImporter)", "[TRT] [E] "),
    (rf"^(?!\[TRT\] |.*(?:\[[WIV]\]|(?i:warn)|Skipping|ONNXRuntimeError)).{{0,200}}?({_OWN_WORDS})", r"[TRT] [E] \1"),
    (r"^(?:ERROR|WARNING|INFO): (?!\S+ In function)", "[!] "),  # The program's own lines end an entry.
)
_OVERRIDDEN = re.compile(
    r"for input: (.+), but no shapes were provided\. Automatically overriding shape to: (\d[\dx]*)"
)
_CODED_ENTRY = re.compile(r"^\[TRT\] \[E\] .*Error Code \d+.*\n(?:(?!\[).*\n?)*", re.MULTILINE)
_PARSER_SUMMARY = re.compile(r"In node -?\d+[^\n]*(?:\n(?!\[|&&&& |Traceback)[^\n]+)*")
_PARSING = re.compile(r"While parsing node|Failed to parse onnx|Could not parse ONNX|In node -?\d+")
_RUNNING = re.compile(r"Engine built in|Finished engine building|Starting inference|IExecutionContext::|enqueueV\d")


class _Run(NamedTuple):
    text: str
    failure: Failure | None
    until: int  # Where in the text it failed, or its end.


def read(text: str, messages: TensorRTMessages, program: str) -> LogReading | None:
    """`program` is the name of this product's trtexec."""
    brief = _POLYGRAPHY_FORMAT.sub(r"\1", _VERBOSE.sub("[I] \n", text))
    runs = [_read_run(part, messages) for part in _runs(brief)]
    at = max(range(len(runs)), key=lambda at: (not _PASSED.search(runs[at].text), bool(runs[at].failure), at))
    run = runs[at]
    line = _settings(run)
    if not (line.program or run.failure or polygraphy_log.TABLE in run.text):
        return None
    if line.program:
        line.drop_unbinding_layers({})
    notes = [f"the log holds {len(runs)} runs, and number {at + 1} is taken"] if len(runs) > 1 else []
    rtx = line.program == "tensorrt_rtx" or (not line.program and bool(re.search(r"(?i)tensorrt.rtx", text)))
    # A trtexec line alone says nothing against TensorRT-RTX, if that is what is installed.
    certainty = (3 if program == "tensorrt_rtx" else 1) if rtx else 2
    notes, typed = [*notes, *line.notes], bool(line.program)
    ones = [*(f"'{name}':{shape}" for name, shape in dict(_OVERRIDDEN.findall(run.text)).items()), flags.ONES]
    shapes = ",".join(ones) if typed or len(ones) > 1 else ""
    return LogReading(
        certainty, run.failure, line.options, line.settings, notes, typed, line.refused, "--from-trtexec", shapes
    )


def _runs(text: str) -> list[str]:
    """What stands between two runs goes with the second, and what follows the last goes with that."""
    cuts, running = [0], False
    for line in [*_BOUNDARY.finditer(text)] or _GIVING_UP.finditer(text):
        if running or not line[1]:  # One that crashed has no last line.
            cuts.append(line.start() if line[1] else line.end())
        running = bool(line[1])
    starts = cuts if running else cuts[:-1] or cuts
    return [text[start:end] for start, end in itertools.pairwise([*starts, len(text)])]


def _settings(run: _Run) -> flags.Flags:
    if logged := _LOGGED_COMMAND.search(run.text):
        if re.match(rf"(?!\[|.*{PROGRAM} ).*--\w", logged[2]):
            return flags.Flags(refused=["a command that a terminal has wrapped over several lines"], program="trtexec")
        return flags.read_line(logged[1])
    before = run.text[: run.until]
    if polygraphy_log.TABLE in before:  # It prints one only for a model that has parsed.
        parsing = run.failure and run.failure.stage is Stage.PARSE
        return flags.Flags() if parsing else polygraphy_log.configuration(before)
    echoed = [command for command in _ECHOED_COMMAND.findall(before) if "--onnx=" in command]
    return flags.read_line(re.sub(r"^(\S+)[\"']", r"\1", echoed[-1])) if echoed else flags.Flags()


def _without_what_follows(entry: re.Match[str]) -> str:
    """An error with a code ends with the line that closes its brackets. What follows, the user's program printed."""
    lines = entry[0].splitlines(keepends=True)
    depths = itertools.accumulate(line.count("(") - line.count(")") for line in lines)
    end = next((at for at, depth in enumerate(depths, 1) if depth <= 0), len(lines))
    return "".join([*lines[:end], "[I] \n", *lines[end:]])


def _read_run(text: str, messages: TensorRTMessages) -> _Run:
    log = text
    for pattern, replacement in _SPELLINGS:
        log = re.sub(pattern, replacement, log, flags=re.MULTILINE)
    log = _CODED_ENTRY.sub(_without_what_follows, log)
    idle = r"^(?:(?:\[TRT\] )?\[[IVW]\] (?!.*Skipping tactic).*\n?)+"
    log = messages.clean(re.sub(idle, "[I] \n", log, flags=re.MULTILINE))
    causes, parser = messages.causes(log), messages.parser_errors(log)
    if not (causes or parser):
        return _Run(text, None, len(text))
    found = text.find([*causes, *parser][0].strip().splitlines()[0])
    until = len(text) if found < 0 else found
    if _PARSING.search(log):
        summary = _PARSER_SUMMARY.findall(log)
        own = messages.parser_summaries(log)
        return _Run(text, messages.error(Stage.PARSE, "", [*summary, *own, *causes, *parser][0], log), until)
    running = causes and _RUNNING.search(text[:until].rpartition(polygraphy_log.TABLE)[2] + causes[0])
    return _Run(text, messages.error(Stage.RUN if running else Stage.BUILD, "", "", log), until)
