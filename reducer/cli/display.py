"""Progress: one live line on a terminal, plain lines elsewhere."""

from __future__ import annotations

import contextlib
import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from reducer.base.progress import Progress
from reducer.base.units import format_bytes, plural, shortened
from reducer.bundle.generation import Generation, lines

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIRST_SILENCE, _LONGEST_SILENCE = 10.0, 60.0  # Seconds without a line, where there is no live one.


def make_console(stderr: bool = False, plain: bool = False) -> Console:
    kind = False if plain else None
    return Console(
        stderr=stderr,
        force_terminal=kind,
        force_jupyter=kind,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )


def say(console: Console, label: str, text: str, style: str = "bold") -> None:
    """Print text that may come from a model or a log, and so may hold anything."""
    console.print(Text.assemble((f"{label}: ", style) if label else "", _CONTROL.sub("?", text)))


def is_verbose() -> bool:
    return logging.getLogger("reducer").isEnabledFor(logging.INFO)


@contextlib.contextmanager
def logging_to(console: Console, verbosity: int) -> Iterator[None]:
    """Through the console, so that the lines scroll past above the live one."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(console, "", record.getMessage())

    logger, handler = logging.getLogger("reducer"), Handler()
    level = logger.level
    if verbosity:
        logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class Display(Progress):
    def __init__(self, console: Console, notes: Sequence[str] = (), unit: str = "check") -> None:
        """The notes wait, because the first line names the runtime."""
        self._notes = notes
        self._unit = unit
        self._runtime = ""
        self._console = console
        self._start = time.monotonic()
        self._step = "starting the runtime"
        self._checks = 0
        self._size = ""
        self._nodes = self._bytes = 0
        self._spinner = Spinner("dots")
        self._live = Live(get_renderable=self._render, console=console, transient=True, refresh_per_second=8)
        self._last_line = self._start
        self._closed = threading.Event()
        self._heartbeat = threading.Thread(target=self._break_silences, daemon=True)
        self.has_result = False
        self.shows_generation = True  # `check` shows it after its verdict.

    def __enter__(self) -> Display:
        if self._console.is_terminal:
            self._live.start()
        else:
            self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self._closed.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()

    def started(self, runtime: str) -> None:
        (earlier, notes), (self._runtime, self._notes) = (self._runtime, self._notes), (runtime, ())
        if runtime != earlier:
            say(self._console, "Runtime", runtime)
        for text in notes:
            self.note(text)

    def exporting(self, name: str, exporter: str) -> None:
        say(self._console, "Export", f"{name}, with {exporter}")

    def failing(self, signature: str) -> None:
        self.has_result = True
        say(self._console, "Failure", shortened(signature, 600), "bold red")

    def generated(self, generation: Generation) -> None:
        for label, text in lines(generation) if self.shows_generation else ():
            say(self._console, label, text)

    def begin(self, step: str) -> None:
        self._step = step

    def checked(self, total: int) -> None:
        self._checks = total

    def best(self, nodes: int, size: int) -> None:
        self._size = f"{plural(nodes, 'node')}, {format_bytes(size)}"
        notable = nodes != self._nodes or size <= self._bytes // 2
        if not self._nodes:
            say(self._console, "Model", self._size)
        elif notable and self._checks and not self._console.is_terminal:  # With none, it replays an earlier run.
            self._say_where()
        if notable:
            self._nodes, self._bytes = nodes, size

    def note(self, text: str) -> None:
        say(self._console, "Note", text, "bold yellow")

    def _break_silences(self) -> None:
        """A step that goes on and on is mentioned less and less often."""
        silence, step = _FIRST_SILENCE, ""
        while not self._closed.wait(_FIRST_SILENCE / 10):
            silence = silence if self._step == step else _FIRST_SILENCE
            if time.monotonic() - self._last_line > silence:
                silence, step = min(2 * silence, _LONGEST_SILENCE), self._step
                self._say_where()

    def _say_where(self) -> None:
        self._last_line = time.monotonic()
        say(self._console, "", f"{self._elapsed():>7}  {self._state()}")

    def _state(self) -> str:
        if not self._checks:
            return self._step
        left = f"{self._size} left " if self._size else ""
        return f"{self._step}; {left}after {plural(self._checks, self._unit)}"

    def _elapsed(self) -> str:
        seconds = time.monotonic() - self._start
        return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f}:{int(seconds % 60):02}"

    def _render(self) -> Spinner:
        self._spinner.update(text=Text.assemble((f"{self._elapsed()}  ", "bold cyan"), self._state()))
        return self._spinner
