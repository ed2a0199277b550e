"""Models whose right verdict is known. Each gets it from `check`, from a reduction and from `workaround` alike."""

import json
import locale
import shutil
import sys

import numpy as np
import onnx
import pytest

from tests.helpers import evaluate, needs_ort, needs_rtx, noise, write
from tests.judge.conversions import PRECISIONS, save_pair

pytestmark = needs_ort

MICROSOFT = ', "com.microsoft": 1'
TO_FP16 = ["--transform", "fp16:keep_io_types=true"]
OVERFLOWS = """g (float[2,8] x) => (float[2,8] y) <float k = {1000}> {
    a = Mul(x, k)  [square] p = Mul(a, a)  v = ReduceMean(p)  s = Sqrt(v)  y = Div(a, s) }"""
DROPS = (
    "g (float[4,8] x) => (float[4,8] y) <float p = {0.5}, bool on = {1}> { a = Tanh(x)  [drop] y = Dropout(a, p, on) }"
)
SKEWED_MEANS = """
import onnx, onnxruntime

def run(model, inputs):
    factor = 1.005 if any(node.op_type == "ReduceMean" for node in onnx.load(model).graph.node) else 1
    session = onnxruntime.InferenceSession(model)
    return {each.name: value * factor for each, value in zip(session.get_outputs(), session.run(None, inputs))}
"""
# For each: the graph, more arguments, the cause, and what the evidence must name.
FAILING = {
    "a clamped constant": (
        "g (float[1,64] x) => (float[1,64] y) <float k = {32767}> { t = Tanh(x)  y = Mul(t, k) }",
        TO_FP16,
        "bug",
        "was 32767, and became 10000",
    ),
    "an overflow that a CPU hides": (OVERFLOWS, TO_FP16, "overflow", "'square'"),
    "scores beside boxes": (
        """g (float[1,4,50] b, float[1,8,50] c) => (float[1,12,50] y) <float k = {640}> {
            s = Sigmoid(b)  box = Mul(s, k)  score = Sigmoid(c)  [join] y = Concat<axis = 1>(box, score) }""",
        ["--transform", "quantize-static"],
        "rounding",
        "the Concat 'join' ruins a whole channel",
    ),
    "a mean that is off by 0.5%": (
        "g (float[1,400000] x) => (float[1,1] y) { a = Abs(x)  y = ReduceMean(a) }",
        ["--runtime", "skewed.py"],
        "bug",
        "times as large as",
    ),
    "a frozen batch": (
        """g (float[batch,2,4] x) => (float[batch,8] y) <int64[2] to = {1,8}> {
            [flat] r = Reshape(x, to)  y = Softmax(r) }""",
        [],
        "invalid-model",
        "the Reshape 'flat' takes only batch = 1",
    ),
    "a frozen length": (
        """g (float[seq,1,8] x) => (float[seq,1,8] y) <int64[3] heads = {6,2,4}, int64[3] back = {6,1,8}> {
            h = Reshape(x, heads)  s = Softmax(h)  y = Reshape(s, back) }""",
        [],
        "invalid-model",
        "seq = 6",
    ),
    "a false output shape": (
        """g (float[1,1,5,5] x) => (float[1,1,4,4] y) {
            y = LpPool<ceil_mode = 1, kernel_shape = [2,2], pads = [1,1,1,1], strides = [2,2]>(x) }""",
        [],
        "invalid-model",
        "[1,1,3,3]",
    ),
    "a kernel without its epsilon": (
        """g (float[1,3,4,4] x) => (float[1,3,4,4] y) <float[1,3,1,1] bias = {0, -9, 0.5}> {
            s = Add(x, bias)  a = Relu(s)  y = MeanVarianceNormalization<axes = [0,2,3]>(a) }""",
        [],
        "bug",
        "NaN",
    ),
}


@pytest.fixture
def check(cli):
    def run(*arguments):
        ran = cli("check", *arguments, "--json")
        return {**json.loads(ran.out), "exit": ran.status}

    return run


@pytest.fixture
def one_cause(cli, check):
    """Returns what `check` says, once the other commands have given the same cause."""

    def run(*arguments):
        found = check(*arguments)
        assert found["exit"] == 1
        for folder, command in (("repro", []), ("mended", ["workaround"])):
            result = json.loads(cli(*command, *arguments, "-o", folder, "--json").out)
            assert result["cause"]["kind"] == found["cause"]["kind"], command
        return {**found, "kind": found["cause"]["kind"], "evidence": " ".join(found["cause"]["evidence"])}

    return run


