"""Tools that rewrite models, on real bugs where there are some, and on planted ones in a file of the user's."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from importlib import metadata

import numpy as np
import onnx
import pytest

import reducer
from corpus import judge
from corpus.known import all_known, count_nodes
from tests.helpers import (
    all_bytes,
    buried,
    chain,
    environment_with,
    evaluate,
    needs_ort,
    noise,
    ops,
    parse,
    run_script,
    write,
)

pytestmark = needs_ort
TOOLS = {"onnxsim": "onnxsim", "onnxslim": "onnxslim", "onnxoptimizer": "onnxoptimizer", "onnxscript": "onnxscript"}
TOOLS |= {"fp16": "onnxconverter_common", "opset": "onnx", "infer-shapes": "onnx"}
TOOLS |= dict.fromkeys(("fp16-ort", "quantize-dynamic", "quantize-static"), "onnxruntime")
HEALTHY = """g (float[4,3] x) => (float[4,2] y) <float[3,2] w = {0.5, -1, 0.25, 2, 1.5, -0.75}>
    { [product] t = MatMul(x, w)  [copy] u = Identity(t)  [squash] y = Tanh(u) }"""
FOLDS_RIGHTLY = """import onnx.parser
def transform(model):
    model.graph.node[1].CopyFrom(onnx.parser.parse_node("y = Constant<value = bool {0}>()"))
    return model
"""
PLANTED = """import os, signal, time
def transform(model, fault="value"):
    for node in model.graph.node:
        if node.op_type == "Sinh":
            if fault == "value":
                node.op_type = "Cosh"
            elif fault == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            elif fault == "hang":
                time.sleep(600)
            elif fault == "raise":
                raise KeyError(node.name)
            elif fault == "refuse":
                raise NotImplementedError("Sinh")
            elif fault == "unsorted":
                model.graph.node.reverse()
                break
    return model
"""


def planted(folder, fault="value"):
    (folder / "secret_tool.py").write_text(PLANTED)
    write(folder, chain(12, {7: "Sinh"}))
    return f"secret_tool.py:fault={fault}"


def checked(cli, *arguments):
    ran = cli("check", *arguments, "--json")
    return ran.status, json.loads(ran.out)


@pytest.mark.parametrize("known", [k for k in all_known() if k.flag == "--transform"], ids=lambda known: known.name)
def test_a_real_bug_reduces_to_its_known_size(known, cli, tmp_path):
    package, _, release = known.failing_release.partition("==")
    python, others = sys.executable, {"onnx", "onnxruntime"} - {package}
    if not any(found.version == release for found in metadata.distributions(name=package)):
        python = environment_with(tmp_path / "env", known.failing_release, *others)
    model, inputs = buried(tmp_path, known.name)

    ran = cli(model, "--inputs", inputs, "--transform", f"{known.runtime}:python={python}", "-o", "out", "--json")

    out, report = tmp_path / "out", json.loads(ran.out)
    assert count_nodes(onnx.load(out / "model.onnx").graph) == known.facts["nodes"]
    assert judge.shows(known.name, out / "model.onnx", out / "inputs.npz", python)
    assert report["cause"]["kind"] == "bug" and report["runtime"] == known.runtime
    assert run_script(out, python).returncode == 1
    issue = (out / "ISSUE.md").read_text()
    assert known.facts["versions_failing"][-1] in issue.splitlines()[0] and str(tmp_path) not in issue
    assert ("The tool turns the model into" in issue) == (known.facts["stage"] != "transform")
    if known.runtime == "onnxscript":
        explained = cli("explain", "out", "--transform", f"onnxscript:python={python}", "--json")
        assert ["FuseConvPad"] in json.loads(explained.out)["optimisers"]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_healthy_model_passes(tool, cli, tmp_path):
    pytest.importorskip(TOOLS[tool], reason="the tool is not installed")
    status, found = checked(cli, write(tmp_path, HEALTHY), "--transform", tool)
    assert status == 0 and f"{tool} keeps the model's outputs the same" in found["message"]


@pytest.mark.parametrize(
    ("fault", "kind", "stage", "cause", "left"),
    [
        ("value", "mismatch", "run", "bug", ["Sinh"]),
        ("crash", "crash", "transform", "bug", ["Sinh"]),
        ("raise", "error", "transform", "bug", ["Sinh"]),
        ("refuse", "error", "transform", "unsupported", ["Sinh"]),
        ("unsorted", "error", "validate", "bug", ["Sinh", "Tanh"]),
    ],
)
def test_each_way_to_fail(fault, kind, stage, cause, left, cli, tmp_path):
    report = json.loads(cli("model.onnx", "--transform", planted(tmp_path, fault), "-o", "out", "--json").out)
    assert (report["failure"]["kind"], report["failure"]["stage"], report["cause"]["kind"]) == (kind, stage, cause)
    assert sorted(ops(tmp_path / "out/model.onnx")) == left
    assert run_script(tmp_path / "out").returncode == 1
    (tmp_path / "secret_tool.py").write_text("def transform(model, fault=None): return model")
    assert run_script(tmp_path / "out").returncode == 0


def test_a_hang_is_not_waited_for_again(cli, tmp_path):
    spec = planted(tmp_path, "hang")
    write(tmp_path, "g (float x) => (float y) { y = Sinh(x) }")
    report = json.loads(cli("model.onnx", "--transform", spec, "--timeout", "1", "-o", "out", "--json").out)
    assert (report["failure"]["kind"], report["transform"]["graph"]) == ("hang", None)


def test_a_bundle_neither_names_nor_runs_the_file(cli, tmp_path):
    spec = planted(tmp_path, "raise")
    ran = cli("model.onnx", "--transform", spec, "-o", "out")
    assert ran.status == 0 and "transform-file" not in ran.out
    assert "with FILE.py:fault=raise:" in (tmp_path / "out/ISSUE.md").read_text()
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        assert not any(b"secret_tool" in archive.read(name) for name in archive.namelist())
    report = json.loads((tmp_path / "out/report.json").read_text())
    (tmp_path / "marker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "out/report.json").write_text(json.dumps({**report, "runtime": "transform-file:path=marker.py"}))

    ran = cli("check", "out")

    assert ran.status == 2 and "--transform FILE.py" in ran.err and not (tmp_path / "ran").exists()
    assert cli("check", "out/repro.zip", "--transform", spec).status == 1


def test_keywords_that_name_files_stay_out_of_bundles():
    from reducer.subjects.runtime import Runtime

    tool = Runtime.parse("onnxsim:custom_lib=ops.so,profile=1,new_keyword=ops.so,check_n=2,skipped_optimizers=a+b")
    assert str(tool.portable) == "onnxsim:check_n=2,skipped_optimizers=a+b"


CONFIGURED = """
def transform(model, config=None, cache=False, strict=False):
    if config and cache is True and strict and any(node.op_type == open(config).read() for node in model.graph.node):
        raise ValueError("an operator is banned by " + config)
    return model
