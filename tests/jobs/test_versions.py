import json
import sys

import pytest

from corpus import judge
from corpus.known import CASES
from reducer.jobs.versions import environments
from reducer.jobs.versions.bisection import boundary
from reducer.oracle.outcomes import Result
from tests.helpers import environment_with, needs_ort

OUTCOMES = {"f": Result.SAME, "p": Result.PASSES, "o": Result.TOO_OLD, "x": Result.NOT_INSTALLABLE}


@pytest.mark.parametrize(
    ("history", "found"),
    [
        ("ffffpppp", (3, 4)),
        ("fffff", None),
        ("f", None),
        ("ffxxpx", (1, 4)),
        ("fffpoooooo", (2, 3)),
        ("ffoo", None),
        ("fp", (0, 1)),
    ],
)
def test_bisection_skips_what_cannot_be_judged(history, found):
    assert boundary(range(len(history)), lambda at: OUTCOMES[history[at]]) == found


@needs_ort
def test_a_regression_is_found_among_real_releases(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(environments.system, "cache_folder", lambda: tmp_path / "cache")
    name, out = "ort-reshape-feeds-shape", tmp_path / "out"
    assert cli(CASES / name / "model.onnxtxt", "--runtime", "ort-cpu", "--fail", "error", "-o", out).status == 0
    found = json.loads(cli("versions", out, "--json", "--releases", "1.23.2", "1.16.3", "1.99.0").out)
    assert {row["version"]: row["outcome"] for row in found["rows"]} == {
        "1.16.3": Result.TOO_OLD,
        "1.23.2": Result.PASSES,
        "1.32.0": Result.SAME,
        "1.99.0": Result.NOT_INSTALLABLE,
    }
    old = environments.interpreter("onnxruntime", "1.23.2")
    assert found["first_bad"] == "1.32.0" and not judge.shows(name, out / "model.onnx", out / "inputs.npz", old)
    assert "| 1.16.3 | cannot load this opset |" in (out / "ISSUE.md").read_text()


@needs_ort
def test_interpreters_that_exist_are_used_and_nothing_is_installed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(environments.system, "cache_folder", lambda: tmp_path / "cache")
    old, name = environment_with(tmp_path / "env", "onnxruntime==1.23.2"), "ort-pad-maxpool"
    assert cli(CASES / name / "model.onnxtxt", "--runtime", f"ort-cpu:python={old}", "-o", "out").status == 0
    found = json.loads(cli("versions", "out", "--json", "--interpreters", sys.executable, old).out)
    assert found["first_fixed"] == "1.32.0" and found["upgrade"] and not (tmp_path / "cache").exists()
