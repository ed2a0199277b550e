"""A Loop that counts in its body and has no trip count, as Keras's recurrent layers are exported."""

import numpy as np
import onnx
import pytest

from corpus import judge
from corpus.known import count_nodes
from reducer.graph.facts import Candidate
from reducer.graph.scopes import places
from reducer.jobs.workaround.trips import fixed_trips
from reducer.tracing.trace import Trace
from tests.helpers import case_of, evaluate, needs_ort, needs_rtx, noise, parse, write

pytestmark = needs_ort
X = {"x": noise(4)}


def counting(limit="three", step="one"):
    return f"""g (float[4] x) => (float[K,4] y) <bool go = {{1}}, float zero = {{0}}, float one = {{1}},
                                               float three = {{3}}> {{
        peak = ReduceMax<keepdims = 0>(x)
        count, last, y = Loop("", go, zero, x) <body = b (int64 i, bool c, float n, float[4] h)
                                                    => (bool more, float m, float[4] k, float[4] each) {{
            top = ReduceMax<keepdims = 0>(h)  noisy = RandomUniformLike(n)
            m = Add(n, {step})  more = Less(m, {limit})  k = Cos(h)  each = Sin(k) }}> }}"""


@pytest.mark.parametrize(
    ("graph", "trips"),
    [
        (counting(), 3),
        (counting(limit="peak"), None),
        (counting(step="top"), None),
        (counting(step="noisy"), None),
        (counting().replace("x) =>", "x, float three) =>", 1), None),
    ],
    ids=["fixed", "an input's limit", "a step from the state", "a random step", "a default limit"],
)
def test_a_trip_count_is_given_only_if_no_input_changes_it(graph, trips, runner):
    case = case_of(graph).replace(feeds={"x": runner.store.put(X["x"])})
    [loop] = (place for place in places(case.model().graph) if place.node.op_type == "Loop")
    assert fixed_trips(Candidate(case, Trace(runner, case)), loop) == trips


@needs_rtx
def test_it_is_reduced_though_edits_make_it_endless_and_then_cured(cli, tmp_path):
    graph = counting().replace("noisy = RandomUniformLike(n)", "")
    ran = cli("workaround", write(tmp_path, graph), "--runtime", "trt-rtx", "-o", "out")
    assert ran.status == 0, ran
    repro, cured = (tmp_path / "out" / name for name in ("model.onnx", "workaround.onnx"))
    assert count_nodes(onnx.load(repro).graph) <= 4
    assert "no trip limit" in judge.outcome("trt-loop-no-condition", repro)
    assert "RESULT passes" in judge.outcome("trt-loop-no-condition", cured)
    np.testing.assert_array_equal(evaluate(onnx.load(cured), X)["y"], evaluate(parse(graph), X)["y"])
