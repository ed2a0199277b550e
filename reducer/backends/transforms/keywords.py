"""A tool's keyword arguments, between the text of a SPEC and Python's values."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reducer.subjects.backend import Options, Setting

if TYPE_CHECKING:
    from reducer.graph.case import Case

ANY_VALUE = Setting(".+", "a value: a number, true or false, a word, or a Python literal in quotes")
WORDS = Setting(".+", "a word, or several joined by +")
NAMES = Setting(".+", "a name of the model's, or several joined by +")
BY_NAME = Setting(r"\{.*\}", """a dict by input, like "{'x': [1, 3]}\"""")
WORD = Setting(r"[\w.]+", "a word")
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True, repr=False)
class Withheld:
    """A keyword that no bundle holds. A script reads its value from the environment."""

    key: str
    value: Any

    @property
    def variable(self) -> str:
        return f"KEYWORD_{self.key.upper()}"

    @property
    def text(self) -> str:
        """The variable's value. A script may run in any folder."""
        value = _with_whole_paths(self.value)
        return value if isinstance(value, str) else json.dumps(value)

    def __repr__(self) -> str:
        """The code that stands for it in a script."""
        read = f"os.environ[{json.dumps(self.variable)}]"
        return read if isinstance(self.value, str) else f"json.loads({read})"


def _with_whole_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_whole_paths, value))
    return os.path.abspath(value) if isinstance(value, str) and os.path.exists(value) else value


def value_of(text: str, setting: Setting | None) -> Any:
    if setting in (WORDS, NAMES) and not text.startswith("["):
        return text.split("+")
    try:
        return json.loads(json.dumps(ast.literal_eval(text), allow_nan=False))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return _WORDS.get(text.lower(), text)


def text_of(words: list[str]) -> str:
    plain = words and not any(re.search(r"""[+,"]|^\[|^\s|\s$""", word) for word in words)
    return "+".join(words) if plain else repr(words)


def keywords_of(options: Options, settings: Mapping[str, Setting]) -> dict[str, Any]:
    """`group.key=value` is an entry of the dict that the keyword `group` takes."""
    found: dict[str, Any] = {}
    for key, text in sorted(options.items()):
        group, _, inner = key.partition(".")
        value = value_of(text, settings.get(key))
        earlier = found.get(group)
        found[group] = {**(earlier if isinstance(earlier, dict) else {}), inner: value} if inner else value
    return found


def extended(options: Options, key: str, words: list[str]) -> Options:
    earlier = value_of(options[key], WORDS) if key in options else []
    return {**options, key: text_of(list(dict.fromkeys([*earlier, *words])))}


def in_current_names(case: Case, settings: Mapping[str, Setting]) -> Options:
    """The case's options with the names that it has now, and without those that it has lost."""
    options = dict(case.options)
    for key in (key for key in case.options if settings.get(key) in (NAMES, BY_NAME)):
        now = {name: name for name in case.names - case.aliases.keys()}
        now |= {old: name for name, old in case.aliases.items() if name in case.names}
        value = value_of(options.pop(key), settings[key])
        if isinstance(value, dict) and (entries := {now[name]: item for name, item in value.items() if name in now}):
            options[key] = repr(entries)
        elif isinstance(value, list) and (names := [now[name] for name in map(str, value) if name in now]):
            options[key] = text_of(names)
    return options
