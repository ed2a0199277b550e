"""Tell the names in the user's own code from those that anyone's messages hold."""

from __future__ import annotations

import contextlib
import functools
import mmap
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from reducer.bundle.privacy.ordinary import is_ordinary_text, is_public_name

_DEFINITION = re.compile(r"\b(?:def|class) +(\w+)")
_PLAIN_WORD = re.compile(r"[^\W\d_][a-z]*\d*")


@dataclass(frozen=True)
class OwnCode:
    writes_messages: bool = False  # It is Python or a command, and may say anything.
    sources: tuple[Path, ...] = ()
    libraries: tuple[Path, ...] = ()  # Plugins, whose messages mingle with the runtime's.

    @classmethod
    def of(cls, files: Iterable[Path], writes_messages: bool) -> OwnCode:
        found = [file for file in files if file.is_file()]
        sources = tuple(file for file in found if file.suffix == ".py")
        return cls(writes_messages, sources, () if writes_messages else tuple(found))

    @functools.cached_property
    def defined(self) -> set[str]:
        """Its functions, classes and modules, with those of the files beside it that it names."""
        waiting, seen, names = list(self.sources), set(self.sources), set[str]()
        for file in waiting:
            with contextlib.suppress(OSError):
                text = file.read_text(encoding="utf-8", errors="replace")
                names |= {file.stem, *_DEFINITION.findall(text)}
                imported = (file.with_name(f"{name}.py") for name in re.findall(r"(?:import|from) +(\w+)", text))
                waiting += (new := {other for other in imported if other.is_file()} - seen)
                seen |= new
        return {name for name in names if len(name) > 3 and not is_public_name(name)}

    def owns(self, word: str, is_used_as_code: bool) -> bool:
        """`is_used_as_code` says that the word is called, quoted, or joined to another by a dot or by colons."""
        if word in self.defined:
            return True
        is_plain = _PLAIN_WORD.fullmatch(word)
        if not (self.writes_messages or self.libraries) or (is_plain and not is_used_as_code):
            return False
        if (
            len(word) < (2 if is_used_as_code else 4)
            or is_public_name(word)
            or (word.isupper() and is_ordinary_text(word))
        ):
            return False
        return self.writes_messages or any(_holds(library, word) for library in self.libraries)


def _holds(library: Path, word: str) -> bool:
    with contextlib.suppress(OSError, ValueError), library.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(word.encode()) >= 0
    return False
