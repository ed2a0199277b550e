"""Failures that need an earlier run. No real one is known, so `stale_backend` has two planted."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import reducer
from tests.helpers import all_bytes, chain, evaluate, needs_openvino, needs_ort, ops, parse, write
from tests.jobs import stale_backend

pytestmark = needs_ort
STALE = ["--runtime", "backend:module=stale_backend"]


@pytest.fixture
def samples(tmp_path):
    """Write samples with so many rows each, and return their flags."""
    shutil.copy(stale_backend.__file__, tmp_path)

    def make(*rows):
        (tmp_path / "samples").mkdir()
        for at, count in enumerate(rows):
            np.savez(tmp_path / f"samples/{at:02}.npz", t0=np.random.default_rng(at).standard_normal((count, 6), "f"))
        return "--inputs", "samples"

    return make


def runs_in(folder):
    earlier, [last] = np.load(folder / "earlier.npz"), np.load(folder / "inputs.npz").values()
    return [*earlier.values(), last]


def script_status(folder):
    environment = {**os.environ, "BACKEND_FOLDER": str(folder.parent)}
    return subprocess.run([sys.executable, folder / "repro.py"], env=environment, timeout=120).returncode


def test_a_second_shape_ends_at_two_runs(cli, samples, tmp_path):
    model, out = write(tmp_path, chain(40, {25: "Softsign"}, "n,6")), tmp_path / "out"
    ran = cli(model, *samples(9, 7, 9, 4, 12, 5, 8), *STALE, "--scrub", "-o", "out")
    assert ran.status == 0 and "after 4 earlier runs" in ran.out, ran
    first, second = runs_in(out)
    assert ops(out / "model.onnx") == ["Softsign"] and (len(first), len(second)) == (1, 2)
    loaded = stale_backend.prepare(onnx.load(out / "model.onnx"), "CPU")
    loaded.run([first])
    with pytest.raises(RuntimeError, match="scratch buffer"):
        loaded.run([second])
    assert json.loads((out / "report.json").read_text())["cause"]["kind"] == "bug"
    assert "1 earlier run" in (out / "ISSUE.md").read_text()
    assert "earlier.npz" in zipfile.ZipFile(out / "repro.zip").namelist()
    assert script_status(out) == 1
    assert [cli("check", target, *STALE).status for target in ("out", "out/repro.zip")] == [1, 1]
    assert cli("check", "out", "--runtime", "ort-cpu").status == 0
    assert cli("explain", "out", *STALE).status == 0
    (out / "earlier.npz").write_bytes(b"PK")
    damaged = cli("check", "out", *STALE)
    assert damaged.status == 2 and "earlier.npz" in damaged.err


def test_wrong_values_in_the_middle_of_the_samples(cli, samples, tmp_path):
    model, out = write(tmp_path, chain(12, {2: "Neg"}, "n,6")), tmp_path / "out"
    ran = cli(model, *samples(5, 4, 3, 5, 6, 2), *STALE, "-o", "out")
    assert ran.status == 0, ran
    first, second = runs_in(out)
    result = onnx.load(out / "model.onnx")
    loaded, [name] = stale_backend.prepare(result, "CPU"), [value.name for value in result.graph.input]
    loaded.run([first])
    assert ops(result) == ["Neg"] and (len(first), len(second)) == (3, 1)
    assert not np.allclose(loaded.run([second])[0], *evaluate(result, {name: second}).values())
    assert script_status(out) == 1
    shared = all_bytes((out / "repro.zip").read_bytes())
    assert not any(np.load(path)["t0"][0, 0].tobytes() in shared for path in Path("samples").iterdir())
    assert "No original weights or input values remain" in ran.out


@pytest.mark.parametrize("runtime", ["ort-cpu", pytest.param("openvino:precision=f32", marks=needs_openvino)])
def test_healthy_samples_cost_one_more_check(runtime, cli, samples, tmp_path):
    ran = cli("check", write(tmp_path, chain(3, shape="n,6")), *samples(*range(1, 9)), "--runtime", runtime, "-v")
    assert ran.status == 0 and (ran.out + ran.err).count("samples in order |") == 1, ran


def test_the_api_returns_the_earlier_runs(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = reducer.reduce(parse(chain(1, {0: "Softsign"}, "n,6")), inputs=samples(1, 2)[1], runtime=STALE[1])
    loaded, [first] = stale_backend.prepare(result.model, "CPU"), result.earlier
    loaded.run([*first.values()])
    with pytest.raises(RuntimeError, match="scratch buffer"):
        loaded.run([*result.inputs.values()])
