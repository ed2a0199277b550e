"""Indices, classes and masks are judged by the margins of the floats that decide them."""

import numpy as np
import pytest

from tests.helpers import needs_ort, noise

pytestmark = needs_ort

A, B = noise(256, 64), np.random.default_rng(1).standard_normal((64, 1000)).astype(np.float32)
TRUE = A @ B
TEN_BITS = A.astype(np.float16).astype(np.float32) @ B.astype(np.float16).astype(np.float32)
HEADS = {
    "top 100": ("int64[256,100]", "v, y = TopK(s, k)", lambda s: np.argsort(-s, axis=1)[:, :100]),
    "class": (
        "int64[64000]",
        "r = Reshape(s, rows)  y = ArgMax<axis = 1, keepdims = 0>(r)",
        lambda s: s.reshape(-1, 4).argmax(1),
    ),
    "mask": ("bool[256,1000]", "y = Greater(s, zero)", lambda s: s > 0),
    "cast mask": ("float[256,1000]", "m = Greater(s, zero)  y = Cast<to = 1>(m)", lambda s: np.float32(s > 0)),
}


def judged(verdict, head, change):
    output, nodes, decide = HEADS[head]
    graph = f"""g (float[256,64] a, float[64,1000] b) => ({output} y) <int64[1] k = {{100}}, float zero = {{0}},
        int64[2] rows = {{-1,4}}>
        {{ s = MatMul(a, b)  {nodes} }}"""
    assert (change(decide) != decide(TRUE)).any()
    return verdict(graph, {"a": A, "b": B}, change(decide), decide(TRUE), tf32=True)


@pytest.mark.parametrize("head", HEADS)
def test_a_close_call_may_go_either_way(verdict, head):
    assert judged(verdict, head, lambda decide: decide(TEN_BITS)) == "pass"


@pytest.mark.parametrize("head", HEADS)
def test_one_clear_call_that_is_wrong_is_a_bug(verdict, head):
    scores = TRUE.copy()
    scores.flat[TRUE.argmax()] *= -1
    assert judged(verdict, head, lambda decide: decide(scores)) == "bug"


def test_a_neighbouring_class_is_not_nearly_right(verdict):
    assert judged(verdict, "class", lambda decide: np.maximum(decide(TRUE) - 1, 0)) == "bug"


def test_an_unsorted_top_k_may_have_any_order_but_no_other_element(verdict):
    graph = "g (float[6] x) => (float[3] v, int64[3] i) <int64[1] k = {3}> { v, i = TopK<sorted = 0>(x, k) }"
    x = np.float32([5, 1, 9, 2, 7, 3])
    best, shuffled, other = ({"v": x[i], "i": i} for i in np.array([[2, 4, 0], [0, 2, 4], [2, 4, 5]]))
    assert verdict(graph, {"x": x}, shuffled, best) == "pass"
    assert verdict(graph, {"x": x}, other, best) == "bug"
