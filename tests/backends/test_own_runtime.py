"""A runtime from the user's own file or module."""

import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

from tests.helpers import ROOT, all_bytes, chain, environment_with, evaluate, needs_ort, ops, run_script, write

# It leaves a line in `loaded` whenever it is loaded, and goes wrong on one operator.
RUNTIME = """
import ctypes, pathlib
from types import SimpleNamespace
import numpy as np, onnx

with open(pathlib.Path(__file__).with_name("loaded"), "a") as file:
    file.write("once\\n")
KERNELS = {{"Tanh": np.tanh, "MatMul": np.matmul, "Neg": lambda x: {fault}}}

def compute(graph, values):
    for node in graph.node:
        if node.op_type not in KERNELS:
            raise NotImplementedError(node.op_type)
        values[node.output[0]] = KERNELS[node.op_type](*(values[name] for name in node.input))
    return {{output.name: values[output.name] for output in graph.output}}

def run(model_path, inputs):
    graph = onnx.load(model_path).graph
    return compute(graph, {{**{{w.name: onnx.numpy_helper.to_array(w) for w in graph.initializer}}, **inputs}})

def prepare(model, device):
    weights = {{w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}}
    names = [value.name for value in model.graph.input]
    return SimpleNamespace(run=lambda feeds: [*compute(model.graph, {{**weights, **dict(zip(names, feeds))}}).values()])
"""
SPECS = {"secret_npu.py": "RUNTIME_FILE", "backend:module=secret_npu": "BACKEND_MODULE"}


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    def write_runtime(fault):
        (tmp_path / "secret_npu.py").write_text(RUNTIME.format(fault=fault))

    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write(tmp_path, chain(20, {11: "Neg"}))
    return write_runtime


@needs_ort
@pytest.mark.parametrize("spec", SPECS)
def test_a_wrong_result_is_reduced_and_the_bundle_never_runs_the_code(spec, faulty, cli, tmp_path):
    faulty("x")
    out, loaded = tmp_path / "out", tmp_path / "loaded"
    ran = cli("model.onnx", "--runtime", spec, "-o", "out", "--json")
    report = json.loads(ran.out)
    assert ops(out / "model.onnx") == ["Neg"] and report["cause"]["kind"] == "bug"
    assert len(loaded.read_text().split()) < report["checks"]  # Its workers are warm.
    assert run_script(out).returncode == 1
    assert b"secret_npu" not in all_bytes((out / "repro.zip").read_bytes())

    loaded.unlink()
    zipfile.ZipFile(out / "repro.zip").extractall(tmp_path / "sent")
    script = next((tmp_path / "sent").rglob("repro.py"))
    assert run_script(script.parent).returncode == 2
    for forged in ({}, {"runtime": spec}, {"runtime": "ort-cpu", "against": spec}):
        (out / "report.json").write_text(json.dumps({**report, **forged}))
        for command in ("check", "explain"):
            ran = cli(command, "out")
            assert ran.status == 2 and "name it with" in ran.err
    assert not loaded.exists()

    assert cli("check", out / "repro.zip", "--runtime", spec).status == 1
    named = {**os.environ, SPECS[spec]: spec.removeprefix("backend:module=")}
    assert subprocess.run([sys.executable, script], env=named, cwd=tmp_path).returncode == 1


def test_a_crash_has_its_signature(faulty, cli, tmp_path):
    faulty("ctypes.string_at(0)")
    report = json.loads(cli("model.onnx", "--runtime", "secret_npu.py", "-o", "out", "--json").out)
    assert ops(tmp_path / "out/model.onnx") == ["Neg"] and report["failure"]["code"] == "SIGSEGV"
    assert run_script(tmp_path / "out").returncode == 1


def test_what_it_does_not_implement_is_unsupported(faulty, cli, tmp_path):
    faulty("-x")
    write(tmp_path, chain(3, {1: "Sin"}))
    assert json.loads(cli("check", "model.onnx", "--runtime", "secret_npu.py", "--json").out)["cause"]["kind"] == (
        "unsupported"
    )


@pytest.mark.parametrize("spec", ["wrapper.py", "backend:module=secret_npu"])
def test_edited_code_does_not_reuse_the_journal(spec, faulty, cli, tmp_path):
    """Even if the file that was edited is only imported."""
    (tmp_path / "wrapper.py").write_text("from secret_npu import run")
    faulty("x")
    assert cli("model.onnx", "--runtime", spec, "-o", "out").status == 0
    faulty("2 * x")
    ran = cli("model.onnx", "--runtime", spec, "-o", "out")
    assert ran.status == 0 and "starts afresh" in ran.out


def test_one_file_is_the_reference_of_another(faulty, cli, tmp_path):
    faulty("x")
    (tmp_path / "right.py").write_text(RUNTIME.format(fault="-x"))
    check = ["check", "model.onnx", "--runtime", "secret_npu.py", "--against"]
    assert cli(*check, f"right.py:python={sys.executable}").status == 1
    assert cli(*check, "secret_npu.py").status == 0


