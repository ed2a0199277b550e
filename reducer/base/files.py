"""Text as users save it, writes that a crash cannot leave half done, and paths that ONNX can name."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path

from reducer.base.errors import ReducerError


def require_utf8(path: str | os.PathLike[str], advice: str = "rename it") -> None:
    """A model names its weights by their paths, in protobuf strings, and runtimes take only such paths."""
    try:
        os.fspath(path).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise ReducerError(f"the path {shown} is not UTF-8, so ONNX cannot refer to files there; {advice}") from None


NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that then takes the place of `path` in one step."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def decoded(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell and Excel write. Every line then ends in a newline."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")
