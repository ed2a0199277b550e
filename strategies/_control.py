"""If and Loop, whose bodies are grown like any graph and may read all that came before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import GraphProto, helper

from strategies._builder import Builder, names_read
from strategies._registry import form
from strategies._tensors import BF16, BOOL, FLOATS, I64, Rejected, Value, union

_MOST_DEPTH = 2


def _body(g: Builder, like: Value, own: Sequence[Value] = ()) -> tuple[GraphProto, Value]:
    """A body whose result has the type and the shape of `like`."""
    if g.depth >= _MOST_DEPTH or (like.dtype == BF16 and g.opset < 16):
        raise Rejected
    outer = g.nodes, g.pool
    g.nodes, g.pool, g.depth = [], [*g.pool, like, *own], g.depth + 1
    try:
        g.grow(g.choice((1, 2, 0)))
        made = {name for node in g.nodes for name in node.output}
        fitting = [v for v in g.pool if v.name in made and (v.dtype, v.shape) == (like.dtype, like.shape)]
        result = fitting[-1] if fitting else g.op("Identity", own[-1] if own else like)
        if own and not (own[-1].low <= result.low and result.high <= own[-1].high):
            result = g.op("Tanh", result, bounds=(-1, 1))  # So that the bounds hold on every trip.
        needed, nodes = {result.name}, []
        for node in reversed(g.nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed |= names_read([node])
        return helper.make_graph(nodes[::-1], g.name("body"), list(map(g.declare, own)), [g.declare(result)]), result
    finally:
        (g.nodes, g.pool), g.depth = outer, g.depth - 1


@form("If", 2)
def _branch(g: Builder, op: str) -> None:
    like, condition = g.pick(), g.operand(BOOL, (), constant=0.35)
    (first, a), (second, b) = _body(g, like), _body(g, like)
    result = Value(g.name("t"), like.dtype, like.shape, *union(a, b))
    g.add(helper.make_node(op, [condition.name], [result.name], then_branch=first, else_branch=second), [result])


@form("Loop", 2)
def _loop(g: Builder, op: str) -> None:
    start, trips = g.pick(FLOATS), g.choice((2, 1, 3))
    carried = replace(start, name=g.name("h"), low=min(start.low, -1), high=max(start.high, 1), data=None)
    going = Value(g.name("go"), BOOL, (), 0, 1)
    body, last = _body(g, start, [Value(g.name("i"), I64, (), 0, trips), going, carried])
    body.output.insert(0, g.declare(going))
    results = [replace(carried, name=g.name("t"))]
    if "Identity" in g.rules.ops and g.chance(0.3):
        body.node.append(helper.make_node("Identity", [last.name], [g.name("t")]))
        body.output.append(g.declare(replace(last, name=body.node[-1].output[0])))
        results.append(replace(last, name=g.name("t"), shape=(trips, *last.shape)))
    inputs = [g.constant(trips).name, g.constant(True, BOOL).name, start.name]
    g.add(helper.make_node(op, inputs, [value.name for value in results], body=body), results)
