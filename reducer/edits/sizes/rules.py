"""How each family of operators ties the sizes of its tensors.

A rule that is missing or wrong costs only a candidate: the checker and the reference turn away what does not fit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from reducer.edits.sizes.ties import Number, Ties
from reducer.graph.scopes import attribute, key_of
from reducer.graph.weights import subgraphs

Axes = list[Number]
_BROADCASTING = (
    "Add Sub Mul Div Pow Mod Max Min Sum Mean And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual Where PRelu "
    "BitShift BitwiseAnd BitwiseOr BitwiseXor LayerNormalization RMSNormalization"
)
_COUNTS = ("num_heads", "q_num_heads", "kv_num_heads", "num_groups", "groups", "group", "hidden_size")


@dataclass(frozen=True)
class View:
    """What a rule sees of one node."""

    ties: Ties
    node: NodeProto
    axes: Callable[[str], Axes]  # Empty if the shape is unknown.
    elements: Callable[[str], Sequence[Number]]  # Of a tensor that holds sizes.
    values: Callable[[str], list[int]]

    def name(self, at: int) -> str:
        return self.node.input[at] if at < len(self.node.input) else ""

    def input(self, at: int = 0) -> Axes:
        return self.axes(self.name(at))

    @property
    def output(self) -> Axes:
        return self.axes(key_of(self.node))

    def attribute(self, name: str) -> list[Number]:
        value = attribute(self.node, name, [])
        sizes = [value] if isinstance(value, int) else value
        numbers = [Number(name, key_of(self.node), at) for at, size in enumerate(sizes) if isinstance(size, int)]
        self.ties.sizes.update(zip(numbers, sizes, strict=False))
        return numbers

    def size(self, number: Number) -> int:
        return self.ties.sizes.get(number, 0)

    def pair(self, first: Sequence[Number], second: Sequence[Number]) -> None:
        """Tie from the right, as broadcasting does."""
        for a, b in zip(reversed(first), reversed(second), strict=False):
            self.ties.same(a, b)

    def pair_but(self, axis: int, first: Axes, second: Axes) -> None:
        self.pair(*([n for at, n in enumerate(axes) if at != axis % len(axes)] for axes in (first, second)))

    def product(self, whole: Sequence[Number], parts: Sequence[Number]) -> None:
        order = sorted([*whole, *parts], key=lambda number: -self.size(number))
        left = [number in whole for number in order]
        self.ties.require(
            lambda *sizes: (
                math.prod(itertools.compress(sizes, left))
                - math.prod(s for s, w in zip(sizes, left, strict=True) if not w)
            ),
            *order,
        )

    def total(self, whole: Number, parts: Sequence[Number]) -> None:
        self.ties.require(lambda size, *sizes: size - sum(sizes), whole, *parts)

    def follow(self, result: Number, source: Number, formula: Callable[[int], int]) -> None:
        self.ties.require(lambda after, before: after - formula(before), result, source)


def apply_rule(view: View) -> None:
    op = view.node.op_type
    try:
        (_RULES.get(op) or (_reduce if op.startswith(("Reduce", "Arg", "Global")) else _guess))(view)
    except (
        LookupError,
        ArithmeticError,
        TypeError,
        ValueError,
    ):  # A shape or an attribute that the rule needs is unknown.
        _tie_equal(view)


def _guess(v: View) -> None:
    shapes = [[v.size(number) for number in axes] for axes in (v.input(), v.output)]
    if shapes[0] != shapes[1] or any(subgraphs(v.node)) or v.node.op_type == "Einsum":
        _tie_equal(v)
    else:
        v.pair(v.input(), v.output)
        for name in (*v.node.input[1:], *v.node.output[1:]):
            if len(v.axes(name)) == len(v.output) and v.node.op_type == "Attention":
                v.pair_but(-2, v.axes(name), v.output)
                v.ties.same(v.axes(name)[-2], v.input(1)[-2])
            else:
                for a, b in itertools.product(v.axes(name), [*v.output, *v.input(1)]):
                    v.ties.same(a, b)
    for count in (number for name in _COUNTS for number in v.attribute(name)):
        v.ties.guessed = True
        for axis in (axis for name in (*v.node.input, *v.node.output) for axis in v.axes(name)):
            if count.kind == "hidden_size":
                v.ties.same(count, axis)
            elif v.size(count) > 1 and axis.position == (1 if "group" in count.kind else 2):
                v.product([axis], [v.ties.hidden(v.size(axis) // v.size(count)), count])


def _tie_equal(v: View) -> None:
    inner = [value.name for body in subgraphs(v.node) for value in (*body.input, *body.output)]
    first: dict[int, Number] = {}
    for number in (number for name in (*v.node.input, *v.node.output, *inner) for number in v.axes(name)):
        v.ties.same(first.setdefault(v.size(number), number), number)
    v.ties.guessed |= len(first) > 1


def _broadcast(v: View) -> None:
    for name in (*v.node.input, *v.node.output):
        v.pair(v.axes(name), v.output)


def _to_shape(v: View) -> None:
    """Expand and ConstantOfShape."""
    v.pair(v.elements(v.node.input[-1]), v.output)
    v.pair(v.input() if v.node.op_type == "Expand" else [], v.output)


def _reshape(v: View) -> None:
    if v.node.op_type == "Reshape":
        v.pair(v.elements(v.name(1)), v.output)
    before, after = ([n for n in axes if v.size(n) != 1] for axes in (v.input(), v.output))
    while before and after:
        left, right = [before.pop(0)], [after.pop(0)]
        while (gap := math.prod(map(v.size, left)) - math.prod(map(v.size, right))) != 0:
            (left if gap < 0 else right).append((before if gap < 0 else after).pop(0))
        if len(left) == len(right) == 1:
            v.ties.same(left[0], right[0])
        else:
            v.product(left, right)


def _transpose(v: View) -> None:
    v.pair([v.input()[at] for at in attribute(v.node, "perm") or reversed(range(len(v.input())))], v.output)


def _matmul(v: View) -> None:
    a, b, out = v.input(0), v.input(1), v.output
    v.ties.same(a[-1], b[-2] if len(b) > 1 else b[0])
    kept = a[-2:-1] + (b[-1:] if len(b) > 1 else [])
    v.pair(a[:-2] + kept, out)
    v.pair(b[:-2] + kept, out)


def _gemm(v: View) -> None:
    a, b = (v.input(at)[:: -1 if attribute(v.node, flag) else 1] for at, flag in enumerate(("transA", "transB")))
    v.ties.same(a[1], b[0])
    v.pair([a[0], b[1]], v.output)
    v.pair(v.input(2), v.output)


def _reduce(v: View) -> None:
    rank = len(v.input())
    axes = attribute(v.node, "axes") or v.values(v.name(1)) or [attribute(v.node, "axis", 0)]
    gone = set() if rank == len(v.output) else {axis % rank for axis in axes}
    v.pair([number for at, number in enumerate(v.input()) if at not in gone], v.output)


def _gather(v: View) -> None:
    data = v.input()
    axis = attribute(v.node, "axis", 0) % len(data)
    v.pair(data[:axis] + v.input(1) + data[axis + 1 :], v.output)


def _join(v: View) -> None:
    """Concat, and Split, which is Concat backwards."""
    splits, axis = v.node.op_type == "Split", attribute(v.node, "axis", 0)
    whole = v.input() if splits else v.output
    parts = [v.axes(name) for name in (v.node.output if splits else v.node.input)]
    for part in parts:
        v.pair_but(axis, part, whole)
    lengths = [part[axis] for part in parts]
    v.total(whole[axis], lengths)
    if splits:
        v.pair(v.attribute("split") or v.elements(v.name(1)) or lengths[:1] * len(lengths), lengths)


def _slice(v: View) -> None:
    before, after = v.input(), v.output
    starts, ends = v.values(v.name(1)), v.values(v.name(2))
    axes = [axis % len(before) for axis in v.values(v.name(3)) or range(len(starts))]
    for at, (a, b) in enumerate(zip(before, after, strict=True)):
        if at not in axes:
            v.ties.same(a, b)
            continue
        which = axes.index(at)
        step = (v.values(v.name(4)) or [1] * len(axes))[which]
        bounds = [v.elements(v.name(1))[which], v.elements(v.name(2))[which]]
        start, end = starts[which], ends[which]
        if step != 1 or min(start, end) < 0:
            v.follow(b, a, lambda size, a=start, b=end, c=step: len(range(size)[a:b:c]))  # type: ignore[misc]
        elif end > v.size(a):
            v.total(a, [b, bounds[0]])
        else:
            v.total(bounds[1], [b, bounds[0]])
            v.total(a, [v.ties.hidden(v.size(a) - end), bounds[1]])


def _axis_by_axis(v: View) -> None:
    """Pad adds to each axis. Tile and Resize multiply it, unless they are given the sizes."""
    if v.name(3) and v.node.op_type == "Resize":
        v.pair(v.elements(v.name(3)), v.output)
    for at, (a, b) in enumerate(zip(v.input(), v.output, strict=True)):
        old, new = v.size(a), v.size(b)
        if old == new:
            v.ties.same(a, b)
        elif v.node.op_type == "Pad":
            v.follow(b, a, lambda size, added=new - old: size + added)  # type: ignore[misc]
        elif v.node.op_type == "Tile":
            v.product([b], [a, v.elements(v.name(1))[at]])
        else:
            v.follow(b, a, lambda size, old=old, new=new: size * new // old)  # type: ignore[misc]


def _top(v: View) -> None:
    axis = attribute(v.node, "axis", -1)
    v.pair(v.axes(v.node.output[1]), v.output)
    v.pair_but(axis, v.input(), v.output)
    v.pair(v.elements(v.name(1)) or v.attribute("k"), [v.output[axis]])
    v.total(v.input()[axis], [v.ties.hidden(v.size(v.input()[axis]) - v.size(v.output[axis])), v.output[axis]])


def _window(v: View) -> None:
    """Convolutions and pools."""
    x, y, kernel, transposed = v.input(), v.output, v.attribute("kernel_shape"), v.node.op_type == "ConvTranspose"
    v.ties.same(x[0], y[0])
    if v.node.op_type.endswith("Pool"):
        v.ties.same(x[1], y[1])
        v.pair(v.axes(v.node.output[-1]), y)
    else:
        w, group = v.input(1), (v.attribute("group") or [v.ties.hidden(1)])[0]
        v.pair(kernel, w)
        kernel = w[2:]
        full, grouped = (x[1], y[1]) if transposed else (y[1], x[1])
        v.ties.same(w[0], full)
        v.pair(v.input(2), [y[1]])
        v.product([grouped], [w[1], group])
        v.product([full], [v.ties.hidden(v.size(full) // v.size(group)), group])
    rank = len(kernel)
    pads, same = attribute(v.node, "pads") or [0] * 2 * rank, b"SAME" in attribute(v.node, "auto_pad", b"")
    for at in range(rank):
        stride, dilation = ((attribute(v.node, name) or [1] * rank)[at] for name in ("strides", "dilations"))
        slack = pads[at] + pads[at + rank] + (stride - 1) * attribute(v.node, "ceil_mode", 0)
        extra = (attribute(v.node, "output_padding") or [0] * rank)[at]

        def gap(out: int, size: int, k: int, s: int = stride, d: int = dilation, p: int = slack, e: int = extra) -> int:
            if transposed:
                return out - (size * s if same else (size - 1) * s + d * (k - 1) + 1 + e - p)
            return out - (-(-size // s) if same else (size + p - d * (k - 1) - 1) // s + 1)

        v.ties.require(gap, y[2 + at], x[2 + at], kernel[at])


_RULES: dict[str, Callable[[View], None]] = {
    op: rule
    for ops, rule in (
        (_BROADCASTING, _broadcast),
        ("Expand ConstantOfShape", _to_shape),
        ("Reshape Flatten Squeeze Unsqueeze", _reshape),
        ("Transpose", _transpose),
        ("MatMul", _matmul),
        ("Gemm", _gemm),
        ("Gather", _gather),
        ("Concat Split", _join),
        ("Slice", _slice),
        ("Pad Tile Resize Upsample", _axis_by_axis),
        ("TopK", _top),
        ("Conv ConvTranspose MaxPool AveragePool LpPool", _window),
        ("Constant Size", lambda v: None),
        ("Shape", lambda v: v.ties.pin(v.output)),
    )
    for op in ops.split()
}