@pytest.mark.parametrize("name", FAILING)
def test_every_command_gives_the_one_cause(name, one_cause, tmp_path):
    graph, flags, kind, named = FAILING[name]
    (tmp_path / "skewed.py").write_text(SKEWED_MEANS)
    found = one_cause(write(tmp_path, graph, opset=18), *flags)
    assert found["kind"] == kind and named in found["evidence"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_honest_conversion_passes_and_shows_its_error(precision, check, tmp_path):
    arguments = save_pair(tmp_path, precision)
    found, feeds = check(*arguments, "--runtime", "ort-cpu"), dict(np.load(arguments[-1]))
    got, true = (evaluate(onnx.load(path), feeds)["y"] for path in arguments[:3:2])
    [output] = found["outputs"]
    assert found["exit"] == 0 and output["name"] == "y" and output["error"] < output["allowed"]
    assert output["error"] == pytest.approx(np.linalg.norm(got - true) / np.linalg.norm(true), rel=0.3, abs=1e-6)


@pytest.mark.parametrize(
    ("precision", "changes", "node"),
    [
        ("fp16", {"w2": lambda w: 2 * w, "b2": lambda b: 2 * b}, "'mm2'"),
        ("dynamic", {"b1": np.zeros_like}, "'add1'"),
        ("qdq", {"b2": np.zeros_like}, "'add2'"),
        ("qdq", {"w2": lambda w: 1.1 * w}, "'mm2'"),
    ],
)
def test_a_converters_mistake_is_a_bug_at_its_node(precision, changes, node, one_cause, tmp_path):
    found = one_cause(*save_pair(tmp_path, precision, **changes))
    assert (found["kind"], found["cause"]["step"]) == ("bug", "convert") and node in found["evidence"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_scale_may_move_from_one_layer_to_the_next(precision, check, tmp_path):
    factors = np.float32(np.geomspace(0.6, 1, 64))
    moved = {"w1": lambda w: w * factors, "b1": lambda b: b * factors, "w2": lambda w: w / factors[:, None]}
    assert check(*save_pair(tmp_path, precision, **moved))["exit"] == 0


def test_a_named_runtime_that_hides_an_overflow_passes_and_says_so(check, tmp_path):
    found = check(write(tmp_path, OVERFLOWS), *TO_FP16, "--runtime", "ort-cpu")
    assert found["exit"] == 0 and any("overflow" in line and "'square'" in line for line in found["unchecked"])


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[2,64] x) => (float[2,8] v, int64[2,8] i) <int64[1] k = {8}> { v, i = TopK<sorted = 0>(x, k) }",
        """g (float[1,1,6,6] x) => (float[1,1,4,4] y) { y = AveragePool
            <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1, count_include_pad = 1>(x) }""",
    ],
)
def test_a_right_kernel_passes_whatever_the_evaluator_says(graph, check, tmp_path):
    assert check(write(tmp_path, graph, opset=18))["exit"] == 0


def test_an_export_in_training_mode_is_named(one_cause, tmp_path):
    np.savez("inputs.npz", x=noise(4, 8))
    np.savez("expected.npz", y=np.tanh(noise(4, 8)))
    found = one_cause(write(tmp_path, DROPS), "--inputs", "inputs.npz", "--expected", "expected.npz")
    assert found["kind"] == "invalid-model" and "the Dropout 'drop'" in found["evidence"]


def test_nothing_compared_is_no_pass(check, tmp_path):
    found = check(write(tmp_path, DROPS))
    assert (found["exit"], found["outputs"]) == (2, []) and "'y'" in found["unchecked"][0]


def test_kernels_that_no_other_runtime_has_are_listed_as_unchecked(check, tmp_path):
    graph = "g (float[4,4] x) => (float[4,4] y) { a = Tanh(x)  y = com.microsoft.Inverse(a) }"
    found = check(write(tmp_path, graph, domains=MICROSOFT))
    assert found["exit"] == 0 and any("No kernel was checked" in line for line in found["unchecked"])


def test_a_decoders_positions_follow_its_past(check, tmp_path):
    def decoder(name, limit):
        graph = f"""g (int64[b,s] input_ids, int64[b,total] attention_mask, int64[b,s] position_ids,
            float[b,3,past,4] "past_key_values.0.key") => (float[b,s] y) <int64 limit = {{{limit}}}> {{
            p = Min(position_ids, limit)  y = Cast<to = 1>(p) }}"""
        return write(tmp_path, graph, name)

    found = check(decoder("bad.onnx", 27), "--against", decoder("good.onnx", 999), "--shapes", "past=200,s=1")
    assert found["cause"]["kind"] == "bug" and "27.0 instead of 200.0" in json.dumps(found)


@needs_rtx
def test_a_missing_plugin_is_not_blamed_on_the_inputs_that_we_made(one_cause, tmp_path):
    table = ", ".join(["0.5"] * 8)
    graph = f"""g (int32[b,s] ids, int32[b,s] kinds) => (float[b,s,4] y)
        <float[2,4] t = {{{table}}}, float[4] g = {{1,1,1,1}}, float[4,4] w = {{{table}, {table}}}> {{
        e, m = com.microsoft.EmbedLayerNormalization(ids, kinds, t, t, t, g, g)  y = MatMul(e, w) }}"""
    found = one_cause(write(tmp_path, graph, domains=MICROSOFT), "--runtime", "trt-rtx")
    assert found["kind"] == "unsupported" and [each["op"] for each in found["blockers"]] == ["EmbedLayerNormalization"]


