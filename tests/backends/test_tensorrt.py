"""TensorRT's options on the real RTX builder, and execution on a stand-in."""

import json

import numpy as np
import pytest

from tests.helpers import needs_rtx, ops, write

DYNAMIC = """g (float[N,4] x, int64[4] k) => (float[N,4] y, int64[4] j) {
    a = Tanh(x)  b = Erf(a)  c = Cast<to = 1>(k)  y = Add(b, c)  j = Neg(k) }"""
PROFILE = ["--minShapes=x:1x4", "--optShapes=x:4x4", "--maxShapes=x:8x4"]


@needs_rtx
def test_a_precision_flag_that_the_release_lacks_is_an_error(cli, tmp_path):
    ran = cli("check", write(tmp_path, DYNAMIC), "--runtime", "trt-rtx", "--fp16")
    assert ran.status == 2 and "has no setting fp16" in ran.err
    ran = cli("check", "model.onnx", "--runtime", "trt-rtx:typed,level=0", "--noTF32", "--memPoolSize=workspace:1G")
    assert ran.out.startswith("Runtime: trt-rtx:typed,level=0,tf32=0,workspace=1024")
    assert ran.status == 0 or "the model builds, but its engine was not executed" in ran.err


@needs_rtx
def test_a_cut_through_a_shape_keeps_a_consistent_profile(cli, tmp_path):
    graph = """g (float[N] x, float[4,4] w) => (float[4] y) {
        s = Shape(x)  r = ConstantOfShape(s)  y = Einsum<equation = "...i,ij->...j">(r, w) }"""
    ran = cli(
        write(tmp_path, graph, opset=18),
        "--runtime",
        "trt-rtx",
        "-o",
        "out",
        "--minShapes=x:1",
        "--optShapes=x:4",
        "--maxShapes=x:8",
    )
    assert ran.status == 0 and ops(tmp_path / "out/model.onnx") == ["Einsum"], ran


def test_dynamic_against_static_on_a_stand_in(stand_in, cli, tmp_path):
    model = write(tmp_path, DYNAMIC)
    assert cli("check", model, "--runtime", "trt:fp16").status == 0
    ran = cli(model, "--runtime", "trt", "--against", "trt:static", *PROFILE, "-o", "out", "--json")
    assert ran.status == 0 and ops(tmp_path / "out/model.onnx") == ["Erf"], ran
    [profile] = json.loads(ran.out)["profile"].values()
    assert profile["min"] != profile["max"]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("declared", ["4", "N"])
def test_release_8_takes_the_int32_files_that_its_trtexec_does(dtype, declared, stand_in, cli, tmp_path):
    np.array([3, -1, 2, 5], dtype).tofile(tmp_path / "k.dat")
    np.savez(tmp_path / "expected.npz", j=np.array([-3, 1, -2, -5]))
    write(tmp_path, f"g (int64[{declared}] k) => (int64[{declared}] j) {{ j = Neg(k) }}")
    ran = cli("check", "model.onnx", "--runtime", "trt", "--loadInputs=k:k.dat", "--expected", "expected.npz")
    assert ran.status == 0 and ("read as int32" in ran.out) == (dtype is np.int32), ran


def test_no_number_is_trusted_before_a_known_good_model_is_right(stand_in, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_TENSORRT", "broken")
    ran = cli(write(tmp_path, DYNAMIC), "--runtime", "trt", "-o", "out")
    assert ran.status == 2 and "known-good MatMul gave the wrong answer" in ran.err
    assert "cannot execute" in cli("doctor", "--runtime", "trt").out
