"""What is not a reduction ends with the right status, a message that names the cause, and no files."""

import json

import numpy as np
import pytest

from corpus.known import CASES
from tests.helpers import HAS_GPU, chain, needing, needs_ort, needs_rtx, write

no_gpu = pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
WRONG = CASES / "ort-transpose-matmul-vector/model.onnxtxt"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--runtime", "ort-cpu"], 3, "does not fail on ort-cpu"),
        (["--check", "true", "{}"], 3, "the check passes"),
        (["--check", "no-such-command", "{}"], 2, "'no-such-command' was not found"),
        (["--check", "sh", "missing.sh", "{}"], 2, "on a trivial one-node model"),
        (["--check"], 2, "needs a command"),
        pytest.param(["--runtime", "ort-cuda"], 2, "ort-cuda cannot start", marks=no_gpu),
        pytest.param(["--runtime", "trt-rtx"], 2, "builds, but its engine was not executed", marks=needs_rtx),
        (["--runtime", "ort-cpu:python=/no/python"], 2, "python=/no/python is not a program"),
        (["--runtime", "ort-cpu:python=false"], 2, "its process ended"),
        (["--inputs", "missing.npz"], 2, "cannot read the inputs missing.npz"),
        (["--inputs", "model.onnx"], 2, "not an .npz file"),
        (["--fail-regex", "("], 2, "not a regular expression"),
        (["-j", "0"], 2, "--jobs must be a positive number"),
        (["--memory", "lots"], 2, "not a size"),
    ],
)
def test_nothing_is_written(arguments, status, message, cli, tmp_path):
    ran = cli(write(tmp_path, chain(3)), "-o", "deep/out", *arguments)
    assert ran.status == status
    assert message in ran.out + ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("name", ["notes.txt", "model.onnx"])
def test_a_folder_with_someone_elses_files_is_refused(name, cli, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    ran = cli(WRONG, "-o", "out")
    assert ran.status == 2 and name in ran.err
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_the_model_may_not_lie_in_the_output_folder(cli, tmp_path):
    ran = cli(write(tmp_path, chain(3)), "-o", ".")
    assert ran.status == 2 and "inside the output folder" in ran.err


@needs_ort
def test_check_gives_one_verdict(cli):
    ran = cli("check", WRONG, "--json")
    assert ran.status == 1 and ran.err.startswith("Runtime: ort-")
    assert json.loads(ran.out)["failure"]["kind"] == "mismatch"
    assert cli("check", WRONG, "--runtime", "ort-cpu:opt=basic").status == 0
    assert cli("check", WRONG, "--atol", "100").status == 0
    assert cli("check", WRONG, "--fail", "crash").status == 0


def test_inputs_of_our_own_making_are_not_blamed_on_the_model(cli, tmp_path):
    root = write(tmp_path, "g (float[9] x) => (float[9] y) { y = Sqrt(x) }")
    assert cli("check", root, "--runtime", "ort-cpu").status == 0
    graph = "g (float[N] x) => (float[7,11] y) <int64[2] s = {7,11}> { y = Reshape(x, s) }"
    ran = cli(write(tmp_path, graph), "--runtime", "ort-cpu")
    assert ran.status == 2 and "--inputs" in ran.err


def test_nan_that_the_reference_shares_is_explained(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32([-1]))
    model = write(tmp_path, "g (float[1] x) => (float[1] y) { y = Sqrt(x) }")
    ran = cli("check", model, "--runtime", "ort-cpu", "--inputs", "in.npz")
    assert ran.status == 2 and "--against none" in ran.err
    assert cli("check", model, "--runtime", "ort-cpu", "--inputs", "in.npz", "--against", "none").status == 1


@no_gpu
@needs_ort
def test_doctor(cli):
    diagnosis = json.loads(cli("doctor", "--json").out)
    works = {health["runtime"]: health["works"] for health in diagnosis["runtimes"]}
    assert works["ort-cpu"] and works["reference"] and not works["ort-cuda"]
    assert diagnosis["default"] == "ort-cpu"


def test_doctor_notices_both_wheels(cli, tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        folder = tmp_path / f"{name.replace('-', '_')}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "overwrite each other's files" in cli("doctor", "--runtime", "reference").out


def test_a_fault_of_ours_is_no_verdict_and_costs_no_run(cli, tmp_path, monkeypatch):
    def broken(*_):
        raise KeyError("oops")

    monkeypatch.delenv("ONNX_REDUCE_DEBUG")
    model = write(tmp_path, chain(3, {1: "Erf"}))
    monkeypatch.setattr("reducer.passes.dims.ties_of", broken)
    ran = cli(model, "-o", "out", "--check", *needing("Erf"))
    assert ran.status == 0 and "skipping edits" in ran.out and "A smaller one may exist" in ran.out
    monkeypatch.setattr("reducer.session.loaded.load_cases", broken)
    ran = cli("check", model, "--runtime", "reference")
    assert ran.status == 2 and "internal error (KeyError" in ran.err
