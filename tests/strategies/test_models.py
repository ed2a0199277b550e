import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.generation import quality
from strategies import OPERATORS, inputs, models, sample, tensors


@settings(max_examples=150)
@given(models(), st.data())
def test_models_pass_the_full_checker_and_get_inputs_that_fit(model, data):
    onnx.checker.check_model(model, full_check=True)
    feeds = data.draw(inputs(model))
    for value in model.graph.input:
        declared, array = value.type.tensor_type, feeds[value.name]
        assert array.dtype == onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        assert all(d.dim_param or d.dim_value == n for d, n in zip(declared.shape.dim, array.shape, strict=True))


def test_nearly_all_run_and_are_finite_and_they_cover_the_operators():
    found = quality(1000)
    assert found["valid"] >= 0.98 and found["finite"] >= 0.95, found
    assert found["operators"] >= 120 <= len(OPERATORS)


@settings(max_examples=30)
@given(models(ops=["Log", "Div", "Transpose"], dtypes=[onnx.TensorProto.FLOAT16], opsets=[18], dynamic=False))
def test_restrictions_hold(model):
    assert {node.op_type for node in model.graph.node} <= {"Log", "Div", "Transpose"}
    assert model.opset_import[0].version == 18
    assert all(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for value in model.graph.output)


@given(tensors())
def test_tensors_are_finite(array):
    assert np.isfinite(array.astype(float)).all()


def test_a_seed_decides_the_sample():
    assert sample(5)[0] == sample(5)[0] != sample(6)[0]


def test_an_unknown_operator_is_named():
    with pytest.raises(ValueError, match="Magic"):
        models(ops=["Magic"])


def test_the_package_does_not_import_the_reducer():
    code = "import sys, strategies; strategies.models(); sys.exit('reducer' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
