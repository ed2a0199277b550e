"""Recurrent layers with time as their first axis, or as one cell for each step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnx import TensorProto

from reducer.graph.scopes import keep_only
from reducer.jobs.workaround.rewrites.writer import Rewrite, Writer, require

_MOST_STEPS = 64
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_STATES = (5, 6)  # Among the inputs.


def _time_first(w: Writer, layer: Callable[[list[str]], list[str]]) -> list[str]:
    inputs = w.typed_inputs(8)
    if not w.attribute("layout"):
        return layer(inputs)
    turned = [w.op("Transpose", x, perm=[1, 0, 2]) if x and at in (0, *_STATES) else x for at, x in enumerate(inputs)]
    return [y and w.op("Transpose", y, perm=[1, 0, 2] if at else [2, 0, 1, 3]) for at, y in enumerate(layer(turned))]


def _in_default_layout(w: Writer) -> list[str]:
    def layer(inputs: list[str]) -> list[str]:
        outputs = w.like(w.node, inputs[: len(w.node.input)])
        keep_only(w.nodes[-1].attribute, lambda entry: entry.name != "layout")
        return outputs

    require(w.attribute("layout"))
    return _time_first(w, layer)


class _Cell:
    """One direction of a layer."""

    def __init__(self, w: Writer, inputs: list[str], side: int) -> None:
        self._w, self._size = w, w.size(w.node.input[2], -1)
        self._inward, self._recurrent = (w.op("Transpose", w.pick(x, 0, side), perm=[1, 0]) for x in inputs[1:3])
        self._bias, self._peepholes = (name and w.pick(name, 0, side) for name in (inputs[3], inputs[7]))
        self._gates, defaults = w.size(w.node.input[1], 1) // self._size, _DEFAULTS[w.node.op_type]
        named = [name.decode() for name in w.attribute("activations", [])][side * len(defaults) :]
        self._activations = [name.capitalize() for name in named[: len(defaults)]] or defaults
        require(set(self._activations) <= {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"})

    def step(self, x: str, state: list[str]) -> list[str]:
        w, hidden = self._w, state[0]
        fed, kept = self._product(x, self._inward, 0), self._product(hidden, self._recurrent, 1)
        sums = [w.op("Add", self._gate(fed, at), self._gate(kept, at)) for at in range(self._gates)]
        if w.node.op_type == "RNN":
            return [self._activated(0, sums[0])]
        if w.node.op_type == "GRU":
            update, reset = (self._activated(0, each) for each in sums[:2])
            if w.attribute("linear_before_reset"):
                memory = w.op("Mul", reset, self._gate(kept, 2))
            else:
                memory = self._gate(self._product(w.op("Mul", reset, hidden), self._recurrent, 1), 2)
            new = self._activated(1, w.op("Add", self._gate(fed, 2), memory))
            return [w.op("Add", new, w.op("Mul", update, w.op("Sub", hidden, new)))]
        admit = self._peeping(sums, 0, state[1])
        retain = w.op("Sub", 1, admit) if w.attribute("input_forget") else self._peeping(sums, 2, state[1])
        cell = w.op("Add", w.op("Mul", retain, state[1]), w.op("Mul", admit, self._activated(1, sums[3])))
        return [w.op("Mul", self._peeping(sums, 1, cell), w.op(self._activations[2], cell)), cell]

    def _product(self, x: str, weights: str, half: int) -> str:
        w, width = self._w, self._gates * self._size
        y = w.op("MatMul", x, weights)
        return w.op("Add", y, w.part(self._bias, 0, half * width, (half + 1) * width)) if self._bias else y

    def _gate(self, x: str, at: int) -> str:
        return self._w.part(x, -1, at * self._size, (at + 1) * self._size)

    def _peeping(self, sums: list[str], at: int, cell: str) -> str:
        w, seen = self._w, self._peepholes and self._w.op("Mul", self._gate(self._peepholes, at), cell)
        return self._activated(0, w.op("Add", sums[at], seen) if seen else sums[at])

    def _activated(self, which: int, x: str) -> str:
        w, limit = self._w, self._w.attribute("clip")
        return w.op(self._activations[which], w.op("Min", w.op("Max", x, -limit), limit) if limit else x)


def _steps(w: Writer, inputs: list[str]) -> list[str]:
    """A step beyond a sequence's length leaves the state as it is, and gives zeros."""
    count, direction = w.size(w.node.input[0], w.attribute("layout", 0)), w.text("direction", "forward")
    require(0 < count <= _MOST_STEPS)
    xs = [w.pick(inputs[0], 0, at) for at in range(count)]
    sizes = w.op("Concat", w.part(w.op("Shape", xs[0]), 0, 0, 1), w.integers(w.size(w.node.input[2], -1)), axis=0)
    zeros, lengths, sides = w.op("Expand", w.constant(0), sizes), inputs[4] and w.reshape(inputs[4], -1, 1), []
    for side in range(1 + (direction == "bidirectional")):
        cell, outputs = _Cell(w, inputs, side), {}
        state = [
            w.pick(inputs[at], 0, side) if inputs[at] else zeros for at in _STATES[: 1 + (w.node.op_type == "LSTM")]
        ]
        for at in reversed(range(count)) if side or direction == "reverse" else range(count):
            new = cell.step(xs[at], state)
            runs = lengths and w.op("Greater", lengths, w.constant(at, TensorProto.INT32))
            outputs[at] = w.op("Where", runs, new[0], 0) if runs else new[0]
            state = [w.op("Where", runs, now, old) if runs else now for now, old in zip(new, state, strict=True)]
        sides.append([_stacked(w, [outputs[at] for at in range(count)], 0), *state])
    return [_stacked(w, list(each), int(not at)) for at, each in enumerate(zip(*sides, strict=True))]


def _stacked(w: Writer, names: list[str], axis: int) -> str:
    return w.op("Concat", *(w.along("Unsqueeze", name, [axis]) for name in names), axis=axis)


def _unrolled(w: Writer) -> list[str]:
    return _time_first(w, partial(_steps, w))


SPELLINGS: dict[str, list[Rewrite]] = {op: [_in_default_layout, _unrolled] for op in _DEFAULTS}
