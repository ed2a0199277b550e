"""`ort-trt` over stand-ins, since the provider needs a GPU even to start."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest

from tests.helpers import chain, ops, parse, write

REVERSED = chain(80, {52: "Sin"}, "2,1,4").replace(
    "t51 = Tanh(t50)", "lengths = Constant<value_ints = [2]>()  t51 = ReverseSequence(t50, lengths)"
)


@pytest.fixture
def sessions(stand_in, tmp_path, monkeypatch):
    """The file that lists the operators of each session on the provider."""
    shutil.copy(Path(__file__).with_name("fake_provider.py"), tmp_path / "site/sitecustomize.py")
    monkeypatch.setenv("SESSIONS", str(tmp_path / "sessions"))
    return tmp_path / "sessions"


def script_status(folder, name="repro.py"):
    return subprocess.run([sys.executable, folder / name], capture_output=True, timeout=120).returncode


def test_an_error_of_the_parser_is_sought_without_the_provider_and_confirmed_with_it(cli, sessions, tmp_path):
    ran = cli(write(tmp_path, REVERSED), "--runtime", "ort-trt", "-o", "out")
    assert ran.status == 0, ran.err
    assert ops(tmp_path / "out/model.onnx") == ["ReverseSequence"]
    nodes = [len(line.split()) for line in sessions.read_text().splitlines() if line != "MatMul"]
    assert nodes == [81, 1, 1]  # The original, the verdict and the script.
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert "all concat input tensors" in report["elsewhere"]["trt"]
    title = (tmp_path / "out/ISSUE.md").read_text().splitlines()[0]
    assert title.startswith("# TensorRT 8.5") and "all concat input tensors" in title
    assert "github.com/NVIDIA/TensorRT" in ran.out
    assert b"onnxruntime" not in zipfile.ZipFile(tmp_path / "out/repro.zip").read("repro_inner.py")

    assert script_status(tmp_path / "out") == script_status(tmp_path / "out", "repro_inner.py") == 1
    mended = parse("g (float[2,1,4] x0) => (float[2,1,4] y0) { y0 = Identity(x0) }")
    mended.graph.input[0].CopyFrom(onnx.load(tmp_path / "out/model.onnx").graph.input[0])
    onnx.save(mended, tmp_path / "out/model.onnx")
    assert script_status(tmp_path / "out") == script_status(tmp_path / "out", "repro_inner.py") == 0


def test_what_only_the_provider_needs_is_kept(cli, sessions, tmp_path, monkeypatch):
    monkeypatch.setenv("NEEDS", "Sin")
    ran = cli(write(tmp_path, REVERSED), "--runtime", "ort-trt", "-o", "out")
    assert ran.status == 0, ran.err
    assert ops(tmp_path / "out/model.onnx") == ["ReverseSequence", "Sin"]


def test_a_wrong_result_is_shown_on_plain_tensorrt_too(cli, sessions, tmp_path):
    model = write(tmp_path, chain(4, {3: "Erf"}, "N"))
    ran = cli(model, "--runtime", "ort-trt", "--minShapes=t0:1", "--optShapes=t0:4", "--maxShapes=t0:8", "-o", "out")
    assert ran.status == 0 and ops(tmp_path / "out/model.onnx") == ["Erf"], ran
    assert "TensorRT computes a wrong result" in ran.out
    assert script_status(tmp_path / "out") == script_status(tmp_path / "out", "repro_inner.py") == 1
