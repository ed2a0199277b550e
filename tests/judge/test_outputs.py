"""The judge on outputs that numpy has computed, rightly or wrongly."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from reducer.judge.quality import Criteria
from tests.helpers import needs_ort, noise

pytestmark = needs_ort

PRODUCT = "g (float[64,256] a, float[256,32] b) => (float[64,32] y) { y = MatMul(a, b) }"
COPY = "g (float[n] x) => (float[n] y) { y = Identity(x) }"
A, B = noise(64, 256), noise(257, 32)[1:]
FACTORS = {"a": A, "b": B}
TRUE = (A.astype(np.float64) @ B).astype(np.float32)


def half(array):
    return array.astype(np.float16).astype(np.float32)


def copied(verdict, actual, expected, criteria=None):
    return verdict(COPY, {"x": np.float32(expected)}, np.float32(actual), np.float32(expected), criteria)


def test_sums_in_another_order_pass(verdict):
    one_by_one = np.cumsum(A[:, ::-1, None] * B[::-1], axis=1)[:, -1]
    assert (one_by_one != TRUE).mean() > 0.5 and verdict(PRODUCT, FACTORS, one_by_one, TRUE) == "pass"


@pytest.mark.parametrize("arithmetic", [{"tf32": True}, {"types": frozenset({TensorProto.FLOAT16})}])
def test_ten_bits_pass_only_where_the_runtime_declares_them(verdict, arithmetic):
    assert verdict(PRODUCT, FACTORS, half(A) @ half(B), TRUE, **arithmetic) == "pass"
    assert verdict(PRODUCT, FACTORS, half(A) @ half(B), TRUE) == "bug"
    assert verdict(PRODUCT, FACTORS, half(A) @ half(B) * np.float32(1.01), TRUE, **arithmetic) == "bug"


@pytest.mark.parametrize("scale", np.float32([1e-6, 1, 1e6]))
def test_the_verdict_does_not_depend_on_the_scale(verdict, scale):
    feeds, true = {"a": A * scale, "b": B}, TRUE * scale
    assert verdict(PRODUCT, feeds, (A * scale) @ B, true) == "pass"
    assert verdict(PRODUCT, feeds, true * np.float32(1.001), true) == "bug"


@pytest.mark.parametrize("opset", [9, 17, 23])
def test_faithful_rounding_that_ruins_the_result_is_no_bug(verdict, opset):
    graph = "g (float[512] x) => (float[512] y) <float k = {3e6}> { up = Add(x, k)  y = Sub(up, k) }"
    x, k = noise(512), np.float32(3e6)
    assert verdict(graph, {"x": x}, (x + k) - k, x, opset=opset) == "rounding"
    assert verdict(graph, {"x": x}, x + 20, x, opset=opset) == "bug"


def test_a_true_value_beyond_the_type_is_an_overflow(verdict):
    graph = "g (float[64] x) => (float[64] y) { p = Mul(x, x)  y = Sqrt(p) }"
    x, in_half = 400 * noise(64), {"types": frozenset({TensorProto.FLOAT16})}
    with np.errstate(over="ignore"):
        assert verdict(graph, {"x": x}, np.sqrt(half(x * x)), abs(x), **in_half) == "overflow"
    assert verdict(graph, {"x": x / 400}, np.float32([np.inf, *abs(x[1:]) / 400]), abs(x) / 400, **in_half) == "bug"


def test_a_masks_huge_values_hide_nothing(verdict):
    assert copied(verdict, [-1e9, 1, 2.5, 3], [-1e9, 1, 2, 3]) == "bug"


def test_one_wrong_element_in_a_large_tensor_is_found(verdict):
    assert copied(verdict, np.append(noise(600_000), 1), np.append(noise(600_000), 0)) == "bug"


def test_the_users_tolerance_means_what_it_does_in_numpy(verdict):
    assert copied(verdict, [100.5], [100], Criteria(0.4, 0)) == "bug"
    assert copied(verdict, [100.5], [100], Criteria(0.4, 0.002)) == "pass"


def test_integers_shapes_and_types_are_exact(verdict):
    graph, x = "g (int64[n] x) => (int64[n] y) { y = Identity(x) }", np.int64([2**53])
    for actual, code in ((x + 1, "values"), (x[None], "shape"), (np.int32([0]), "dtype")):
        assert verdict(graph, {"x": x}, actual, x) == "bug" and verdict.failures == [("mismatch", code)]


def test_nan_needs_finite_inputs_and_a_finite_reference(verdict):
    assert copied(verdict, [np.nan, 1], [1, 1]) == "bug" and verdict.failures == [("nan", "reference")]
    assert copied(verdict, [np.nan, 1], [np.nan, 1]) == "pass"
    assert copied(verdict, [np.nan, 1], [1, np.inf]) == "bug" and verdict.failures == [("mismatch", "values")]


def test_random_outputs_are_not_compared(verdict):
    graph = "g (float[4] x) => (float[4] y) { r = RandomNormalLike(x)  y = Abs(r) }"
    assert verdict(graph, {"x": noise(4)}, noise(4), -noise(4)) == "pass"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Neg(x)", "bug"),
        ("y = Neg(z)", "pass"),
        ("s = Shape(b)  n = Neg(x)  y = Reshape(n, s)", "bug"),
        ("n = Neg(x)  c = CastLike(n, b)  y = Cast<to = 1>(c)", "pass"),
        (
            "c = Constant<value = bool {1}>()  y = If(c) <then_branch = a () => (float[99] t) { t = Neg(z) },"
            " else_branch = e () => (float[99] u) { u = Neg(x) }>",
            "pass",
        ),
    ],
)
def test_only_an_outputs_own_ancestors_excuse_its_error(verdict, body, expected):
    graph = f"g (float[99] x) => (float[99] y) {{ b = Cast<to = 10>(x)  z = Cast<to = 1>(b)  {body} }}"
    assert verdict(graph, {"x": noise(99)}, -half(noise(99)), -noise(99)) == expected


def test_repeated_indices_of_a_scatter_may_go_either_way(verdict):
    graph = "g (float[3] x, int64[3] i, float[3] u) => (float[3] y) { y = ScatterElements(x, i, u) }"
    feeds = {"x": np.zeros(3, np.float32), "i": np.array([0, 0, 2]), "u": np.float32([1, 2, 3])}
    assert verdict(graph, feeds, np.float32([1, 0, 3]), np.float32([2, 0, 3])) == "pass"
    assert verdict(graph, feeds, np.float32([2, 0, 1]), np.float32([2, 0, 3])) == "bug"


def test_a_mask_at_the_end_of_float32_excuses_nothing(verdict):
    graph = """g (float[64,32] x, float[32] padding) => (float[64,32] y) <float lowest = {-3.4028235e38}> {
        bias = Mul(padding, lowest)  s = Add(x, bias)  y = Softmax(s) }"""
    feeds = {"x": noise(64, 32), "padding": np.float32(np.arange(32) > 27)}
    weights, in_half = np.exp(feeds["x"]) * (1 - feeds["padding"]), frozenset({TensorProto.FLOAT16})
    true = weights / weights.sum(1, keepdims=True)
    assert verdict(graph, feeds, half(true), true, types=in_half) == "pass"
    assert verdict(graph, feeds, true * np.float32(1.02), true, types=in_half) == "bug"


@pytest.mark.parametrize("narrow", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_the_ones_of_a_mask_are_never_rounded(verdict, narrow):
    graph = """g (float[64,32] x, float[32] mask) => (float[64,32] y) <float one = {1}, float low = {-1e4}> {
        off = Sub(one, mask)  bias = Mul(off, low)  y = Add(x, bias) }"""
    feeds = {"x": noise(64, 32), "mask": np.ones(32, np.float32)}
    assert verdict(graph, feeds, feeds["x"] * np.float32(1.04), feeds["x"], types=frozenset({narrow})) == "bug"


def test_a_runtime_may_hold_float16_in_a_coarser_type(verdict):
    graph = "g (float16[64,256] a, float16[256,32] b) => (float16[64,32] y) { y = MatMul(a, b) }"
    feeds = {name: np.float16(value) for name, value in FACTORS.items()}
    a, b = (np.float32(value.astype(ml_dtypes.bfloat16)) for value in feeds.values())
    got, true = np.float16(a @ b), np.float32(feeds["a"]) @ np.float32(feeds["b"])
    assert verdict(graph, feeds, got, true, types=frozenset({TensorProto.BFLOAT16})) == "pass"
    assert verdict(graph, feeds, got, true) == "bug"
