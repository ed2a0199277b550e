"""`onnx-reduce`: dispatch, and turn outcomes into exit statuses."""

from __future__ import annotations

import gc
import json
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from reducer.base.errors import DoesNotFail, ReducerError, debugging
from reducer.bundle import generation
from reducer.cli import arguments as grammar
from reducer.cli import commands
from reducer.cli.cause import show_checked
from reducer.cli.display import logging_to, make_console, say


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        gc.set_threshold(50_000)  # Imports and graphs make many objects, and few cycles.
    arguments = grammar.parse(sys.argv[1:] if argv is None else argv)
    console = make_console(stderr=arguments.json)
    command: Callable[..., commands.Ending] = getattr(commands, arguments.command)
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in previous.items():
        if number != signal.SIGHUP or handler != signal.SIG_IGN:  # nohup keeps its meaning.
            signal.signal(number, _interrupt)
    try:
        with logging_to(console, arguments.verbose):
            status, result = command(arguments, console)
    except DoesNotFail as passed:
        say(console, "Nothing to reduce", str(passed))
        unchecked = [line for line in passed.details.get("unchecked", ()) if line not in str(passed)]
        show_checked(console, passed.details.get("outputs", ()), unchecked)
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
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if arguments.json:
        print(json.dumps(result, indent=2))
    if argv is None:
        gc.freeze()  # The process is about to end, and need not search its heap for cycles first.
    return status


def _interrupt(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # A second one ends the program at once, which the journal survives.
    raise KeyboardInterrupt
