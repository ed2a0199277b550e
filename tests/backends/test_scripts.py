"""For every backend, the script that is cut from its driver does what the worker does."""

import ast
import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.bundle.script import Repro
from reducer.graph.case import Profile
from reducer.graph.save import plain, self_contained, write_arrays
from reducer.sandbox.executor import Executor
from reducer.sandbox.worker.protocol import CANNOT_RUN
from reducer.subjects import registry
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime
from tests.helpers import case_of, noise, pipeline

MODELS = {
    "fp32": ("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }", noise(2, 3), lambda x: -x),
    "dynamic int64": ("g (int64[N] x) => (int64[N] y) { y = Add(x, x) }", np.arange(5), lambda x: 2 * x),
    "bf16": (
        "g (bfloat16[4] x) => (bfloat16[4] y) { a = Cast<to = 1>(x)  b = Neg(a)  y = Cast<to = 16>(b) }",
        noise(4).astype(ml_dtypes.bfloat16),
        lambda x: -x.astype(np.float32),
    ),
}
WRONG = Failure(Kind.MISMATCH, Stage.RUN, "values", difference=Difference("y"))
# Runs the script's own `run`, and saves what it gives.
CALL = """
import runpy, numpy as np
np.savez("got.npz", **runpy.run_path("repro.py")["run"]("model.onnx", dict(np.load("inputs.npz"))))
"""
OWN = """
from types import SimpleNamespace
from onnx.reference import ReferenceEvaluator

def run(model, inputs):
    return {"y": ReferenceEvaluator(model).run(None, inputs)[0]}

def prepare(model, device):
    return SimpleNamespace(run=lambda feeds: run(model, {"x": feeds[0]})["y"])
"""


def script_for(runtime, case, failure=WRONG, references=()):
    subject = pipeline(None, runtime, references)
    return Repro(case, failure, subject.script(case, failure), subject.messages, 30, 1).script()


def case_for(model, store, **fields):
    graph, x, _ = MODELS[model]
    return case_of(graph).replace(feeds={"x": store.put(x)}, **fields)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", registry.runtimes())
def test_the_script_gives_the_workers_outputs(name, model, store, tmp_path, request, monkeypatch):
    (tmp_path / "mine.py").write_text(OWN)
    own = {"file": {"path": str(tmp_path / "mine.py")}, "backend": {"module": "mine"}}
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    runtime, case = Runtime(name, own.get(name, {})), case_for(model, store)
    if name == "trt" and not runtime.installed:
        if model == "bf16":
            pytest.skip("the stand-in is release 8.5, which has no bf16")
        request.getfixturevalue("stand_in")
    elif not runtime.installed or name == "ort-plugin":
        pytest.skip(f"needs {name}, and for a plugin its library")
    with Executor(tmp_path / "workers") as executor:
        if not executor.works(runtime.launch):
            pytest.skip(f"{name} cannot start on this machine")
        executes = CANNOT_RUN not in executor.versions(runtime.launch)
        run = pipeline(executor, runtime, ()).run(case, RunOptions(300))
        outputs = {key: plain(tensor.array(), tensor.dtype) for key, tensor in run.outputs.items()}
    (tmp_path / "model.onnx").write_bytes(self_contained(case).SerializeToString())
    write_arrays(case.feeds, tmp_path / "inputs.npz")

    if executes and not run.failure:
        (tmp_path / "repro.py").write_text(script_for(runtime, case))
        environment = {**os.environ, **runtime.launch.users_variables()}
        subprocess.run([sys.executable, "-c", CALL], cwd=tmp_path, env=environment, check=True)
        _, x, right = MODELS[model]
        for got in (np.load(tmp_path / "got.npz")["y"], outputs["y"]):
            np.testing.assert_array_equal(got, right(x), strict=True)
    else:
        failure = run.failure or Failure(Kind.ERROR, Stage.BUILD, message="no such error")
        (tmp_path / "repro.py").write_text(script_for(runtime, case, failure))
        assert subprocess.run([sys.executable, "repro.py"], cwd=tmp_path).returncode == int(bool(run.failure))


@pytest.mark.parametrize("name", registry.runtimes())
def test_every_setting_gives_a_script_that_is_python_38_with_no_loose_name(name, store, tmp_path):
    """Also for the backends that cannot run here."""
    samples = [
        "",
        "1",
        "0",
        "basic",
        "-CUBLAS",
        "obey",
        "*:fp32",
        "*:fp16/hwc8",
        "x:2.5",
        "f16",
        "parallel",
        "webgpu",
        "NCHW",
        os.devnull,
    ]
    known, reference = Runtime(name).known_settings, Runtime("ort-cpu", {"opt": "none"})
    every = {}
    for key, setting in known.items():
        if key not in ("python", "device", "calib"):
            every[key.replace("KEY", "x")] = next(value for value in samples if re.fullmatch(setting.pattern, value))
    for number, (model, settings) in enumerate((model, settings) for model in MODELS for settings in ({}, every)):
        runtime = Runtime(name, settings)
        profiles = {"x": Profile((1,), (5,), (9,))} if "dynamic" in model else {}
        case = case_for(model, store, options=runtime.options, profiles=profiles)
        for kind, failure in enumerate([WRONG, Failure(Kind.CRASH, Stage.BUILD, "SIGSEGV", 11)]):
            text = script_for(runtime, case, failure, [reference])
            ast.parse(text, feature_version=(3, 8))
            assert "task" not in text
            (tmp_path / f"repro_{number}_{kind}.py").write_text(text)
    linted = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821,F811,F841", tmp_path],
        capture_output=True,
        text=True,
    )
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize("name", [name for name in registry.runtimes() if name != "ort-web"])  # It has repro.html.
def test_a_plain_models_script_is_short_and_has_no_code_for_other_types(name, store):
    text = script_for(Runtime(name), case_for("fp32", store))
    assert len(text.splitlines()) < 75 and not any(
        word in text.lower() for word in ("bf16", "fp8", "float8", "profile")
    ), text
