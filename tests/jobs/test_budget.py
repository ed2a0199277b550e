"""The time budget, and what a run that is slow or large may ask of the tools."""

import json

import numpy as np
import onnx
import pytest

from reducer.subjects import runs
from tests.helpers import chain, needs_ort, noise, ops, parse, write

WRONG = "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }"


@needs_ort
def test_after_the_budget_no_change_is_tried_and_the_same_command_goes_on(cli, tmp_path):
    model = write(tmp_path, WRONG)
    ran = cli("workaround", model, "-o", "out", "--time-budget", "0.001", "--json")
    assert ran.status == 1 and json.loads(ran.out)["out_of_time"] and not json.loads(ran.out)["tried"]
    assert cli("workaround", model, "-o", "out").status == 0
    assert "time budget ended" in cli("explain", "out", "--time-budget", "0.001").out
    assert cli("check", model, "--time-budget", "0.001").status == 1


@needs_ort
def test_a_large_model_is_cut_down_where_that_is_quicker_than_writing_it(cli, tmp_path):
    model = write(tmp_path, chain(3000, {1500: "com.example.Op"}), domains=', "com.example": 1')
    assert cli(model, "-o", "out", "--time-budget", "0.001").status == 0
    assert len(ops(tmp_path / "out/model.onnx")) <= 400


WAITING = """import time, onnx, onnxruntime
def run(path, inputs):
    time.sleep(0.1 * sum(node.op_type == "Floor" for node in onnx.load(path).graph.node))
    session = onnxruntime.InferenceSession(path)
    return dict(zip([spec.name for spec in session.get_outputs()], session.run(None, inputs)))
"""


@needs_ort
def test_time_that_is_spent_waiting_counts(cli, tmp_path):
    (tmp_path / "waiting.py").write_text(WAITING)
    model = write(tmp_path, chain(3, {1: "Floor"}))
    ran = cli(model, "--runtime", "waiting.py", "--against", "ort-cpu", "--fail", "slow", "-o", "out", "--json")
    assert json.loads(ran.out)["failure"]["cost"]["actual"] >= 0.1 and ops(tmp_path / "out/model.onnx") == ["Floor"]


LOADS = """import onnx, onnxruntime
def run(path, inputs):
    graph = onnx.load(path, load_external_data=False).graph
    assert len(graph.node) == 1 or graph.initializer[0].external_data
    session = onnxruntime.InferenceSession(onnx.load(path).SerializeToString())
    return dict(zip([spec.name for spec in session.get_outputs()], session.run(None, inputs)))
"""


@needs_ort
@pytest.mark.parametrize("tool", ["quantize-dynamic", "fp16", "opset", "onnxslim", "loads.py"])
def test_a_model_too_large_for_one_file_has_its_weights_beside_it(tool, cli, tmp_path, monkeypatch):
    """The limit is lowered here. docs/benchmarks.md has a run at the real size."""
    monkeypatch.setattr(runs, "_MOST_BYTES_IN_ONE_FILE", 10_000)
    (tmp_path / "loads.py").write_text(LOADS)
    model = parse("g (float[8,128] x) => (float[8,128] y) { h = MatMul(x, w)  y = Relu(h) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(128, 128) / np.float32(11), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    ran = cli("check", "model.onnx", "--runtime" if tool.endswith(".py") else "--transform", tool, "--json")
    assert ran.status == 0 and json.loads(ran.out)["outputs"], ran


def test_the_search_behind_the_first_repro_goes_on_from_the_journal_too(cli, tmp_path):
    calls = tmp_path / "calls"
    (tmp_path / "tool.py").write_text(f"""def transform(model):
    ops = [node.op_type for node in model.graph.node]
    with open(r"{calls}", "a") as file:
        print(len(ops), file=file)
    if "Softsign" in ops:
        raise KeyError("no such handler")
    if "Softplus" in ops:
        raise ValueError("not in the table")
    return model
""")
    arguments = "workaround", write(tmp_path, chain(60, {3: "Softsign", 40: "Softplus"})), "--transform", "tool.py"
    assert cli(*arguments, "-o", "out").status == 0
    calls.unlink()
    (tmp_path / "out/workaround.json").unlink()  # As if the search had not ended.
    ran = cli(*arguments, "-o", "out")
    assert ran.status == 0 and "the search goes on" in ran.out + ran.err
    assert not [size for size in map(int, calls.read_text().split()) if 10 < size < 60], "a reduction was repeated"
