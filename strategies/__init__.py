"""Hypothesis strategies for valid ONNX models, and for inputs that keep their results finite.

    @given(st.data(), models())
    def test_my_tool(data, model):
        feeds = data.draw(inputs(model))

This package never imports `reducer`.
"""

from strategies._api import OPERATORS, inputs, models, sample, tensors, variant
from strategies._coverage import Feature, coverage
from strategies._edges import TYPES
from strategies._variants import OPSETS

__all__ = ["OPERATORS", "OPSETS", "TYPES", "Feature", "coverage", "inputs", "models", "sample", "tensors", "variant"]
