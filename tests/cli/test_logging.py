import json
import re

from corpus.known import CASES
from tests.helpers import needs_ort, needs_rtx


@needs_ort
def test_verbose_prints_a_line_for_each_check(cli):
    ran = cli(CASES / "ort-transpose-matmul-vector/model.onnxtxt", "--runtime", "ort-cpu", "-j", "1", "-v", "--json")
    lines = re.findall(
        r"^(.+) \| \d+ nodes?, \d+ B \| ([a-z ]+) \| build [\d.]+ s, run [\d.]+ s", ran.err, re.MULTILINE
    )
    assert len(lines) >= json.loads(ran.out)["checks"] > 20
    assert lines[0] == ("the original", "fails") and lines[-1] == ("verify the files", "same failure")
    assert any(what.startswith("removing nodes") and verdict == "passes" for what, verdict in lines)
    assert "ort-cpu | " not in ran.err and " | " not in cli("check", "model-repro").out


@needs_ort
@needs_rtx
def test_twice_adds_the_runtimes_own_log_and_changes_no_result(cli):
    for name, runtime, mark in (
        ("ort-reshape-feeds-shape", "ort-cpu", "[I:onnxruntime"),
        ("trt-deconv-bf16", "trt-rtx", "[TRT] [I]"),
    ):
        common = ["check", CASES / name / "model.onnxtxt", "--runtime", runtime, "--fail", "error", "--json"]
        quiet, loud = cli(*common), cli(*common, "-vv")
        assert mark in loud.err and mark not in quiet.err
        assert json.loads(loud.out)["message"] == json.loads(quiet.out)["message"] and loud.status == 1
