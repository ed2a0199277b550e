"""Small networks with a real failure in the middle, for a first try."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

from reducer.subjects import registry
from reducer.subjects.backend import Demo
from reducer.subjects.runtime import Runtime

_WIDTH = 32
_LAYERS = 40


def demos() -> list[tuple[Runtime, Demo]]:
    """Of the installed runtimes, in order of preference."""
    ranked = sorted(registry.backends().items(), key=lambda item: -item[1].default_ranks[0])
    return [(Runtime(name), backend.demo) for name, backend in ranked if backend.demo and Runtime(name).installed]


def write_demo(demo: Demo, path: Path) -> None:
    lines, x = [], "x"
    for n in range(_LAYERS):
        lines.append(
            f"m{n} = MatMul({x}, w{n})  t{n} = Tanh(m{n})  g{n} = Sigmoid({x})  "
            f"p{n} = Mul(t{n}, g{n})  h{n} = Add({x}, p{n})"
        )
        x = f"h{n}"
        if n == _LAYERS // 2:
            lines.append(demo.culprit.replace("{x}", x))
            x = "out"
    square = f"float[{_WIDTH},{_WIDTH}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> demo ({square} x) => ({square} {x}) {{ {" ".join(lines)} }}'
    )
    rng = np.random.default_rng(0)
    shapes = {**{f"w{n}": (_WIDTH, _WIDTH) for n in range(_LAYERS)}, "v": (_WIDTH,)}
    for name, shape in shapes.items():
        weight = (rng.standard_normal(shape) / _WIDTH).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    onnx.save(model, path)
