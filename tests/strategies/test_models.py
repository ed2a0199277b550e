import subprocess
import sys

import numpy as np
import onnx
from hypothesis import given, settings

from strategies import models
from tests.helpers import ENVIRONMENT, evaluate, noise


@settings(max_examples=60)
@given(models())
def test_models_are_valid_and_run(model):
    onnx.checker.check_model(model, full_check=True)
    outputs = evaluate(model, {"x": noise(2, 4), "y": noise(2, 4)})
    assert all(np.isfinite(output).all() for output in outputs.values())


def test_the_package_stands_alone():
    code = "import strategies, sys; sys.exit('reducer' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT).returncode == 0
