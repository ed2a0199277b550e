import subprocess
import sys

import numpy as np
import onnx
import onnx_graphsurgeon
import pytest

import reducer
from corpus import hosts
from tests.helpers import ENVIRONMENT, chain, ops, parse


@pytest.mark.parametrize("form", ["path", "proto", "graph"])
def test_every_form_of_model_is_reduced_and_left_unchanged(form, tmp_path):
    model = hosts.branchy(30, 17).model
    onnx.save(model, tmp_path / "m.onnx")
    source = {"path": tmp_path / "m.onnx", "proto": model, "graph": onnx_graphsurgeon.import_onnx(model)}[form]
    result = reducer.reduce(source, lambda candidate: "MatMul" in ops(candidate))
    assert ops(result.model) == ["MatMul"]
    assert set(result.inputs) == {value.name for value in result.model.graph.input}
    assert model == onnx.load(tmp_path / "m.onnx") == hosts.branchy(30, 17).model


def test_the_predicate_can_see_real_inputs(tmp_path):
    expected = np.tanh(np.tanh(np.float32([2])))

    def predicate(model, inputs):
        values = dict(inputs)
        for node in model.graph.node:
            if node.op_type == "Erf":
                return node.input[0] in values and np.allclose(values[node.input[0]], expected)
            if node.input[0] in values:
                values[node.output[0]] = np.tanh(values[node.input[0]])

    result = reducer.reduce(parse(chain(5, {2: "Erf"}, "1")), predicate, inputs={"t0": [2]}, output=tmp_path / "out")
    assert ops(result.output / "model.onnx") == ["Erf"]
    assert np.allclose(*result.inputs.values(), expected)


def test_errors():
    model = parse(chain(2))
    with pytest.raises(reducer.DoesNotFail):
        reducer.reduce(model, lambda _: False)
    with pytest.raises(reducer.ReducerError, match="raised ZeroDivisionError"):
        reducer.reduce(model, lambda _: 1 / 0)
    with pytest.raises(reducer.ReducerError, match="not int"):
        reducer.reduce(42)


def test_the_coordinator_never_imports_a_runtime(tmp_path):
    code = """import sys, reducer, corpus.known
reducer.reduce(corpus.known.Known.named("ort-divmul-drops-rank").model(), runtime="ort-cpu")
sys.exit(any(name.startswith(("onnxruntime", "tensorrt")) for name in sys.modules))"""
    assert subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT).returncode == 0
