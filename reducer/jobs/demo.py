"""Small networks with a real failure in the middle, for a first try."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

_WIDTH = 32
_LAYERS = 40


@dataclass(frozen=True)
class Demo:
    story: str
    runtime: str
    against: str | None
    culprit: str  # Computes `out` from `{x}`, both of shape [_WIDTH, _WIDTH].

    def write(self, path: Path) -> None:
        lines, x = [], "x"
        for n in range(_LAYERS):
            lines.append(
                f"m{n} = MatMul({x}, w{n})  t{n} = Tanh(m{n})  g{n} = Sigmoid({x})  "
                f"p{n} = Mul(t{n}, g{n})  h{n} = Add({x}, p{n})"
            )
            x = f"h{n}"
            if n == _LAYERS // 2:
                lines.append(self.culprit.replace("{x}", x))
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


# In order of preference. The last needs no runtime, and no release can fix it.
DEMOS = (
    Demo(
        "ONNX Runtime's optimiser gets one spot of this network wrong.",
        "ort-cpu",
        None,
        "turned = Transpose({x})  pooled = MatMul(turned, v)  out = Add({x}, pooled)",
    ),
    Demo(
        "This network gives NaN: somewhere in it a variance is computed carelessly.",
        "reference",
        "none",
        """offset = Constant<value = float {10000}>()  shifted = Add({x}, offset)
        mean = ReduceMean<axes = [1]>(shifted)  squares = Mul(shifted, shifted)
        mean_square = ReduceMean<axes = [1]>(squares)  square_mean = Mul(mean, mean)
        variance = Sub(mean_square, square_mean)  deviation = Sqrt(variance)  out = Mul({x}, deviation)""",
    ),
)
