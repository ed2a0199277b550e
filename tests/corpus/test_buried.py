"""Real bugs on real runtimes, reduced with no hint and judged by corpus/judge.py."""

import functools
import json

import numpy as np
import onnx
import pytest

from corpus import hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import CASES as CASE_FOLDER
from corpus.known import PINNED, Known, all_known, count_nodes
from tests.helpers import buried, environment_with, needs_openvino, needs_ort, needs_rtx, ops, run_script

CASES = [
    pytest.param(
        known,
        id=known.name,
        marks={"ort": needs_ort, "ov": needs_openvino, "trt": needs_rtx}[known.name.partition("-")[0]],
    )
    for known in all_known()
    if known.fails_when_pinned and not known.on_gpu and known.facts["cause"] != "rounding" and not known.asked_for
]
# Their messages could as well state a limit.
AMBIGUOUS = {"trt-if-then-loop", "trt-instancenorm-one-element", "trt-loop-no-condition"}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """For each runtime, an interpreter that has only it and numpy."""
    return functools.cache(
        lambda module: environment_with(tmp_path_factory.mktemp("env") / "env", f"{module}=={PINNED[module]}")
    )


@pytest.mark.parametrize("known", CASES)
def test_reduces_to_its_known_size(known, bare, cli, tmp_path):
    model, inputs = buried(tmp_path, known.name, filler=50)
    if "processor" in known.facts and not judge.shows(known.name, model, inputs):
        pytest.skip(f"it is known to fail on {known.facts['processor']}, and does not on this processor")
    before = model.read_bytes()
    assert count_nodes(onnx.load(model).graph) >= 300

    ran = cli(model, "--inputs", inputs, "--runtime", known.runtime, "-o", "out")

    out = tmp_path / "out"
    assert ran.status == 0, ran
    result = onnx.load(out / "model.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert count_nodes(result.graph) <= known.facts["nodes"]
    assert judge.shows(known.name, out / "model.onnx", out / "inputs.npz")
    report = json.loads((out / "report.json").read_text())
    assert report["minimal"]
    assert report["cause"]["kind"] == ("unknown" if known.name in AMBIGUOUS else known.facts["cause"])
    assert run_script(out, bare(known.facts["runtime"])).returncode == 1
    needs_size = "workspace_bytes" in known.options
    assert ((out / "model.onnx").stat().st_size + (out / "inputs.npz").stat().st_size < 4000) or needs_size
    assert not needs_size or max(array.size for array in np.load(out / "inputs.npz").values()) > 2048
    assert model.read_bytes() == before


@needs_ort
def test_a_buried_sum_that_drifts_is_rounding(cli, tmp_path):
    """It stays above its known size; see docs/corpus.md."""
    model, inputs = buried(tmp_path, "ort-reducesum-drift")
    ran = cli(model, "--inputs", inputs, "-o", "out", "--json")
    assert json.loads(ran.out)["cause"]["kind"] == "rounding"
    assert judge.shows("ort-reducesum-drift", tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_ort
def test_the_judge_passes_a_host_and_tells_failures_apart(tmp_path):
    assert "RESULT passes" in judge.outcome("ort-layernorm-pow4", *save(hosts.branchy(300, 17), tmp_path / "host"))
    other = buried(tmp_path / "other", "ort-rmsnorm-rank1")
    assert judge.shows("ort-rmsnorm-rank1", *other)
    assert not judge.shows("ort-reshape-feeds-shape", *other)


@needs_rtx
@pytest.mark.hub
def test_attention_in_minilm(cli, tmp_path):
    known = Known.named("trt-attention-cast-mask")
    model, inputs = save(bury(known, hosts.minilm(opset_of(known))), tmp_path)
    assert cli(model, "--inputs", inputs, "--runtime", "trt-rtx", "-o", "out").status == 0
    assert sorted(ops(tmp_path / "out/model.onnx")) == ["Attention", "Cast", "Cast", "Cast", "Cast"]
    assert judge.shows(known.name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_rtx
@pytest.mark.hub
@pytest.mark.parametrize(
    ("repository", "file", "op", "message"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", "DequantizeLinear", "Non-zero zero point"),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "NonZero", "NonZero plugin"),
    ],
    ids=["minilm", "piper"],
)
def test_published_model_reduces_to_the_node_at_fault(repository, file, op, message, cli, tmp_path):
    assert cli(hosts.published(repository, file), "--runtime", "trt-rtx", "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == [op]
    assert message in judge.outcome("trt-attention-fp32", tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        pytest.param("ort-layernorm-pow4", {"[4,4]": "[2,77,1024]", "[4]": "[1024]"}, marks=needs_ort),
        pytest.param("ort-rmsnorm-keepdims0", {"[4,4]": "[1024,1024]", "[4]": "[1024]"}, marks=needs_ort),
        pytest.param(
            "trt-attention-cast-mask",
            {
                "[1,1,4,8] q": "[8,8,50,64] q",
                "[1,1,4,8] y": "[8,8,50,64] y",
                "[1,1,4,8]": "[8,8,805,64]",
                "[4,4]": "[50,805]",
            },
            marks=needs_rtx,
        ),
    ],
)
def test_realistic_sizes_end_under_4_kb(name, sizes, cli, tmp_path):
    text = (CASE_FOLDER / name / "model.onnxtxt").read_text()
    for small, large in sizes.items():
        text = text.replace(small, large)
    (tmp_path / "model.onnxtxt").write_text(text)
    assert cli("model.onnxtxt", "--runtime", Known.named(name).runtime, "-o", "out").status == 0
    files = tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz"
    assert judge.shows(name, *files) and sum(file.stat().st_size for file in files) < 4000


@needs_ort
def test_a_crash_reduces_alike_with_forking_off(cli, tmp_path, monkeypatch):
    name = "ort-dq-transpose-if-abort"
    model, inputs = buried(tmp_path, name, nodes=30)
    for fork in "01":
        monkeypatch.setenv("ONNX_REDUCE_FORK", fork)
        assert cli(model, "--inputs", inputs, "--runtime", "ort-cpu", "-o", fork).status == 0
    assert judge.shows(name, tmp_path / "0/model.onnx", tmp_path / "0/inputs.npz")
    assert (tmp_path / "0/model.onnx").read_bytes() == (tmp_path / "1/model.onnx").read_bytes()
