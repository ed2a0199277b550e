"""If, Loop and Scan around small fixed bodies. Random graphs grow larger ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import GraphProto, helper

from strategies._draft import SELDOM, Draft, recipe
from strategies._edges import REALS
from strategies._tensors import BF16, BOOL, I32, I64, Value

SIGNED = (*REALS, I64, I32)


def body(n: Draft, inputs: Mapping[str, Value], steps: Sequence[Sequence[str]], results: Sequence[Value]) -> GraphProto:
    """Each step is an operator and what it reads, and gives an output. The values only lend their types and shapes."""
    prefix = n.g.name("b")
    names = {name: f"{prefix}_{name}" for name in (*inputs, *map(str, range(len(steps))))}
    nodes = [
        helper.make_node(op, [names.get(name, name) for name in reads], [names[str(at)]])
        for at, (op, *reads) in enumerate(steps)
    ]
    n.require(all((step[0], n.dtype) not in n.g.rules.avoid for step in steps))
    n.require(n.dtype != BF16 or n.g.opset >= 16)
    declared = [n.g.declare(replace(value, name=names[name])) for name, value in inputs.items()]
    outputs = [n.g.declare(replace(value, name=names[str(at)])) for at, value in enumerate(results)]
    return helper.make_graph(nodes, prefix, declared, outputs)


@recipe("If", SIGNED, lead="V")
def _branch(n: Draft) -> None:
    x, count = n.tensor(empty=True), n.choose("outputs", (1, 2))
    first, second = (
        body(n, {}, steps[:count], [x] * count)
        for steps in ([("Neg", x.name), ("Identity", x.name)], [("Identity", x.name), ("Add", "0", x.name)])
    )
    condition = [n.sometimes("condition")] if n.sometimes("vector", 3) else n.sometimes("condition")
    n.emit(condition, then_branch=first, else_branch=second, outputs=count, peak=16, dims=[x.shape] * count)


@recipe("Loop", SIGNED, lead=2)
def _loop(n: Draft) -> None:
    """It ends by its count, its condition or both. The shape of what no trip has scanned is open."""
    x, trips, ends = (
        n.tensor((0, 1, 2, 3)),
        n.choose("trips", (0, 1, 2, 3)),
        n.choose("ends", ("count", "condition", "both")),
    )
    n.require(ends == "count" or n.g.opset >= 9)  # Less took no integers before.
    counter, going = Value("", I64, (), 0, 3), Value("", BOOL, (), 0, 1)
    last = n.g.constant(n.choose("last", (0, 1, 2)))
    scans = (trips > 0 or ends == "condition") and n.sometimes("scans")
    test = ("Identity", "go") if ends == "count" else ("Less", "i", last.name)
    steps = [test, ("Add", "h", x.name), ("Neg", "h")][: 2 + scans]
    graph = body(n, {"i": counter, "go": going, "h": x}, steps, [going, x, x][: 2 + scans])
    given = None if ends == "condition" else trips, None if ends == "count" else scans or n.g.chance(0.8)
    dims = [x.shape, (-1, *x.shape)]
    n.emit(*given, x, body=graph, outputs=1 + scans, peak=32, dims=dims)


@recipe("Scan", SIGNED, lead="V", weight=SELDOM)
def _scan(n: Draft) -> None:
    n.require(n.g.opset >= 9)  # The first version had a batch axis.
    x = n.tensor((1, 2, 3), (-2, 2))
    axis, stacked = (
        n.axis(x.rank, name) if n.wants(name) else None for name in ("scan_input_axes", "scan_output_axes")
    )
    shape = list(x.shape)
    length = shape.pop(axis or 0)
    state = n.operand(n.weights(*shape), "state")
    graph = body(n, {"h": state, "x": state}, [("Sub", "x", "h"), ("Add", "0", "x")], [state, state])
    shape.insert((stacked or 0) % x.rank, length)
    n.emit(
        state,
        x,
        body=graph,
        num_scan_inputs=1,
        scan_input_axes=None if axis is None else [axis],
        scan_output_axes=None if stacked is None else [stacked],
        scan_input_directions=n.choose("reads", (None, [0], [1])),
        scan_output_directions=n.choose("writes", (None, [0], [1])),
        outputs=2,
        peak=2 * length + 4,
        dims=[state.shape, tuple(shape)],
    )
