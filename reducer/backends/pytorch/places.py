"""Find the line of the user's code, and the module, that a call or an exception comes from."""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARY = re.compile(r"[/\\](torch|torchvision|torchaudio|functorch|onnxscript|onnx_ir|onnx|numpy|sympy)[/\\]")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_STANDARD = sysconfig.get_path("stdlib")
_QUOTED_FRAME = re.compile(r'File "(.+)", line (\d+)|^(.+\.py)\((\d+)\): ', re.MULTILINE)
_LONGEST_CODE = 200
made_at: weakref.WeakKeyDictionary[Any, tuple[str, int]] = weakref.WeakKeyDictionary()  # Where each module was made.


def is_foreign(file: str) -> bool:
    """Whether the file is torch's, Python's or ours."""
    if found := _INSTALLED.search(file):
        return bool(_LIBRARY.match(file, found.end() - 1)) or file.startswith(_OURS)
    return file.startswith((_OURS, _STANDARD, os.path.dirname(torch.__file__) + os.sep, "<frozen", "<eval", "<string"))


def stack() -> Iterator[tuple[FrameType, int]]:
    """The running frames with their lines, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame, frame.f_lineno
        frame = frame.f_back


def first_of_user(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    lines = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((each for each in lines if not is_foreign(each[0])), None)


def describe(file: str, line: int, module: str = "") -> str:
    """Like `net.py:7, in layers.0 (Attention): z = q @ v`."""
    code = linecache.getline(file, line).strip()[:_LONGEST_CODE]
    file = os.path.relpath(file) if os.path.abspath(file).startswith(os.getcwd() + os.sep) else file
    return f"{file}:{line}" + f", in {module}" * bool(module) + f": {code}" * bool(code)


class Places:
    def __init__(self, model: Any) -> None:
        modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self._names = {id(module): name for name, module in modules}

    def here(self) -> str:
        return self._of(stack())

    def of_error(self, error: BaseException) -> str:
        """The user's innermost frame. An exporter's own error has none, but holds the node that it failed on."""
        tracebacks = [frames_of(each) for each in reversed(causes(error))]
        found = next(filter(None, map(self._of, tracebacks)), "")
        return found or next(filter(None, (_of_node(frame) for frames in tracebacks for frame, _ in frames)), "")

    def _of(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        """A helper function of an installed package is passed over, but a module's own method is not."""
        innermost, label, found = None, "", None
        for frame, line in frames:
            file, owner = frame.f_code.co_filename, frame.f_locals.get("self")
            if file.startswith(_OURS) and frame.f_code.co_name in ("call", "export", "capture"):
                break  # What lies further out is the script around the export.
            if innermost is None and id(owner) in self._names:
                innermost, name, kind = owner, self._names[id(owner)], type(owner).__name__
                label = f"{name} ({kind})" if name else kind
            if not (found or is_foreign(file)) and (isinstance(owner, torch.nn.Module) or not _INSTALLED.search(file)):
                found = file, line
            if found and label:
                break
        found = found or (made_at.get(innermost) if innermost is not None else None)
        return describe(*found, label) if found else ""


def causes(error: BaseException) -> list[BaseException]:
    """The exception, and those that it was raised from, outermost first."""
    found = [error]
    while (cause := found[-1].__cause__) is not None and cause not in found:
        found.append(cause)
    return found


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Innermost first."""
    frames, link = [], error.__traceback__
    while link:
        frames.append((link.tb_frame, link.tb_lineno))
        link = link.tb_next
    return frames[::-1]


def _of_node(frame: FrameType) -> str:
    node = frame.f_locals.get("node")
    if isinstance(node, torch.fx.Node):
        quoted = _QUOTED_FRAME.findall(node.meta.get("stack_trace") or "")[::-1]
    else:
        quoted = _QUOTED_FRAME.findall(node.sourceRange()) if isinstance(node, torch._C.Node) else []
    lines = ((python or traced, int(line or traced_line)) for python, line, traced, traced_line in quoted)
    return next((describe(*each) for each in lines if not is_foreign(each[0])), "")
