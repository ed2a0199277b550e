import json

import numpy as np
import onnx
import pytest

from corpus import hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import Known
from tests.helpers import buried, chain, evaluate, needing, needs_ort, needs_rtx, write


def cured(cli, name, model, inputs):
    ran = cli("workaround", model, "--inputs", inputs, "--runtime", Known.named(name).runtime, "-o", "out", "--json")
    assert ran.status == 0, ran
    path = model.with_name("out") / "workaround.onnx"
    assert "RESULT passes" in judge.outcome(name, path, inputs)
    before, after = onnx.load(model), onnx.load(path)
    assert [value.name for value in after.graph.input] == [value.name for value in before.graph.input]
    actual = evaluate(after, dict(np.load(inputs)))
    for output, expected in evaluate(before, dict(np.load(inputs))).items():
        np.testing.assert_allclose(actual[output], expected, rtol=1e-2, atol=1e-2)
    return json.loads(ran.out)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ort-dq-transpose-if-abort", marks=needs_ort),
        pytest.param("ort-reshape-feeds-shape", marks=needs_ort),
        *(
            pytest.param(f"trt-{name}", marks=needs_rtx)
            for name in ("attention-fp32", "loop-no-condition", "loop-growing-concat", "if-squeeze-rank")
        ),
    ],
)
def test_the_whole_model_works_afterwards(name, cli, tmp_path):
    assert cured(cli, name, *buried(tmp_path, name, nodes=30))["model"]


@needs_ort
def test_a_bug_in_twelve_layers_gets_twelve_changes_and_a_setting(cli, tmp_path):
    known = Known.named("ort-layernorm-pow4")
    host = hosts.branchy(200, opset_of(known))
    for layer in range(12):
        bury(known, host, layer / 12)
    found = cured(cli, known.name, *save(host, tmp_path))
    assert len(found["model"]["nodes"]) == 12 and found["model"]["seconds"] > 0
    assert "disable=LayerNormFusion" in found["setting"]["runtime"]


def test_when_nothing_works_it_lists_what_was_tried(cli, tmp_path):
    ran = cli("workaround", write(tmp_path, chain(3, {1: "Erf"})), "-o", "out", "--check", *needing("Erf"))
    assert ran.status == 1 and "Max(x, x)" in ran.out and not (tmp_path / "out/workaround.onnx").exists()