@pytest.mark.parametrize(
    ("text", "arguments", "said"),
    [
        ("", ["absent.py"], "absent.py does not exist"),
        ("def run(:", ["mine.py"], "SyntaxError"),
        ("import no_such_runtime", ["mine.py"], "No module named 'no_such_runtime'"),
        ("import sys; sys.exit(3)", ["mine.py"], "mine.py cannot start"),
        ("x = 1", ["mine.py"], "must define run("),
        ("run = lambda path, inputs: [1]", ["mine.py"], "not a list"),
        ("run = lambda path, inputs: {'output': 1}", ["mine.py"], "lacks the output 'y'"),
        ("run = lambda path, inputs: {'y': inputs['x']}", ["mine.py"], "known-good MatMul gave the wrong answer"),
        (RUNTIME.format(fault="x"), ["mine.py", "--until", "build"], "no earlier stage"),
        ("x = 1", ["backend:module=mine"], "lacks prepare("),
        ("", ["backend"], "needs module="),
    ],
)
def test_unusable_code_is_an_error_and_no_finding(text, arguments, said, cli, tmp_path):
    (tmp_path / "mine.py").write_text(text)
    ran = cli("check", write(tmp_path, chain(2)), "--runtime", *arguments)
    assert ran.status == 2 and said in " ".join(ran.err.split()), ran


@needs_ort
def test_fuzzing_finds_its_fault(faulty, cli, tmp_path):
    faulty("x")
    cli("fuzz", "--runtime", "secret_npu.py", "--ops", "Neg,Tanh", "--models", "8", "-o", "out")
    assert ["Neg"] in [ops(path) for path in (tmp_path / "out").glob("*/model.onnx")]


@needs_ort
def test_the_documented_file_reduces_a_real_failure_of_tinygrad(cli, tmp_path, monkeypatch):
    [text] = re.findall(r"```python\n(# tiny\.py.*?)```", (ROOT / "docs/other-problems.md").read_text(), re.DOTALL)
    (tmp_path / "tiny.py").write_text(text)
    assert len(text.splitlines()) < 30
    python = environment_with(tmp_path / "env", "tinygrad==0.14.0")
    monkeypatch.setenv("DEV", "PYTHON")  # Its interpreter, which needs no compiler.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(
        tmp_path,
        """g (float[2,3] x) => (float[2,3] y) <float offset = {200}> {
            a = Tanh(x)  b = Sigmoid(a)  logits = Add(b, offset)
            total = ReduceLogSumExp<axes = [1]>(logits)  c = Sub(logits, total)  y = Abs(c)
        }""",
    )

    assert cli("model.onnx", "--runtime", f"tiny.py:python={python}", "-o", "out").status == 0

    model, feeds = onnx.load(tmp_path / "out/model.onnx"), dict(np.load(tmp_path / "out/inputs.npz"))
    call = (
        "import numpy as np, tiny; np.savez('got.npz', **tiny.run('out/model.onnx', dict(np.load('out/inputs.npz'))))"
    )
    subprocess.run([python, "-c", call], cwd=tmp_path, check=True)
    [(name, right)] = evaluate(model, feeds).items()
    assert ops(model) == ["ReduceLogSumExp"]
    assert np.isfinite(right).all() and np.isinf(np.load(tmp_path / "got.npz")[name]).any()
    assert "Your runtime with tinygrad 0.14.0" in (tmp_path / "out/ISSUE.md").read_text().splitlines()[0]


def test_what_it_prints_and_the_source_in_its_warnings_stay_out_of_the_zip(faulty, cli, tmp_path):
    faulty("[print('acme'), np.log(-np.ones(1)), 1 / 0]")
    assert cli("model.onnx", "--runtime", "secret_npu.py", "-o", "out").status == 0
    assert b"acme" not in all_bytes((tmp_path / "out/repro.zip").read_bytes())
    assert "acme" in json.loads((tmp_path / "out/private.json").read_text())["log"]


@needs_ort
def test_a_mended_reference_does_not_reuse_the_journal(faulty, cli):
    command = ["model.onnx", "--runtime", "ort-cpu", "--against", "backend:module=secret_npu", "-o", "out"]
    faulty("x")
    assert cli(*command).status == 0
    faulty("2 * x")
    assert "the model, the options or the runtime changed" in cli(*command).out


def test_a_path_in_a_message_is_hidden_in_the_causes_evidence_too(faulty, cli, tmp_path):
    faulty("exec('raise NotImplementedError(\"no kernel in \" + __file__)')")
    assert cli("model.onnx", "--runtime", "secret_npu.py", "-o", "out").status == 0
    assert "no kernel in" in json.loads((tmp_path / "out/report.json").read_text())["cause"]["evidence"][0]
    assert b"secret_npu" not in all_bytes((tmp_path / "out/repro.zip").read_bytes())
