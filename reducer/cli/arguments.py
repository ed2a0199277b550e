"""The command line's grammar."""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from reducer import __version__
from reducer.base.errors import ReducerError
from reducer.cli import polygraphy, trtexec
from reducer.cli.help import COMMANDS, OVERVIEW, help_keywords
from reducer.sandbox.system import command_text, command_words, is_program
from reducer.session.logs import with_log
from reducer.session.options import OPTIONS, Group, parse_options
from reducer.session.settings import Settings

_NOT_FOR_WORKAROUND = ("--until", "--without")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    argv = argv[2:] if list(argv[:2]) == ["debug", "reduce"] else argv
    named = bool(argv) and argv[0] in COMMANDS
    command = argv[0] if named else "reduce"
    if list(argv) in (["-h"], ["--help"]):
        print(OVERVIEW)
        raise SystemExit(0)
    parser = argparse.ArgumentParser(**help_keywords(command, "--help-all" in argv), allow_abbrev=False)
    parser.set_defaults(command=command, words=list(argv[named:]))
    add, reducing = parser.add_argument, command in ("reduce", "workaround")
    add("--help-all", action="help", help="show every option")
    add("--version", action="version", version=f"onnx-reducer {__version__}")
    add("--json", action="store_true", help="print the result as JSON, and all else to stderr")
    add(
        "-v",
        "--verbose",
        action="count",
        default=0,
        help="print every check and every detail; -vv adds the runtime's log",
    )
    if reducing or command in ("demo", "fuzz"):
        default = {"demo": "demo-repro", "fuzz": "findings"}.get(command, "MODEL's name + -repro")
        add("-o", "--output", type=Path, metavar="DIR", help=f"the folder to write (default: {default})")
    groups = {group: parser.add_argument_group(group.value) if "--help-all" in argv else parser for group in Group}
    for name, option in OPTIONS.items():
        if command in option.commands:
            text = option.help_for.get(command, option.help)
            group = groups[option.group] if option.group else parser
            group.add_argument(*option.flags, dest=name, help=text() if callable(text) else text, **option.argparse)
    if reducing or command == "check":
        what = (
            "an .onnx file, ONNX text, or a PyTorch export script with its own arguments after --"
            if reducing
            else "a model, a PyTorch export script, a bundle's folder or zip, or a folder of findings"
        )
        add("model", type=Path, nargs="?", metavar="MODEL", help=what)
        trtexec.add_options(groups[Group.PROFILES])
        polygraphy.add_options(groups[Group.POLYGRAPHY])
    elif command in ("explain", "versions"):
        add("model", type=Path, metavar="DIR", help="the folder that a reduction wrote")
        if command == "versions":
            add("--releases", nargs="+", default=[], metavar="VERSION", help="try just these (default: bisect all)")
            add("--interpreters", nargs="+", default=[], metavar="PYTHON", help="try the releases that these have")
    elif command == "fuzz":
        _add_fuzz_options(parser)
    elif command == "doctor":
        add("--runtime", metavar="SPEC", help="test only this one, such as ort-cpu:python=PATH")
    words, script_args = _without_script_args(argv[named:])
    parser.set_defaults(script_args=script_args)
    arguments, rest = parser.parse_known_args(words)
    if unknown := [word for word in rest if word.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest and command != "check":
        advice = "; only `onnx-reduce check` takes several models" * reducing
        parser.error(f"unrecognized arguments: {' '.join(rest)}{advice}")
    arguments.more_models = list(map(Path, rest))
    return arguments


def workaround_command(arguments: argparse.Namespace) -> str:
    """The user's own line, with `workaround` as its command."""
    if arguments.model.is_dir() or arguments.model.suffix == ".zip":  # A bundle holds only the repro.
        return "onnx-reduce workaround MODEL, with your whole model and its options"
    words, kept = iter(arguments.words), ["onnx-reduce", "workaround"]
    for word in words:
        if word in ("--check", "--"):
            kept += [word, *words]
        elif word in _NOT_FOR_WORKAROUND:
            next(words)
        elif word.partition("=")[0] not in (*_NOT_FOR_WORKAROUND, "--json"):
            kept.append(word)
    return command_text(kept)


def _without_script_args(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """What follows -- is the script's, unless the model itself does, or it is part of the user's check."""
    at = words.index("--") if "--" in words else len(words)
    is_script = "--check" not in words[:at] and any(word.endswith(".py") or _is_program(word) for word in words[:at])
    return (words[:at], words[at + 1 :]) if is_script else (words, ())


def _is_program(word: str) -> bool:
    return not word.endswith(".onnx") and is_program(word)


def settings_of(arguments: argparse.Namespace, note: Callable[[str], None]) -> Settings:
    """Also completes `arguments`, since a pasted line may name the model."""
    for text in (
        [*polygraphy.translate(arguments), *trtexec.translate(arguments)] if "from_trtexec" in arguments else ()
    ):
        note(text)
    given = parse_options(vars(arguments))
    if len(given.get("check", ())) == 1 and not shutil.which(given["check"][0]):  # A whole command in quotes.
        try:
            given["check"] = command_words(given["check"][0])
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


def _add_fuzz_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--ops", nargs="+", default=[], metavar="OP", help="use only these operators, like MatMul,Add")
    add("--from", type=Path, dest="source", metavar="MODEL", help="use this model's operators and fragments of it")
    add(
        "--known",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="skip the bugs that an earlier campaign has found",
    )
    add(
        "--models",
        type=int,
        metavar="N",
        help="stop after this many models in all (default: at the time budget, 300 s)",
    )
