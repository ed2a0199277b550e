"""A converter's mistakes, planted in a host."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import ModelProto

from corpus.builder import Builder
from corpus.bury import splice
from corpus.hosts import Host

# Each writes a few nodes after `x`: as they should be or, if `wrong`, as the converter left them.
Mistake = Callable[[Builder, str, int, bool], str]


def _swapped_operands(b: Builder, x: str, width: int, wrong: bool) -> str:
    operands = [b.op("Tanh", x), b.op("Cos", x)]
    return b.op("Sub", *(reversed(operands) if wrong else operands))


def _lost_attribute(b: Builder, x: str, width: int, wrong: bool) -> str:
    return b.op("LeakyRelu", x) if wrong else b.op("LeakyRelu", x, alpha=0.3)


def _wrong_axis(b: Builder, x: str, width: int, wrong: bool) -> str:
    return b.op("LogSoftmax", x, axis=0 if wrong else 1)


def _bad_fold(b: Builder, x: str, width: int, wrong: bool) -> str:
    """The shift should have been scaled too."""
    shift, scale = b.rng.standard_normal((2, width))
    if wrong:
        return b.op("Add", b.op("Mul", x, b.constant(scale)), b.constant(shift))
    return b.op("Mul", b.op("Add", x, b.constant(shift)), b.constant(scale))


def _stale_weight(b: Builder, x: str, width: int, wrong: bool) -> str:
    now, before = b.rng.standard_normal((2, width, width)) / np.sqrt(width)
    return b.op("MatMul", x, b.constant(now + 0.3 * before * wrong))


MISTAKES: dict[str, Mistake] = {
    "swapped operands": _swapped_operands,
    "lost attribute": _lost_attribute,
    "wrong axis": _wrong_axis,
    "bad fold": _bad_fold,
    "stale weight": _stale_weight,
}


def plant(host: Host, mistake: str, wrong: bool, depth: float = 0.6) -> Host:
    """Change `host` in place. Two equal hosts, one of them made `wrong`, are a pair."""
    site, graph = host.sites[int(depth * (len(host.sites) - 1))], host.model.graph
    b = Builder(graph, f"layer{len(graph.node)}", seed=len(graph.node))
    splice(graph, site, b.op("Add", site.name, MISTAKES[mistake](b, site.name, site.width, wrong)), b)
    return host


def without_names(model: ModelProto) -> None:
    """Number all but the inputs and outputs, as some converters do."""
    graph = model.graph
    ports = {value.name for value in (*graph.input, *graph.output)}
    old = [*(tensor.name for tensor in graph.initializer), *(name for node in graph.node for name in node.output)]
    new = {name: str(number) for number, name in enumerate(reversed(old)) if name not in ports}
    for tensor in graph.initializer:
        tensor.name = new.get(tensor.name, tensor.name)
    for value in graph.value_info:
        value.name = new.get(value.name, value.name)
    for node in graph.node:
        node.ClearField("name")
        for names in (node.input, node.output):
            names[:] = [new.get(name, name) for name in names]
