import json
import subprocess
import sys
import zipfile

import pytest

from corpus.known import CASES
from tests.helpers import needs_ort

# Exits 0 if the optimised and the unoptimised outputs agree, with the given optimiser disabled.
AGREES = """
import sys, numpy as np, onnxruntime as ort
def run(level, disabled):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel(level)
    session = ort.InferenceSession("out/model.onnx", options, disabled_optimizers=disabled)
    return session.run(None, dict(np.load("out/inputs.npz")))
sys.exit(not all(a.shape == b.shape and np.allclose(a, b, 1e-3) for a, b in zip(run(99, sys.argv[1:]), run(0, []))))
"""


@needs_ort
@pytest.mark.parametrize("name", ["ort-transpose-matmul-vector", "ort-rmsnorm-keepdims0", "ort-divmul-drops-rank"])
def test_the_optimiser_at_fault_is_named(name, cli, tmp_path):
    assert cli(CASES / name / "model.onnxtxt", "--runtime", "ort-cpu", "-o", "out").status == 0
    found = json.loads(cli("explain", "out", "--json").out)
    [optimiser] = found["optimisers"][0]
    assert subprocess.run([sys.executable, "-c", AGREES]).returncode == 1
    assert subprocess.run([sys.executable, "-c", AGREES, optimiser]).returncode == 0
    assert {"node", "type", "constant", "shape", "output", "opset", "option"} <= {
        row["factor"] for row in found["rows"]
    }
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        assert all(optimiser.encode() in archive.read(file) for file in ("ISSUE.md", "report.html", "report.json"))
    assert cli("check", "out").status == 1


def test_a_folder_that_is_no_bundle_is_refused(cli, tmp_path):
    ran = cli("explain", tmp_path)
    assert ran.status == 2 and "not a bundle" in ran.err
