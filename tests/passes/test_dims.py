"""Tied sizes shrink together, and stop where the failure needs them to."""

import numpy as np
import onnx
import pytest

import reducer
from corpus import hosts
from reducer.edits.sizes.shrink import Shrink
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.load import load_model
from reducer.graph.save import self_contained
from reducer.tracing.trace import Trace
from tests.helpers import evaluate, noise, ops, parse

HEADS = """g (float[2,50,768] x, float[768,2304] w) => (float[2,50,768] y)
    <int64[3] thirds = {768,768,768}, int64[4] apart = {2,50,12,64}, int64[3] joined = {2,50,768}> {
    p = MatMul(x, w)  q, k, v = Split<axis = 2>(p, thirds)
    a = Reshape(q, apart)  b = Reshape(k, apart)  c = Reshape(v, apart)
    d = Transpose<perm = [0,2,1,3]>(a)  e = Transpose<perm = [0,2,3,1]>(b)  f = Transpose<perm = [0,2,1,3]>(c)
    s = MatMul(d, e)  t = Softmax(s)  o = MatMul(t, f)  r = Transpose<perm = [0,2,1,3]>(o)  y = Reshape(r, joined) }"""
GRAPHS = {
    "heads": HEADS,
    "groups": """g (float[4,48,33,33] x, float[96,12,3,3] w, float[96] b, float[6144,10] d) => (float[4,10] y) {
        c = Conv<group = 4, strides = [2,2], kernel_shape = [3,3]>(x, w, b)
        p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(c)  f = Flatten(p)  y = Gemm(f, d) }""",
    "rotary": """g (float[8,100,64] x) => (float[8,100,64] y)
        <int64[1] zero = {0}, int64[1] half = {32}, int64[1] all = {64}, int64[1] last = {-1}> {
        a = Slice(x, zero, half, last)  b = Slice(x, half, all, last)  n = Neg(b)  r = Concat<axis = -1>(n, a)
        m = Mul(a, b)  y = Add(x, r) }""",
    "computed shape": """g (float[N,96] x) => (float[N,12,8] y)
        <int64[1] zero = {0}, int64[1] heads = {12}, int64[1] each = {8}> {
        s = Shape(x)  n = Gather(s, zero)  t = Concat<axis = 0>(n, heads, each)  y = Reshape(x, t) }""",
    "table": """g (float[3000,256] table) => (float[1,3,256] y) <int64[1,3] ids = {5,2999,-7}> {
        y = Gather(table, ids) }""",
    "lstm": """g (float[20,4,32] x, float[1,256,32] w, float[1,256,64] r) => (float[20,1,4,64] y) {
        y = LSTM<hidden_size = 64>(x, w, r) }""",
    "loop": """g (float[16,128] x, float[128,128] w) => (float[16,128] y) <int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[16,128] h) => (bool c, float[16,128] k) {
            k = MatMul(h, w) }> }""",
}


def inputs_of(model):
    shapes = {
        value.name: [dim.dim_value or 40 for dim in value.type.tensor_type.shape.dim] for value in model.graph.input
    }
    return {name: noise(*shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_that_is_needed_whole_becomes_tiny(name):
    model = parse(GRAPHS[name])

    def whole(candidate, inputs):
        return ops(candidate) == ops(model) and len(candidate.graph.node[-1].input) >= min(
            2, len(model.graph.node[-1].input)
        )

    result = reducer.reduce(model, whole, inputs=inputs_of(model))
    onnx.checker.check_model(result.model, full_check=True)
    assert evaluate(result.model, result.inputs)
    assert sum(array.nbytes for array in result.inputs.values()) + result.model.ByteSize() < 1500


def test_a_whole_unet_shrinks_in_one_edit(runner):
    host = hosts.unet(17, channels=16)
    case = Case.of(load_model(host.model, runner.store)).replace(
        feeds={"input": runner.store.put(host.inputs["input"])}
    )
    small = Shrink.apply([Shrink(None, 2)], Candidate(case, Trace(runner, case))).case
    onnx.checker.check_model(self_contained(small), full_check=True)
    assert evaluate(self_contained(small), {"input": small.feeds["input"].array()})
    assert small.size.bytes < case.size.bytes / 20


def test_each_size_stops_at_its_own_threshold():
    def fails(model, inputs):
        shapes = [array.shape for array in inputs.values()]
        return ops(model) == ["MatMul"] and len(shapes) == 2 and shapes[0][0] >= 37 and shapes[0][1] % 16 == 0

    model = parse("g (float[512,512] a, float[512,512] b) => (float[512,512] y) { y = MatMul(a, b) }")
    assert [array.shape for array in reducer.reduce(model, fails).inputs.values()] == [(37, 16), (16, 1)]


def test_a_dimension_stays_dynamic_only_if_needed():
    def fails(model):
        return bool(model.graph.input and model.graph.input[0].type.tensor_type.shape.dim[1].dim_param)

    result = reducer.reduce(parse("g (float[N,M] x) => (float[N,M] y) { y = Abs(x) }"), fails)
    first, second = result.model.graph.input[0].type.tensor_type.shape.dim
    assert first.dim_value == 1 and second.dim_param


def test_the_few_elements_that_matter_are_isolated_and_declared():
    x = noise(64, 64)
    x[3, 60], x[50, 2] = 1234.5, -987.25

    def fails(model, inputs):
        return any({1234.5, -987.25} <= set(array.ravel().tolist()) for array in inputs.values())

    result = reducer.reduce(parse("g (float[64,64] x) => (float[64,64] y) { y = Abs(x) }"), fails, inputs={"x": x})
    [left] = result.inputs.values()
    assert sorted(left[np.nonzero(left)]) == [-987.25, 1234.5] and left.shape == (48, 59)
    assert result.report["privacy"]["values"] == [{"name": "x0", "type": "float", "elements": 2, "of": left.size}]


def test_optional_inputs_default_attributes_and_unused_opsets_go():
    graph = """g (float[2,2] a, float[2,2] b, float[2] c) => (float[2,2] y) {
        y = Gemm<alpha = 1.0, beta = 0.5, transA = 0, transB = 1>(a, b, c) }"""
    result = reducer.reduce(parse(graph, domains=', "acme": 1'), lambda model: ops(model) == ["Gemm"]).model
    assert [entry.name for entry in result.graph.node[0].attribute] == ["beta", "transB"]
    assert len(result.graph.node[0].input) == 2 and len(result.opset_import) == 1
