"""Types that numpy lacks, beside values that are no numeric tensors."""

import numpy as np
import pytest
from onnx import numpy_helper

from reducer.graph.tensor import Tensor
from reducer.subjects.runs import RunOptions, run_case
from reducer.subjects.runtime import Runtime
from tests.helpers import case_of


@pytest.mark.parametrize("runtime", ["ort-cpu", "reference"])
def test_strings_and_sequences_go_through_a_model_with_a_bf16_output(runner, runtime):
    graph = """g (string[2] w, seq(float[2]) q, float[2] x) => (string[2] t, bfloat16[2] y, seq(float[2]) s) {
        t = Identity(w)  y = Cast<to = 16>(x)  s = SequenceInsert(q, x) }"""
    words, x = np.array(["größe", "long " * 60], object), np.float32([1.5, -2])
    feeds = {name: Tensor(numpy_helper.from_array(a)) for name, a in {"w": words, "q[0]": x + 1, "x": x}.items()}
    run = run_case(runner.executor, Runtime(runtime), case_of(graph).replace(feeds=feeds), RunOptions(60))
    assert {name: tensor.array().tolist() for name, tensor in run.outputs.items()} == {
        "t": words.tolist(),
        "y": [1.5, -2],
        "s[0]": [2.5, -1],
        "s[1]": [1.5, -2],
    }, run.problem
