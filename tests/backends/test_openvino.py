"""OpenVINO as the runtime under test, and as a second opinion."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from corpus.known import CASES
from tests.helpers import chain, needs_openvino, needs_ort, noise, ops, parse, run_script, write

pytestmark = [needs_openvino, needs_ort]
SATURATES = "g (uint8[2] a) => (uint8[2] y) <uint8[2] b = {200, 100}> { y = Mul(a, b) }"
OWN = "import openvino\nrun = lambda path, inputs: {'y': openvino.compile_model(path)(inputs)[0]}"
PRODUCT = "g (float[16,512] x, float[512,64] w) => (float[16,64] y) { y = MatMul(x, w) }"


@pytest.fixture
def check(cli):
    def run(model, *arguments, runtime="openvino"):
        ran = cli("check", model, "--runtime", runtime, "--json", *arguments)
        return ran.status, json.loads(ran.out), " ".join(ran.err.split())

    return run


def test_its_telemetry_is_never_loaded(cli, tmp_path, monkeypatch):
    """The package here is a mock, which only leaves a file."""
    mark, package = tmp_path / "loaded", tmp_path / "site/openvino_telemetry"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(f"open({str(mark)!r}, 'w').close()")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    subprocess.run([sys.executable, "-c", "import openvino"], check=True)
    mark.unlink()  # A plain import does load it.
    (tmp_path / "mine.py").write_text(OWN)
    write(tmp_path, SATURATES)
    np.savez(tmp_path / "inputs.npz", a=np.uint8([7, 9]))

    for runtime in ("openvino", "mine.py"):
        assert cli("model.onnx", "--inputs", "inputs.npz", "--runtime", runtime, "-o", f"{runtime}-out").status == 0
        assert subprocess.run([sys.executable, tmp_path / f"{runtime}-out/repro.py"]).returncode == 1

    assert not mark.exists()


def test_every_refused_node_is_listed(check, cli, tmp_path):
    crop = 'Resize<coordinate_transformation_mode = "tf_crop_and_resize">'
    model = write(
        tmp_path,
        f"""g (float[3,3] x, float[1,1,2,2] image) => (float y, float z, float[1,1,4,4] large)
        <float[8] roi = {{0, 0, 0, 0, 1, 1, 1, 1}}, float[4] scales = {{1, 1, 2, 2}}> {{
            large = {crop}(image, roi, scales)  t = Relu(x)  y = Det(t)  z = Det(x)
        }}""",
    )
    status, found, _ = check(model)
    assert status == 1 and found["cause"]["kind"] == "unsupported"
    assert [(each["op"], each["count"]) for each in found["blockers"]] == [("Det", 2), ("Resize", 1)]
    assert cli(model, "--runtime", "openvino", "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Det"] and run_script(tmp_path / "out").returncode == 1


def test_the_judge_allows_for_its_precision_whether_chosen_or_its_own(check, tmp_path):
    model, exact = write(tmp_path, PRODUCT), ["--atol", "1e-3", "--rtol", "0"]
    assert check(model)[0] == 0 and check(model, *exact, runtime="openvino:precision=f32")[0] == 0
    status, _, printed = check(model, runtime="openvino:precision=bf16")
    assert status == 0
    if "lacks bf16" in printed:
        pytest.skip("this processor has no bf16")
    assert check(model, *exact, runtime="openvino:precision=bf16")[0] == 1


def test_what_it_narrows_by_design_is_no_bug(check, tmp_path):
    assert check(write(tmp_path, PRODUCT.replace("float", "double")))[0] == 0
    # Two opsets and no producer: it does not know such a file for ONNX unless the graph comes early.
    model = parse(
        "g (float[16,512] x) => (float[16,64] y) <float s = {0.01}> { d = DequantizeLinear(w, s)  y = MatMul(x, d) }",
        domains=', "com.microsoft": 1',
    )
    weights = np.random.default_rng(0).integers(0, 255, (512, 64), np.uint8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "compressed.onnx", save_as_external_data=True)
    assert check("compressed.onnx")[0] == 0
    # Even in float32, it rounds the other operand to 8 bits unless it is told not to.
    runtimes = ["openvino:precision=f32", "openvino:precision=f32,config.DYNAMIC_QUANTIZATION_GROUP_SIZE=0"]
    (status, _, _), (strictly, strict, _) = (check("compressed.onnx", runtime=each) for each in runtimes)
    assert status == strictly == 0 and strict["outputs"][0]["error"] < 1e-5
    (tmp_path / "mine.py").write_text(OWN)
    assert (
        check(write(tmp_path, SATURATES.replace("Mul", "Max"), domains=', "com.microsoft": 1'), runtime="mine.py")[0]
        == 0
    )


def test_types_that_numpy_lacks_go_in_and_out(check, tmp_path):
    graph = """g (int4[3] x, float8e4m3fn[3] f) => (float[3] y, int4[3] z, float8e4m3fn[3] h) {
        y = Cast<to = 1>(x)  z = Cast<to = 22>(y)  wide = Cast<to = 1>(f)  h = Cast<to = 17>(wide)
    }"""
    assert check(write(tmp_path, graph, opset=21))[0] == 0


@pytest.mark.parametrize(
    ("setting", "said"), [("device=NONE", "devices here: CPU"), ("config.NONE=1", "Unsupported property NONE")]
)
def test_a_setting_that_it_lacks_is_an_error_and_no_finding(setting, said, cli, tmp_path):
    ran = cli("check", write(tmp_path, chain(2)), "--runtime", f"openvino:{setting}")
    assert ran.status == 2 and said in " ".join(ran.err.split())


def test_an_interpreter_without_it_gets_the_install_command(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    ran = cli("check", write(tmp_path, chain(2)), "--runtime", "openvino:python=env/bin/python")
    assert ran.status == 2 and "pip install --no-deps openvino" in " ".join(ran.err.split())


def test_as_a_second_opinion_it_confirms_and_never_overrules(check, tmp_path):
    """It is asked about a large model, or one that the evaluator cannot run. It multiplies uint8 wrongly."""
    size = 3_000_000
    np.savez(tmp_path / "inputs.npz", t0=noise(size), a=np.uint8([7, 9]))
    healthy = write(tmp_path, chain(1, shape=size))
    assert "OpenVINO gives the same outputs with other kernels" in check(healthy, runtime="ort-cpu")[2]
    both = """g (uint8[2] a, float[N] t0) => (uint8[2] y, float[N] z) <uint8[2] b = {200, 100}> {
        y = Mul(a, b)  z = com.microsoft.Gelu(t0)
    }"""
    model = write(tmp_path, both, domains=', "com.microsoft": 1')
    status, _, printed = check(model, "--inputs", "inputs.npz", runtime="ort-cpu")
    assert status == 0 and "openvino gives other outputs" in printed


def test_nothing_wider_is_advised_for_a_narrowed_integer(cli):
    arguments = CASES / "ov-int64-div/model.onnxtxt", "--runtime", "openvino"
    for ran in cli("check", *arguments), cli(*arguments, "-o", "out"):
        said = " ".join((ran.out + ran.err).split())
        assert "overflow. OpenVINO computes int64 in int32" in said
        assert "wider type" not in said and "keep wide" not in said


def test_versions_installs_it_without_its_telemetry(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert cli(CASES / "ov-int64-div/model.onnxtxt", "--runtime", "openvino", "-o", "out").status == 0
    rows = json.loads(cli("versions", "out", "--releases", "2024.6.0", "--json").out)["rows"]
    assert rows[0] == {"version": "2024.6.0", "outcome": "same failure"}
    installed = {path.name.partition("-")[0] for path in (tmp_path / "cache").rglob("*.dist-info")}
    assert installed == {"numpy", "openvino"}


@pytest.mark.parametrize("runtime", ["openvino", "openvino:static"])
def test_inputs_that_pass_straight_to_outputs_are_fed(runtime, check, tmp_path):
    """OpenVINO gives each of these inputs its output's name."""
    graph = """g (float[2] b, float[2] unread, float[2] a) => (float[2] y, float[2] z, float[2] w) {
        y = Dropout(a)  z = Dropout(b)  w = Neg(unread) }"""
    np.savez(tmp_path / "in.npz", a=noise(2), unread=noise(2) + 5, b=noise(2) - 5)
    assert check(write(tmp_path, graph), "--inputs", "in.npz", runtime=runtime)[0] == 0
