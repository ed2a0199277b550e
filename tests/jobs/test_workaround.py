import json

import numpy as np
import onnx
import pytest

from corpus import hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import Known
from tests.helpers import buried, chain, evaluate, needing, needs_ort, needs_rtx, noise, ops, parse, write


def cured(cli, name, model, inputs):
    ran = cli("workaround", model, "--inputs", inputs, "--runtime", Known.named(name).runtime, "-o", "out", "--json")
    assert ran.status == 0, ran
    path = model.with_name("out") / "workaround.onnx"
    assert "RESULT passes" in judge.outcome(name, path, inputs)
    before, after = onnx.load(model), onnx.load(path)
    assert [value.name for value in after.graph.input] == [value.name for value in before.graph.input]
    actual = evaluate(after, dict(np.load(inputs)))
    for output, expected in evaluate(before, dict(np.load(inputs))).items():
        np.testing.assert_allclose(actual[output], expected, rtol=1e-2, atol=1e-2)
    return json.loads(ran.out)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ort-dq-transpose-if-abort", marks=needs_ort),
        pytest.param("ort-reshape-feeds-shape", marks=needs_ort),
        *(
            pytest.param(f"trt-{name}", marks=needs_rtx)
            for name in ("attention-fp32", "loop-no-condition", "loop-growing-concat", "if-squeeze-rank")
        ),
    ],
)
def test_the_whole_model_works_afterwards(name, cli, tmp_path):
    assert cured(cli, name, *buried(tmp_path, name, nodes=30))["model"]


@needs_ort
def test_a_bug_in_twelve_layers_gets_twelve_changes_and_a_setting(cli, tmp_path):
    known = Known.named("ort-layernorm-pow4")
    host = hosts.branchy(200, opset_of(known))
    for layer in range(12):
        bury(known, host, layer / 12)
    found = cured(cli, known.name, *save(host, tmp_path))
    assert len(found["model"]["nodes"]) == 12 and found["model"]["seconds"] > 0
    assert "disable=LayerNormFusion" in found["setting"]["runtime"]


def test_when_nothing_works_it_lists_what_was_tried(cli, tmp_path):
    ran = cli("workaround", write(tmp_path, chain(3, {1: "Erf"})), "-o", "out", "--check", *needing("Erf"))
    assert ran.status == 1 and "Max(x, x)" in ran.out and not (tmp_path / "out/workaround.onnx").exists()


@needs_ort
@pytest.mark.parametrize(
    "names",
    [
        ("ort-qdq-leaks-into-output", "ort-divmul-integer"),
        ("ort-dq-transpose-if-abort", "ort-range-gather-negative"),
    ],
)
def test_a_host_with_two_bugs_is_cured_of_both(names, cli, tmp_path):
    first, second = map(Known.named, names)
    host = hosts.branchy(60, opset_of(first))
    model, inputs = save(bury(second, bury(first, host, 0.3), 0.7), tmp_path)
    assert judge.shows(first.name, model, inputs)
    found = cured(cli, first.name, model, inputs)
    assert "RESULT passes" in judge.outcome(second.name, tmp_path / "out/workaround.onnx", inputs)
    assert [len(step["nodes"]) for step in found["model"]["steps"]] == [1, 1]


def worked_on(cli, model, *flags):
    ran = cli("workaround", model, "-o", "out", *flags)
    return ran, json.loads((model.parent / "out/workaround.json").read_text())


def assert_same(before, after, feeds):
    onnx.checker.check_model(after, full_check=True)
    actual = evaluate(onnx.load(after), feeds)
    for name, expected in evaluate(onnx.load(before), feeds).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5, strict=True)


QUANTISED = """g (float[2,4] x) => (float[2,2] y) <int8[4,2] w = {1,-2,3,40,5,-60,7,8}, int8 wz = {3}> {
    g = com.microsoft.FastGelu(x)
    q, scale, zero = DynamicQuantizeLinear(g)
    p = MatMulInteger(q, w, zero, wz)
    c = Cast<to=1>(p)
    m = Mul(c, scale)
    y = LAST(m)
}"""


@needs_rtx
def test_all_refused_operators_are_rewritten_at_once(cli, tmp_path):
    model = write(tmp_path, QUANTISED.replace("LAST", "Relu"), domains=', "com.microsoft": 1')
    ran, found = worked_on(cli, model, "--runtime", "trt-rtx")
    assert ran.status == 0 and len(found["model"]["nodes"]) == 3
    assert "RESULT passes" in judge.outcome("trt-or-true-cast", tmp_path / "out/workaround.onnx")
    assert_same(model, tmp_path / "out/workaround.onnx", {"x": noise(2, 4)})


