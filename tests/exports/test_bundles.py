"""The repro of an export, and the ways round one."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.helpers import ROOT


def run(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def test_the_repro_is_one_call_without_the_users_words_and_is_replayed_from_its_data(script, cli, as_json, tmp_path):
    lines = script("zqrolled = torch.roll(h, 5, 1)  # guilty\nh = h + zqrolled", dynamic=True)
    found, out = as_json("reduce", "export.py", "-o", "out", status=0), tmp_path / "out"
    assert found["private"]["source"]["line"] == lines[0] and not found["privacy"]["values"]
    assert re.findall(r"y\d+ = (.*)", (out / "repro.py").read_text()) == ["torch.roll(x0, 5, 1)"]
    assert "Tensor-likes are not close" in run(out, "repro.py").stderr
    with zipfile.ZipFile(out / "repro.zip") as archive:
        texts = [archive.read(name).lower() for name in archive.namelist()]
    assert not any(word in text for text in texts for word in (b"zq", b"export.py", str(tmp_path).encode()))
    assert cli("check", "out/repro.zip").status == 1
    with (out / "ISSUE.md").open("a") as issue:
        issue.write("My own words.\n")
    assert (
        as_json("versions", "out", "--interpreters", sys.executable, status=0)["rows"][0]["outcome"] == "same failure"
    )
    assert all(words in (out / "ISSUE.md").read_text() for words in ("My own words.", "2.13.0 | same failure"))


@pytest.mark.parametrize("function", ["torch.save", "torch.hub.os.system", "torch.relu(open('made', 'w')); print"])
def test_a_strangers_bundle_calls_only_functions_on_tensors(function, cli, tmp_path):
    with zipfile.ZipFile(ROOT / "tests/formats/export-1.zip") as archive:
        archive.extractall(tmp_path / "theirs")
    report = json.loads((tmp_path / "theirs/report.json").read_text())
    report["export"]["program"]["calls"][0] |= {"function": function, "args": ["touch made", "made"], "kwargs": {}}
    (tmp_path / "theirs/report.json").write_text(json.dumps(report))
    assert cli("check", "theirs").status == 2 and not (tmp_path / "made").exists()


def test_the_first_format_still_replays(cli):
    assert cli("check", ROOT / "tests/formats/export-1.zip").status == 1


def test_model_code_gets_its_input_and_nothing_to_file(script, cli, tmp_path):
    script("if x.std() > 5:\n    h = -h", options='input_names=["x"]')
    ran = cli("export.py", "-o", "out")
    assert ran.status == 0 and "Nothing to file" in ran.out and not (tmp_path / "out/repro.zip").exists()
    assert np.load(tmp_path / "out/inputs.npz")["x"].std() > 5


def test_the_optimiser_is_blamed_and_the_printed_change_mends_the_script(script, as_json, tmp_path):
    compare = """import onnxruntime
for path in ("model.onnx", "out/workaround.onnx"):
    [y] = onnxruntime.InferenceSession(path).run(None, {"x": (2 * x).numpy()})
    torch.testing.assert_close(torch.tensor(y), model(2 * x))"""
    script(body := "h = torch.log(h.relu() + 1e-8)", dynamo=True)
    found = as_json("workaround", "export.py", "-o", "out", status=0)
    assert found["cause"]["step"] == "optimise" and found["verified"]
    script(body, dynamo=True, options=re.search(r"\.\.\., (.*)\)", found["script"][0])[1], after=compare)
    done = run(tmp_path, "export.py")
    assert not done.returncode, done.stderr
