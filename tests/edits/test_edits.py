"""Failures that only one kind of edit can shrink, and things that every edit must leave alone."""

import numpy as np
import onnx

import reducer
from reducer.edits.cut import Cut
from reducer.edits.rewire import FoldAll
from reducer.graph.case import Profile
from reducer.graph.facts import Candidate
from reducer.graph.save import self_contained
from reducer.tracing.trace import Trace
from tests.helpers import case_of, chain, evaluate, noise, ops, parse


def start(case, runner, **arrays):
    case = case.replace(feeds={name: runner.store.put(array) for name, array in arrays.items()})
    return Candidate(case, Trace(runner, case))


def cut(base, *ids):
    return Cut.apply([Cut(frozenset(ids))], base).case


def reaches(model, first, last):
    tainted = set()
    for node in model.graph.node:
        if node.op_type == last and tainted.intersection(node.input):
            return True
        if node.op_type == first or tainted.intersection(node.input):
            tainted.update(node.output)
    return False


def test_a_path_is_bypassed_even_through_other_shapes_and_types():
    model = parse("""g (float[2,3] x) => (float[3,2] y) {
        a = Erf(x)  b = Tanh(a)  c = Transpose(b)  d = Cast<to = 10>(c)  e = Cast<to = 1>(d)  y = Sin(e) }""")
    result = reducer.reduce(model, lambda m: reaches(m, "Erf", "Sin")).model
    assert ops(result) == ["Erf", "Sin"]
    onnx.checker.check_model(result, full_check=True)


def test_a_cut_becomes_a_constant_where_the_failure_needs_one():
    def predicate(model):
        variable = {value.name for value in model.graph.input}
        for node in model.graph.node:
            if node.op_type == "Erf":
                return len(model.graph.node) > 1 or node.input[0] not in variable

    result = reducer.reduce(parse(chain(2, {1: "Erf"})), predicate, inputs={"t0": noise(4)})
    assert ops(result.model) == ["Erf"] and not result.model.graph.input


def test_an_unused_weight_and_a_loose_node_stay_only_if_needed():
    model = parse("""g (float[2] x, float[2] idle) => (float[2] y) <float[7] spare = {1,2,3,4,5,6,7}, int64 junk = {2}>
        { loose = Erf(x)  y = Sin(x) }""")

    def predicate(m):
        outputs = {value.name for value in m.graph.output}
        loose = any(node.op_type == "Erf" and node.output[0] not in outputs for node in m.graph.node)
        return loose and any(tensor.data_type == onnx.TensorProto.FLOAT for tensor in m.graph.initializer)

    result = reducer.reduce(model, predicate).model
    assert ops(result) == ["Erf", "Sin"]
    assert len(result.graph.initializer) == len(result.graph.input) == 1


def test_a_cut_keeps_dimensions_dynamic_and_carries_the_profile(runner):
    case = case_of("g (float[N,3] x) => (float[M,3] y) { d = Concat<axis = 0>(x, x)  y = Abs(d) }")
    after = cut(start(case.replace(profiles={"x": Profile((1, 3), (4, 3), (8, 3))}), runner, x=noise(2, 3)), 0)
    first, second = after.inputs["d"].type.tensor_type.shape.dim
    assert not first.HasField("dim_value") and second.dim_value == 3
    assert after.profiles == {"d": Profile((2, 3), (8, 3), (16, 3))}


def test_only_what_follows_an_unknown_operator_gets_generated_values(runner):
    graph = """g (float[4] x) => (float[4] y) {
        a = Neg(x)  b = acme.Magic<knob = 3>(a, "", x)  c = Abs(b)  y = Add(c, a) }"""
    base = start(case_of(graph, domains=', "acme": 1'), runner, x=noise(4))
    values = {name: value.array() for name, value in base.facts.values(["a", "b", "c"]).items()}
    assert np.array_equal(values["a"], -noise(4))
    assert np.array_equal(values["c"], abs(values["b"])) and values["b"].shape == (4,)
    alone = self_contained(cut(base, 0, 2, 3))
    assert list(alone.graph.node) == [base.case.nodes[1].proto]
    onnx.checker.check_model(alone)


def test_bf16_is_traced_although_the_cpu_provider_lacks_the_kernel(runner):
    graph = "g (float[4] x) => (bfloat16[4] y) { a = Cast<to = 16>(x)  b = Neg(a)  y = Abs(b) }"
    after = cut(start(case_of(graph), runner, x=np.float32([1, 2, 3, 4])), 0, 1)
    assert after.feeds["b"].dtype == onnx.TensorProto.BFLOAT16
    assert after.feeds["b"].array().tolist() == [-1, -2, -3, -4]


def test_old_ir_versions_list_new_constants_as_inputs(runner):
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 7]> g (float[1] x) => (float[1] y)
        { k = Constant<value = float[1] {2}>()  y = Add(x, k) }""")
    after = cut(start(case_of(chain(1)).of(model), runner, x=noise(1)), 0)
    onnx.checker.check_model(after.model(), full_check=True)
    assert list(after.constants) == ["k"]


def test_graphsurgeon_folds_a_constant_subgraph(runner):
    graph = "g (float[2] x) => (float[2] y) <float[2] w = {1,4}> { r = Sqrt(w)  n = Neg(r)  y = Add(x, n) }"
    folded = self_contained(FoldAll.apply([FoldAll()], start(case_of(graph), runner, x=noise(2))).case)
    assert ops(folded) == ["Add"]
    assert evaluate(folded, {"x": np.float32([0, 0])})["y"].tolist() == [-1, -2]
