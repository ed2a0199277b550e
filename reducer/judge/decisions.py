"""An index, a class or a mask is judged by the floats that decide it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reducer.graph.arithmetic import RESHAPES
from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.scopes import attribute
from reducer.graph.tensor import FLOATS, Array, Tensor
from reducer.judge.errors import numbers

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_RANKINGS = ("ArgMax", "ArgMin", "TopK")
_COPIES = (*RESHAPES, "Cast")


@dataclass(frozen=True)
class Decision:
    """The node that an output comes from, with nothing but casts and reshapes between them."""

    node: Node
    is_values: bool = False  # The output is the values of an unsorted TopK, which are compared once they are sorted.

    @classmethod
    def of(cls, case: Case, output: str) -> Decision | None:
        while (node := case.index.producer.get(output)) and node.op in _COPIES and node.reads[:1] != (output,):
            output = node.reads[0]
        if node is None or node.op not in (*_COMPARISONS, *_RANKINGS):
            return None
        if node.op == "TopK" and output == node.proto.output[0]:
            return None if attribute(node.proto, "sorted", 1) else cls(node, is_values=True)
        return cls(node)

    @property
    def operands(self) -> Sequence[str]:
        return self.node.proto.input[: 2 if self.node.op in _COMPARISONS else 1]

    def scores(self, values: Mapping[str, Tensor]) -> Array | None:
        """What is ranked, or the difference that is compared with zero. None for integers that need no margin."""
        operands = [values.get(name) for name in self.operands]
        if not all(each and (each.dtype in FLOATS or self.node.op == "TopK") for each in operands):
            return None
        first, *second = (numbers(each.array()) for each in operands if each)
        with np.errstate(all="ignore"):
            return np.asarray(np.nan_to_num(first - second[0] if second else first, nan=0, posinf=1e150, neginf=-1e150))

    def fits(self, count: int, shape: Sequence[int]) -> bool:
        """Whether an output of so many elements can come from scores of this shape."""
        if self.node.op in _COMPARISONS or not count:
            return 0 < count == math.prod(shape)
        return bool(math.prod(shape)) and count % (math.prod(shape) // shape[self._axis]) == 0

    def in_order(self, array: Array, shape: Sequence[int]) -> Array:
        """Sorted along the TopK's axis. `shape` is that of its input."""
        return np.sort(self._rows(array, shape), axis=-1)

    def margins(self, got: Array, want: Array, scores: Array) -> Array:
        """For each element, how far the true floats would have to move for it to be right."""
        if self.node.op in _COMPARISONS:
            wrong = (got != want).reshape(scores.shape)
            return np.where(wrong, np.maximum(np.abs(scores), np.finfo(float).tiny), 0)
        rows = np.moveaxis(scores, self._axis, -1)
        chosen, best = (self._rows(side, scores.shape).astype(np.int64) for side in (got, want))
        ordered = np.sort(chosen, axis=-1)
        if ordered.min() < 0 or ordered.max() >= rows.shape[-1] or (np.diff(ordered, axis=-1) == 0).any():
            return np.full(chosen.shape, math.inf)
        ours, theirs = (np.take_along_axis(rows, side, axis=-1) for side in (chosen, best))
        if self.node.op != "TopK":  # The standard says which of equal values an ArgMax takes.
            return np.where(chosen != best, np.maximum(np.abs(ours - theirs) / 2, np.finfo(float).tiny), 0)
        if not attribute(self.node.proto, "sorted", 1):
            ours, theirs = np.sort(ours, axis=-1), np.sort(theirs, axis=-1)
        return np.asarray(np.abs(ours - theirs) / 2)

    def reach(self, errors: Sequence[Array]) -> Array | float:
        """The largest simulated error among the floats that compete, in a shape that fits the margins."""
        worst = np.max(errors, axis=0)
        if self.node.op in _COMPARISONS:
            return float(worst.max())
        return np.asarray(np.moveaxis(worst, self._axis, -1).max(axis=-1, keepdims=True))

    @property
    def _axis(self) -> int:
        return int(attribute(self.node.proto, "axis", -1 if self.node.op == "TopK" else 0))

    def _rows(self, array: Array, shape: Sequence[int]) -> Array:
        sizes = list(shape)
        sizes[self._axis] = -1
        return np.moveaxis(array.reshape(sizes), self._axis, -1)
