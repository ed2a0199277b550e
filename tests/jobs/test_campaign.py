import json
import re

import numpy as np
import onnx
import onnx.parser
import onnx.reference
import pytest

from corpus import hosts, judge
from tests.helpers import evaluate, needs_openvino, needs_ort, ops, run_script

NARROW = ["fuzz", "--runtime", "ort-cpu", "--ops", "Transpose,MatMul,Add,Mul,Div", "-j", "2", "--json"]
# onnx's evaluator, with two faults in one operator, one in a family of them, a crash and a limit.
FAULTY = """
import os
import numpy as np, onnx, onnx.reference

def run(model_path, inputs):
    model = onnx.load(model_path)
    for node in model.graph.node:
        named = {entry.name: entry for entry in node.attribute}
        if node.op_type == "Sin":
            raise NotImplementedError("Sin is not supported")
        if node.op_type == "Cos":
            os.abort()
        if node.op_type == "HardSigmoid":
            for name in named.keys() & {"alpha", "beta"}:
                named[name].f += 0.3
        if node.op_type in ("ArgMax", "ArgMin") and "select_last_index" in named:
            named["select_last_index"].i = 0
    session = onnx.reference.ReferenceEvaluator(model)
    return dict(zip(session.output_names, session.run(None, inputs)))
"""
ODD_AT_INFINITY = """
import numpy as np, onnx.reference
from onnx.reference.op_run import OpRun

class Tanh(OpRun):
    def _run(self, x):
        return (np.where(np.isinf(x), 0, np.tanh(x)).astype(x.dtype),)

def run(model_path, inputs):
    session = onnx.reference.ReferenceEvaluator(model_path, new_ops=[Tanh])
    return dict(zip(session.output_names, session.run(None, inputs)))
"""
RECORDING = """
import onnx, onnx.reference

def run(model_path, inputs):
    with open({log!r}, "a") as log:
        log.write(onnx.printer.to_text(onnx.load(model_path)))
    session = onnx.reference.ReferenceEvaluator(model_path)
    return dict(zip(session.output_names, session.run(None, inputs)))
"""


def bundles(folder):
    return sorted(path for path in folder.iterdir() if path.is_dir())


def report(bundle):
    return json.loads((bundle / "report.json").read_text())


@needs_ort
def test_a_campaign_finds_real_bugs_resumes_and_skips_known_ones(cli, tmp_path):
    whole = cli(*NARROW, "--models", "160", "-o", "whole")
    assert whole.status == 1, whole
    for bundle in bundles(tmp_path / "whole"):
        onnx.checker.check_model(bundle / "model.onnx", full_check=True)
        if report(bundle)["failure"]["kind"] == "mismatch":
            judged = judge.outcome("ort-layernorm-pow4", bundle / "model.onnx", bundle / "inputs.npz")
            assert "RESULT mismatch" in judged
        assert run_script(bundle).returncode == 1 and (bundle / "repro.zip").exists()
        assert all(bundle.name in (tmp_path / "whole" / page).read_text() for page in ("index.md", "index.html"))
    assert not any(word in (tmp_path / "whole/index.html").read_text() for word in ("<script", "://"))

    cli(*NARROW, "--models", "64", "-o", "parts")
    resumed = json.loads(cli(*NARROW, "--models", "160", "-o", "parts").out)
    assert all(resumed[key] == json.loads(whole.out)[key] for key in ("findings", "models"))

    assert cli(*NARROW, "--models", "100", "-o", "next", "--known", "whole").status == 0
    assert (
        "on another runtime" in cli("fuzz", "--runtime", "reference", "--models", "1", "--known", "whole", "--json").err
    )
    assert "another --seed" in cli(*NARROW, "--seed", "9", "-o", "whole").err


@needs_ort
def test_each_planted_fault_is_one_finding_and_a_replay_tells_which_are_fixed(cli, tmp_path):
    (tmp_path / "mine.py").write_text(FAULTY)
    chosen = "Sin,Cos,HardSigmoid,ArgMax,ArgMin"
    ran = cli("fuzz", "--runtime", "mine.py", "--ops", chosen, "--models", "520", "-o", "out", "--json")
    found = {path.name: (ops(path / "model.onnx")[0][:3], *report(path)["needs"]) for path in bundles(tmp_path / "out")}
    assert sorted(found.values()) == [("Arg", "select_last_index"), ("Cos",), ("Har", "alpha"), ("Har", "beta")], ran
    assert all(each["title"].startswith("Your runtime") for each in json.loads(ran.out)["findings"])
    assert all(report(path)["cause"]["kind"] == "bug" for path in bundles(tmp_path / "out"))
    [limit] = json.loads(ran.out)["limits"]
    assert limit["operators"] == ["Sin"] and "Sin (" in limit["graph"]

    def replay(text):
        (tmp_path / "mine.py").write_text(text)
        ran = cli("check", "out", "--runtime", "mine.py", "--json")
        return ran.status, {found[each["folder"]][0]: each["status"] for each in json.loads(ran.out)["findings"]}

    mended = FAULTY.replace("os.abort()", "pass").replace("+= 0.3", "+= 0")
    assert replay(mended) == (1, {"Arg": "fails", "Cos": "fixed", "Har": "fixed"})
    assert replay(mended.replace(".i = 0", ".i += 0"))[0] == 0
    resumed = cli("fuzz", "--runtime", "mine.py", "--ops", chosen, "--models", "520", "-o", "out", "--json")
    assert "keeping 4 findings unchecked" in resumed.err
    unnamed = cli("check", "out")
    assert unnamed.status == 2 and "never runs any" in " ".join(unnamed.out.split())


