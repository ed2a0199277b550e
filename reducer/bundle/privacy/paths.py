"""Find the paths in a text, in POSIX and Windows spellings, whether or not they exist on this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from reducer.bundle.privacy.ordinary import is_ordinary_text

_PART = r"""[^\s/\\:*?'"`<>|()\[\]{},;=]+"""
_SLASH = r"(?:/|\\{1,4})"  # Python doubles a backslash when it quotes a path.
_ROOT = rf"(?:[A-Za-z]:{_SLASH}|\\{{2,4}}|file:/+|~{_SLASH}|\.{{1,2}}{_SLASH}|/(?={_PART}/))"
_FOLDERS = rf"(?:{_PART}(?: \(?{_PART}\)?){{0,3}}{_SLASH})*"  # A folder's name may have a few spaces.
_START = r"(?<![\w.<>/\\~-])"
_PATHS = re.compile(
    rf"""(?<=['"]){_ROOT}[^'"\n]*(?=['"])"""
    rf"|{_START}{_ROOT}{_FOLDERS}(?:{_PART})?"
    rf"|{_START}(?<!:)(?:{_PART}{_SLASH})+{_PART}\.[A-Za-z]\w{{0,7}}\b"
)
_SOURCE_FILE = re.compile(r".+\.(?:h|hpp|cc|cpp|cu|cuh)")
_HOMES = ("home", "users")


def replace_paths(text: str, hide: Callable[[str], str], names: Collection[str], keeps_sources: bool) -> str:
    """Put what `hide` returns in the place of each path. A node's name may look like one, and stays if in `names`.

    With `keeps_sources`, the names of C++ files are taken for a vendor's.
    """

    def replaced(match: re.Match[str]) -> str:
        path = match[0].rstrip(".")
        if path in names:
            return match[0]
        return ((keeps_sources and _public_end(path)) or hide(path)) + match[0][len(path) :]

    return _PATHS.sub(replaced, text)


def parts_of(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\:]+", path) if part.strip(".~")]


def _public_end(path: str) -> str:
    """A runtime's messages name its source files, which tell failures apart. Only folders with common names stay."""
    *folders, name = parts_of(path) or [""]
    if not _SOURCE_FILE.fullmatch(name):
        return ""
    is_private = [
        not is_ordinary_text(part) or part.lower() in _HOMES or before.lower() in _HOMES or len(part) == 1
        for before, part in zip(["", *folders], folders, strict=False)
    ]
    if os.path.isabs(path) and os.path.exists(Path(*Path(path).parts[:3])):
        return name
    if not any(is_private):
        return path
    return "/".join([*folders[len(folders) - is_private[::-1].index(True) :], name])
