"""Settings of ONNX Runtime, and other interpreters."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from corpus import judge
from corpus.known import Known, count_nodes
from reducer.backends.ort.backend import TENSORRT
from reducer.subjects.backend import Workload
from reducer.subjects.runtime import Runtime
from tests.helpers import buried, environment_with, needs_ort, noise, ops, run_script, write

FUSED = "g (float[4,4] x, float[4] w) => (float[4] y) { a = Abs(x)  t = Transpose(a)  y = MatMul(t, w) }"


@needs_ort
def test_settings_reach_the_session_and_the_script(cli, tmp_path):
    model = write(tmp_path, FUSED)
    assert cli("check", model, "--runtime", "ort-cpu:disable=MatmulTransposeFusion").status == 0
    entry = "session.optimization.disable_specified_optimizers=MatmulTransposeFusion"
    assert cli("check", model, "--runtime", f"ort-cpu:{entry}").status == 0
    ran = cli(
        model, "--runtime", "ort-cpu:disable=GeluFusionL2", "--against", f"ort-cpu:{entry}", "-o", "out", "--json"
    )
    assert json.loads(ran.out)["runtime"] == "ort-cpu"  # The failure does not need the setting.
    assert run_script(tmp_path / "out").returncode == 1


def test_the_options_of_the_tensorrt_provider():
    profile = {"a": [[1, 3], [2, 3], [4, 3]], "b": [[1], [1], [9]]}
    chosen = TENSORRT.provider_options({"fp16": "", "workspace": "2", "ep.trt_x": "1"}, Workload(profiles=profile))
    assert (chosen["trt_fp16_enable"], chosen["trt_max_workspace_size"], chosen["trt_x"]) == ("True", "2097152", "1")
    workload = Workload(dynamic={"a": (2, 3), "b": (1,), "c": (5,)}, profiles=profile)
    assert TENSORRT.task(Runtime("ort-trt"), workload)["profile"] == {**profile, "c": [(5,), (5,), (5,)]}


@needs_ort
def test_a_control_must_pass_on_the_original_and_on_every_candidate(cli, tmp_path):
    model, inputs = buried(tmp_path, "ort-reshape-feeds-shape", nodes=20)
    common = [model, "--inputs", inputs, "--runtime", "ort-cpu", "-o", "out", "--control"]
    ran = cli(*common, "ort-cpu:opt=extended")
    assert ran.status == 2 and "must pass on the control" in ran.err
    assert cli(*common, "ort-cpu:opt=none").status == 0
    assert cli("check", "out", "--runtime", "ort-cpu:opt=none").status == 0


@needs_ort
def test_recorded_outputs_judge_the_original(cli, tmp_path):
    x, w = noise(4, 4), noise(4)
    np.savez(tmp_path / "in.npz", x=x, w=w)
    common = ["check", write(tmp_path, FUSED), "--inputs", "in.npz", "--expected", "y.npy", "--runtime"]
    np.save(tmp_path / "y.npy", abs(x).T @ w)
    assert (cli(*common, "ort-cpu").status, cli(*common, "ort-cpu:opt=basic").status) == (1, 0)
    np.save(tmp_path / "y.npy", w)
    assert "the fault lies in the export" in cli(*common[1:], "ort-cpu:opt=basic", "-o", "out").err
    assert "differ from each other too" in cli(*common[1:], "ort-cpu", "-o", "out").err
    np.save(tmp_path / "y.npy", np.full(4, np.nan))
    ran = cli(*common, "ort-cpu:opt=basic")
    assert ran.status == 1 and "where --expected holds NaN" in ran.out


@needs_ort
def test_of_several_samples_one_that_fails_is_used(cli, tmp_path):
    np.savez(tmp_path / "1.npz", x=np.eye(4), w=noise(4))
    np.savez(tmp_path / "2.npz", x=noise(4, 4), w=noise(4))
    ran = cli(write(tmp_path, FUSED), "--runtime", "ort-cpu", "--inputs", "1.npz", "--inputs", "2.npz", "-o", "out")
    assert ran.status == 0 and "sample 2 of 2 fails" in ran.out


@pytest.mark.parametrize(
    ("case", "package"),
    [
        ("ort-pad-maxpool", "onnxruntime==1.23.2"),
        ("trt-or-true-cast", "tensorrt-rtx==1.6.1.120"),
    ],
)
def test_a_bug_of_an_old_release_reduces_in_its_own_environment(case, package, cli, tmp_path):
    python, known = environment_with(tmp_path / "env", package), Known.named(case)
    model, inputs = buried(tmp_path, case)
    ran = cli(model, "--inputs", inputs, "--runtime", f"{known.runtime}:python={python}", "-o", "out")
    out = tmp_path / "out"
    assert ran.status == 0 and package.partition("==")[2] in ran.out.splitlines()[0], ran
    assert count_nodes(onnx.load(out / "model.onnx").graph) <= known.facts["nodes"]
    assert judge.shows(case, out / "model.onnx", out / "inputs.npz", python)
    assert cli("check", out).status in (0, 2)  # The release that is installed here has fixed it.


def python_38():
    found = [shutil.which("python3.8"), *map(str, Path(sys.base_prefix).parent.glob("3.8*/bin/python"))]
    return next((p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode), None)


def test_a_python_38_worker(cli, tmp_path):
    if not (old := python_38()):
        pytest.skip("needs a Python 3.8")
    python = environment_with(tmp_path / "env", "onnxruntime==1.19.2", python=old)
    model, inputs = buried(tmp_path, "ort-gemm-identity-transpose")
    ran = cli(model, "--inputs", inputs, "--runtime", f"ort-cpu:python={python}", "-o", "out", "--json")
    assert json.loads(ran.out)["environment"]["python"].startswith("3.8"), ran
    assert ops(tmp_path / "out/model.onnx") == ["Transpose", "Gemm"]
    assert run_script(tmp_path / "out", python).returncode == 1


@needs_ort
def test_explain_finds_the_session_switch_that_a_failure_needs(cli, tmp_path):
    """Its planner reuses a buffer by the declared sizes, which are false once the cache holds something."""
    known = Known.named("ort-kv-reuse-second-shape")
    onnx.save(known.model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=noise(1, 4), cache=noise(1, 4))
    assert cli("model.onnx", "--inputs", "inputs.npz", "--runtime", "ort-cpu", "-o", "out").status == 0
    rows = json.loads(cli("explain", "out", "--json").out)["rows"]
    passing = [row["change"] for row in rows if row["factor"] == "option" and row["outcome"] == "passes"]
    assert "ort-cpu:mem-reuse=0" in passing and "ort-cpu:arena=0" not in passing
    assert "options.enable_mem_reuse = False" in Runtime("ort-cpu").backend.option_code({"mem-reuse": "0"})
