"""Kinds of failure that the buried corpus does not cover, on real runtimes."""

import os
import pty
import subprocess

import numpy as np

from tests.helpers import CLI, ENVIRONMENT, needs_ort, ops, run_script, write

FILLER = " ".join(f"t{i + 1} = Tanh(t{i})" for i in range(6))


def test_a_hang(cli, tmp_path):
    graph = f"""g (float[2] t0) => (float[2] y) <bool yes = {{1}}> {{ {FILLER}
        h = Loop("", yes, t6) <body = b (int64 i, bool go, float[2] v) => (bool go, float[2] w) {{ w = Sin(v) }}>
        y = Abs(h) }}"""
    ran = cli(write(tmp_path, graph), "--runtime", "ort-cpu", "--timeout", "0.4", "-o", "out")
    assert ran.status == 0 and "hang at run" in ran.out, ran
    assert ops(tmp_path / "out/model.onnx") == ["Loop"]


def test_a_run_error_needs_the_real_values(cli, tmp_path):
    graph = f"""g (float[3] t0, int64[1] i) => (float[1] y) <int64 big = {{1000}}> {{ {FILLER}
        j = Mul(i, big)  g = Gather(t6, j)  y = Abs(g) }}"""
    np.savez(tmp_path / "in.npz", t0=np.ones(3), i=[1])
    assert cli(write(tmp_path, graph), "--runtime", "ort-cpu", "--inputs", "in.npz", "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Gather"]
    script = run_script(tmp_path / "out")
    assert script.returncode == 1 and "out of data bounds" in script.stdout


def test_an_operator_that_no_reference_knows(cli, tmp_path):
    graph = f"g (float[2] t0) => (float[2] y) {{ {FILLER} m = acme.Magic(t6)  a = Abs(m)  y = Add(a, t2) }}"
    assert cli(write(tmp_path, graph, domains=', "acme": 1'), "--runtime", "ort-cpu", "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Magic"]
    assert "is not a registered function/op" in run_script(tmp_path / "out").stdout


@needs_ort
def test_a_mismatch_between_bf16_tensors_against_the_reference_evaluator(cli, tmp_path):
    graph = """g (bfloat16[4,4] x, bfloat16[4] w) => (bfloat16[4] y) {
        a = Cast<to = 1>(x)  b = Cast<to = 1>(w)  t = Transpose(a)  m = MatMul(t, b)  y = Cast<to = 16>(m) }"""
    assert cli(write(tmp_path, graph), "--runtime", "ort-cpu", "--against", "reference", "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Transpose", "MatMul"]
    assert run_script(tmp_path / "out").returncode == 1
    assert cli("check", "out").status == 1
    assert cli("check", "out", "--runtime", "ort-cpu:opt=none").status == 0


@needs_ort
def test_a_second_failure_is_not_mistaken_for_the_first(cli, tmp_path):
    """The unknown operator stops the model from loading. Behind it, a Reshape chain breaks the optimiser."""
    graph = """g (float[2,2] x, int64[1,1] s) => (float[4] y, float[4] z) <int64[1] k = {1}> {
        t = Reshape(s, k)  y = Reshape(x, t)  a = Abs(y)  z = acme.Magic(a) }"""
    np.savez(tmp_path / "in.npz", x=np.ones((2, 2)), s=[[4]])
    model = write(tmp_path, graph, opset=21, domains=', "acme": 1')
    assert cli(model, "--runtime", "ort-cpu", "--inputs", "in.npz", "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Magic"]


@needs_ort
def test_the_demo_on_a_terminal(tmp_path):
    terminal, other_end = pty.openpty()
    environment = {**ENVIRONMENT, "TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen([*CLI, "demo"], cwd=tmp_path, env=environment, stdout=other_end)
    os.close(other_end)
    shown = b""
    try:
        while data := os.read(terminal, 1 << 16):
            shown += data
    except OSError:  # Linux reports the end of a terminal's output as an error.
        os.close(terminal)
    assert process.wait() == 0
    assert b" left after " in shown and b"Transpose, MatMul" in shown
    assert ops(tmp_path / "demo-repro/model.onnx") == ["Transpose", "MatMul"]
