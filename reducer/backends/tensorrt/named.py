"""The settings that speak of nodes and tensors. A case holds them by original name, and so they survive its edits."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from reducer.base.errors import ReducerError
from reducer.graph.dtypes import FLOAT16
from reducer.subjects.backend import Options

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case
    from reducer.graph.node import Node

ALL = "*"
_UNNAMED = "node_of_"  # With its first output, the layer of a node that has no name.
_INT8_MAX = 127
_FLOAT = 1


def entries(text: str) -> dict[str, str]:
    """Read `name:value+other:value`."""
    pairs = (item.rpartition(":") for item in text.split("+") if item)
    return {unquote(name): value for name, _, value in pairs}


def joined(named: Mapping[str, str]) -> str:
    return "+".join(f"{escaped(name)}:{value}" for name, value in named.items())


def escaped(name: str) -> str:
    return re.sub(r'[%+,"]', lambda match: f"%{ord(match[0]):02X}", name)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """`*` stands for any text."""
    expression = re.compile(".*".join(map(re.escape, pattern.split(ALL))), re.DOTALL)
    return list(filter(expression.fullmatch, names))


def bound(options: Options, case: Case) -> Options:
    from reducer.graph.types import element_type

    options = dict(options)
    for key, ports in (("input-formats", case.free_inputs), ("output-formats", case.outputs)):
        formats = options.get(key, "").split("+")
        if key in options and not any(":" in item for item in formats):
            if len(formats) not in (1, len(ports)):
                raise ReducerError(
                    f"{key} has {len(formats)} formats, and the model has {len(ports)}: {', '.join(ports)}"
                )
            # One format is for every port, as in trtexec. `*` covers the floats, and so the ports that a cut adds.
            others = [name for name, port in ports.items() if element_type(port.type) not in (_FLOAT, FLOAT16)]
            one = len(formats) == 1
            options[key] = joined(
                dict.fromkeys([ALL, *others], formats[0]) if one else dict(zip(ports, formats, strict=True))
            )
    for key in options.keys() & {"layers", "layer-outputs"}:
        given, layers = entries(options[key]), _layers(case)
        if unknown := [pattern for pattern in given if not matching(pattern, layers)]:
            raise ReducerError(f"{key} names '{unknown[0]}', and the model has no such node")
        # As in trtexec, a whole name wins over a pattern.
        patterns = sorted((pattern for pattern in given if pattern != ALL), key=lambda pattern: ALL not in pattern)
        expanded = {name: given[pattern] for pattern in patterns for name in matching(pattern, layers)}
        options[key] = joined({**({ALL: given[ALL]} if ALL in given else {}), **expanded})
    if "calib" in options:
        options["ranges"] = joined(_read_calibration(Path(options.pop("calib")).expanduser(), case))
    return options


def current(case: Case) -> Options:
    """What is said of a node or a tensor that is gone goes too."""
    options = dict(case.options)
    scopes: dict[str, Callable[[], Iterable[str]]] = {
        "layers": lambda: _layers(case),
        "layer-outputs": lambda: _layers(case),
        "input-formats": lambda: case.free_inputs,
        "output-formats": lambda: case.outputs,
        "ranges": lambda: sorted(case.names),
    }
    for key in filter(scopes.__contains__, case.options):
        given = entries(options[key])
        now = {name: given[old] for name in (ALL, *scopes[key]()) if (old := _original(name, case)) in given}
        options[key] = joined(now)
        if not now:
            del options[key]
    return options


def in_fp32(options: Options, key: str, nodes: Iterable[Node]) -> Options:
    """What the option says of other nodes stays."""
    given = {**entries(options.get(key, "")), **{_layer(node.proto): "fp32" for node in nodes}}
    return {key: joined(given)} if given else {}


def _layer(node: NodeProto) -> str:
    return str(node.name or _UNNAMED + "".join(node.output[:1]))


def _original(name: str, case: Case) -> str:
    if name.startswith(_UNNAMED) and (tensor := name.removeprefix(_UNNAMED)) in case.aliases:
        return _UNNAMED + case.aliases[tensor]
    return case.aliases.get(name, name)


def _layers(case: Case) -> list[str]:
    from reducer.graph.node import walk

    return [_layer(inner) for node in case.nodes for inner in walk(node.proto)]


def _read_calibration(path: Path, case: Case) -> dict[str, str]:
    """After a header, each line has a tensor's name and its scale, as the bits of a float."""
    try:
        header, *lines = path.read_text(encoding="utf-8-sig").strip().splitlines() or [""]
        pairs = [line.strip().rpartition(": ") for line in lines if line.strip()]
        scales = {name: struct.unpack(">f", bytes.fromhex(bits.zfill(8)))[0] for name, _, bits in pairs}
    except OSError as error:
        raise ReducerError(f"cannot read the calibration cache {path}: {error.strerror}") from None
    except (ValueError, struct.error):
        header, scales = "", {}
    if not header.startswith("TRT-"):
        raise ReducerError(f"{path} is not a calibration cache of TensorRT")
    ranges = {name: _INT8_MAX * scale for name, scale in scales.items() if name in case.names and 0 < scale < math.inf}
    if not ranges:
        raise ReducerError(f"the calibration cache {path} names no tensor of this model")
    return {name: f"{size:.9g}".replace("e+", "e") for name, size in ranges.items()}
