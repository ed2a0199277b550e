"""After a reduction: the rest of the model, the user's source lines, and where to file."""

import json
import shlex

import onnx
import pytest
from onnx import helper

from corpus import hosts, judge
from corpus.bury import bury, save
from corpus.known import Known
from reducer.jobs.reduce import rest
from tests.helpers import all_bytes, needing, needs_ort, ops, parse, write

pytestmark = needs_ort

MATMUL, DIVIDE, ERROR = "ort-transpose-matmul-vector", "ort-divmul-integer", "ort-shape-and-constant-if"
OWN_OP = {MATMUL: "MatMul", DIVIDE: "Div", ERROR: "If"}
PORTS = "(float[4,4] x, float[4] v) => (float[4] y)"
TRACKER = "https://github.com/microsoft/onnxruntime/issues"


@pytest.fixture
def reduce(cli):
    def run(*words):
        ran = cli(*words[:1], "--json", *words[1:])
        assert ran.status == 0, ran
        return json.loads(ran.out), ran.err

    return run


def host_with(folder, *names):
    host = hosts.branchy(40, 18)
    for at, name in enumerate(names):
        bury(Known.named(name), host, depth=0.9 - 0.3 * at)
    model, inputs = save(host, folder)
    return model, "--inputs", inputs, "--runtime", "ort-cpu", "-o", "out"


def cases_in(report, tmp_path, names):
    folder = tmp_path / report["output"]
    model, inputs = folder / "model.onnx", folder / "inputs.npz"
    return [name for name in names if OWN_OP[name] in ops(model) and judge.shows(name, model, inputs)]


def next_command(report):
    return shlex.split(report["private"]["rest"]["command"])[1:]


@pytest.mark.parametrize("names", [(MATMUL, DIVIDE), (MATMUL, ERROR)])
def test_the_second_failure_is_listed_with_a_command_that_reduces_it(names, reduce, tmp_path):
    first, printed = reduce(*host_with(tmp_path, *names))
    command = first["private"]["rest"]["command"]
    assert command in [each["command"] for each in first["private"]["side_findings"]] and printed.count(command) == 1
    assert len(first["side_findings"]) == len(first["private"]["side_findings"]) - 1
    second, printed = reduce(*next_command(first))
    assert sorted(cases_in(first, tmp_path, names) + cases_in(second, tmp_path, names)) == sorted(names)
    assert "your model passes" in printed


def test_a_repeated_layer_is_one_failure(reduce, tmp_path):
    report, printed = reduce(*host_with(tmp_path, MATMUL, MATMUL, MATMUL))
    assert report["private"]["rest"] == {"outcome": "passes", "nodes": 6} and "your model passes" in printed


def test_a_slow_model_gets_commands_that_find_one_failure_after_another(reduce, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(rest, "_QUICK_SECONDS", 0.0)
    report, printed = reduce(*host_with(tmp_path, *OWN_OP))
    assert "Another failure may hide" in printed and not (tmp_path / "out/side-findings/rest.onnx").exists()
    found = cases_in(report, tmp_path, OWN_OP)
    for _ in range(2):
        report, _ = reduce(*next_command(report))
        found += cases_in(report, tmp_path, OWN_OP)
    assert sorted(found) == sorted(OWN_OP) and cli(*next_command(report)).status == 3


def test_the_command_keeps_generated_inputs_and_the_users_check(reduce, cli, tmp_path):
    model = write(tmp_path, "g (float[n] x) => (float[n] y) { a = Sin(x)  b = Erf(a)  y = Abs(b) }")
    report, _ = reduce(model, "--model-input-shapes", "x:[3]", "-o", "out", "--check", *needing("Erf"))
    assert cli(*next_command(report)).status == 3


@pytest.mark.parametrize("quick", [0.0, 1000.0])
def test_the_command_for_the_next_failure_keeps_scrub(quick, reduce, tmp_path, monkeypatch):
    monkeypatch.setattr(rest, "_QUICK_SECONDS", quick)
    report, _ = reduce(*host_with(tmp_path, *OWN_OP), "--scrub")
    assert "--scrub" in next_command(report)


def test_nan_from_the_cut_is_not_called_a_pass(reduce, tmp_path):
    model = write(tmp_path, "g (float[9] x) => (float[9] y) { a = Sqrt(x)  b = Neg(a)  y = Log(b) }")
    report, _ = reduce(model, "--runtime", "ort-cpu", "--against", "none", "-o", "out")
    assert report["private"]["rest"]["outcome"] != "passes"


def test_a_failure_in_a_function_takes_its_calls_along(reduce, tmp_path):
    graph = f"""g {PORTS} {{ a = Sin(x)  b = mine.Pool(a, v)  c = Add(x, b)  d = mine.Pool(c, v)  y = Abs(d) }}
        <domain: "mine", opset_import: ["": 17]>
        Pool (m, w) => (out) {{ t = Transpose(m)  p = MatMul(t, w)  out = Neg(p) }}"""
    report, _ = reduce(write(tmp_path, graph, domains=', "mine": 1'), "--runtime", "ort-cpu", "-o", "out")
    assert report["private"]["rest"]["outcome"] == "passes"


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "cannot read"), (b"\xff", "must hold lists"), (b"[[]]", "must hold lists"), (b'[["z"]]', "names 'z'")],
)
def test_a_bad_list_of_nodes(content, said, cli, tmp_path):
    if content:
        (tmp_path / "list.json").write_bytes(content)
    ran = cli(write(tmp_path, f"g {PORTS} {{ y = MatMul(x, v) }}"), "--runtime", "ort-cpu", "--without", "list.json")
    assert ran.status == 2 and said in ran.err


def test_source_lines_stay_private_and_the_tracker_is_named(reduce, tmp_path):
    model = parse(f"g {PORTS} {{ a = Sin(x)  t = Transpose(a)  y = MatMul(t, v) }}")
    trace = 'File "zebra.py", line 7, in forward\n    pooled = okapi.T @ v'
    helper.set_metadata_props(model.graph.node[2], {"pkg.torch.onnx.stack_trace": trace})
    onnx.save(model, tmp_path / "model.onnx")
    report, printed = reduce("model.onnx", "--runtime", "ort-cpu", "-o", "out")
    line = "zebra.py:7: pooled = okapi.T @ v"
    assert line in printed and [node.get("source") for node in report["private"]["nodes"]] == [None, line]
    shared = all_bytes((tmp_path / "out/repro.zip").read_bytes())
    assert b"zebra" not in shared and b"okapi" not in shared
    assert TRACKER in printed and TRACKER in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/ISSUE.md").read_text().split("\n\n")[1].startswith("ONNX Runtime computes a wrong")


def test_what_is_not_to_be_filed_gets_no_address(reduce, tmp_path):
    graph = "g (int64[2] x) => (float16[2] y) <float16[2] t> { t = Cast<to=1>(x)  y = Neg(t) }"
    _, printed = reduce(write(tmp_path, graph), "--runtime", "ort-cpu", "-o", "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "Do not file" in page and TRACKER not in page + printed
