import itertools
import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, numpy_helper

from benchmarks.generation import quality, schema_coverage
from strategies import OPERATORS, Feature, coverage, sample, variant


def series(op, count, **restrictions):
    """The node, and the arrays that it reads by position."""
    for model, feeds in filter(None, (variant(0, number, ops=[op], **restrictions) for number in range(count))):
        arrays = feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        node = model.graph.node[-1]
        yield {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}, list(map(arrays.get, node.input))


@pytest.mark.parametrize("nodes", [1, 4])
def test_nearly_all_pass_the_checker_run_and_are_finite(nodes):
    found = quality(5 * len(OPERATORS), nodes, variants=True)
    assert found["valid"] >= 0.975 and found["finite"] >= found["valid"] - 0.005, found


def test_they_cover_the_schemas():
    found = schema_coverage(20 * len(OPERATORS))
    left_out = [op for op in found["operators"]["missing"] if not op.startswith("Random")]
    assert set(left_out) <= {"Bernoulli", "ImageDecoder", "Multinomial"}
    for kind in ("versions", "attributes", "inputs", "outputs"):
        missing = [name for name in found[kind]["missing"] if name.split()[0] in OPERATORS]
        assert len(missing) <= 0.05 * found[kind]["all"], missing


def test_one_round_gives_each_operator_one_turn():
    ops = ["Add", "Conv", "Gather", "Resize", "TopK"]
    for start in (0, 5, 1000):
        made = [variant("s", number, ops=ops)[0].graph.node[-1].op_type for number in range(start, start + 5)]
        assert sorted(made) == ops


def test_the_seed_and_the_number_decide_the_model_and_its_inputs():
    for number in range(len(OPERATORS)):
        (model, feeds), (again, fed_again) = variant(1, number, 3), variant(1, number, 3)
        assert model == again != variant(2, number, 3)[0]
        assert pickle.dumps(feeds) == pickle.dumps(fed_again)


def test_restrictions_hold():
    avoid = {("Add", TensorProto.INT16)}
    limits = {"ops": ["Add", "Gelu", "Abs", "Neg"], "dtypes": [TensorProto.INT16, TensorProto.DOUBLE], "opsets": [14]}
    models = [variant(0, number, avoid=avoid, weights={"Neg": 0}, **limits)[0] for number in range(60)]
    assert {model.opset_import[0].version for model in models} == {14}
    found = {(f.op, f.value) for model in models for f in coverage(model) if f.aspect == "type"}
    assert found == {("Add", "double"), ("Abs", "double"), ("Abs", "int16")}


def test_no_model_if_the_schema_lacks_the_type():
    assert variant(0, 0, ops=["Conv"], dtypes=[TensorProto.BOOL]) is None


def test_integers_go_beyond_what_a_double_holds_and_sums_do_not_overflow():
    pairs = [arrays for _, arrays in series("Add", 100, dtypes=[TensorProto.INT64]) if all(a.size for a in arrays)]
    assert any((a == 2**53 + 1).any() for a, _ in pairs)
    assert all(np.max(np.abs(a.astype(object) + b.astype(object))) < 2**63 for a, b in pairs)


def test_integers_are_divided_with_either_sign_but_never_by_zero():
    divisors = np.concatenate([b.ravel() for _, (_, b) in series("Div", 100, dtypes=[TensorProto.INT32])])
    assert divisors.all() and divisors.min() < 0 < divisors.max()


def test_a_place_is_written_twice_only_with_a_reduction():
    repeats = set()
    for attributes, (data, indices, _) in series("ScatterND", 300):
        places = (indices % data.shape[: indices.shape[-1]]).reshape(-1, indices.shape[-1])
        if len(np.unique(places, axis=0)) < len(places):
            repeats.add(attributes.get("reduction", b"none"))
    assert repeats == {b"add", b"mul", b"max", b"min"}


def test_random_graphs_have_the_attributes_too():
    models = filter(None, (sample(seed, 3, ops=["Pad", "MaxPool", "Relu"]) for seed in range(300)))
    found = set(itertools.chain.from_iterable(coverage(model) for model, _ in models))
    assert Feature("MaxPool", "attribute auto_pad", "SAME_LOWER") in found


def test_coverage_names_what_a_model_has_and_omits():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float16[2,3] x) => (float16[2,2] y) <float16[2,3] w = {0, 0, 0, 0, 0, 0}> { y = Gemm<transB = 1>(x, w) }
    """)
    assert {feature[1:] for feature in coverage(model)} == {
        ("version", "13"), ("type", "float16"), ("rank", "2"), ("input A", "fed"), ("input B", "constant"),
        ("input C", "omitted"), ("output Y", "present"), ("attribute transB", "1"), ("attribute transA", "omitted"),
        ("attribute alpha", "omitted"), ("attribute beta", "omitted"),
    }  # fmt: skip
