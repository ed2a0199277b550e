"""Overflow and rounding are told from bugs by measuring the whole model, and the search keeps them apart."""

import json

import numpy as np
import onnx
import pytest

from corpus import judge
from tests.helpers import buried, evaluate, needs_ort, noise, ops, run_script, write

pytestmark = needs_ort

# The mask overflows first and does no harm. The scores then do.
ATTENTION = """g (float16[4,8] q, float16[4,4] mask) => (float16[4,8] y) <float big = {-1e9}> {
    wide = Cast<to=1>(mask)  scaled = Mul(wide, big)  [masking] bias = Cast<to=10>(scaled)
    first = Softmax(bias)  mixed = MatMul(first, q)  k = Transpose(mixed)
    [scores] s = MatMul(mixed, k)  p = Softmax(s)  y = MatMul(p, q) }"""
ATTENDED = {"q": (300 + noise(4, 8)).astype(np.float16), "mask": np.triu(np.ones((4, 4), np.float16), 1)}


@pytest.fixture
def run(cli, tmp_path):
    def run(command, graph, inputs, *flags, **options):
        np.savez(tmp_path / "inputs.npz", **inputs)
        output = [] if command == ["check"] else ["-o", "out"]
        ran = cli(*command, write(tmp_path, graph, **options), "--inputs", "inputs.npz", *output, "--json", *flags)
        return ran.status, json.loads(ran.out), " ".join(ran.err.split())

    return run


def test_check_names_the_overflow_that_matters_and_not_the_masks(run):
    _, result, printed = run(["check"], ATTENTION, ATTENDED, "--runtime", "reference")
    assert result["cause"]["kind"] == "overflow" and "At the MatMul 'scores', 's' truly reaches 7" in printed


def test_infinity_on_every_runtime_fails_and_its_script_shows_it(run, tmp_path):
    graph = "g (float16[2] x) => (float16[2] y) { t = Neg(x)  [square] y = Mul(t, t) }"
    status, report, printed = run([], graph, {"x": np.array([3, 400], np.float16)})
    assert status == 0 and report["cause"]["kind"] == "overflow" and "'square', 'y' truly reaches 160000" in printed
    assert np.isinf(*evaluate(onnx.load(tmp_path / "out/model.onnx"), dict(np.load("out/inputs.npz"))).values()).any()
    assert run_script(tmp_path / "out").returncode == 1 and "To file it" not in printed


def test_a_mask_that_became_infinite_in_the_conversion_is_named(run):
    graph = """g (float16[2] x, float16[2] padded) => (float16[2] y) <float16 lowest = {64512}> {
        bias = Mul(padded, lowest)  s = Add(x, bias)  y = Softmax(s) }"""
    status, result, printed = run(["check"], graph, {"x": np.float16([1, 2]), "padded": np.float16([0, 0])})
    assert status == 1 and result["cause"]["kind"] == "overflow" and "'lowest' holds an infinity" in printed


def test_float32_overflows_too(run):
    graph = "g (float[2] x) => (float[2] y) { [exp] e = Exp(x)  y = Div(e, e) }"
    status, result, printed = run(["check"], graph, {"x": np.float32([1, 100])})
    assert status == 1 and result["cause"]["kind"] == "overflow" and "'exp'" in printed


def test_a_value_that_is_quantised_to_zero_may_go_either_way(run):
    graph = """g (float[2] x) => (float[2] y) <float s = {0.1}, int8 z = {0}> {
        t = Abs(x)  q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)  y = Reciprocal(d) }"""
    status, result, _ = run(["check"], graph, {"x": np.float32([1, 0.01])})
    assert status == 1 and result["cause"]["kind"] == "rounding"


def test_nan_that_is_the_true_result_passes_or_is_the_inputs_fault(run):
    graph, inputs = "g (float[2] x) => (float[2] y) { y = Sqrt(x) }", {"x": np.float32([1, -1])}
    assert run(["check"], graph, inputs)[0] == 0
    assert run(["check"], graph, inputs, "--against", "none")[1]["cause"]["kind"] == "bad-input"


