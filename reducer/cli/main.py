"""`onnx-reduce`: dispatch, and turn outcomes into exit statuses."""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

from reducer.base.errors import DoesNotFail, ReducerError, debugging
from reducer.bundle import generation
from reducer.cli import arguments as grammar
from reducer.cli.cause import show_checked
from reducer.cli.display import logging_to, make_console, say
from reducer.sandbox import system


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        gc.set_threshold(50_000)  # Imports and graphs make many objects, and few cycles.
    system.write_utf8()
    arguments = grammar.parse(sys.argv[1:] if argv is None else argv)
    console = make_console(stderr=arguments.json)
    try:
        with system.interruptible(), logging_to(console, arguments.verbose):
            status, result = _command(arguments.command)(arguments, console)
    except DoesNotFail as passed:
        say(console, "Nothing to reduce", str(passed))
        unchecked = [line for line in passed.details.get("unchecked", ()) if line not in str(passed)]
        show_checked(console, passed.details.get("outputs", ()), unchecked, is_step="generation" in passed.details)
        for label, text in generation.lines(passed.details["generation"]) if "generation" in passed.details else ():
            say(console, label, text)
        status, result = 3, {"status": "passes", "message": str(passed), **passed.details}
    except ReducerError as error:
        say(make_console(stderr=True), "onnx-reduce", str(error), "bold red")
        status, result = 2, {"status": "error", "message": str(error), **error.details}
    except KeyboardInterrupt as interrupt:
        say(console, "Interrupted", str(interrupt) or "nothing was written", "bold yellow")
        status, result = 130, {"status": "interrupted", "message": str(interrupt)}
    except Exception as error:  # Python would exit 1, which from `check` is a verdict.
        if debugging():
            raise
        message = f"internal error ({type(error).__name__}: {error}); ONNX_REDUCE_DEBUG=1 shows where"
        say(make_console(stderr=True), "onnx-reduce", message, "bold red")
        status, result = 2, {"status": "error", "message": message}
    if arguments.json:
        print(json.dumps(result, indent=2))
    if argv is None:
        gc.freeze()  # The process is about to end, and need not search its heap for cycles first.
    return status


def _command(name: str) -> Callable[..., tuple[int, Any]]:
    """`check` runs in every build of a team's, so it imports none of the other commands."""
    if name == "check":
        from reducer.cli.check import run

        return run
    from reducer.cli import commands

    command: Callable[..., tuple[int, Any]] = getattr(commands, name)
    return command
