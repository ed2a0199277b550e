"""The installed wheel, on Windows's Python under Wine. `make test-windows` sets it up."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import onnx
import psutil
import pytest

from corpus import judge
from corpus.known import Known, count_nodes
from corpus.shipping import task_named
from tests.helpers import buried, chain, ops, write

PYTHON = os.environ.get("WINDOWS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs Wine; run make test-windows")
# A runtime that is right, unless the model has a Softsign.
RUNTIME = """
import ctypes, os, pathlib, time
import numpy as np, onnx, onnx.reference

def run(model, inputs):
    loaded = onnx.load(model)
    if any(node.op_type == "Softsign" for node in loaded.graph.node):
        {}
    evaluator = onnx.reference.ReferenceEvaluator(loaded)
    return dict(zip(evaluator.output_names, evaluator.run(None, inputs)))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (path := tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return path


def start(*words):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([PYTHON, *words], encoding="utf-8", **streams)


def python(*words):
    with start(*words) as process:
        printed = process.communicate(timeout=400)[0]
    return process.returncode, printed


def reducer(*words, status=0):
    ended, printed = python("-m", "reducer", *words)
    assert ended == status, printed
    return printed


def with_runtime(folder, statement, nodes=12):
    write(folder, chain(nodes, {nodes // 2: "Softsign"}))
    Path("mine.py").write_text(RUNTIME.format(statement))
    return "model.onnx", "--runtime", "mine.py", "-o", "out"


def workers_in(folder):
    found = psutil.process_iter(["cmdline", "cwd"])
    return [each for each in found if each.info["cwd"] == str(folder) and "python.exe" in "".join(each.info["cmdline"])]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_the_demo(folder):
    reducer("demo")
    assert ops(folder / "demo-repro/model.onnx") == ["Transpose", "MatMul"]
    assert python("demo-repro/repro.py")[0] == 1


@pytest.mark.parametrize(
    "name",
    [
        "ort-transpose-matmul-vector",
        "ort-rmsnorm-keepdims0",
        "ort-reshape-feeds-shape",
        "ort-layernorm-pow4",
        "ort-dq-transpose-if-abort",
        "trt-conv1d-scalar-add",
    ],
)
def test_a_buried_case_ends_at_its_known_size(name, folder):
    known = Known.named(name)
    buried(folder, name, nodes=100)
    reducer("model.onnx", "--inputs", "inputs.npz", "--runtime", known.runtime, "-o", "le résultat")
    out = folder / "le résultat"
    assert count_nodes(onnx.load(out / "model.onnx").graph) <= known.facts["nodes"]
    assert python("le résultat/repro.py")[0] == 1
    assert judge.shows(name, out / "model.onnx", out / "inputs.npz")


def test_a_crash_of_onnx_runtime_has_its_name_on_windows(folder):
    task_named("onnxruntime/fp16-scaled-matmul-segv").write(folder, nodes=100)
    printed = reducer("model.onnx", "--inputs", "inputs.npz", "--runtime", "ort-cpu", "-o", "out")
    assert "STATUS_ACCESS_VIOLATION" in printed and ops(folder / "out/model.onnx") == ["Transpose", "Mul", "MatMul"]
    assert python("out/repro.py")[0] == 1


def test_workaround_and_a_command_for_powershell(folder):
    name = "ort-transpose-matmul-vector"
    model, inputs = buried(folder, name, nodes=30)
    model.rename("l'été 1.onnx")
    assert "workaround 'l''été 1.onnx' --inputs" in reducer("check", "l'été 1.onnx", "--inputs", "inputs.npz", status=1)
    reducer("workaround", "l'été 1.onnx", "--inputs", "inputs.npz", "-o", "out")
    assert "RESULT passes" in judge.outcome(name, folder / "out/workaround.onnx", inputs)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
def test_a_run_that_is_ended_leaves_no_worker_and_resumes(how, folder):
    words = with_runtime(folder, "time.sleep(1); raise ValueError('no Softsign')", nodes=60)
    journal = folder / "out/.onnx-reduce/journal.jsonl"
    with start("-m", "reducer", *words) as process:
        wait_until(lambda: journal.exists() and len(journal.read_bytes().splitlines()) > 4)
        assert len(workers_in(folder)) > 1
        process.send_signal(how)
        process.wait(timeout=120)
        if how == signal.SIGINT:
            assert process.returncode == 130 and "resumes" in process.stdout.read()
    wait_until(lambda: not workers_in(folder))
    kept = journal.read_bytes().splitlines()[:4]
    reducer(*words)
    assert ops(folder / "out/model.onnx") == ["Softsign"] and journal.read_bytes().splitlines()[:4] == kept


@pytest.mark.parametrize(
    ("statement", "flags", "status", "said"),
    [
        ("time.sleep(1000)", ["--timeout", "5"], 1, "hang"),
        ("held = np.ones(2 << 30, np.uint8); time.sleep(30)", ["--memory", "1G"], 2, "ran out of memory"),
    ],
    ids=["time", "memory"],
)
def test_the_limits_hold(statement, flags, status, said, folder):
    words = with_runtime(folder, statement)[:3]
    printed = reducer("check", *words, *flags, "--json", status=status)
    assert said in json.loads(printed[printed.index("{\n") :])["message"]
    wait_until(lambda: not workers_in(folder))
