import functools
import json

import onnx
import pytest

from corpus import hosts, judge
from reducer.backends.tensorrt.backend import RTX
from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.jobs.fuzz.identity import Bug
from tests.helpers import needs_ort, run_script

NARROW = ["fuzz", "--runtime", "ort-cpu", "--ops", "Transpose,MatMul,Add,Mul,Div", "-j", "2", "--json"]


def bundles(folder):
    return sorted(path for path in folder.iterdir() if path.is_dir())


@needs_ort
def test_a_campaign_finds_real_bugs_resumes_and_skips_known_ones(cli, tmp_path):
    whole = cli(*NARROW, "--models", "320", "-o", "whole")
    assert whole.status == 1, whole
    for bundle in bundles(tmp_path / "whole"):
        onnx.checker.check_model(bundle / "model.onnx", full_check=True)
        assert judge.outcome("ort-layernorm-pow4", bundle / "model.onnx", bundle / "inputs.npz").count(
            "RESULT mismatch"
        )
        assert run_script(bundle).returncode == 1 and (bundle / "repro.zip").exists()
        assert bundle.name in (tmp_path / "whole/index.md").read_text()

    cli(*NARROW, "--models", "64", "-o", "parts")
    resumed = json.loads(cli(*NARROW, "--models", "320", "-o", "parts").out)
    assert all(resumed[key] == json.loads(whole.out)[key] for key in ("findings", "pairs", "models"))

    assert cli(*NARROW, "--models", "320", "-o", "next", "--known", "whole").status == 0
    assert "another --seed" in cli(*NARROW, "--seed", "9", "-o", "whole").err


def test_a_users_model_gives_the_operators_and_fragments(cli, tmp_path):
    model = hosts.unet(17, channels=8).model
    onnx.save(model, tmp_path / "unet.onnx")
    ran = cli("fuzz", "--runtime", "ort-cpu:opt=basic", "--from", "unet.onnx", "--models", "40", "--json")
    index = json.loads(ran.out)
    assert set(index["operators"]) <= {node.op_type for node in model.graph.node}
    assert "InstanceNormalization Sigmoid" in index["pairs"] and index["outcomes"]["passed"] >= 25


@pytest.mark.parametrize(
    ("options", "message"), [(["--ops", "Matmul"], "Matmul; choose from"), (["--known", "gone"], "gone is not")]
)
def test_bad_options_are_named(options, message, cli):
    ran = cli("fuzz", *options)
    assert ran.status == 2 and message in ran.err


def error(message, stage=Stage.BUILD):
    return Failure(Kind.ERROR, stage, "Error Code 10", message=message)


def test_which_findings_are_one_bug():
    bug = functools.partial(Bug, backend=RTX)
    vague, specific = (
        error("Could not find any implementation for node n0"),
        error("a.cpp:12: CHECK(is_const()) failed"),
    )
    wrong = Failure(Kind.MISMATCH, Stage.RUN, "values", difference=Difference("y"))
    conv, pool, both = frozenset(["Conv"]), frozenset(["MaxPool"]), frozenset(["Conv", "Add"])
    assert not bug(vague, conv).is_same(bug(vague, pool))
    assert bug(vague, conv).is_same(bug(vague, both)) and bug(specific, conv).is_same(bug(specific, pool))
    assert bug(vague, conv).is_same(bug(specific, conv))
    assert bug(wrong, conv, frozenset("A")).is_same(bug(specific, both, frozenset("A")))
    assert not bug(wrong, conv, frozenset("A")).is_same(bug(wrong, conv, frozenset("B")))


def test_a_refusal_is_no_finding():
    assert RTX.messages.is_refusal(error("Assertion failed: weights must be constant", Stage.PARSE))
    assert not RTX.messages.is_refusal(error("Internal Error (Assertion n.outputs.size() == 1 failed.)"))