@needs_rtx
def test_what_cannot_be_rewritten_runs_elsewhere(cli, tmp_path):
    text = QUANTISED.replace("LAST", "Unique").replace("float[2,2] y", "float[n] y")
    model = write(tmp_path, text, domains=', "com.microsoft": 1')
    for _ in range(2):  # The folder is still ours.
        ran, found = worked_on(cli, model, "--runtime", "trt-rtx")
        assert ran.status == 0 and "Last resort" in ran.out and "It costs" in ran.out
    assert found["elsewhere"]["nodes"] == ["Unique y"] and not (tmp_path / "out/workaround.onnx").exists()
    first, second = (tmp_path / f"out/parts/part-{number}.onnx" for number in (0, 1))
    assert "RESULT passes" in judge.outcome("trt-or-true-cast", first) and ops(second) == ["Unique"]
    feeds = {"x": noise(2, 4)}
    actual = evaluate(onnx.load(second), evaluate(onnx.load(first), feeds))
    np.testing.assert_allclose(actual["y"], evaluate(onnx.load(model), feeds)["y"], atol=1e-5)


@needs_rtx
def test_a_partly_rewritten_model_is_not_said_to_work(cli, tmp_path):
    model = write(
        tmp_path, QUANTISED.replace("LAST", "com.example.Op"), domains=', "com.microsoft": 1, "com.example": 1'
    )
    ran, found = worked_on(cli, model, "--runtime", "trt-rtx")
    assert ran.status == 1 and "does NOT work" in ran.out and "1 Op" in ran.out and "Verified" not in ran.out
    assert not found["model"] and not found["verified"] and not (tmp_path / "out/workaround.onnx").exists()
    assert "MatMulInteger" not in ops(tmp_path / "out/workaround.partial.onnx")


@needs_ort
def test_a_model_that_is_too_new_and_lacks_kernels_gets_both_changes(cli, tmp_path):
    model = parse("g (int16[4] x, int16[4] z) => (int16[4] y) { m = Max(x, z) y = Relu(m) }", opset=40)
    model.ir_version = 30
    onnx.save(model, tmp_path / "model.onnx")
    ran, found = worked_on(cli, tmp_path / "model.onnx")
    assert ran.status == 0 and len(found["model"]["steps"]) == 2
    after = onnx.load(tmp_path / "out/workaround.onnx")
    onnx.checker.check_model(after, full_check=True)
    feeds = {"x": np.int16([-5, 32767, 1, -9]), "z": np.int16([-7, 0, 2, 4])}
    np.testing.assert_array_equal(evaluate(after, feeds)["y"], np.int16([0, 32767, 2, 4]), strict=True)


@needs_ort
def test_a_bug_behind_an_invalid_model_is_cured_too(cli, tmp_path):
    path, inputs = buried(tmp_path, "ort-gemm-identity-transpose", nodes=12)
    model = onnx.load(path)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info(model.graph.node[0].output[0], 7, None))
    onnx.save(model, path)
    ran, found = worked_on(cli, path, "--inputs", inputs)
    assert ran.status == 0 and found["model"]["steps"][0]["change"] == "drop the value_info"
    assert "RESULT passes" in judge.outcome("ort-gemm-identity-transpose", tmp_path / "out/workaround.onnx", inputs)


@needs_rtx
def test_nodes_in_bodies_functions_and_narrow_types_are_rewritten(cli, tmp_path):
    text = """g (float[4,6] x, int32[2] i, bool c, uint8[2,2] u) => (float[2,4] y, int32[2] k, float[2,2] v)
    <int64[2] size = {2, 4}> {
        y = CenterCropPad(x, size)
        k = If(c) <then_branch = a () => (int32[2] p) { p = BitwiseNot(i) },
                   else_branch = b () => (int32[2] q) { q = local.F(i) }>
        t = Transpose(u)
        m = Max(t, u)
        v = Cast<to=1>(m)
    }
    <domain: "local", opset_import: ["": 18]>
    F (a) => (b) { b = BitwiseOr(a, a) }"""
    model = write(tmp_path, text, opset=18, domains=', "local": 1')
    ran, found = worked_on(cli, model, "--runtime", "trt-rtx")
    assert ran.status == 0 and len(found["model"]["steps"]) == 3, ran.out
    assert "RESULT passes" in judge.outcome("trt-or-true-cast", tmp_path / "out/workaround.onnx")
    feeds = {"x": noise(4, 6), "i": np.int32([-7, 9]), "u": np.uint8([[1, 255], [3, 4]])}
    for branch in (True, False):
        assert_same(model, tmp_path / "out/workaround.onnx", {**feeds, "c": np.array(branch)})


@needs_rtx
def test_a_change_and_a_setting_that_are_both_needed_are_given_as_one_answer(cli, tmp_path):
    text = """g (float[1024,8] a, float[8,1024] b, int32[2] i) => (float[1024,8] y, int32[2] k) {
        k = BitwiseNot(i) s = MatMul(a, b) y = MatMul(s, a)
    }"""
    ran, found = worked_on(cli, write(tmp_path, text, opset=18), "--runtime", "trt-rtx:workspace=1")
    assert ran.status == 0 and "And change a setting" in ran.out and not found["model"] and not found["setting"]
    assert found["together"]["setting"]["options"].get("workspace") != "1"
    assert "RESULT passes" in judge.outcome("trt-or-true-cast", tmp_path / "out/workaround.onnx")
