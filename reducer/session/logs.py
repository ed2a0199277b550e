"""Have the backends read the user's log."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.base.files import decoded
from reducer.session.settings import Settings
from reducer.subjects import registry
from reducer.subjects.backend import LogReading
from reducer.subjects.messages import without_colours
from reducer.subjects.runtime import Runtime

_ENOUGH_ENTRIES = 5000
# PowerShell names the program before the first line of its stderr, and says after it where the call stood.
_POWERSHELL = re.compile(
    r"^\S+ : ((?:.+\n)+?)At .*:\d+ char:\d+\n(?:\s*\+ .*\n|\s.*\n)*? *\+ FullyQualifiedErrorId.*\n(?: *\n)?",
    re.MULTILINE,
)


def read_log(path: str | os.PathLike[str], runtime: Runtime | None) -> tuple[Runtime, LogReading]:
    """Also says whose log it is, if the user has not."""
    if Path(path).is_fifo():
        raise ReducerError(f"the log {path} is a pipe, which can be read only once; save it in a file")
    try:
        text = decoded(Path(path).read_bytes())
    except OSError as error:
        raise ReducerError(f"cannot read the log {path}: {error.strerror}") from None
    text = _without_prefixes(_as_printed(text))
    readings = [(Runtime(name), found) for name, each in registry.backends().items() if (found := each.read_log(text))]
    if not readings:
        raise ReducerError(
            f"{path} holds no error, crash or command line of a runtime that is known here; it may be cut short"
        )
    author, reading = max(
        readings,
        key=lambda each: (each[0] == (runtime and Runtime(runtime.name)), each[1].certainty, each[0].installed),
    )
    return runtime or author, reading


def _as_printed(text: str) -> str:
    """Undo what Docker's log driver, PowerShell, a terminal or a web page has added."""
    text = re.sub(r'^\{"log":.*\n?', _from_docker, text, flags=re.MULTILINE)
    text = text.replace("\0", "").replace("\xa0", " ")  # On Windows, a runtime may write UTF-16 amid other text.
    text = _POWERSHELL.sub(lambda block: block[1].replace("\n", "") + "\n", without_colours(text))
    return re.sub(r"^```.*\n?", "", text, flags=re.MULTILINE)


def _from_docker(line: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(line[0])["log"]).replace("\r\n", "\n")
    return line[0]


def _without_prefixes(text: str) -> str:
    """A CI service, Docker or syslog puts its own before every line, and so inside an entry of several lines."""
    starts = "|".join(sorted({backend.messages.entry_start for backend in registry.backends().values()}))
    entries = itertools.islice(re.finditer(f"^(.*?)(?:{starts})", text, re.MULTILINE), _ENOUGH_ENTRIES)
    prefixes = Counter(re.sub(r"\d+", "0", entry[1]) for entry in entries)
    prefix = prefixes.most_common(1)[0][0] if prefixes else ""
    pattern = re.escape(prefix.removesuffix(" ")).replace("0", r"\d+")
    return re.sub(f"^{pattern} ?", "", text, flags=re.MULTILINE) if prefix.strip() else text


def with_log(settings: Settings, own_line: bool = False) -> tuple[Settings, Path | None, list[str]]:
    """Add what the log's command line says, where the user has not said it. Also returns its model, and notes.

    With `own_line`, the user has given a whole line in its place.
    """
    if settings.from_log is None:
        return settings, None, []
    runtime, reading = read_log(settings.from_log, Runtime.parse(settings.runtime) if settings.runtime else None)
    model = Path(reading.settings["model"]) if "model" in reading.settings else None
    if own_line:
        return replace(settings, runtime=str(runtime)), model, []
    applies, notes = reading.typed or runtime.backend.takes_profiles, list(reading.notes)
    if reading.refused and applies:
        raise ReducerError(
            f"cannot build as the log did with {', '.join(reading.refused)}, so the result might be another failure "
            f"or none. If the failure does not need it, give the other settings with {reading.override}, or take it "
            "out of a copy of the log. Otherwise run your own command with --check"
        )
    if foreign := [key for key in reading.options if runtime.setting(key) is None]:
        if reading.typed:
            raise ReducerError(f"the log's command line sets {', '.join(foreign)}, which {runtime.name} does not have")
        notes.append(f"the log's build had the settings {', '.join(foreign)}, which {runtime.name} does not have")
    found = reading.settings if applies else {}
    given: dict[str, Any] = {k: v for k, v in found.items() if k != "model" and getattr(settings, k) is None}
    own_shapes = not settings.generates_inputs or settings.min_shapes or settings.opt_shapes or settings.max_shapes
    if own_shapes and not reading.typed:  # The log's may be its tool's guess.
        given.pop("shapes", None)
    has_own_inputs = settings.inputs is not None or settings.data_loader_script is not None
    if applies and reading.default_shapes and not (has_own_inputs or settings.shapes):
        given["shapes"] = ",".join(filter(None, [given.get("shapes"), reading.default_shapes]))
    options = {key: value for key, value in reading.options.items() if key not in foreign}
    runtime = Runtime(runtime.name, {**options, **runtime.settings})
    return replace(settings, runtime=str(runtime), **given), model, notes
