"""A real Ray cluster of two nodes on this machine."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.helpers import CLI, ENVIRONMENT, buried, chain, needs_ort, run_script, write

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # The second means loopback.
cluster_utils = pytest.importorskip("ray.cluster_utils", reason="needs the ray extra")


@pytest.fixture
def cluster():
    head = {"num_cpus": 1, "include_dashboard": False, "node_ip_address": "127.0.0.1", "object_store_memory": 1 << 27}
    started = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
    try:
        yield started, started.add_node(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=1 << 27)
    finally:
        started.shutdown()


def start(folder, *arguments):
    """The cluster has put its mode of authentication into the environment."""
    return subprocess.Popen(
        [*CLI, *map(str, arguments)],
        cwd=folder,
        env=ENVIRONMENT | os.environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@needs_ort
def test_a_reduction_matches_the_local_one_and_a_campaign_survives_the_loss_of_a_node(cluster, cli, tmp_path):
    started, second = cluster
    model, inputs = buried(tmp_path, "ort-dq-transpose-if-abort", nodes=60)
    common = [model, "--inputs", inputs, "--runtime", "ort-cpu", "-j", "2", "-o"]
    remote = start(tmp_path, *common, "remote", "--ray", started.address)
    assert "SIGABRT" in remote.communicate(timeout=100)[0] and remote.returncode == 0
    assert cli(*common, "local").status == 0
    for name in ("model.onnx", "inputs.npz"):
        assert (tmp_path / "remote" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()

    fuzz = ["fuzz", "--runtime", "ort-cpu", "--ops", "Transpose,MatMul,Add,Mul,Div"]
    survives_the_loss(started, second, fuzz, 320, cli, tmp_path)


@needs_ort
def test_a_campaign_on_a_transform_survives_it_too(cluster, cli, tmp_path):
    pytest.importorskip("onnxslim", reason="needs the onnxslim extra")
    fuzz = ["fuzz", "--transform", "onnxslim", "--ops", "ReduceLogSum,Conv,Pad,Reshape,Slice"]
    survives_the_loss(*cluster, fuzz, 192, cli, tmp_path)


def survives_the_loss(started, second, fuzz, models, cli, tmp_path):
    fuzz = [*fuzz, "-j", "2", "--models", models, "-o"]
    campaign, index = start(tmp_path, *fuzz, "spread", "--ray", started.address), tmp_path / "spread/index.json"
    while campaign.poll() is None and not (index.exists() and json.loads(index.read_text())["models"]):
        time.sleep(0.05)
    assert campaign.poll() is None, campaign.communicate()
    started.remove_node(second, allow_graceful=False)
    said = campaign.communicate(timeout=300)[0]
    alone, spread = json.loads(cli(*fuzz, "alone", "--json").out), json.loads(index.read_text())
    assert spread["findings"] == alone["findings"] != [] and spread["models"] == models, said
    assert run_script(tmp_path / "spread" / spread["findings"][0]["folder"]).returncode == 1


def test_a_cluster_that_mixes_releases_is_refused(cluster, tmp_path):
    """The first worker to start claims to be another release."""
    (tmp_path / "sitecustomize.py").write_text("import onnx; onnx.__version__ = '0.1'")
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nmkdir {tmp_path}/first && export PYTHONPATH={tmp_path}\nexec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    run = start(
        tmp_path, write(tmp_path, chain(2)), "--runtime", f"reference:python={python}", "--ray", cluster[0].address
    )
    assert "mixes GPUs or releases" in run.communicate(timeout=100)[0] and run.returncode == 2