"""


def test_a_failure_may_need_keywords_that_no_bundle_holds(cli, tmp_path):
    (tmp_path / "tool.py").write_text(CONFIGURED)
    (tmp_path / "secret.txt").write_text("Sinh")
    spec = "tool.py:config=secret.txt,cache=true,strict=true"
    assert cli(write(tmp_path, chain(4, {2: "Sinh"})), "--transform", spec, "-o", "out").status == 0
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
        assert b"KEYWORD_CONFIG=VALUE" in archive.read("ISSUE.md")
        archive.extractall(tmp_path / "sent")

    def script(folder, **variables):
        command, environment = [sys.executable, "repro.py"], {**os.environ, **variables}
        return subprocess.run(command, cwd=tmp_path / folder, env=environment, capture_output=True, text=True)

    assert script("out").returncode == 1
    ran = script("sent", TRANSFORM_FILE="../tool.py", KEYWORD_CACHE="true")
    assert ran.returncode == 2 and "Set $KEYWORD_CONFIG" in ran.stderr and "Traceback" not in ran.stderr
    ran = script("sent", TRANSFORM_FILE="../tool.py", KEYWORD_CACHE="true", KEYWORD_CONFIG="../secret.txt")
    assert ran.returncode == 1
    assert "FILE.py:strict=true,cache=VALUE,config=VALUE" in cli("check", "out").err


def test_the_api_takes_a_transform(tmp_path):
    planted(tmp_path)
    result = reducer.reduce(parse(chain(6, {2: "Sinh"})), transform=tmp_path / "secret_tool.py")
    assert ops(result.model) == ["Sinh"] and "Cosh" in result.report["transform"]["graph"]


def test_an_invalid_model_is_not_the_tools_fault(cli, tmp_path):
    model = write(tmp_path, "g (float[4] x) => (float[4] y) <float[5] t> { t = Tanh(x)  y = Neg(t) }")
    status, found = checked(cli, model, "--transform", "infer-shapes:strict_mode=true")
    assert (status, found["cause"]["kind"]) == (1, "invalid-model")


def test_a_refusal_lists_its_blockers(cli, tmp_path):
    model = write(tmp_path, chain(5, {1: "Mish", 3: "Mish"}), opset=18)
    status, found = checked(cli, model, "--transform", "opset:target_version=17")
    assert (status, found["cause"]["kind"]) == (1, "unsupported")
    assert [(blocker["op"], blocker["count"]) for blocker in found["blockers"]] == [("Mish", 2)]


def test_an_overflow_is_worked_around_by_the_converters_own_list(cli, tmp_path):
    float16 = pytest.importorskip("onnxconverter_common.float16", reason="the tool is not installed")
    graph = """g (float[8] x) => (float[8] y) { [first] a = Neg(x)  [square] b = Mul(a, a)  [root] c = Sqrt(b)
        [turn] d = Neg(c)  [last] y = Abs(d) }"""
    model, x = write(tmp_path, graph), 1000 + noise(8)
    np.savez(tmp_path / "inputs.npz", x=x)
    arguments = [model, "--inputs", "inputs.npz", "--transform", "fp16:keep_io_types=true", "--runtime", "reference"]

    found = json.loads(cli("workaround", *arguments, "-o", "out", "--json").out)

    assert found["cause"]["kind"] == "overflow"
    kept = found["setting"]["options"]["node_block_list"].split("+")
    assert sorted(kept) == ["root", "square"]
    converted = float16.convert_float_to_float16(onnx.load(model), keep_io_types=True, node_block_list=kept)
    assert np.allclose(evaluate(converted, {"x": x})["y"], x, rtol=1e-2)


def test_ordinary_loss_fails_only_a_metric_that_is_asked_for(cli, tmp_path):
    model = write(tmp_path, HEALTHY)
    status, found = checked(cli, model, "--transform", "quantize-dynamic:weight_type=QUInt8", "--metric", "psnr:120")
    assert (status, found["cause"]["kind"]) == (1, "rounding")


def test_names_in_keywords_follow_the_model(cli, tmp_path):
    pytest.importorskip("onnxconverter_common", reason="the tool is not installed")
    model = write(tmp_path, "g (bool[2] x) => (float[2] y) { [hidden] t = Cast<to = 1>(x)  [private] y = Neg(t) }")
    assert cli(model, "--transform", "fp16:node_block_list=private+absent", "-o", "out").status == 0
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        assert not any(b"absent" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["onnxsimm"], "did you mean onnxsim"),
        (["absent.py"], "does not exist"),
        (["empty.py"], "must define transform"),
        (["forgets.py"], "must return a ModelProto"),
        (["infer-shapes:strict=true"], "takes no keyword 'strict'; it takes check_type"),
        (["opset:target_version=999"], "trivial one-node model"),
        (["opset", "--against", "model.onnx"], "does not go with --transform"),
        (["opset", "--against", "fp16"], "does not run them"),
        (["opset", "--check", "true"], "drop one"),
    ],
)
def test_bad_input_is_named(arguments, said, cli, tmp_path):
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "forgets.py").write_text("def transform(model): pass")
    ran = cli("check", write(tmp_path, HEALTHY), "--transform", *arguments)
    assert ran.status == 2 and said in " ".join(ran.err.split())


def test_a_missing_tool_gives_its_install_command(cli, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    ran = cli(write(tmp_path, HEALTHY), "--transform", f"onnxslim:python={python}")
    assert ran.status == 2 and "-m pip install 'onnxslim'" in " ".join(ran.err.split())


def test_fuzzing_finds_a_planted_bug(cli, tmp_path):
    spec = planted(tmp_path)
    ran = cli("fuzz", "--transform", spec, "--ops", "Sinh,Neg,Add", "--models", "12", "-o", "found")
    assert ran.status == 1
    assert [ops(path) for path in (tmp_path / "found").glob("*/model.onnx")] == [["Sinh"]]


@pytest.mark.parametrize(
    ("tool", "skipped"),
    [
        ("onnxsim", "skipped_optimizers=fuse_bn_into_conv"),
        ("onnxslim", "skip_fusion_patterns=FusionConvBN"),
        ("onnxoptimizer", "disable=fuse_bn_into_conv"),
    ],
)
def test_the_pass_to_skip_is_named(tool, skipped, cli, tmp_path):
    """With no tolerance, the rounding of a fusion stands in for a bug."""
    pytest.importorskip(tool, reason="the tool is not installed")
    graph = """g (float[1,1,9,9] x) => (float[1,1,9,9] y)
        <float[1,1,1,1] w = {0.37}, float[1] s = {1.3}, float[1] b = {0.11}, float[1] m = {0.7}, float[1] v = {0.9}>
        { t = Conv(x, w)  y = BatchNormalization(t, s, b, m, v) }"""
    exact = ["--atol", "0", "--rtol", "0"]
    ran = cli("workaround", write(tmp_path, graph), "--transform", tool, *exact, "-o", "out", "--json")
    assert json.loads(ran.out)["setting"]["runtime"] == f"{tool}:{skipped}"
    assert run_script(tmp_path / "out").returncode == 1


@pytest.mark.parametrize("ending", ["return model", "raise ValueError('no')"])
def test_scrub_leaves_out_what_the_users_tool_writes_and_where_it_raises(ending, cli, tmp_path):
    (tmp_path / "tool.py").write_text(f"""import onnx
