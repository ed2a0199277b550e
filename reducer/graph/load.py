"""Turn what the user gave into a model whose large weights are references."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import onnx
import onnx.parser
import onnx.serialization
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto

from reducer.base.errors import ReducerError
from reducer.base.files import require_utf8
from reducer.graph import limits, wire
from reducer.graph.names import names_in_model
from reducer.graph.scopes import all_nodes
from reducer.graph.signatures import LFS_POINTER, PICKLE, WEB_PAGE
from reducer.graph.store import Store
from reducer.graph.tensor import Span, byte_length, inline_limit, refer, span_of
from reducer.graph.weights import model_tensors, subgraphs

_TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")
_PRINTED_FORMATS = ("json", "textproto")
_OTHER_FILES = (
    (rb"\Z", "empty; copy or export it again"),
    (LFS_POINTER, "a Git LFS pointer, not the model; run `git lfs pull`"),
    (rb"PK.*?\.npy", "an .npz file of arrays; give it as --inputs, and the ONNX model first"),
    (b"PK|" + PICKLE, "a PyTorch, pickle or zip file, which is never loaded; export it with torch.onnx.export"),
    (rb'GGUF|.{4}\0{4}\{"', "a file of weights with no graph; export the model to ONNX"),
    (WEB_PAGE, "a web page, not the model; download the raw file"),
)


def load_model(source: Any, store: Store, other_formats: Sequence[tuple[bytes, str]] = ()) -> ModelProto:
    """Accept a path, a `ModelProto` or a graphsurgeon `Graph`, and leave it unchanged.

    `other_formats` has more kinds of file to recognise by their start, each with what to say of it.
    """
    scanned = None
    if isinstance(source, (str, os.PathLike)):
        model, scanned = _read(Path(source), [*_OTHER_FILES, *other_formats])
        folders = [Path(source).absolute().parent, Path(source).resolve().parent]
    else:
        model, folders = _copy(source), [Path.cwd()]
    if not model.graph.node:
        raise ReducerError(f"{source if scanned else 'the model'} has no nodes: it is empty, or not an ONNX model")
    limits.check_model(model)
    texts = [
        *(name for _, name in names_in_model(model)),
        *(t for n in all_nodes(model) for t in (n.op_type, n.domain)),
    ]
    if broken := next((text for text in texts if not isinstance(text, str)), None):
        raise ReducerError(f"the model is damaged: the name {broken!r:.80} is not UTF-8. Copy or export it again")
    for tensor in model_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            _resolve(tensor, folders, scanned)
        else:
            tensor.ClearField("external_data")
    store.spill(model)
    _inline_attributes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    return model


def load_verbatim(path: Path) -> ModelProto:
    """A file that a worker wrote. Nothing in it is checked, as its faults may be what is looked for."""
    model, scanned = wire.scan(str(path))
    for tensor in model_tensors(model):
        places = [entry.value for entry in tensor.external_data if entry.key == "location"]
        if any(place == scanned or (path.parent / place).is_file() for place in places):
            _resolve(tensor, [path.parent], scanned)
    _inline_attributes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    return model


def _read(path: Path, others: Sequence[tuple[bytes, str]]) -> tuple[ModelProto, str]:
    try:
        with path.open("rb") as file:
            head = file.read(512)
        if kind := next((kind for pattern, kind in others if re.match(pattern, head, re.DOTALL)), None):
            raise ReducerError(f"{path} is {kind}")
        if path.suffix.lower() in _TEXT_SUFFIXES or re.match(rb"(\xef\xbb\xbf)?\s*<\s*(ir_version|opset_import)", head):
            text = path.read_text(encoding="utf-8-sig")
            limits.check_nesting(
                max(itertools.accumulate(1 if c == "{" else -1 for c in re.findall("[{}]", text)), default=0) - 2
            )
            return onnx.parser.parse_model(text), str(path.resolve())
        printed = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
        if printed in _PRINTED_FORMATS:
            return _read_printed(path, printed), str(path.resolve())
        return wire.scan(str(path))
    except UnicodeEncodeError:  # A model with no large weights may lie anywhere.
        require_utf8(path.resolve())
        raise
    except OSError as error:
        raise ReducerError(f"cannot read the model {path}: {error.strerror}") from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ReducerError(f"{path} is not a model in ONNX text syntax: {reason}") from None
    except DecodeError as error:
        raise ReducerError(
            f"{path} is not an ONNX model, or is truncated, damaged or nested too deeply: {error}. "
            "Copy or export it again"
        ) from None


def _read_printed(path: Path, printed: str) -> ModelProto:
    try:
        return onnx.load_model_from_string(path.read_text(encoding="utf-8-sig"), printed)
    except (json_format.Error, text_format.Error, ValueError, RecursionError) as error:
        raise ReducerError(f"{path} is not a model in onnx's {printed} format: {error!s:.300}") from None


def _copy(source: Any) -> ModelProto:
    if isinstance(source, ModelProto):
        model = ModelProto()
        model.CopyFrom(source)
        return model
    if any(kind.__module__.startswith("onnx_graphsurgeon") for kind in type(source).__mro__):
        import onnx_graphsurgeon

        return _copy(onnx_graphsurgeon.export_onnx(source, do_type_check=False))
    raise ReducerError(f"the model must be a path, a ModelProto or a graphsurgeon Graph, not {type(source).__name__}")


def _resolve(tensor: TensorProto, folders: list[Path], scanned: str | None) -> None:
    place = {entry.key: entry.value for entry in tensor.external_data}
    location = place.get("location", "")
    if isinstance(location, bytes):
        require_utf8(location := os.fsdecode(location), "export the model again")
    if location == scanned:
        path = Path(location)
    elif not location or location.startswith("/") or ".." in PurePosixPath(location).parts:
        raise ReducerError(f"the weights of '{tensor.name}' are said to be at '{location}', outside the model's folder")
    else:
        paths = [folder / location for folder in folders]
        path = next((path for path in paths if path.is_file()), paths[0])
        # In a hub cache the model and its data are both links, and lead into one folder.
        if not any(folder.resolve() in path.resolve().parents for folder in folders):
            raise ReducerError(
                f"{path}, which holds the weights of '{tensor.name}', is a link that leads outside the model's folder. "
                "Its bytes could end up in a public zip; if it is the right file, copy it beside the model"
            )
    try:
        if location != scanned and _is_lfs_pointer(path):
            raise ReducerError(
                f"{path}, which should hold the weights of '{tensor.name}', is a Git LFS pointer; run `git lfs pull`"
            )
        offset, size = int(place.get("offset", 0)), path.stat().st_size
        length = int(place.get("length", 0)) or byte_length(tensor.data_type, tensor.dims) or 0
    except OSError as error:
        raise ReducerError(
            f"cannot read {path}, which holds the weights of '{tensor.name}': {error.strerror}"
        ) from None
    except ValueError:
        raise ReducerError(f"the offset or length of the weights of '{tensor.name}' is not a number") from None
    if min(offset, length) < 0 or offset + length > size:
        raise ReducerError(
            f"{path} is truncated: it has {size:,} bytes and '{tensor.name}' ends at {offset + length:,}"
        )
    real = str(path) if location == scanned else os.path.realpath(path)
    require_utf8(real)
    refer(tensor, Span(real, offset, length))
    if length < inline_limit(tensor.data_type):
        _inline(tensor)


def _is_lfs_pointer(path: Path) -> bool:
    if not 0 < path.stat().st_size <= 1024:  # The format's own limit.
        return False
    return path.read_bytes().startswith(LFS_POINTER)


def _inline_attributes(nodes: Iterable[NodeProto]) -> None:
    """Only Constant may refer to its tensor: other operators' kernels do not follow references."""
    for node in nodes:
        if node.op_type != "Constant":
            for attribute in node.attribute:
                for tensor in [attribute.t] if attribute.HasField("t") else attribute.tensors:
                    _inline(tensor)
            for graph in subgraphs(node):
                _inline_attributes(graph.node)


def _inline(tensor: TensorProto) -> None:
    if span := span_of(tensor):
        tensor.raw_data = b"".join(span.chunks())
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
