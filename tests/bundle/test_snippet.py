import json
import subprocess
import sys

from tests.helpers import write


def test_the_snippet_takes_any_input_name_and_needs_no_onnx(cli, tmp_path):
    graph = "g (float[2] file, float[2] allow_pickle) => (float[2] y) { y = Mod(file, allow_pickle) }"
    ran = cli(write(tmp_path, graph), "--keep-names", "--fail", "error", "-o", "out")
    assert ran.status == 0, ran
    snippet = json.loads((tmp_path / "out/report.json").read_text())["snippet"]
    assert "'file'" in snippet
    without_onnx = "import sys; sys.modules['onnx'] = None\n" + snippet
    assert "fmod" in subprocess.run([sys.executable, "-c", without_onnx], capture_output=True, text=True).stderr
