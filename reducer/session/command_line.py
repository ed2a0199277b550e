"""The command that does what a call from Python did."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from reducer.sandbox.system import command_text
from reducer.session.options import OPTIONS, parse_options

# What to save a value as, if it is an object in memory.
_FILES = {"model": "model.onnx", "against": "original.onnx", "inputs": "inputs.npz", "expected": "expected.npz"}


def command_line(command: str, model: Any, keywords: Mapping[str, Any]) -> str:
    """`command` is empty for a reduction. An object in memory gets a file's name, and a comment says to save it."""
    unsaved: list[str] = []

    def word(name: str, value: Any) -> str:
        if isinstance(value, (str, int, float, os.PathLike)):
            return str(os.fspath(value) if isinstance(value, os.PathLike) else value)
        stem, _, suffix = _FILES[name].partition(".")
        count = sum(each.startswith(stem) for each in unsaved)
        unsaved.append(f"{stem}{count + 1 if count else ''}.{suffix}")
        return unsaved[-1]

    words, given = ["onnx-reduce", *filter(None, [command]), word("model", model)], parse_options(keywords)
    for name, value in sorted(given.items(), key=lambda item: item[0] == "check"):
        option = OPTIONS[name]
        if value is False or not option.flags or (command or "reduce") not in option.commands:
            continue
        flag = next(flag for flag in option.flags if flag.startswith("--"))
        values = [] if value is True else list(value) if isinstance(value, (list, tuple)) else [value]
        if name == "check" or not values:
            words += [flag, *values]
        for each in (word(name, each) for each in values if name != "check"):
            words += [f"{flag}={each}"] if each.startswith("-") else [flag, each]
    words += ["--", *given["script_args"]] if given.get("script_args") else []
    return command_text(words) + f"  # First save {' and '.join(unsaved)}." * bool(unsaved)
