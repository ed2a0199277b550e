"""Qualcomm's NPU, as its SDK emulates it."""

import json

import pytest

from corpus import judge
from corpus.known import Known
from tests.helpers import buried, needs_qnn, ops, write

pytestmark = needs_qnn


def test_a_buried_failure_ends_at_one_node(cli, tmp_path):
    known = Known.named("qnn-maxroipool-nhwc")
    model, inputs = buried(tmp_path, known.name, nodes=20)
    assert cli(model, "--inputs", inputs, "--runtime", known.runtime, "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["MaxRoiPool"]
    assert judge.shows(known.name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@pytest.mark.parametrize(("runtime", "cause"), [("ort-qnn", "unsupported"), ("ort-qnn:allow-cpu", None)])
def test_a_node_that_stays_on_the_cpu_is_no_pass(runtime, cause, cli, tmp_path):
    model = write(tmp_path, "g (float[4] x) => (float[4] y) { r = Relu(x) y = Softsign(r) }")
    ran = cli("check", model, "--runtime", runtime, "--json")
    assert (json.loads(ran.out).get("cause") or {}).get("kind") == cause and "Softsign" in ran.err


def test_dynamic_sizes_are_named_if_they_keep_a_node_on_the_cpu(cli, tmp_path):
    for op, is_named in (("Relu", True), ("Softsign", False)):
        ran = cli(
            "check", write(tmp_path, f"g (float[N,4] x) => (float[N,4] y) {{ y = {op}(x) }}"), "--runtime", "ort-qnn"
        )
        assert ran.status == 1 and ("Export the model with fixed sizes" in ran.out) is is_named, ran


def test_a_plugin_starts_with_the_options_that_it_needs(cli, tmp_path):
    import onnxruntime_qnn as qnn

    model = write(tmp_path, "g (float[4] x) => (float[4] y) { y = Relu(x) }")
    runtime = f"ort-plugin:library={qnn.get_library_path()},ep.backend_path={qnn.get_qnn_htp_path()}"
    ran = cli("check", model, "--runtime", runtime, "--rtol", "0.01")
    assert ran.status == 0 and "to the CPU" not in ran.out, ran
