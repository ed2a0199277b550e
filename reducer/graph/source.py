"""Where in the user's PyTorch code a node comes from, as far as the exporter recorded it. None of this is public."""

from __future__ import annotations

import re
from collections.abc import Mapping

from onnx import NodeProto

_TORCH = re.compile(
    r"-packages/torch/|(^|/)torch/((nn|jit|onnx|fx|export|autograd|amp|ao|utils|_\w+)/|(functional|_\w+)\.py$)|^<eval_"
)
_PYTHON_FRAME = re.compile(r'^ *File "(.+)", line (\d+).*((?:\n(?! *File ").*)*)', re.MULTILINE)
_TRACED_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)
_TRACER = re.compile(r"torch[/\\](jit|onnx)[/\\]")
_MARKED_LINE = re.compile(r"^(.*)\n *~+ <--- HERE", re.MULTILINE)
_SCOPE = re.compile(r"(?:^|/)([^/:]*): ([^/]+)")
_LONGEST_TEXT = 200


def source_of(node: NodeProto) -> str:
    """Like `net.py:7, in layers.0 (Attention): z = q @ v`, with those parts that are known. Empty if none is."""
    recorded = {entry.key: _text(entry.value) for entry in node.metadata_props}
    line, code = _line(recorded.get("pkg.torch.onnx.stack_trace") or _text(node.doc_string))
    module = _recorded_module(recorded) or _module_in_name(_text(node.name))
    where = ", ".join(filter(None, [line, module and f"in {module}"]))
    rules = f" (rewritten by {', '.join(names)})" if (names := rules_of(node)) else ""
    return ((f"{where}: {code}" if code else where) + rules).strip()


def rules_of(node: NodeProto) -> list[str]:
    """The rules of onnxscript's optimiser that made the node. It may then hold a neighbour's line."""
    found = (_text(entry.value) for entry in node.metadata_props if entry.key == "pkg.onnxscript.rewriter.rule_name")
    return [name for names in found for name in names.split(", ") if name]


def module_of(node: NodeProto) -> str:
    """Its name in `named_modules()`, if that is recorded."""
    recorded = {entry.key: _text(entry.value) for entry in node.metadata_props}
    return (_recorded_module(recorded) or _module_in_name(_text(node.name))).partition(" (")[0]


def _text(field: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field


def _line(trace: str) -> tuple[str, str]:
    """The place and the text of the innermost frame that is not torch's own."""
    frames = [(file, line, _code(below)) for file, line, below in reversed(_PYTHON_FRAME.findall(trace))]
    for file, line in _TRACED_FRAME.findall(trace):  # TorchScript's tracer lists the innermost first.
        if _TRACER.search(file):
            break  # What follows is the call of the exporter.
        frames.append((file, line, ""))
    for file, line, code in frames:
        if not _TORCH.search(file.replace("\\", "/")):
            return f"{file}:{line}", code[:_LONGEST_TEXT]
    return "", ""


def _code(below: str) -> str:
    """A scripted module's frame shows several lines, and marks one."""
    marked = _MARKED_LINE.search(below)
    return (marked[1] if marked else below).strip().partition("\n")[0]


def _recorded_module(recorded: Mapping[str, str]) -> str:
    """The dynamo exporter lists the modules from the outermost, and then the operator."""
    names, classes = (
        re.findall(r"'([^']*)'", recorded.get(f"pkg.torch.onnx.{key}", ""))
        for key in ("name_scopes", "class_hierarchy")
    )
    scopes = list(zip(names, classes, strict=False)) or _SCOPE.findall(recorded.get("namespace", ""))
    if len(scopes) < 2 or scopes[-2][0].startswith("_empty_nn_module_stack"):  # A pass of the exporter made it.
        return ""
    name, kind = scopes[-2][0], scopes[-2][1].rpartition(".")[2]
    return f"{name} ({kind})" if name else kind


def _module_in_name(name: str) -> str:
    """`/block/convs/convs.0/Conv` is in `block.convs.0`: a container's child repeats the container's name."""
    path = re.fullmatch(r"/(.+)/[A-Z]\w*", name)
    parts = path[1].split("/") if path else []
    return ".".join(part for at, part in enumerate(parts) if not "".join(parts[at + 1 : at + 2]).startswith(f"{part}."))
