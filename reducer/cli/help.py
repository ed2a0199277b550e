"""The texts of --help. Each option's own text is beside its declaration."""

from __future__ import annotations

import argparse
from typing import Any, NamedTuple

OVERVIEW = """\
Find out why an ONNX model, or its export from PyTorch, fails.

Whose fault is it?
  onnx-reduce check model.onnx --runtime trt --inputs in.npz
  onnx-reduce check export.py

How do I ship today?
  onnx-reduce workaround model.onnx --runtime trt --inputs in.npz -o out

What do I file? This shrinks the model to a few nodes, and writes the issue.
  onnx-reduce model.onnx --runtime trt --inputs in.npz -o out

Common options:
  --runtime NAME     what to test, such as ort-cpu, ort-cuda, ort-web, trt or
                     openvino (default: the best that works here)
  --inputs FILE      real inputs, such as an .npz file (default: generated)
  --against MODEL    the model from before its conversion to fp16 or int8
  --transform TOOL   test a tool that rewrites models, such as onnxsim or fp16
  --generate N       run a decoder for N tokens
  --from-log FILE    look for the error that a log shows
  --time-budget S    stop searching after S seconds
  -o DIR             the folder to write
  --json             print the result as JSON
  -v                 print every check and every detail

Other commands:
  explain DIR        show what triggers the failure of a repro
  versions DIR       find the releases that broke and fixed it
  fuzz               find new bugs with generated models
  doctor             show which runtimes work here
  demo               reduce a real bug, in a few seconds

Each command has its own help, such as `onnx-reduce check --help`. The command
that shrinks a model is called `reduce`. `onnx-reduce --help-all` lists every
option, with the flags of trtexec and Polygraphy."""


class Command(NamedTuple):
    usage: str
    purpose: str
    example: str
    statuses: str


COMMANDS = {
    "reduce": Command(
        "MODEL [-o DIR] [options] [--check CMD...]",
        "Shrink a failing model to a small one that fails in the same way.",
        "model.onnx --runtime ort-cuda --inputs in.npz -o out",
        "0 a repro was written, 2 an error, 3 the model does not fail",
    ),
    "check": Command(
        "MODEL... [options]",
        "Say whether a model fails, and whose fault that is.",
        "check int8.onnx --against fp32.onnx --inputs in.npz",
        "0 it passes, 1 it fails, 2 an error or no verdict",
    ),
    "workaround": Command(
        "MODEL [-o DIR] [options]",
        "Find a small change that makes the whole model work.",
        "workaround model.onnx --runtime trt --fp16 --inputs in.npz -o out",
        "0 one was found, 1 none was, 2 an error, 3 the model does not fail",
    ),
    "explain": Command(
        "DIR [options]",
        "Change one thing at a time in a repro, to show what triggers the failure.",
        "explain out",
        "0 done, 2 an error",
    ),
    "versions": Command(
        "DIR [options]",
        "Find the releases that broke and fixed a repro. They are installed in a cache.",
        "versions out --releases 1.20.1 1.23.2",
        "0 done, 2 an error",
    ),
    "fuzz": Command(
        "[-o DIR] [options]",
        "Find distinct bugs with generated models, and reduce each.",
        "fuzz --runtime openvino --time-budget 300 -o findings",
        "0 nothing was found, 1 there are findings, 2 an error",
    ),
    "demo": Command("[-o DIR]", "Reduce a real failure in a generated network.", "demo", "0 done, 2 an error"),
    "doctor": Command(
        "[--runtime SPEC]",
        "Show which runtimes work on this machine.",
        "doctor --runtime ort-web",
        "0 at least one works, 2 none does",
    ),
}
# Of the many options of a command that takes a model, --help shows these.
_COMMON = {
    "--help-all", "--output", "--json", "--runtime", "--transform", "--against", "--metric", "--outputs", "--inputs",
    "--shapes", "--generate", "--python", "--time-budget", "--scrub", "--releases", "--interpreters", "--ops", "--from",
    "--known", "--seed",
}  # fmt: skip


class _Whole(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=26)


class _Short(_Whole):
    def add_argument(self, action: argparse.Action) -> None:
        if not action.option_strings or _COMMON.intersection(action.option_strings):
            super().add_argument(action)


def help_keywords(command: str, everything: bool) -> dict[str, Any]:
    """For `ArgumentParser`."""
    about, program = COMMANDS[command], "onnx-reduce" if command == "reduce" else f"onnx-reduce {command}"
    return {
        "prog": program,
        "usage": f"{program} {about.usage}",
        "description": f"{about.purpose}\n  onnx-reduce {about.example}",
        "epilog": f"exit status: {about.statuses}",
        "formatter_class": _Whole if everything else _Short,
    }
