"""The installed backends, ours like anyone's."""

from __future__ import annotations

import difflib
import functools
from importlib import metadata

from reducer.base.errors import ReducerError
from reducer.subjects.backend import Backend

GROUP = "onnx_reducer.backends"


@functools.cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name)}


def names() -> list[str]:
    return list(_entry_points())


def runtimes() -> list[str]:
    return [name for name in names() if name not in transforms()]


def transforms() -> list[str]:
    return [name for name, each in backends().items() if each.rewrites]


@functools.cache
def backend(name: str) -> Backend:
    if not names():
        raise ReducerError("no runtime is registered, because onnx-reducer is not installed; run pip install on it")
    if name not in _entry_points():
        close = difflib.get_close_matches(name.lower(), runtimes(), n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise ReducerError(f"unknown runtime '{name}'{hint}; choose from {', '.join(runtimes())}")
    try:
        found: Backend = _entry_points()[name].load()
    except Exception as error:
        raise ReducerError(f"the backend of {name} cannot be loaded: {type(error).__name__}: {error}") from error
    return found


@functools.cache
def backends() -> dict[str, Backend]:
    """Every backend that loads. A broken one from another package is skipped, unless a job names it."""
    found = {}
    for name in names():
        try:
            found[name] = backend(name)
        except ReducerError:
            continue
    return found
