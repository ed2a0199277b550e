import numpy as np
import pytest

from reducer.compare.outputs import differences
from reducer.compare.tolerance import Tolerance
from tests.helpers import case_of, noise

MATMUL = "g (float[4] x) => (float[4] y) { y = MatMul(x, x) }"


@pytest.fixture
def found(store):
    def compare(actual, expected, tolerance=None, graph=MATMUL, x=0.0):
        case = case_of(graph).replace(feeds={"x": store.put(np.float32(x))})
        outputs = [{"y": store.put(np.asarray(array))} for array in (actual, expected)]
        return [(f.kind, f.code) for f in differences(case, *outputs, tolerance or Tolerance())]

    return compare


def test_tf32_rounding_is_tolerated_only_where_tf32_runs(found):
    a, b = noise(256, 1024), noise(1024, 256)
    ten_bits = [x.astype(np.float16).astype(np.float32) for x in (a, b)]
    assert found(ten_bits[0] @ ten_bits[1], a @ b, Tolerance(tf32=True)) == []
    assert found(ten_bits[0] @ ten_bits[1], a @ b) == [("mismatch", "values")]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_the_tolerance_follows_the_tensors_scale(found, scale):
    expected = noise(1000) * np.float32(scale)
    assert found(expected + np.float32(scale * 1e-5), expected) == []
    assert found(expected + np.float32(scale * 0.1), expected) == [("mismatch", "values")]


def test_a_masks_huge_values_hide_nothing(found):
    expected = np.float32([-1e9, 1, 2, 3])
    assert found(expected + np.float32([0, 0, 0.5, 0]), expected) == [("mismatch", "values")]


def test_fp16_inside_the_graph_loosens_the_tolerance(found):
    graph = "g (float[4] x) => (float[4] y) { h = Cast<to = 10>(x)  y = Cast<to = 1>(h) }"
    assert found(noise(9) * np.float32(1.005), noise(9), graph=graph) == []
    assert found(noise(9) * np.float32(1.005), noise(9)) == [("mismatch", "values")]


def test_the_users_tolerance_means_what_it_does_in_numpy(found):
    assert found(np.float32([100.5]), np.float32([100]), Tolerance(0.4, 0)) == [("mismatch", "values")]
    assert found(np.float32([100.5]), np.float32([100]), Tolerance(0.4, 0.002)) == []


def test_integers_shapes_and_types_are_exact(found):
    assert found(np.int64([2**53]), np.int64([2**53 + 1])) == [("mismatch", "values")]
    assert found(noise(4), noise(1, 4)) == [("mismatch", "shape")]
    assert found(np.int32([1]), np.int64([1])) == [("mismatch", "dtype")]


def test_nan_needs_finite_inputs_and_a_finite_reference(found):
    nan = np.float32([np.nan, 1])
    assert found(nan, np.float32([1, 1])) == [("nan", "reference")]
    assert found(nan, nan) == []
    assert found(nan, np.float32([1, 1]), x=np.inf) == [("mismatch", "values")]


def test_one_wrong_element_in_a_large_tensor_is_found(found):
    actual = noise(600_000)
    actual[-1] += 1
    assert found(actual, noise(600_000)) == [("mismatch", "values")]


def test_random_outputs_are_not_compared(found):
    graph = "g (float[4] x) => (float[4] y) { r = RandomNormalLike(x)  y = Abs(r) }"
    assert found(noise(4), -noise(4), graph=graph) == []


@pytest.mark.parametrize(
    ("body", "loose"),
    [
        ("y = Neg(x)", False),
        ("y = Neg(z)", True),
        ("s = Shape(b)  y = Reshape(x, s)", False),
        ("c = CastLike(x, b)  y = Cast<to = 1>(c)", True),
        (
            "c = IsNaN(x)  y = If(c) <then_branch = a () => (float[4] t) { t = Neg(z) },"
            " else_branch = e () => (float[4] u) { u = Neg(x) }>",
            True,
        ),
    ],
)
def test_only_an_outputs_own_ancestors_loosen_its_tolerance(found, body, loose):
    graph = f"g (float[4] x) => (float[4] y, float[4] z) {{ b = Cast<to = 16>(x)  z = Cast<to = 1>(b)  {body} }}"
    assert found(noise(9) * np.float32(1.05), noise(9), graph=graph) == ([] if loose else [("mismatch", "values")])
