"""Find trtexec's own words in a line of a script, or in the one that it logs."""

from __future__ import annotations

import re
import shlex
from pathlib import PureWindowsPath

from reducer.base.errors import ReducerError

PROGRAM = r"(?:trtexec|tensorrt_rtx)(?:\.exe)?"
LOGGED = r"&&&& (?:RUNNING|FAILED|PASSED) TensorRT.*? # "
CONTINUATION = r"[\\^`][ \t]*\r?\n"


def split(line: str) -> tuple[str, list[str]]:
    """The program's name, and its arguments."""
    line = line.lstrip("\ufeff").replace("\xa0", " ")  # A web page indents with spaces that do not break.
    logged = re.search(LOGGED, line)
    # It logs its arguments joined by spaces, with no quotes around those that hold one.
    words = re.split(r"\s+(?=--?[a-zA-Z])", line[logged.end() :].strip()) if logged else _shell_words(line)
    first = _first_argument(words)
    ends = (at for at in range(first, len(words)) if re.match(r"\d?[|<>]|[&;#]", words[at]))
    arguments = words[first : next(ends, len(words))]
    if not any(word.startswith("--") for word in arguments):
        raise ReducerError("the trtexec line holds no flags; put the whole line in quotes")
    return PureWindowsPath(words[first - 1]).stem if first else "trtexec", arguments


def _shell_words(line: str) -> list[str]:
    # A backslash is part of a Windows path, except before the quotes that trtexec wants around a name.
    lexer = shlex.shlex(re.sub(CONTINUATION, " ", line).replace("\\'", ""), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise ReducerError(f"cannot read the trtexec line: {error}") from None


def _first_argument(words: list[str]) -> int:
    """What starts it, such as `docker run`, has flags of its own."""
    named = [at for at, word in enumerate(words, 1) if word[:2] != "--" and re.search(rf"(^|[/\\]){PROGRAM}$", word)]
    model = next((at for at, word in enumerate(words) if word.startswith("--onnx")), None)
    chosen = named[:1] if model is None else [at for at in named if at <= model][-1:]
    return chosen[0] if chosen else next((at for at, word in enumerate(words) if word.startswith("--")), len(words))
