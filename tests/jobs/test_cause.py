"""Each failure here has one cause that the standard's text settles."""

import json

import numpy as np
import onnx
import pytest

from corpus.known import CASES
from tests.helpers import evaluate, needs_ort, needs_rtx, noise, write

pytestmark = needs_ort

STALE_CAST = "g (int64[2] x) => (float16[2] y) <float16[2] t> { t = Cast<to=1>(x)  y = Neg(t) }"
UNSORTED = "g (float[2] secret) => (float[2] y) <float[2] w = {0.37, 0.73}> { y = Mul(t, w)  t = Sin(secret) }"
FALSE_SIZE = """g (float[n,4] x, float[past,4] cache) => (float[?,4] y) <float[n,4] a, float[n,4] b, float[n,4] k> {
    a = Sin(x)  b = Cos(a)  k = Concat<axis=0>(cache, b)  y = Sin(k) }"""
INVALID = [
    pytest.param(STALE_CAST, "ort-cpu", {"x": np.array([1, 2])}, id="a false type"),
    pytest.param(UNSORTED, "reference", {"secret": noise(2)}, id="unsorted"),
    pytest.param(FALSE_SIZE, "ort-cpu", {"x": noise(1, 4), "cache": noise(1, 4)}, id="a false size"),
]
EMBEDDING = """g (float[2] scale, int64[1,3] ids) => (float[3,2] y)
    <float[4,2] table = {1,2,3,4,5,6,7,8}, int64[1] s = {3}> {
    flat = Reshape(ids, s)  [embed] rows = Gather(table, flat)  y = Mul(rows, scale) }"""


@pytest.fixture
def run(cli, tmp_path):
    def run(command, graph, inputs, *flags, **options):
        np.savez(tmp_path / "inputs.npz", **inputs)
        output = [] if command == ["check"] else ["-o", "out"]
        ran = cli(*command, write(tmp_path, graph, **options), "--inputs", "inputs.npz", *output, "--json", *flags)
        return json.loads(ran.out), ran.err

    return run


@pytest.mark.parametrize("graph, runtime, inputs", INVALID)
def test_an_invalid_model_is_not_for_filing_and_is_repaired(graph, runtime, inputs, run, tmp_path):
    report, printed = run([], graph, inputs, "--runtime", runtime, "--scrub")
    assert report["cause"]["kind"] == "invalid-model" and not report["withheld"]
    assert "To file it" not in printed and "Do not file" in (tmp_path / "out/ISSUE.md").read_text()

    run(["workaround"], graph, inputs, "--runtime", runtime, "--scrub")
    repaired = onnx.load(tmp_path / "out/workaround.onnx")
    onnx.checker.check_model(repaired, full_check=True)
    assert np.isfinite(evaluate(repaired, inputs)["y"]).all()


@pytest.mark.parametrize("command", [[], ["check"], ["workaround"]])
def test_an_index_beyond_its_table_is_named_in_the_users_terms(command, run, tmp_path):
    result, printed = run(command, EMBEDDING, {"scale": noise(2), "ids": np.array([[0, 1, 9]])})
    assert result["cause"]["kind"] == "bad-input" and not result.get("tried")
    assert "ids[0,2] is 9, and the Gather 'embed' has 4 rows, so -4 to 3 is allowed" in printed
    assert not any("embed" in path.read_text() for path in tmp_path.glob("out/[Ir]*[dnl]"))


def test_inputs_of_shapes_that_do_not_fit(run):
    graph = "g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"
    result, printed = run(["check"], graph, {"a": noise(2), "b": noise(3)})
    assert result["cause"]["kind"] == "bad-input" and "a [2], b [3]" in printed


def test_an_overflow_names_the_tensor_and_its_true_size(run):
    graph = "g (float16[2] x) => (float16[2] y) { [square] s = Mul(x, x)  y = Sqrt(s) }"
    report, printed = run([], graph, {"x": np.array([3, 400], np.float16)}, "--runtime", "reference")
    assert report["cause"]["kind"] == "overflow" and "At the Mul 'square', 's' truly reaches 160000" in printed


def test_a_bug_in_a_model_that_onnx_objects_to_for_another_reason_is_still_a_bug(run, tmp_path):
    """The runtime does not mind the order, so the repro is sorted."""
    graph = "g (int32[2] d, int32[2] x) => (int32[2] y) <int32 one = {1}> { y = Mul(r, x)  r = Div(one, d) }"
    report, printed = run([], graph, {"d": np.array([2, 2], np.int32), "x": np.array([8, 6], np.int32)})
    assert report["cause"]["kind"] == "bug" and "not sorted" in printed and "To file it" in printed
    onnx.checker.check_model(tmp_path / "out/model.onnx", full_check=True)


@needs_rtx
def test_every_refused_operator_is_counted_in_bodies_and_functions_and_behind_the_parser(run):
    graph = """g (float[3,3] x, int64[2] k, bool c, float[5000] v) => (float d, float e, int64[2] b, float[4000] top)
    <int64[1] n = {4000}> {
        d = Det(x)
        e = If(c) <then_branch = t () => (float r) { inner = Det(x)  r = Neg(inner) },
                   else_branch = f () => (float q) { q = ReduceSum<keepdims=0>(x) }>
        b = local.F(k)
        top, at = TopK(v, n)
    }
    <domain: "local", opset_import: ["": 18]> F (p) => (o) { o = BitwiseAnd(p, p) }"""
    inputs = {"x": noise(3, 3), "k": np.array([1, 2]), "c": np.array(True), "v": noise(5000)}
    result, printed = run(["check"], graph, inputs, "--runtime", "trt-rtx", opset=18, domains=', "local": 1')
    assert result["cause"]["kind"] == "unsupported"
    assert {each["op"]: each["count"] for each in result["blockers"]} == {"Det": 2, "BitwiseAnd": 1, "TopK": 1}
    assert "the rest builds" in printed