def acme_fold(model):
    for node in model.graph.node:
        if node.op_type == "Sinh":
            node.op_type, node.name = "Cosh", "acme"
            {ending}
    return model
def transform(model): return acme_fold(model)
""")
    assert cli(write(tmp_path, chain(2, {1: "Sinh"})), "--transform", "tool.py", "--scrub", "-o", "out").status == 0
    assert b"acme" not in all_bytes((tmp_path / "out/repro.zip").read_bytes())
    assert cli("check", "out", "--transform", "tool.py").status == 1


def test_an_edit_of_what_the_file_imports_does_not_reuse_the_journal(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    planted(tmp_path)
    (tmp_path / "wrapper.py").write_text("from secret_tool import transform")
    assert cli("model.onnx", "--transform", "wrapper.py", "-o", "out").status == 0
    (tmp_path / "secret_tool.py").write_text(PLANTED.replace("Cosh", "Exp"))
    assert (
        "the model, the options or the runtime changed"
        in cli("model.onnx", "--transform", "wrapper.py", "-o", "out").out
    )


def test_a_tool_is_no_runtime(cli, tmp_path):
    ran = cli("check", write(tmp_path, HEALTHY), "--runtime", "opset")
    assert ran.status == 2 and "--transform" in ran.err
    with pytest.raises(reducer.ReducerError, match="does not run them"):
        reducer.reduce(parse(HEALTHY), runtime="opset")


def test_a_runtime_does_not_take_the_tools_place_in_a_replay(cli, tmp_path):
    model = write(tmp_path, "g (float[2] x) => (float[2] y) { y = Mish(x) }", opset=18)
    assert cli(model, "--transform", "opset:target_version=17", "-o", "out").status == 0
    assert cli("check", "out", "--runtime", "ort-cpu").status == 1


def test_the_evaluator_alone_convicts_no_tool(cli, tmp_path):
    """ONNX Runtime has no Tanh for bf16, and the evaluator takes an empty Optional to hold something."""
    graph = """g (bfloat16[1] x) => (bool y, bfloat16[1] z) {
        t = Optional<type: type_proto = int8[3]>()  y = OptionalHasElement(t)  z = Tanh(x) }"""
    (tmp_path / "fold.py").write_text(FOLDS_RIGHTLY)
    ran = cli("check", write(tmp_path, graph), "--transform", "fold.py", "--json")
    assert ran.status == 0, ran


def test_a_decision_that_rounding_may_flip_does_not_excuse_a_tools_mistake(cli, tmp_path):
    """The Ceil sits on a whole number, as a predicted duration may, so rounding could move the output by any amount."""
    (tmp_path / "tool.py").write_text("""def transform(model):
    next(node for node in model.graph.node if node.op_type == "Sinh").op_type = "Sin"
    return model
""")
    graph = """g (float[64] x) => (float[64] y) <float[64] turns = {TURNS}> {
        s = Sin(x)  c = Cos(x)  ss = Mul(s, s)  cc = Mul(c, c)  one = Add(ss, cc)  length = Ceil(one)
        phase = Mul(length, turns)  wave = Sin(phase)  h = Sinh(s)  y = Add(wave, h) }"""
    model = write(tmp_path, graph.replace("TURNS", ", ".join(map(str, range(1, 65)))))
    np.savez(tmp_path / "in.npz", x=noise(64))
    ran = cli("check", model, "--inputs", "in.npz", "--transform", "tool.py", "--json")
    assert ran.status == 1 and json.loads(ran.out)["cause"]["kind"] == "bug"
