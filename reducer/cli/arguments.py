"""The command line's grammar."""

from __future__ import annotations

import argparse
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path

from reducer import __version__
from reducer.base.errors import ReducerError
from reducer.base.units import parse_bytes
from reducer.cli import polygraphy, trtexec
from reducer.session.logs import with_log
from reducer.session.settings import KINDS, Settings
from reducer.subjects import registry
from reducer.subjects.transform_spec import tool_names

_OVERVIEW = """\
other commands:
  onnx-reduce check MODEL|DIR   one verdict, with the same options (exit 1 fails, 0 passes, 2 cannot tell)
  onnx-reduce explain DIR       show what triggers the failure of a repro
  onnx-reduce workaround MODEL  find a small change that makes the whole model work
  onnx-reduce versions DIR      find the releases that broke and fixed it
  onnx-reduce fuzz              find new bugs in generated models
  onnx-reduce demo              reduce a real failure in a generated network
  onnx-reduce doctor            show which runtimes work here

exit status: 0 a verified repro was written, 2 bad input or a broken environment,
3 the model does not fail, 130 interrupted (the best result so far is written)."""


_COMMANDS = {
    "reduce": (
        "MODEL [-o DIR] [options] [--check CMD...]",
        "Shrink a failing ONNX model to a small one that fails in the same way.",
    ),
    "check": (
        "MODEL|DIR [options]",
        "Say whether a model fails, or replay a bundle or a folder of findings. Exit 1 fails, 0 passes, 2 cannot tell.",
    ),
    "workaround": (
        "MODEL [-o DIR] [options]",
        "Find a small change that makes the whole model work. Exit 1 if there is none.",
    ),
    "explain": ("DIR [options]", "Vary a repro one factor at a time, to show what triggers the failure."),
    "versions": ("DIR [options]", "Find the releases that broke and fixed a repro. This installs them into a cache."),
    "fuzz": ("[-o DIR] [options]", "Find distinct bugs in generated models, and reduce each. Exit 1 if one is new."),
    "demo": ("[-o DIR]", "Reduce a real failure in a generated network."),
    "doctor": ("[--runtime SPEC]", "Show which runtimes work on this machine."),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    argv = argv[2:] if list(argv[:2]) == ["debug", "reduce"] else argv
    named = bool(argv) and argv[0] in _COMMANDS
    command = argv[0] if named else "reduce"
    program = "onnx-reduce" if command == "reduce" else f"onnx-reduce {command}"
    parser = argparse.ArgumentParser(
        prog=program,
        usage=f"{program} {_COMMANDS[command][0]}",
        description=_COMMANDS[command][1],
        epilog=_OVERVIEW if command == "reduce" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=command)
    add, reducing = parser.add_argument, command in ("reduce", "workaround")
    add("--version", action="version", version=f"onnx-reducer {__version__}")
    add("--json", action="store_true", help="print the result as JSON, and all else to stderr")
    add("-v", "--verbose", action="count", default=0, help="a line for each check; twice, the runtime's own log too")
    if reducing or command in ("demo", "fuzz"):
        default = {"demo": "demo-repro", "fuzz": "findings"}.get(command, "MODEL's name + -repro")
        add("-o", "--output", type=Path, metavar="DIR", help=f"the folder to write (default: {default})")
    if reducing or command == "check":
        what = (
            "an .onnx file, or ONNX text" if reducing else "a model, a bundle's folder or zip, or a folder of findings"
        )
        add("model", type=Path, nargs="?", metavar="MODEL", help=what)
        _add_failure_options(parser)
        add("--from-log", type=Path, metavar="FILE", help="take the failure and the command line from a runtime's log")
        if command == "reduce":
            add(
                "--without", type=Path, metavar="FILE", help="first cut out an earlier repro, whose run wrote this file"
            )
        if not reducing:
            add("--until", choices=["parse", "build"], help="stop there, and exit 0 if the model gets that far")
        _add_input_options(parser)
        _add_limit_options(parser, reducing)
        if reducing:
            _add_result_options(parser)
        trtexec.add_options(parser)
        polygraphy.add_options(parser)
    elif command in ("explain", "versions"):
        add("model", type=Path, metavar="DIR", help="the folder that a reduction wrote")
        _add_failure_options(parser)
        _add_limit_options(parser, False)
        if command == "versions":
            add("--releases", nargs="+", default=[], metavar="VERSION", help="try just these (default: bisect all)")
            add("--interpreters", nargs="+", default=[], metavar="PYTHON", help="try the releases that these have")
    elif command == "fuzz":
        _add_fuzz_options(parser)
    elif command == "doctor":
        add("--runtime", metavar="SPEC", help="test only this one, such as ort-cpu:python=PATH")
    return parser.parse_args(argv[named:])


def settings_of(arguments: argparse.Namespace, note: Callable[[str], None]) -> Settings:
    """Also completes `arguments`, since a pasted line may name the model."""
    for text in (
        [*polygraphy.translate(arguments), *trtexec.translate(arguments)] if "from_trtexec" in arguments else ()
    ):
        note(text)
    given = {f.name: value for f in fields(Settings) if (value := getattr(arguments, f.name, None)) is not None}
    if "memory" in given:
        given["memory"] = parse_bytes(given["memory"])
    if len(given.get("check", ())) == 1 and not shutil.which(given["check"][0]):  # A whole command in quotes.
        try:
            given["check"] = shlex.split(given["check"][0])
        except ValueError as error:
            raise ReducerError(f"cannot read the check command: {error}") from None
    settings, logged_model, notes = with_log(Settings.of_user(**given), bool(getattr(arguments, "from_trtexec", None)))
    for text in notes:
        note(text)
    if getattr(arguments, "model", "") is None:
        if logged_model is None:
            raise ReducerError("name the model: onnx-reduce MODEL [options]; see onnx-reduce --help")
        if not logged_model.exists():
            raise ReducerError(f"the log's model {logged_model} is not here; name yours as MODEL")
        arguments.model = logged_model
    return settings


def _add_failure_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the failure").add_argument
    add(
        "--runtime",
        metavar="SPEC",
        help=f"NAME[:key=value,...] with NAME one of {', '.join(registry.runtimes())}; or FILE.py, which defines "
        "run(model_path, inputs) (default: the best that works)",
    )
    _add_transform_option(add)
    add(
        "--against",
        metavar="SPEC",
        help="the model before its conversion; or the reference, or none (default: ort-cpu:opt=none)",
    )
    add("--control", metavar="SPEC", help="a runtime on which every candidate must pass")
    add("--expected", metavar="FILE", help="recorded outputs, to judge the original by")
    add("--fail", choices=KINDS, metavar="KIND", help=f"one of {', '.join(KINDS)} (default: find out)")
    add("--ratio", type=float, metavar="X", help="for slow and memory: so many times the reference's (default: 1.5)")
    add("--fail-regex", action="extend", nargs="+", metavar="RE", help="the message or log must match one of these")
    for name, purpose in (
        ("fail", "the exit status, signal or error code"),
        ("ignore-fail", "codes that do not count"),
    ):
        add(f"--{name}-code", f"--{name}-returncode", action="extend", nargs="+", type=int, metavar="N", help=purpose)
    add("--atol", type=float, help="absolute tolerance (default: by dtype and by the tensor's scale)")
    add("--rtol", type=float, help="relative tolerance (default: by dtype)")
    add("--metric", metavar="NAME:X", help="judge by quality in their place: cosine:0.999, psnr:40 or top:1")
    add(
        "--check",
        nargs=argparse.REMAINDER,
        help="last on the line: a command that exits nonzero on the failure; {} is the candidate, {inputs} its .npz",
    )


def _add_transform_option(add: Callable[..., object]) -> None:
    add(
        "--transform",
        metavar="SPEC",
        help=f"a tool to test that rewrites models, with [:key=value,...]: FILE.py, {', '.join(tool_names())}",
    )


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("inputs").add_argument
    add(
        "--inputs",
        action="append",
        metavar="FILE",
        help=".npz, .npy, raw, text, Polygraphy JSON or test_data_set; repeat for more samples (default: generated)",
    )
    add("--shapes", help="shapes of dynamic inputs, like x:1x3x224x224,mask:1x8, or sizes by name, like batch=2")
    add("--seed", type=int, metavar="N", help="for generated values (default: 0)")


def _add_result_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the result").add_argument
    add("--keep-names", action="store_true", help="leave the original names and metadata in")
    add("--scrub", action="store_true", help="write no zip, and exit 2, while original values remain")
    add(
        "--min-good",
        "--minimal-good",
        nargs="?",
        const=True,
        metavar="FILE",
        help="also write the nearest model that passes (default: DIR/min-good.onnx)",
    )


def _add_limit_options(parser: argparse.ArgumentParser, reducing: bool) -> None:
    add = parser.add_argument_group("limits").add_argument
    add("--timeout", type=float, metavar="SECONDS", help="for one check (default: from the original's size and time)")
    add("--memory", metavar="SIZE", help="for one worker, like 8G (default: 90%% of what is free)")
    add("--repeat", type=int, metavar="N", help="runs that must all pass, for a rare failure (default: measured)")
    if reducing:
        add("-j", "--jobs", type=int, metavar="N", help="checks side by side (default: up to 4; 1 with --check)")
        add("--time-budget", type=float, metavar="SECONDS", help="stop searching then, and verify what there is")
        add("--ray", nargs="?", const="local", metavar="ADDRESS", help="run on a Ray cluster (default: start one here)")


def _add_fuzz_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--runtime", metavar="SPEC", help="the runtime to test (default: the best that works)")
    _add_transform_option(add)
    add("--against", metavar="SPEC", help="the reference (default: ort-cpu:opt=none, then reference)")
    add("--metric", metavar="NAME:X", help="judge outputs by quality: cosine:0.999, psnr:40 or top:1")
    add("--seed", type=int, metavar="N", help="decides the models (default: 0)")
    add("--ops", nargs="+", default=[], metavar="OP", help="use only these operators, like MatMul,Add")
    add("--from", type=Path, dest="source", metavar="MODEL", help="draw on this model's operators and fragments")
    add(
        "--known",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="skip the findings of an earlier campaign",
    )
    add(
        "--models",
        type=int,
        metavar="N",
        help="stop after this many models in all (default: at the time budget, 300 s)",
    )
    _add_limit_options(parser, True)