def cancelling(offset):
    """onnx's evaluator rounds the sum to fp16, and ONNX Runtime's CPU does not."""
    graph = "g (float16[256] x, float16 k) => (float16[256] y) { t = Add(x, k)  [back] y = Sub(t, k) }"
    return graph, {"x": noise(256).astype(np.float16), "k": np.float16(offset)}, "--runtime", "reference"


def test_a_small_difference_that_rounding_makes_passes_unless_it_is_asked_for(run):
    status, result, _ = run(["check"], *cancelling(128))
    assert status == 0 and 0.01 < result["outputs"][0]["error"] < result["outputs"][0]["allowed"]
    assert run(["check"], *cancelling(128), "--fail", "mismatch")[0] == 1
    assert run(["check"], *cancelling(128), "--atol", "0.01")[0] == 1


def test_a_large_one_fails_and_names_the_node_that_amplifies_it(run):
    status, result, printed = run(["check"], *cancelling(2048))
    assert status == 1 and result["cause"]["kind"] == "rounding" and "At the Sub 'back'" in printed


def test_check_calls_a_buried_bug_a_bug(cli, tmp_path):
    model, inputs = buried(tmp_path, "ort-layernorm-pow4", 60)
    assert judge.shows("ort-layernorm-pow4", model, inputs)
    assert json.loads(cli("check", model, "--inputs", inputs, "--json").out)["cause"]["kind"] == "bug"


# The optimiser turns 1 / d * n into n / d, which is wrong for integers. Beside that, x + 4096 - 4096 in fp16.
TWO_FAULTS = """g (int32[8] d, int32[8] n, float16[8] x) => (float[8] y)
    <int32 one = {1}, float16 k = {27648}, float w = {%s}> {
    r = Div(one, d)  m = Mul(r, n)  bug = Cast<to=1>(m)  faint = Mul(bug, w)
    t = Add(x, k)  u = Sub(t, k)  rounded = Cast<to=1>(u)  y = Add(faint, rounded) }"""


@pytest.mark.parametrize(
    "weight, cause, kept", [("1000.0", "bug", ["Div", "Mul"]), ("0.0", "rounding", ["Add", "Sub"])]
)
def test_the_search_keeps_the_cause_of_the_whole_model(weight, cause, kept, run, tmp_path):
    inputs = {"d": np.full(8, 2, np.int32), "n": np.full(8, 8, np.int32), "x": noise(8).astype(np.float16)}
    _, report, _ = run([], TWO_FAULTS % weight, inputs)
    assert report["cause"]["kind"] == cause and ops(tmp_path / "out/model.onnx") == kept


def test_a_kernel_that_the_reference_shares_gets_a_second_opinion(run, tmp_path):
    graph = "g (float[1] x) => (float y) <int64[2] n = {4096, 2048}> { e = Expand(x, n)  y = ReduceSum<keepdims=0>(e) }"
    inputs = {"x": np.float32([0.1])}
    status, result, printed = run(["check"], graph, inputs)
    assert abs(evaluate(onnx.load(tmp_path / "model.onnx"), inputs)["y"] / (0.1 * 4096 * 2048) - 1) > 0.005
    assert status == 1 and result["cause"]["kind"] == "rounding" and "runs the same kernels" in printed


def test_a_pass_says_that_the_kernels_were_checked(run):
    graph = "g (float[2] x) => (float[2] y) { y = Tanh(x) }"
    assert "gives the same outputs with other kernels" in run(["check"], graph, {"x": noise(2)})[2]


def test_the_sign_of_a_fourier_transforms_zero_may_go_either_way(run):
    """The imaginary part of a real signal's middle bin is zero, and each runtime leaves another residue there."""
    graph = "g (float[32,2,1] x) => (float[32,2,2] y) { t = DFT<inverse=1>(x)  y = Sign(t) }"
    status, _, _ = run(["check"], graph, {"x": noise(32, 2, 1)}, "--runtime", "ort-cpu", "--against", "reference")
    assert status == 0
