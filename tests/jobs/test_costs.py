"""`--fail slow`, `memory` and `fallback`. The corpus's two real cases are reduced in tests/test_recipes.py."""

import json
import subprocess
import sys

import pytest

import reducer
from corpus import judge
from corpus.known import Known
from tests.helpers import CLI, ENVIRONMENT, chain, needs_ort, ops, parse, run_script, write

pytestmark = needs_ort
FOLDED = """g (float[1] x) => (float[1] y) <int64[1] n = {20000000}, float[1] c = {3}> {
    t = Tanh(x)  wide = Expand(c, n)  most = ReduceMax(wide)  y = Add(t, most) }"""


def test_a_slow_fusion_is_worked_around(cli, tmp_path):
    name = "ort-qdq-avgpool-slow"
    (tmp_path / "model.onnx").write_bytes(Known.named(name).model().SerializeToString())
    ran = cli("workaround", "model.onnx", "--fail", "slow", "--ratio", "3", "-o", "out")
    out = tmp_path / "out"
    assert ran.status == 0 and judge.shows(name, out / "model.onnx", out / "inputs.npz"), ran
    assert "QDQ" in json.loads((out / "workaround.json").read_text())["setting"]["runtime"]
    assert (
        "At most 3 times the time of ONNX Runtime's CPU provider at ORT_DISABLE_ALL" in (out / "ISSUE.md").read_text()
    )
    assert cli("check", "out/repro.zip").status == 1
    assert cli("check", "out", "--runtime", "ort-cpu:opt=basic").status == 0
    assert cli("check", "out", "--ratio", "1000", "--fail", "slow").status == 0


def test_memory_against_another_interpreter(cli, tmp_path):
    python = tmp_path / "other-python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    out, against = tmp_path / "out", f"ort-cpu:opt=none,python={python}"
    result = reducer.reduce(parse(FOLDED), fail="memory", against=against, output=out)
    assert "Expand" in ops(result.model) and "Tanh" not in ops(result.model)
    assert judge.shows("ort-fold-memory", out / "model.onnx", out / "inputs.npz")
    assert run_script(out).returncode == 1 and "AGAINST_PYTHON=PATH python" in (out / "ISSUE.md").read_text()
    unnamed = cli("check", "out")
    assert unnamed.status == 2 and "python=PATH" in unnamed.err
    assert cli("check", "out", "--against", against).status == 1
    (out / "private.json").unlink()
    assert run_script(out).returncode == 2


def test_a_replay_finds_the_peak_of_loading_beside_that_of_the_run(cli, tmp_path):
    graph = "g () => (float[20000000] y) <int64[1] n = {20000000}, float[1] c = {1}> { y = Expand(c, n) }"
    write(tmp_path, graph)
    assert cli("model.onnx", "--fail", "memory", "--fail-regex", "loading it", "-o", "out").status == 0
    ran = cli("check", "out")
    assert ran.status == 1 and "loading it takes" in ran.out, ran


@pytest.mark.parametrize("kind", ["slow", "memory"])
def test_a_tiny_graph_is_below_the_floor(kind, cli, tmp_path):
    """The evaluator takes many times as long."""
    model = write(tmp_path, chain(3))
    assert cli("check", model, "--fail", kind, "--runtime", "reference", "--against", "ort-cpu").status == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--ratio 2", "--fail slow"),
        ("--fail slow --ratio 0.5", "above 1"),
        ("--fail slow --against none", "give --against"),
        ("--fail memory --runtime ort-cpu:opt=none", "give --against"),
        ("--fail slow --until build", "--until"),
        ("--fail slow --transform infer-shapes", "--transform"),
        ("--fail memory --check false", "--check"),
        ("--fail fallback --runtime ort-cpu", "needs a provider"),
    ],
)
def test_what_cannot_be_measured(flags, said, cli, tmp_path):
    ran = cli("check", write(tmp_path, chain(2)), *flags.split())
    assert ran.status == 2 and said in ran.err, ran


def test_fallback_on_a_provider_that_takes_no_standard_operator(tmp_path):
    """The CPU wheel has such a one. It stays idle, since the model holds none of its own operators."""
    (info := tmp_path / "idle-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: idle\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnx_reducer.backends]\nidle = idle_backend:IDLE\n")
    (tmp_path / "idle_backend.py").write_text(
        "from reducer.backends.ort.backend import OnnxRuntime\n"
        "class Idle(OnnxRuntime): provider, on_gpu = 'AzureExecutionProvider', False\n"
        "IDLE = Idle()\n"
    )

    def run(*words):
        return subprocess.run([*CLI, *words], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)

    write(tmp_path, chain(30, {17: "Erf"}))
    ran = run("model.onnx", "--runtime", "idle", "--fail", "fallback", "--fail-regex", "Erf", "-o", "out", "--json")
    assert ran.returncode == 0 and json.loads(ran.stdout)["cause"]["kind"] == "unsupported", ran.stderr
    assert ops(tmp_path / "out/model.onnx") == ["Erf"]
    script = run_script(tmp_path / "out")
    assert script.returncode == 1 and "left to the CPU: ['Erf" in script.stdout
    assert run("check", "out").returncode == 1
    assert run("check", "model.onnx", "--runtime", "idle").returncode == 0
