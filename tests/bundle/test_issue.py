import json
import re
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

from corpus import judge
from corpus.known import Known
from reducer.bundle.text import graph_text
from tests.helpers import buried, case_of, needs_ort, needs_rtx, noise, ops, write


def reduce_case(cli, tmp_path, name, *options):
    model, inputs = buried(tmp_path, name, nodes=20)
    ran = cli(model, "--inputs", inputs, "--runtime", Known.named(name).runtime, "-o", "out", "--json", *options)
    assert ran.status == 0, ran
    return json.loads(ran.out)


@pytest.mark.parametrize(
    ("name", "fields", "output"),
    [
        pytest.param(
            "ort-rmsnorm-keepdims0",
            ["| ONNX Runtime version | 1.32.0", "computes a wrong result"],
            "FAILS",
            marks=needs_ort,
        ),
        pytest.param("trt-deconv-bf16", ["| TensorRT-RTX version | 1.7", "--loadInputs="], "deconv", marks=needs_rtx),
    ],
)
def test_the_issue_has_the_trackers_fields_and_a_block_that_runs_alone(name, fields, output, cli, tmp_path):
    reduce_case(cli, tmp_path, name)
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        issue = archive.read("ISSUE.md").decode()
        assert {"model.onnx", "inputs.npz", "repro.py", "report.json", "report.html"} <= set(archive.namelist())
        assert all(file in archive.namelist() for file in re.findall(r"inputs/\d+\.bin", issue))
    assert all(field in issue for field in fields), issue
    [code] = re.findall(r"```python\n(.*?)```", issue, re.DOTALL)
    pasted = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True)
    assert pasted.returncode == 1 and output in pasted.stdout + pasted.stderr, pasted.stderr


@needs_ort
def test_amplified_rounding_is_called_that(cli, tmp_path):
    """The optimiser folds the scale into the MatMul, which changes only the last bits. The sine magnifies them."""
    graph = """g (float[8,64] a, float[64,8] b) => (float[8,8] y) <float k = {33333.3}> {
        s = Mul(a, k)  m = MatMul(s, b)  t = Sin(m)  y = Abs(t) }"""
    np.savez(tmp_path / "in.npz", a=noise(8, 64) * 30, b=noise(64, 8) * 30)
    ran = cli(write(tmp_path, graph), "--inputs", "in.npz", "--runtime", "ort-cpu", "-o", "out")
    assert ran.status == 0 and "Cause: rounding" in ran.out, ran
    assert "Do not file" in (tmp_path / "out/ISSUE.md").read_text()


@needs_rtx
def test_a_side_finding_comes_with_a_command_that_reduces_it(cli, tmp_path):
    report = reduce_case(cli, tmp_path, "trt-attention-cast-mask")
    [command] = [f["command"] for f in report["private"]["side_findings"] if "is_decomposable" in f["signature"]]
    assert cli(*shlex.split(command)[1:]).status == 0
    side = next(tmp_path.glob("out-side-*"))
    assert ops(side / "model.onnx") == ["Attention"]
    assert judge.shows("trt-attention-fp32", side / "model.onnx", side / "inputs.npz")


@needs_ort
def test_min_good_is_one_step_from_the_repro_and_passes(cli, tmp_path):
    reduce_case(cli, tmp_path, "ort-rmsnorm-rank1", "--min-good")
    out = tmp_path / "out"
    assert len(onnx.load(out / "min-good.onnx").graph.node) >= 5
    assert "RESULT passes" in judge.outcome("ort-rmsnorm-rank1", out / "min-good.onnx", out / "min-good.npz")


def test_the_user_reads_the_runtimes_own_words(cli, tmp_path):
    graph = "g (float[3] x) => (float[1] y) <int64[1] i = {7}> { t = Relu(x) y = Gather(t, i) }"
    ran = cli(write(tmp_path, graph), "--runtime", "ort-cpu", "-o", "out", "--time-budget", "0.01")
    title = (tmp_path / "out/ISSUE.md").read_text().splitlines()[0]
    failure = next(line for line in ran.out.splitlines() if line.startswith("Failure"))
    assert all("idx=7 must be within the inclusive range" in text for text in (title, failure))


def test_the_graph_shows_narrow_floats_as_numbers_and_its_annotations():
    case = case_of(
        "g (float16[2] x) => (float16[2] y) <float16[2] w = {15872, 49152}, float16[2] t> { t = Add(x, w) y = Neg(t) }"
    )
    assert "{1.5,-2}" in graph_text(case) and "float16[2] t" in graph_text(case)
