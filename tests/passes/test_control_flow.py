import onnx
import pytest

import reducer
from corpus.known import count_nodes
from tests.helpers import evaluate, noise, ops, parse

NESTED = """g (float[3,4] x, float[4] z, bool c) => (float[4] y, float[4] u, float[5,4] s)
    <int64 five = {5}, bool yes = {1}> {
    y, u, s = Loop(five, yes, z, z) <body = outer (int64 i, bool go, float[4] h, float[4] k)
        => (bool go, float[4] h2, float[4] k2, float[4] e) {
        a = Tanh(h)
        h2 = If(c) <then_branch = t () => (float[4] r) {
            r, rows = Scan<num_scan_inputs = 1, body = inner (float[4] v, float[4] row) => (float[4] v2, float[4] o) {
                m = Add(v, row)  n = ReduceMax(m)  f = Erf(n)  v2 = Mul(f, m)  o = Neg(m) }>(a, x) },
            else_branch = e () => (float[4] q) { p = Sin(a)  q = Cos(p) }>
        k2 = Add(k, h2)  e = Abs(k2) }> }"""


def paths(graph, above=()):
    for node in graph.node:
        yield (*above, node.op_type)
        for entry in node.attribute:
            yield from paths(entry.g, (*above, node.op_type))


def reduce_needing(model, *needed, **options):
    def fails(candidate, inputs):
        onnx.checker.check_model(candidate, full_check=True)
        return all(
            any(tuple(op for op in path if op in want) == want for path in paths(candidate.graph)) for want in needed
        )

    result = reducer.reduce(model, fails, **options)
    assert evaluate(result.model, result.inputs)
    return result.model


@pytest.mark.parametrize("op", ["Erf", "Cos"])
def test_a_node_is_lifted_out_of_any_depth(op):
    assert ops(reduce_needing(parse(NESTED), (op,))) == [op]


def test_only_the_needed_nesting_stays():
    model = reduce_needing(parse(NESTED), ("Loop", "Scan", "Erf"))
    assert ("Loop", "Scan", "Erf") in paths(model.graph) and count_nodes(model.graph) <= 4
    [loop] = model.graph.node
    trips = next(tensor for tensor in model.graph.initializer if tensor.name == loop.input[0])
    assert len(loop.output) == 1 and onnx.numpy_helper.to_array(trips) == 1


def test_a_nan_of_a_late_trip_is_lifted_with_that_trips_state():
    graph = """g (float[1] x) => (float[1] y) <int64 n = {40}, bool yes = {1}> {
        y = Loop(n, yes, x) <body = b (int64 i, bool go, float[1] h) => (bool go, float[1] k) { k = Mul(h, h) }> }"""

    def overflows(model, inputs):
        return any(value.dtype.kind == "f" and (value > 1e38).any() for value in evaluate(model, inputs).values())

    assert ops(reducer.reduce(parse(graph), overflows, inputs={"x": [1.5]}).model) == ["Mul"]


FUNCTIONS = """g (float[4] x) => (float[4] y) { a = secret.Outer<gain = 2.0>(x)  y = Neg(a) }
    <domain: "secret", opset_import: ["": 17, "secret": 1]> Outer <gain> (p) => (q) {
        k = Constant<value_float: float = @gain>()  r = Mul(p, k)  q = secret.Inner(r) }
    <domain: "secret", opset_import: ["": 17]> Inner (p) => (q) { t = Erf(p)  q = Sin(t) }
    <domain: "secret", opset_import: ["": 17]> Idle (p) => (q) { q = Cos(p) }"""


def test_functions_are_inlined_and_dropped():
    model = parse(FUNCTIONS, domains=', "secret": 1')
    result = reducer.reduce(model, lambda m: b"Erf" in m.SerializeToString(), inputs={"x": noise(4)}).model
    assert ops(result) == ["Erf"] and not result.functions and len(result.opset_import) == 1


def test_a_function_that_is_needed_is_renamed():
    def fails(model):
        return any(function.attribute for function in model.functions) and model.graph.node[0].domain != ""

    result = reducer.reduce(parse(FUNCTIONS, domains=', "secret": 1'), fails)
    assert evaluate(result.model, result.inputs)
    assert not [word for word in (b"secret", b"Outer", b"gain") if word in result.model.SerializeToString()]
