"""Have the backends read the user's log."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.jobs.common.settings import Settings
from reducer.subjects import registry
from reducer.subjects.backend import LogReading
from reducer.subjects.runtime import Runtime


def read_log(path: str | os.PathLike[str], runtime: Runtime | None) -> tuple[Runtime, LogReading]:
    """Also says whose log it is, if the user has not."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ReducerError(f"cannot read the log {path}: {error.strerror}") from None
    readings = [(Runtime(name), found) for name, each in registry.backends().items() if (found := each.read_log(text))]
    if not readings:
        raise ReducerError(
            f"{path} holds no error, crash or command line of a runtime that is known here; a log must be UTF-8 text"
        )
    author, reading = max(
        readings,
        key=lambda each: (each[0] == (runtime and Runtime(runtime.name)), each[1].certainty, each[0].installed),
    )
    return runtime or author, reading


def with_log(settings: Settings) -> tuple[Settings, Path | None, list[str]]:
    """Add what the log's command line says, where the user has not said it. Also returns its model, and notes."""
    if settings.from_log is None:
        return settings, None, []
    runtime, reading = read_log(settings.from_log, Runtime.parse(settings.runtime) if settings.runtime else None)
    notes = list(reading.notes)
    if foreign := [key for key in reading.options if runtime.setting(key) is None]:
        if reading.typed:
            raise ReducerError(f"the log's command line sets {', '.join(foreign)}, which {runtime.name} does not have")
        notes.append(f"the log's build had the settings {', '.join(foreign)}, which {runtime.name} does not have")
    found = reading.settings if reading.typed or runtime.backend.takes_profiles else {}
    given: dict[str, Any] = {k: v for k, v in found.items() if k != "model" and getattr(settings, k) is None}
    options = {key: value for key, value in reading.options.items() if key not in foreign}
    runtime = Runtime(runtime.name, {**options, **runtime.settings})
    model = reading.settings.get("model")
    return replace(settings, runtime=str(runtime), **given), Path(model) if model else None, notes
