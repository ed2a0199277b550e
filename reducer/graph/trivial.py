"""A model on which nothing should fail."""

from __future__ import annotations

import numpy as np
import onnx.parser

from reducer.graph.case import Case
from reducer.graph.tensor import Tensor


def trivial_case(original: Case) -> Case:
    """A correct one-node model, of an operator that the original lacks, on which a sound check must pass."""
    op = next((op for op in ("Identity", "Neg", "Abs", "Relu", "Sinh", "Atan") if op not in original.ops), "Softsign")
    model = onnx.parser.parse_model(
        f'<ir_version: 7, opset_import: ["": 13]> g (float[2] x) => (float[2] y) {{ y = {op}(x) }}'
    )
    return Case.of(model).replace(feeds={"x": Tensor(onnx.numpy_helper.from_array(np.ones(2, np.float32)))})
