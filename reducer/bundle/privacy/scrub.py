"""Text without traces of the user's model or machine."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import re
import socket
import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from reducer.base.failure import Failure, Kind
from reducer.bundle.privacy import public
from reducer.bundle.privacy.ordinary import is_ordinary_text
from reducer.bundle.privacy.own_code import OwnCode
from reducer.bundle.privacy.paths import parts_of, replace_paths
from reducer.graph.case import Case
from reducer.graph.scopes import all_nodes
from reducer.oracle.signature import Signature
from reducer.subjects.messages import HIDDEN_NAME, HIDDEN_PATH

_Fields = TypeVar("_Fields")
_WORD = re.compile(r"(?<![\w<])[^\W\d]\w*")
# An e-mail address, a login, or a web address. Those of the vendors' pages stay.
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\b[a-z][a-z\d+]+://[^\s'\"<>)]+")
_ANYONES = {"root", "user", "out", "localhost", "model.onnx", "original.onnx", "inputs.npz", "expected.npz"}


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
    """Masks paths, the names of the user and the machine, and the names in the user's own code."""

    def __init__(
        self,
        files: Iterable[object],
        code: OwnCode = OwnCode(),  # noqa: B008
        words: Iterable[str] = (),
        shown: Collection[str] = (),
        hides_log: bool = False,
        hides_frames: bool = False,
    ) -> None:
        """`files` and `words` are the user's own. `shown` are names that the bundle holds in any case."""
        self._code, self._hides_log, self._hides_frames = code, hides_log, hides_frames
        self.shown = set(shown)
        given = [Path(file) for file in files if isinstance(file, (str, os.PathLike))]
        places = {str(p) for path in (*given, Path.cwd(), Path.home(), Path(sys.prefix)) for p in _forms(path)}
        self._paths = sorted((path for path in places if len(parts_of(path)) > 1), key=len, reverse=True)
        self._words = {socket.gethostname(), *words, *(path.name for path in given if path.suffix)} - _ANYONES
        with contextlib.suppress(KeyError, OSError):
            self._words |= {getpass.getuser()} - _ANYONES
        self._folders = {part for path in places for part in parts_of(path)}
        self._hidden: set[str] = set()

    def marks(self) -> set[str]:
        """What no shared file may hold, for a search of their bytes."""
        names = {word for word in self._words if not is_ordinary_text(word)}
        return {*self._paths, *names, *self._code.defined, *self._hidden} - self.shown

    def text(self, text: str) -> str:
        text = re.sub(r"(?<=hostname=)\S+", HIDDEN_PATH, text)
        for path in self._paths:  # These are known whole, with whatever spaces and brackets they hold.
            spelt = r"[/\\]+".join(map(re.escape, re.split(r"[/\\]+", path.lstrip("/"))))
            text = re.sub(rf"/?\.?{spelt}(?!\w)(?=[/\\])", "~", text)
            text = re.sub(rf"/?\.?{spelt}(?!\w)", HIDDEN_PATH, text)
        text = _ADDRESS.sub(self._hide_address, text)
        text = replace_paths(text, self._hide_path, self.shown, keeps_sources=not self._code.writes_messages)
        for word in sorted((word for word in self._words if len(word) > 2), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.<]){re.escape(word)}(?!\w)", HIDDEN_NAME, text)
        return _WORD.sub(self._hide_word, text)

    def _hide_path(self, path: str) -> str:
        """A message may name one of its folders again, as that of a user or a product."""
        self._folders.update(parts_of(path)[:-1])
        self._hidden.add(path)
        return HIDDEN_PATH

    def _hide_address(self, match: re.Match[str]) -> str:
        is_vendors = match[0].startswith("http") and not self._code.writes_messages
        if is_vendors or match[0].startswith("file:") or match[0] in self.shown:
            return match[0]
        self._hidden.add(match[0])
        return HIDDEN_PATH

    def _hide_word(self, match: re.Match[str]) -> str:
        word, before, after = match[0], match.string[: match.start()][-2:], match.string[match.end() :][:2]
        if word in self.shown:
            return word
        is_code = bool(re.search(r"\w\.$|::$|['`]$", before) or re.match(r"\(|\.[^\W\d]|::", after))
        if self._code.owns(word, is_code):
            self._hidden.add(word)
            return HIDDEN_NAME
        return HIDDEN_NAME if word in self._folders and len(word) > 3 and not is_ordinary_text(word) else word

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
            return replace(failure, message=self._exception(failure.message.rpartition(".")[2]), log="")
        frames = () if self._hides_frames else tuple(map(self.text, failure.frames))
        log = "" if self._hides_log else self.text(failure.log)
        message = self.text(failure.message)
        code = self._exception(failure.code) if failure.kind is Kind.ERROR else failure.code
        return replace(failure, code=code, message=message, log=log, frames=frames)

    def _exception(self, name: str) -> str:
        return HIDDEN_NAME if name.isidentifier() and self._code.owns(name, is_used_as_code=True) else name


def _forms(path: Path) -> set[Path]:
    return {path.absolute(), path.resolve()}