def test_missing_kernels_are_counted_by_their_types(run):
    graph = """g (int16[2] i, float[2] x) => (int16[2] c, float[2] r, double[2] m) {
        [a] a = Relu(i)  [b] b = Relu(a)  [c] c = Relu(b)  [r] r = Relu(x)  u = Cast<to=11>(x)  [m] m = Atanh(u) }"""
    result, _ = run(["check"], graph, {"i": np.ones(2, np.int16), "x": noise(2)})
    assert {each["op"]: each["count"] for each in result["blockers"]} == {"Relu": 3, "Atanh": 1}


def test_unregistered_operators_are_all_listed(run):
    graph = "g (float[2] x) => (float[2] y) { a = acme.One(x)  b = acme.Two(a)  c = acme.One(b)  y = Neg(c) }"
    result, printed = run(["check"], graph, {"x": noise(2)}, domains=', "acme": 1')
    assert {each["op"]: each["count"] for each in result["blockers"]} == {"One": 2, "Two": 1}
    assert result["cause"]["kind"] == "unsupported" and "custom-ops=PATH" in printed


@needs_rtx
def test_an_operator_with_no_plugin_is_unsupported(run):
    graph = "g (float[2] x) => (float[2] y) { y = com.microsoft.FastGelu(x) }"
    result, printed = run(["check"], graph, {"x": noise(2)}, "--runtime", "trt-rtx", domains=', "com.microsoft": 1')
    assert result["cause"]["kind"] == "unsupported" and "plugins=PATH" in printed


def test_inputs_that_disagree_on_a_size_do_not_make_the_model_invalid(run):
    graph = "g (float[n] a, float[n] b) => (float[n] y) <float[n] t> { t = Neg(a)  y = Add(t, b) }"
    assert run(["check"], graph, {"a": noise(2), "b": noise(3)})[0]["cause"]["kind"] == "bad-input"


def test_explain_credits_no_edit_with_curing_an_invalid_model(run, cli):
    run([], STALE_CAST, {"x": np.array([1, 2])})
    assert {row["factor"] for row in json.loads(cli("explain", "out", "--json").out)["rows"]} == {"option"}


def test_a_repair_is_not_said_to_match_a_reference_that_gives_nan(run):
    graph = "g (float[2] x) => (float[2] y) <float16[2] t> { t = Sqrt(x)  y = Neg(t) }"
    found, printed = run(["workaround"], graph, {"x": np.array([-1, -4], np.float32)})
    assert found["model"] and not found["compared"] and "NaN or Inf on the reference too" in printed


def test_a_false_shape_that_the_optimiser_folds_stays_an_invalid_model(run, tmp_path):
    """The shapes were inferred before the input was made dynamic."""
    graph = """g (float[n,4] x) => (float[?,4] y) <float[2,4] a> {
        a = Sin(x)  s = Shape(a)  z = ConstantOfShape(s)  b = Cos(x)  y = Add(b, z) }"""
    inputs = {"x": noise(3, 4)}
    assert run([], graph, inputs)[0]["cause"]["kind"] == "invalid-model"
    run(["workaround"], graph, inputs)
    assert np.allclose(evaluate(onnx.load(tmp_path / "out/workaround.onnx"), inputs)["y"], np.cos(inputs["x"]))


POSITIONS = """g (float[n] x) => (float[?] y) <float[6] table = {1,2,3,4,5,6}, int64[1] zero = {0}> {
    length = Shape(x)  positions = Slice(table, zero, length)  y = Add(x, positions) }"""


def test_the_longest_sequence_is_found(run):
    printed = run(["check"], POSITIONS, {"x": noise(40)})[1]
    assert "It runs with n = 6, and not with 7" in " ".join(printed.split())


@needs_rtx
@pytest.mark.parametrize("command", [[], ["check"]])
def test_a_profile_beyond_the_models_limit_is_a_bad_input(command, run):
    profile = "--minShapes", "x:2", "--optShapes", "x:9", "--maxShapes", "x:9"
    result, printed = run(command, POSITIONS, {"x": noise(4)}, "--runtime", "trt-rtx", *profile)
    assert result["cause"]["kind"] == "bad-input" and "It rejects x [9]" in printed


@needs_rtx
def test_a_profile_that_gives_one_dimension_two_sizes_is_a_bad_input_even_once_reduced(cli, tmp_path):
    graph = "g (float[n] a, float[n] b) => (float[n] y) { s = Sin(a)  c = Cos(b)  y = Add(s, c) }"
    profile = "--minShapes=*:1", "--optShapes=a:4,b:6", "--maxShapes=*:8"
    ran = cli(write(tmp_path, graph), "--runtime", "trt-rtx", *profile, "-o", "out")
    assert "Cause: bad-input" in ran.out and "Nothing to file" in ran.out, ran


@needs_rtx
def test_check_names_the_setting_that_starves_the_builder(cli):
    model = CASES / "trt-workspace-intermediate/model.onnxtxt"
    ran = cli("check", model, "--runtime", "trt-rtx:workspace=1", "--until", "build")
    assert "Cause: resources" in ran.out and "'workspace'" in ran.out, ran
