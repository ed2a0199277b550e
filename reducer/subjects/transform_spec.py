"""What `--transform` takes: a tool's name or the user's FILE.py, with keywords."""

from __future__ import annotations

import difflib
import os
import re

from reducer.base.errors import ReducerError
from reducer.subjects import registry
from reducer.subjects.runtime import TRANSFORM_FILE, Runtime


def tool_names() -> list[str]:
    return [name for name in registry.transforms() if name != TRANSFORM_FILE]


def parse_transform(spec: str) -> Runtime:
    name = spec.strip().partition(":")[0]
    if name in registry.transforms():
        return Runtime.parse(spec)
    if file := re.fullmatch(r"(.*?\.py)(?::(.*))?", spec):
        if not os.path.isfile(path := os.path.expanduser(file[1])):
            raise ReducerError(f"--transform names the file {file[1]}, which does not exist")
        keywords = Runtime.parse(f"{TRANSFORM_FILE}:{file[2] or ''}", portable=True).settings
        return Runtime(TRANSFORM_FILE, {**keywords, "path": os.path.abspath(path)})
    close = difflib.get_close_matches(name.lower(), tool_names(), n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    raise ReducerError(f"unknown transform '{name}'{hint}; give a FILE.py, or choose from {', '.join(tool_names())}")
