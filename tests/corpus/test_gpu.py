"""Real failures of ONNX Runtime's CUDA provider. Run them with `make test-gpu`."""

import numpy as np
import onnx
import pytest

from corpus import hosts, judge
from corpus.bury import save
from corpus.known import all_known, count_nodes
from tests.helpers import HAS_GPU, buried, run_script, write

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU and onnxruntime-gpu")]
MATMUL = "g (float[256,1024] a, float[1024,256] b) => (float[256,256] y) { y = MatMul(a, b) }"


@pytest.mark.parametrize("known", [known for known in all_known() if known.on_gpu], ids=lambda known: known.name)
def test_buried_cuda_failure(known, cli, tmp_path):
    model, inputs = buried(tmp_path, known.name, rows=128)
    assert judge.shows(known.name, model, inputs)
    ran = cli(model, "--inputs", inputs, "--runtime", "ort-cuda", "-o", "out")
    print(ran.out)
    out = tmp_path / "out"
    assert ran.status == 0, ran
    assert count_nodes(onnx.load(out / "model.onnx").graph) <= known.facts["nodes"]
    assert judge.shows(known.name, out / "model.onnx", out / "inputs.npz")
    assert run_script(out).returncode == 1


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


def test_a_device_error_is_reduced_and_the_gpu_is_used_again(cli, tmp_path):
    """GatherND does not check its indices on CUDA, so a wild one is an illegal memory access."""
    nodes = " ".join(f"t{i + 1} = Tanh(t{i})" for i in range(20))
    graph = f"g (float[4,4] t0, int64[1,1] i) => (float[4,4] y) {{ {nodes} s = GatherND(t20, i) y = Add(s, t20) }}"
    np.savez(tmp_path / "in.npz", t0=np.ones((4, 4), np.float32), i=np.array([[1 << 40]]))
    ran = cli(write(tmp_path, graph), "--inputs", "in.npz", "--runtime", "ort-cuda", "-o", "out")
    print(ran.out)
    assert ran.status == 0, ran
    assert "GatherND" in [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node]
    assert count_nodes(onnx.load(tmp_path / "out/model.onnx").graph) <= 2
    assert run_script(tmp_path / "out").returncode == 1