@needs_ort
@needs_openvino
def test_a_kernel_that_stands_alone_is_a_finding_and_check_agrees(cli, tmp_path):
    cli("fuzz", "--runtime", "ort-cpu", "--ops", "Shrink,ReduceLogSumExp", "--models", "150", "-o", "out")
    kernels = [path for path in bundles(tmp_path / "out") if report(path)["against"] == "reference"]
    assert kernels
    for bundle in kernels:
        model, feeds = onnx.load(bundle / "model.onnx"), dict(np.load(bundle / "inputs.npz"))
        [actual], [expected] = (
            evaluate(model, feeds).values(),
            onnx.reference.ReferenceEvaluator(model).run(None, feeds),
        )
        assert not np.allclose(actual, expected, rtol=1e-3 * (actual.dtype.kind == "f"))
    assert json.loads(cli("check", kernels[0], "--json").out)["cause"]["kind"] == "bug"


@needs_ort
def test_two_opinions_that_differ_are_a_dispute(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("reducer.subjects.references.witnesses", lambda tested: [])
    ran = cli("fuzz", "--runtime", "ort-cpu", "--ops", "Shrink,ReduceLogSumExp", "--models", "150", "--json")
    disputed = json.loads(ran.out)["disputed"]
    assert ran.status == 0 and disputed and len({note["key"] for note in disputed}) == len(disputed) < 8
    assert any("Only reference runs it too" in note["remark"] for note in disputed)


def test_a_users_model_gives_the_operators_and_fragments(cli, tmp_path):
    model = hosts.unet(17, channels=8).model
    onnx.save(model, tmp_path / "unet.onnx")
    ran = cli("fuzz", "--runtime", "ort-cpu:opt=basic", "--from", "unet.onnx", "--models", "40", "--json")
    index = json.loads(ran.out)
    assert set(index["operators"]) <= {node.op_type for node in model.graph.node}
    assert "InstanceNormalization Sigmoid" in index["pairs"] and index["outcomes"]["passed"] >= 25


@needs_ort
def test_no_name_or_weight_of_a_users_model_is_in_the_generated_ones(cli, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x) => (float[2] y) <float[2] secret_w = {0.7319, 1.2873}>
        { secret_a = Mul(x, secret_w)  secret_b = Constant<value_float = 3.8461>()  y = Add(secret_a, secret_b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    (tmp_path / "mine.py").write_text(RECORDING.format(log=str(tmp_path / "seen.txt")))
    ran = cli("fuzz", "--runtime", "mine.py", "--from", "model.onnx", "--models", "24", "-j", "1")
    seen = (tmp_path / "seen.txt").read_text()
    assert ran.status == 0 and re.search(r"\bf\d+\w+ = Mul", seen), ran
    assert not re.search(r"secret|0\.7319\b|1\.2873\b|3\.8461\b", seen)


@needs_ort
def test_what_follows_a_fragments_division_by_zero_is_no_finding(cli, tmp_path):
    text = "g (float[4] x) => (float[4] y) { z = Sub(x, x)  q = Div(x, z)  y = Tanh(q) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), tmp_path / "model.onnx")
    (tmp_path / "mine.py").write_text(ODD_AT_INFINITY)
    ran = cli("fuzz", "--runtime", "mine.py", "--from", "model.onnx", "--models", "32", "--json")
    assert ran.status == 0 and json.loads(ran.out)["outcomes"]["overflow"], ran


@pytest.mark.parametrize(
    ("options", "message"), [(["--ops", "Matmul"], "Did you mean MatMul?"), (["--known", "gone"], "gone is not")]
)
def test_bad_options_are_named(options, message, cli):
    ran = cli("fuzz", *options)
    assert ran.status == 2 and message in " ".join(ran.err.split())
