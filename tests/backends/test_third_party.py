"""The toy backend of docs/architecture.md, installed from its own package."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import CLI, ENVIRONMENT, ROOT, chain, ops, run_script, write

FILES = re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)


def run_with(site, folder, *arguments):
    environment = {**ENVIRONMENT, "PYTHONPATH": os.pathsep.join([str(site), ENVIRONMENT["PYTHONPATH"]])}
    return subprocess.run([*CLI, *map(str, arguments)], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("toy"), tmp_path_factory.mktemp("site")
    for name, text in FILES:
        (source / name).write_text(text)
    install = [sys.executable, "-m", "uv", "-q", "pip", "install", "--python", sys.executable, "--target", site, source]
    subprocess.run(install, check=True)
    return site


def test_it_is_shown_whole_in_under_60_lines():
    assert len(FILES) == 3 and sum(text.count("\n") + 1 for _, text in FILES) < 60


def test_it_reduces_explains_and_replays(site, tmp_path):
    model = write(tmp_path, chain(40, {20: "Abs", 21: "Neg"}))
    reduced = run_with(site, tmp_path, model, "--runtime", "toy", "-o", "out")
    assert reduced.returncode == 0, reduced.stderr
    assert ops(tmp_path / "out/model.onnx") == ["Abs", "Neg"]
    assert (tmp_path / "out/ISSUE.md").read_text().startswith("# Toy: wrong result from Abs, Neg")
    script = run_script(tmp_path / "out")  # Where the toy's package is not installed.
    assert script.returncode == 1 and "FAILS" in script.stdout, script.stderr

    explained = json.loads(run_with(site, tmp_path, "explain", "out", "--json").stdout)
    assert {"factor": "option", "change": "toy:optimise=0", "outcome": "passes"} in explained["rows"]
    assert run_with(site, tmp_path, "check", "out/repro.zip").returncode == 1
    assert run_with(site, tmp_path, "check", "out", "--runtime", "toy:optimise=0").returncode == 0
    assert re.search(r"toy +works", run_with(site, tmp_path, "doctor").stdout)


def test_a_backend_that_cannot_load_stops_only_those_who_name_it(tmp_path):
    (info := tmp_path / "broken-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnx_reducer.backends]\nbroken = no_such_module:BACKEND\n")
    model = write(tmp_path, chain(2))
    assert run_with(tmp_path, tmp_path, "check", model, "--runtime", "reference").returncode == 0
    named = run_with(tmp_path, tmp_path, "check", model, "--runtime", "broken")
    assert named.returncode == 2 and "no_such_module" in named.stderr and "Traceback" not in named.stderr