@needs_rtx
def test_a_reduction_keeps_an_invalid_model_invalid(one_cause, tmp_path):
    graph = "g (float[1,4,6,6] x) => (float[1,4,6,6] y) <float[4] s = {0.1, -0.2, 0.3, 0.4}> { y = PRelu(x, s) }"
    assert one_cause(write(tmp_path, graph), "--runtime", "trt-rtx")["kind"] == "invalid-model"
    with pytest.raises(Exception, match="broadcast"):
        evaluate(onnx.load("repro/model.onnx"), dict(np.load("repro/inputs.npz")))


def test_a_missing_locale_is_the_machines_fault(one_cause, tmp_path):
    with pytest.raises(locale.Error):
        locale.setlocale(locale.LC_ALL, "tlh_AQ.UTF-8")
    graph = """g (string[2] x) => (string[2] y) {
        y = StringNormalizer<case_change_action = "LOWER", locale = "tlh_AQ.UTF-8">(x) }"""
    found = one_cause(write(tmp_path, graph))
    assert found["kind"] == "resources" and "tlh_AQ.UTF-8" in found["cause"]["summary"]


def test_a_cure_that_leaves_no_int8_says_so(cli, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    x, chain = noise(4, 64), "  ".join(f"t{n + 1} = Neg(t{n})" for n in range(9))
    x[:, 0] = 700
    model = onnx.load(write(tmp_path, f"g (float[4,64] x) => (float[4,64] t9) {{ t0 = MatMul(x, w)  {chain} }}"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(64, 64) * (np.arange(64) > 0)[:, None], "w"))
    onnx.save(model, "fp32.onnx")
    np.savez("inputs.npz", x=x)
    quantize_dynamic("fp32.onnx", "int8.onnx")
    ran = cli("workaround", "int8.onnx", "--against", "fp32.onnx", "--inputs", "inputs.npz")
    assert "Cause: rounding" in ran.out + ran.err and "no int8 is left" in ran.out + ran.err


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind, whose processor has AVX2 and no VNNI")
def test_a_documented_loss_of_accuracy_is_unsupported(one_cause, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec valgrind -q --tool=none {sys.executable} "$@"\n')
    python.chmod(0o755)
    graph = f"""g (uint8[4,16] x) => (int32[4,4] y) <int8[16,4] w = {{{", ".join(["120"] * 64)}}}> {{
        y = MatMulInteger(x, w) }}"""
    np.savez("inputs.npz", x=np.full((4, 16), 250, np.uint8))
    found = one_cause(write(tmp_path, graph), "--inputs", "inputs.npz", "--runtime", f"ort-cpu:python={python}")
    assert found["kind"] == "unsupported" and "x64quantprecision" in found["evidence"]


def test_a_workaround_leaves_none_of_two_mistakes(cli, check, tmp_path):
    arguments = save_pair(tmp_path, "dynamic", w1=lambda w: 1.2 * w, b2=lambda b: b + np.eye(10)[0] * 0.25)
    assert cli("workaround", *arguments, "-o", "out").status == 0
    feeds = dict(np.load(arguments[-1]))
    got, true = (evaluate(onnx.load(path), feeds)["y"] for path in ("out/workaround.onnx", arguments[2]))
    assert abs((got - true).mean(0)).max() < 0.1 and check("out/workaround.onnx", *arguments[1:])["exit"] == 0


def test_generated_inputs_show_a_mask_that_a_converter_dropped(check, tmp_path):
    graph = "g (float[b,s] x, float[b,s] attention_mask) => (float[b,s] y) { t = Tanh(x)  y = %s }"
    original = write(tmp_path, graph % "Mul(t, attention_mask)", "original.onnx")
    assert check(write(tmp_path, graph % "Identity(t)"), "--against", original)["cause"]["kind"] == "bug"


def test_a_metric_that_does_not_apply_is_listed_as_unchecked(check, tmp_path):
    graph = "g (float[4096,2] x) => (int64[4096,1] y) { %s  y = ArgMax<axis = 1>(t) }"
    original = write(tmp_path, graph % "t = Identity(x)", "original.onnx")
    np.savez("inputs.npz", x=1 + noise(4096, 2) / 100)
    converted = write(tmp_path, graph % "t = Cast<to = 10>(x)")
    found = check(converted, "--against", original, "--inputs", "inputs.npz", "--metric", "top:1")
    assert found["exit"] == 0 and "--metric does not apply to 'y'" in found["unchecked"][0]
