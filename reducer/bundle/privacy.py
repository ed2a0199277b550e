"""What is left of the user's in a result, and text without traces of the user's machine."""

from __future__ import annotations

import contextlib
import getpass
import json
import math
import os
import re
import socket
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx.defs
from onnx import AttributeProto, NodeProto

from reducer.base.failure import Failure, Kind
from reducer.bundle.report import Privacy, RemainingValue
from reducer.edits.anonymise import original_names
from reducer.edits.values import fill_of, original_slots
from reducer.graph.case import Case
from reducer.graph.names import PUBLIC_DOMAINS, metadata_kinds
from reducer.graph.scopes import all_graphs, all_nodes, key_of
from reducer.graph.tensor import type_name
from reducer.oracle.signature import Signature
from reducer.subjects.runtime import Runtime

HIDDEN = "<path>"
_Fields = TypeVar("_Fields")
_PATH = re.compile(r"(?<![\w.<>/])/[^\s/:'\"()\[\],]+(?:/[^\s/:'\"()\[\],]+)+")
_FEW = 4  # Up to this many floats in an attribute are settings, such as an activation's alpha.


def leftovers(case: Case, runtime: Runtime | None) -> Privacy:
    """Shapes, axes, attributes and everyday constants such as 0.5 belong to the graph, and are not listed."""
    model, values = case.model(), list[RemainingValue]()
    for slot in original_slots(case):
        tensor, fill = slot.tensor, fill_of(case, slot.name)
        size = math.prod(tensor.shape)
        kept = size if fill is None else sum(int(np.count_nonzero(piece != fill)) for piece in tensor.pieces())
        values.append({"name": slot.name, "type": type_name(tensor.dtype), "elements": kept, "of": size})
    for sparse in (sparse.values for graph in all_graphs(model) for sparse in graph.sparse_initializer):
        size = math.prod(sparse.dims)
        values.append({"name": sparse.name, "type": "sparse", "elements": size, "of": size})
    for node in all_nodes(model):
        for entry in node.attribute:
            if size := _data_in(node, entry):
                values.append(
                    {"name": f"{key_of(node)}.{entry.name}", "type": "attribute", "elements": size, "of": size}
                )
    for key, value in runtime.for_case(case).options.items() if runtime else ():
        if runtime and (setting := runtime.setting(key)) and setting.holds_data:
            count = value.count("+") + 1
            values.append({"name": f"the setting {key}", "type": "setting", "elements": count, "of": count})
    local = {function.domain for function in model.functions}
    custom = [f"{n.domain}.{n.op_type}" for n in all_nodes(model) if n.domain not in (*PUBLIC_DOMAINS, *local)]
    return {
        "values": values,
        "names": [name for _, name in original_names(case)],
        "metadata": sorted(metadata_kinds(model)),
        "operators": list(dict.fromkeys(custom)),
    }


def _data_in(node: NodeProto, entry: AttributeProto) -> int:
    """The elements of an attribute that may hold data and not a setting, as a tree ensemble's do."""
    if entry.HasField("sparse_tensor"):
        return math.prod(entry.sparse_tensor.values.dims)
    if node.op_type in ("Constant", "ConstantOfShape"):
        return 0
    tensors = sum(math.prod(tensor.dims) for tensor in ([entry.t] if entry.HasField("t") else entry.tensors))
    listed = len(entry.floats) if len(entry.floats) > _FEW else 0
    if node.domain in ("", "ai.onnx") and node.op_type not in ("TfIdfVectorizer", "StringNormalizer", "RegexFullMatch"):
        return tensors + listed
    return (
        tensors + listed + len(entry.strings) + bool(entry.s) + (len(entry.ints) if len(entry.ints) > 2 * _FEW else 0)
    )


def anonymous(signature: Signature, original: Case) -> str:
    """A side finding's signature, without the names and the custom operators of the model that showed it."""
    custom = {op for op in original.ops if not onnx.defs.has(op)} | {e.domain for e in original.shell.opset_import}
    names = (signature.names | original.names | custom) - set(PUBLIC_DOMAINS)
    return str(replace(signature, names=names, ops=signature.ops - custom))


class Scrubber:
    def __init__(self, files: Iterable[object]) -> None:
        """`files` are the user's own: the model, the inputs, the output folder."""
        paths = [Path(file) for file in files if isinstance(file, (str, os.PathLike))]
        folders = {str(p) for path in (*paths, Path.cwd(), Path.home(), Path(sys.prefix)) for p in _forms(path)}
        self._paths = sorted((path for path in folders if path != "/"), key=len, reverse=True)
        words = {
            socket.gethostname(),
            *(path.name for path in paths if path.suffix and path.name not in ("model.onnx", "inputs.npz")),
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

        def scrub(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: self.text(value) if isinstance(value, str) else value for key, value in fields.items()}

        scrubbed: _Fields = json.loads(json.dumps(content), object_hook=scrub)
        return scrubbed

    def failure(self, failure: Failure) -> Failure:
        if failure.kind is Kind.CHECK:  # The user's own program may print anything.
            return replace(failure, message=failure.message.rpartition(".")[2], log="")
        frames = tuple(map(self.text, failure.frames))
        return replace(failure, message=self.text(failure.message), log=self.text(failure.log), frames=frames)


def _hide_if_local(match: re.Match[str]) -> str:
    """A runtime's messages also name source files on the machine that built it, which tell failures apart."""
    path = Path(match[0])
    if not os.path.exists(Path(*path.parts[:3])):
        return match[0]
    return path.name if path.suffix in (".h", ".hpp", ".cc", ".cpp", ".cu") else HIDDEN


def _forms(path: Path) -> set[Path]:
    return {path.absolute(), path.resolve()}
