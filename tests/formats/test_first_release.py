"""Release dd69809 itself, from this repository's history, against the present one."""

import io
import json
import re
import signal
import subprocess
import tarfile
import time

import pytest

import reducer
from corpus.known import CASES
from tests.helpers import CLI, ENVIRONMENT, ROOT, buried, needs_ort, needs_rtx

COMMANDS = ["reduce", "check", "explain", "workaround", "versions", "fuzz", "demo", "doctor"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which the command line is that release's."""
    archive = subprocess.run(["git", "archive", "dd69809", "reducer", "strategies"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with the commit dd69809")
    folder = tmp_path_factory.mktemp("dd69809")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {**ENVIRONMENT, "PYTHONPATH": str(folder)}


def run(environment, folder, *command):
    return subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)


def test_every_flag_and_keyword_is_still_there(old, tmp_path):
    program = f"""
import argparse, inspect, reducer
from reducer.cli import arguments
def stop(parser, *_):
    raise SystemExit(parser)
argparse.ArgumentParser.parse_known_args = stop
for command in {COMMANDS}:
    try:
        arguments.parse([command])
    except SystemExit as stopped:
        print(*(f"{{command}}:{{flag}}" for flag in stopped.code._option_string_actions))
print(*inspect.signature(reducer.reduce).parameters, *reducer.__all__)"""
    before, now = (set(run(each, tmp_path, CLI[0], "-c", program).stdout.split()) for each in (old, ENVIRONMENT))
    # -vv and -vvv are now -v repeated.
    assert len(before) > 300 and {word for word in before - now if not re.search(":-vv+$", word)} == set()
    assert reducer.reduce.__name__ in now


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        pytest.param("ort-dq-transpose-if-abort", "ort-cpu", marks=needs_ort),
        pytest.param("ort-rmsnorm-rank1", "ort-cpu", marks=needs_ort),
        pytest.param("trt-deconv-bf16", "trt-rtx", marks=needs_rtx),
        pytest.param("trt-if-squeeze-rank", "trt-rtx", marks=needs_rtx),
        pytest.param("trt-loop-no-condition", "trt-rtx", marks=needs_rtx),
    ],
)
def test_its_bundles_replay(name, runtime, old, cli, tmp_path):
    assert run(old, tmp_path, *CLI, CASES / name / "model.onnxtxt", "--runtime", runtime, "-o", "out").returncode == 0
    ran = cli("check", "out/repro.zip")
    assert ran.status == 1, ran


@needs_ort
def test_its_interrupted_run_resumes(old, cli, tmp_path):
    model, inputs = buried(tmp_path, "ort-layernorm-pow4")
    arguments = [model, "--inputs", inputs, "--runtime", "ort-cpu", "-o", "out"]
    process, journal = (
        subprocess.Popen([*CLI, *arguments], cwd=tmp_path, env=old),
        tmp_path / "out/.onnx-reduce/journal.jsonl",
    )
    while process.poll() is None and not (journal.exists() and journal.read_text().count('"run ') > 20):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.wait() in (130, 1)  # That release trips if the signal comes as it starts a thread.
    ran = cli(*arguments, "--json")
    assert "resuming, with the answers of" in ran.err and json.loads(ran.out)["reduced"]["nodes"] == 9


@needs_ort
def test_its_campaign_goes_on(old, cli, tmp_path):
    fuzz = ["fuzz", "--runtime", "ort-cpu", "--ops", "Transpose,MatMul,Add,Mul,Div", "-j", "2", "--json", "--models"]
    before = json.loads(run(old, tmp_path, *CLI, *fuzz, 320).stdout)
    after = json.loads(cli(*fuzz, 352).out)
    assert after["models"] == 352 and after["findings"][: len(before["findings"])] == before["findings"] != []
