"""What a team uses to guard each export: several models, chosen outputs, and results in Python."""

import html
import json
import shlex

import numpy as np
import onnx
import pytest

import reducer
from tests.helpers import evaluate, noise, ops, parse, run_script, write

TWO = """g (float[8,6] x) => (float[8,6] logits, float[8,6] extra) {{
    a = Tanh(x) logits = {}(a) b = Abs(x) extra = {}(b)
}}"""


@pytest.fixture
def pair(tmp_path):
    write(tmp_path, TWO.format("Sin", "Exp"), "good.onnx")
    write(tmp_path, TWO.format("Sin", "Cos"), "extra.onnx")
    write(tmp_path, TWO.format("Tan", "Cos"), "both.onnx")


def test_several_models_give_one_table_one_list_and_the_worst_status(cli, tmp_path, pair):
    ran = cli("check", "good.onnx", "--against", "good.onnx", "extra.onnx", "--json")
    rows = json.loads(ran.out)
    assert ran.status == 1
    assert [(row["model"], row["status"]) for row in rows] == [("good.onnx", "passes"), ("extra.onnx", "fails")]
    assert rows[1]["cause"]["kind"] == "bug" and ran.err.count("Runtime:") == 1
    (tmp_path / "broken.onnx").write_bytes(b"no model")
    ran = cli("check", "broken.onnx", "good.onnx")
    lines = [line.split()[:2] for line in ran.out.splitlines()]
    assert ran.status == 2 and ["broken.onnx", "error"] in lines and ["good.onnx", "passes"] in lines


def test_only_check_takes_several_models(cli, pair, capsys):
    with pytest.raises(SystemExit):
        cli("good.onnx", "extra.onnx")
    assert "only `onnx-reduce check` takes several models" in capsys.readouterr().err


def test_only_the_chosen_outputs_are_judged(cli, pair):
    ran = cli("check", "extra.onnx", "--against", "good.onnx", "--outputs", "log*", "--json")
    assert ran.status == 0 and [each["name"] for each in json.loads(ran.out)["outputs"]] == ["logits"]
    assert cli("check", "extra.onnx", "--against", "good.onnx", "--outputs", "logits,extra").status == 1
    ran = cli("check", "extra.onnx", "--outputs", "logit")
    assert ran.status == 2 and "no output 'logit'; it has 'logits', 'extra'" in ran.err


@pytest.mark.parametrize(("output", "op"), [("logits", "Tan"), ("extra", "Cos")])
def test_a_reduction_does_not_slide_to_an_output_that_was_not_chosen(cli, tmp_path, pair, output, op):
    assert cli("both.onnx", "--against", "good.onnx", "--outputs", output, "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == [op]
    assert cli("check", "out").status == 1


def test_each_output_has_its_own_metric(cli, tmp_path):
    """Rounding to fp16 and back is faithful, and too coarse for 90 dB."""
    head = "g (float[64,6] x) => (float[64,6] logits, float[64,6] cache) {"
    narrow = "h = Cast<to = 10>(x) a = Tanh(h) b = Sin(h) logits = Cast<to = 1>(a) cache = Cast<to = 1>(b) }"
    write(tmp_path, f"{head} logits = Tanh(x) cache = Sin(x) }}", "good.onnx")
    write(tmp_path, head + narrow)
    flags = ["model.onnx", "--against", "good.onnx", "--metric", "psnr:40"]
    assert cli("check", *flags, "--metric", "logits=cosine:0.99").status == 0
    ran = cli(*flags, "--metric", "ca*=psnr:90", "-o", "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert ran.status == 0 and report["metric"] == "psnr:90" and "Tanh" not in ops(tmp_path / "out/model.onnx")
    assert run_script(tmp_path / "out").returncode == 1
    assert "no output 'cash'" in cli("check", *flags, "--metric", "cash=top:1").err
    assert "two metrics" in cli("check", *flags, "--metric", "top:1").err


@pytest.mark.parametrize("last", ["y = Identity(r)", "y = ArgMax<axis = 1>(r)"])
def test_agree_is_the_share_of_rows_with_the_same_best_class(last):
    kind = "int64[200,1]" if "ArgMax" in last else "float[200,9]"
    good = parse(f"g (float[200,9] x) => ({kind} y) {{ r = Identity(x) {last} }}")
    steps = "<float s = {0.1}, int8 z = {0}> { q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z)"
    coarse, feeds = parse(f"g (float[200,9] x) => ({kind} y) {steps} {last} }}"), {"x": noise(200, 9)}
    a, b = (evaluate(model, feeds)["y"] for model in (coarse, good))
    share = np.mean(a == b if "ArgMax" in last else a.argmax(1) == b.argmax(1))
    assert 0.8 < share < 0.99
    assert reducer.check(coarse, against=good, inputs=feeds, metric={"y": f"agree:{share - 0.001}"}).passed
    assert (
        reducer.check(coarse, against=good, inputs=feeds, metric=f"agree:{share + 0.001}").cause["kind"] == "rounding"
    )


def test_a_failing_assertion_gives_a_command_that_reduces_the_model(cli, tmp_path, pair):
    result = reducer.check("extra.onnx", against="good.onnx", outputs=["extra"], seed=3)
    with pytest.raises(AssertionError) as raised:
        result.assert_passes()
    text = str(raised.value)
    assert not result and "Cause: bug" in text and all(line in text for line in result.cause["evidence"])
    assert cli(*shlex.split(text.partition("To reduce it: onnx-reduce ")[2])).status == 0
    assert ops(tmp_path / "extra-repro/model.onnx") == ["Cos"]


def test_a_notebook_shows_each_result_as_its_report(tmp_path):
    graph = 'g (float[4] x) => (float[4] "<b>") {{ "<b>" = {}(x) }}'
    good, bad = parse(graph.format("Sin")), parse(graph.format("Cos"))
    shown = reducer.check(bad, against=good)._repr_html_()
    assert "Cause: bug" in shown and "<b>" not in shown and "First save model.onnx and original.onnx" in shown
    result = reducer.reduce(bad, against=good, output=tmp_path / "out")
    assert (tmp_path / "out/report.html").read_text() in html.unescape(result._repr_html_())
    mended = reducer.workaround(bad, against=good)
    assert ops(mended.model) == ["Sin"] and "Change the model" in mended._repr_html_()
    onnx.checker.check_model(mended.model)
