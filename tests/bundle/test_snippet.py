import base64
import json
import subprocess
import sys

import onnx
import pytest

from reducer.bundle.inline import rebuilding
from reducer.graph.case import Case
from tests.helpers import parse, write


def test_the_snippet_takes_any_input_name_and_shows_the_model_as_text(cli, tmp_path):
    graph = "g (float[2] file, float[2] allow_pickle) => (float[2] y) { y = Mod(file, allow_pickle) }"
    ran = cli(write(tmp_path, graph), "--keep-names", "--fail", "error", "-o", "out")
    assert ran.status == 0, ran
    snippet = json.loads((tmp_path / "out/report.json").read_text())["snippet"]
    assert "'file'" in snippet and "y = Mod (file, allow_pickle)" in snippet
    assert "fmod" in subprocess.run([sys.executable, "-c", snippet], capture_output=True, text=True).stderr


@pytest.mark.parametrize("name", ['a"""b', "a\\nb", "naïve"])
def test_a_name_that_text_would_change_is_rebuilt_exactly(name, tmp_path):
    model = parse("g () => (float[2] y) <float[2] w = {0.1, 3}> { y = Neg(w) }")
    model.graph.node[0].name = name
    exec(rebuilding(Case.of(model), {}), {"HERE": tmp_path, "onnx": onnx, "base64": base64})
    assert onnx.load(tmp_path / "model.onnx").graph.node == model.graph.node
