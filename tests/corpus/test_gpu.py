"""Real failures of ONNX Runtime's CUDA provider. Run them with `make test-gpu`."""

import json
import re

import numpy as np
import onnx
import pytest

from benchmarks.precision_gpu import on_ort
from corpus import hosts, judge
from corpus.bury import save
from corpus.known import all_known, count_nodes
from reducer.subjects.runtime import Runtime
from tests.helpers import HAS_GPU, buried, chain, ops, run_script, write

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU and onnxruntime-gpu")]
MATMUL = "g (float[256,1024] a, float[1024,256] b) => (float[256,256] y) { y = MatMul(a, b) }"


@pytest.mark.parametrize(
    "known", [known for known in all_known() if known.runtime == "ort-cuda"], ids=lambda known: known.name
)
def test_buried_cuda_failure(known, cli, tmp_path):
    model, inputs = buried(tmp_path, known.name, rows=128)
    assert judge.shows(known.name, model, inputs)
    ran = cli(model, "--inputs", inputs, "--runtime", "ort-cuda", "-o", "out")
    print(ran.out)
    out = tmp_path / "out"
    assert ran.status == 0, ran
    assert count_nodes(onnx.load(out / "model.onnx").graph) <= known.facts["nodes"]
    if known.facts["cause"] == "overflow":  # One node overflows on the CPU too, so the judge has no finite run.
        feed = dict(np.load(out / "inputs.npz"))
        assert all(np.isfinite(value).all() for value in feed.values())
        assert not np.isfinite(on_ort(out / "model.onnx", feed)).all()
    else:
        assert judge.shows(known.name, out / "model.onnx", out / "inputs.npz")
    assert run_script(out).returncode == 1
    assert json.loads((out / "report.json").read_text())["cause"]["kind"] in (known.facts["cause"], "unknown")


def test_tf32_rounding_is_no_failure(cli, tmp_path):
    model = write(tmp_path, MATMUL)
    assert cli("check", model, "--runtime", "ort-cuda", "--atol", "1e-3", "--rtol", "0").status == 1  # TF32 is on.
    assert cli(model, "--runtime", "ort-cuda", "-o", "out").status == 3


@pytest.mark.parametrize("host", ["branchy", "unet"])
def test_tf32_rounding_in_a_deep_network_is_no_failure(host, cli, tmp_path):
    built = hosts.branchy(1500, 17, width=256) if host == "branchy" else hosts.unet(17, blocks=6)
    model, inputs = save(built, tmp_path)
    assert cli(model, "--inputs", inputs, "--runtime", "ort-cuda", "-o", "out").status == 3


def test_the_default_runtime_is_cuda(cli, tmp_path):
    assert cli("check", write(tmp_path, MATMUL)).out.startswith("Runtime: ort-cuda")


def test_cuda_against_itself_with_another_option(cli, tmp_path):
    model, inputs = save(hosts.branchy(100, 17, width=256, rows=128), tmp_path)
    ran = cli(
        model,
        "--inputs",
        inputs,
        "--runtime",
        "ort-cuda",
        "--against",
        "ort-cuda:tf32=0",
        "--atol",
        "1e-5",
        "--rtol",
        "0",
        "-o",
        "out",
    )
    print(ran.out)
    assert ran.status == 0 and "Cause: rounding" in ran.out, ran
    assert ops(tmp_path / "out/model.onnx") == ["MatMul"] and run_script(tmp_path / "out").returncode == 1


def test_nodes_that_fall_back_to_the_cpu_are_named(cli, tmp_path):
    graph = "g (float[3,3] x) => (float y) { a = Abs(x)  [odd] y = Det(a) }"
    assert "to the CPU: Det odd" in cli("check", write(tmp_path, graph), "--runtime", "ort-cuda").out


@pytest.mark.skipif(not Runtime("ort-webgpu").installed, reason="needs the webgpu extra")
def test_webgpu_against_the_cpu(cli, tmp_path):
    assert cli("check", *save(hosts.branchy(300, 17), tmp_path / "host")[:1], "--runtime", "ort-webgpu").status == 0
    model, inputs = buried(tmp_path, "cuda-fp16-square-overflow", rows=128)
    ran = cli(model, "--inputs", inputs, "--runtime", "ort-webgpu", "-o", "out")
    print(ran.out)
    assert ran.status == 0 and len(ops(tmp_path / "out/model.onnx")) <= 4, ran
    assert run_script(tmp_path / "out").returncode == 1


def test_a_few_nodes_in_fp32_cure_the_overflow(cli, tmp_path):
    name = "cuda-fp16-square-overflow"
    model, inputs = buried(tmp_path, name, rows=128)
    ran = cli("workaround", model, "--inputs", inputs, "--runtime", "ort-cuda", "-o", "out")
    print(ran.out)
    found = json.loads((tmp_path / "out/workaround.json").read_text())["model"]
    assert found["change"] == "run it in fp32" and len(found["nodes"]) <= 4, found
    assert judge.shows(name, model, inputs)
    # The judge's fixed tolerance is too tight for fp16 results that are in the hundreds.
    assert re.search("RESULT (passes|mismatch: values)", judge.outcome(name, tmp_path / "out/workaround.onnx", inputs))


def test_the_gpu_is_used_again_after_a_cuda_error(cli, tmp_path):
    """This kernel does not check its ids, so a wild one ends the process's CUDA context."""
    nodes = " ".join(f"t{i + 1} = Tanh(t{i})" for i in range(20))
    graph = f"""g (float[4,8] t0, int32[1,2] ids, float[8] gain) => (float[1,2,8] y) {{ {nodes}
        e, m = com.microsoft.EmbedLayerNormalization(ids, "", t20, t10, "", gain, gain)  y = Abs(e) }}"""
    np.savez(tmp_path / "in.npz", t0=np.ones((4, 8)), ids=[[1 << 27] * 2], gain=np.ones(8))
    model = write(tmp_path, graph, domains=', "com.microsoft": 1')
    ran = cli(model, "--inputs", "in.npz", "--runtime", "ort-cuda", "--time-budget", "15", "-o", "out")
    print(ran.out)
    assert ran.status == 0 and "CUDA" in ran.out, ran
    left = ops(tmp_path / "out/model.onnx")
    assert "EmbedLayerNormalization" in left and len(left) <= 2
    assert any(run_script(tmp_path / "out").returncode == 1 for _ in range(5))  # The address may happen to be mapped.


def test_a_node_that_is_left_to_the_cpu(cli, tmp_path):
    """The provider has no kernels for the classical operators."""
    model = write(tmp_path, chain(8, {5: "ai.onnx.ml.Binarizer"}), domains=', "ai.onnx.ml": 1')
    ran = cli(model, "--runtime", "ort-cuda", "--fail", "fallback", "-o", "out")
    print(ran.out)
    assert ran.status == 0 and ops(tmp_path / "out/model.onnx") == ["Binarizer"], ran
    script = run_script(tmp_path / "out")
    assert script.returncode == 1 and "left to the CPU: ['Binarizer" in script.stdout, script.stderr
    healthy = write(tmp_path, chain(2), "healthy.onnx")
    assert cli("check", healthy, "--runtime", "ort-cuda", "--fail", "fallback").status == 0
