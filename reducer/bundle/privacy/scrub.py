"""Text without traces of the user's model or machine."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import re
import socket
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from reducer.base.failure import Failure, Kind
from reducer.bundle.privacy import public
from reducer.graph.case import Case
from reducer.graph.scopes import all_nodes
from reducer.oracle.signature import Signature

HIDDEN = "<path>"
_Fields = TypeVar("_Fields")
_PATH = re.compile(r"(?<![\w.<>/])/[^\s/:'\"()\[\],]+(?:/[^\s/:'\"()\[\],]+)+")


def anonymous(signature: Signature, original: Case) -> str:
    """A side finding's signature, without the names and the custom operators of the model that showed it."""
    model = original.model()
    nodes = all_nodes(model)
    custom = {node.op_type for node in nodes if not public.is_public_operator(node)}
    domains = {entry.domain for entry in model.opset_import} | {node.domain for node in nodes}
    names = set(signature.names | original.names | custom) | domains
    for node in nodes:
        for entry in node.attribute:
            if not public.is_setting(node, entry):
                names.update(text.decode(errors="replace") for text in (entry.s, *entry.strings))
            if not public.is_public_attribute(node, entry.name):
                names.add(entry.name)
    names -= {domain for domain in ("", *domains) if public.is_public_domain(domain)}
    return str(replace(signature, names=frozenset(names), ops=signature.ops - custom))


class Scrubber:
    def __init__(self, files: Iterable[object], hides_log: bool = False, hides_frames: bool = False) -> None:
        """`files` are the user's own: the model, the inputs, the output folder."""
        self._hides_log, self._hides_frames = hides_log, hides_frames
        paths = [Path(file) for file in files if isinstance(file, (str, os.PathLike))]
        folders = {str(p) for path in (*paths, Path.cwd(), Path.home(), Path(sys.prefix)) for p in _forms(path)}
        self._paths = sorted((path for path in folders if path != "/"), key=len, reverse=True)
        words = {
            socket.gethostname(),
            *(
                path.name
                for path in paths
                if path.suffix and path.name not in ("model.onnx", "original.onnx", "inputs.npz")
            ),
        }
        with contextlib.suppress(KeyError, OSError):
            words.add(getpass.getuser())
        self._words = sorted((word for word in words - {"root", "user", "out"} if len(word) > 2), key=len, reverse=True)

    def text(self, text: str) -> str:
        text = re.sub(r"(?<=hostname=)\S+", HIDDEN, text)
        for path in self._paths:
            text = (
                re.sub(rf"/?\.?{re.escape(path[1:])}(?!\w)[^\s:'\"(),]*", HIDDEN, text) if path.count("/") > 1 else text
            )
        text = _PATH.sub(_hide_if_local, text)
        for word in self._words:
            text = re.sub(rf"(?<![\w.]){re.escape(word)}(?!\w)", HIDDEN, text)
        return text

    def fields(self, content: _Fields) -> _Fields:
        """Scrub every field that holds text, at any depth."""

        def scrub(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: scrub(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(scrub, value))
            return self.text(value) if isinstance(value, str) else value

        scrubbed: _Fields = scrub(json.loads(json.dumps(content)))
        return scrubbed

    def failure(self, failure: Failure) -> Failure:
        if failure.kind is Kind.CHECK:  # The user's own program may print anything.
            return replace(failure, message=failure.message.rpartition(".")[2], log="")
        frames = () if self._hides_frames else tuple(map(self.text, failure.frames))
        log = "" if self._hides_log else self.text(failure.log)
        return replace(failure, message=self.text(failure.message), log=log, frames=frames)


def _hide_if_local(match: re.Match[str]) -> str:
    """A runtime's messages also name source files on the machine that built it, which tell failures apart."""
    path = Path(match[0])
    if not os.path.exists(Path(*path.parts[:3])):
        return match[0]
    return path.name if path.suffix in (".h", ".hpp", ".cc", ".cpp", ".cu") else HIDDEN


def _forms(path: Path) -> set[Path]:
    return {path.absolute(), path.resolve()}
