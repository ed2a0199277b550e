"""--metric judges whole outputs, in every command and in the script."""

import json

import numpy as np
import pytest

from reducer.judge.metric import Metric
from tests.helpers import needs_ort, noise, run_script, write

# A CPU computes this in fp32, and the reference loses the digits of x to the offset.
OFFSET = """g (float16[4,16] x) => (float16[4,16] y) <float c = {1000}> {
    k = Cast<to=10>(c)  t = Neg(x)  up = Add(t, k)  down = Sub(up, k)  y = Tanh(down) }"""


def test_the_measures_on_values_worked_out_by_hand():
    assert Metric.parse("cosine:0.9").score(np.float32([3, 4]), np.float32([4, 3])) == pytest.approx(24 / 25)
    assert Metric.parse("psnr:30").score(np.float32([9.9, 0.1]), np.float32([10, 0])) == pytest.approx(40, abs=1e-3)
    actual, expected = np.float32([[1, 3, 2], [3, 2, 1]]), np.float32([[0, 1, 2], [5, 5, 0]])
    assert [Metric("top", k).score(actual, expected) for k in (1, 2)] == [0.5, 1]


@pytest.mark.parametrize("text", ["cosine:0.5", "psnr:9", "top:1"])
def test_only_what_is_expected_to_be_finite_counts(text):
    metric, masked, zeros = Metric.parse(text), np.float32([1, 2, -np.inf]), np.zeros(3)
    assert metric.score(masked, masked) >= metric.bar <= metric.score(zeros, zeros)
    assert metric.score(np.float32([1, np.nan, 0]), masked) < metric.bar > metric.score(zeros, masked)


@pytest.mark.parametrize("text", ["", "cosine", "cosine:2", "cosine:nan", "psnr:inf", "top:0", "top:1.5", "mse:1"])
def test_bad_text_is_refused(cli, tmp_path, text):
    ran = cli("check", write(tmp_path, OFFSET), "--metric", text)
    assert ran.status == 2 and "cannot read --metric" in ran.err


@needs_ort
def test_one_bad_sample_fails_and_its_bundle_and_script_keep_the_metric(cli, tmp_path):
    np.savez("whole.npz", x=np.round(3 * noise(4, 16)).astype(np.float16))
    np.savez("small.npz", x=(0.3 * noise(4, 16)).astype(np.float16))
    words = [write(tmp_path, OFFSET), "--runtime", "reference", "--inputs", "whole.npz"]
    assert cli("check", *words, "--metric", "cosine:0.99").status == 0
    words += ["--inputs", "small.npz"]
    assert cli("check", *words, "--metric", "cosine:0.5").status == 0
    ran = cli(*words, "--metric", "psnr:40", "-o", "out", "--json")
    assert ran.status == 0 and json.loads(ran.out)["metric"] == "psnr:40"
    script = run_script(tmp_path / "out")
    assert script.returncode == 1 and "psnr(actual, expected) < 40" in (tmp_path / "out/repro.py").read_text()
    assert "misses psnr:40" in cli("check", "out").out
