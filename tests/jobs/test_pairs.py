"""A converted model against its original. The judge is ONNX Runtime, run here on the files that were written."""

import json
import os
import shlex

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import reducer
from corpus import hosts
from corpus.conversions import MISTAKES, plant, without_names
from reducer.base.failure import Failure, Kind, Stage
from reducer.bundle.private import write_side_findings
from reducer.graph.store import Store
from reducer.oracle.oracle import SideFinding
from reducer.oracle.signature import Signature
from reducer.subjects.messages import MessageReader
from reducer.subjects.runtime import Runtime
from tests.helpers import all_bytes, buried, case_of, evaluate, needs_ort, noise, ops, parse, run_script, write

CULPRITS = {
    "swapped operands": {"Sub"},
    "lost attribute": {"LeakyRelu"},
    "wrong axis": {"LogSoftmax"},
    "bad fold": {"Add", "Mul"},
    "stale weight": {"MatMul"},
}
PAIR = ["model.onnx", "--against", "original.onnx", "--inputs", "inputs.npz", "--runtime", "ort-cpu"]


def save_pair(folder, converted, original, **inputs):
    onnx.save(converted, folder / "model.onnx")
    onnx.save(original, folder / "original.onnx")
    np.savez(folder / "inputs.npz", **inputs)


def with_weights(graph, **weights):
    model = parse(graph)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def both(folder):
    feeds = dict(np.load(folder / "inputs.npz"))
    return [evaluate(onnx.load(folder / name), feeds) for name in ("model.onnx", "original.onnx")]


def disagree(folder):
    ours, theirs = both(folder)
    return any(ours[n].shape != theirs[n].shape or not np.allclose(ours[n], theirs[n], 0.01, 1e-3) for n in theirs)


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


# Each mistake once, by turns with and without names. `make test-all` takes both.
PLANTED = [
    (mistake, names)
    for at, mistake in enumerate(MISTAKES)
    for names in (True, False)
    if os.environ.get("OPERATOR_TESTS") == "all" or names == bool(at % 2)
]


@pytest.mark.parametrize(("mistake", "names"), PLANTED)
def test_a_planted_mistake_ends_at_its_own_nodes(cli, tmp_path, mistake, names):
    converted, original = (plant(hosts.branchy(300, 17), mistake, wrong) for wrong in (True, False))
    if not names:
        without_names(converted.model)
    save_pair(tmp_path, converted.model, original.model, **original.inputs)
    ran, out = cli(*PAIR, "-o", "out"), tmp_path / "out"
    assert ran.status == 0, ran.err
    for side in ("model.onnx", "original.onnx"):
        assert sorted(ops(out / side)) == sorted(CULPRITS[mistake])
    assert disagree(out)
    assert report_of(out)["cause"]["kind"] == "bug" and "github.com" not in ran.out
    shared = all_bytes((out / "repro.zip").read_bytes())
    assert b"original.onnx" in shared and b"host" not in shared and b"layer" not in shared


def convolutions(fold, error=0.0, names=True):
    """Three of Conv, BatchNormalization and Relu. Folded, each Conv keeps its name, which then means another tensor."""
    rng, weights, lines = np.random.default_rng(1), {}, []
    for at in range(3):
        w, (scale, shift, mean) = rng.standard_normal((4, 4, 3, 3)) / 6, rng.standard_normal((3, 4))
        var, last = rng.uniform(0.5, 2, 4), "y" if at == 2 else f"x{at + 1}"
        if fold:
            factor = scale / np.sqrt(var + 1e-5)
            weights |= {f"w{at}": w * factor[:, None, None, None], f"b{at}": shift - mean * factor + error * (at == 1)}
            lines += [f"c{at} = Conv<pads=[1,1,1,1]>(x{at}, w{at}, b{at}) {last} = Relu(c{at})"]
        else:
            weights |= {f"w{at}": w, f"s{at}": scale, f"b{at}": shift, f"m{at}": mean, f"v{at}": var}
            lines += [
                f"c{at} = Conv<pads=[1,1,1,1]>(x{at}, w{at}) "
                f"n{at} = BatchNormalization(c{at}, s{at}, b{at}, m{at}, v{at}) {last} = Relu(n{at})"
            ]
    graph = f"g (float[1,4,8,8] x0) => (float[1,4,8,8] y) {{ {' '.join(lines)} }}"
    model = with_weights(graph, **{name: value.astype(np.float32) for name, value in weights.items()})
    if not names:
        without_names(model)
    return model


def test_a_right_fold_passes(cli, tmp_path):
    save_pair(tmp_path, convolutions(True), convolutions(False), x0=noise(1, 4, 8, 8))
    ran = cli("check", *PAIR)
    assert ran.status == 0 and "agrees with its original" in ran.out


@pytest.mark.parametrize("names", [True, False])
def test_among_right_folds_the_pair_shows_the_wrong_one_and_no_other_difference(cli, tmp_path, names):
    save_pair(tmp_path, convolutions(True, 0.75, names), convolutions(False), x0=noise(1, 4, 8, 8))
    assert cli(*PAIR, "-o", "out").status == 0
    out = tmp_path / "out"
    assert (ops(out / "model.onnx"), ops(out / "original.onnx")) == (["Conv"], ["Conv", "BatchNormalization"])
    (ours,), (theirs,) = (outputs.values() for outputs in both(out))
    assert np.allclose(ours - theirs, 0.75, atol=1e-4)


def test_a_tensor_that_the_converter_holds_in_another_shape_is_not_the_difference(cli, tmp_path):
    head, weights = "g (float[2,3,4] x) => (float[2,3,4] y)", {"w": noise(4, 4), "b": noise(4) + 3}
    original = with_weights(f"{head} {{ s = Sin(x) m = MatMul(s, w) a = Add(m, b) t = Sin(a) y = Exp(t) }}", **weights)
    converted = with_weights(
        f"""{head} <int64[2] flat = {{-1,4}}, int64[3] back = {{2,3,4}}> {{
            s = Sin(x) r = Reshape(s, flat) a = Gemm(r, w) t = Sin(a) e = Exp(t) y = Reshape(e, back)
        }}""",
        w=weights["w"],
    )
    save_pair(tmp_path, converted, original, x=noise(2, 3, 4))
    assert cli(*PAIR, "-o", "out").status == 0
    out = tmp_path / "out"
    assert ops(out / "model.onnx") == ["Reshape", "Gemm"]
    (ours,), (theirs,) = (outputs.values() for outputs in both(out))
    assert ours.shape == theirs.shape and np.isin((theirs - ours).round(3), weights["b"].round(3)).all()


def test_a_wrong_shape_that_is_the_mistake_stays(cli, tmp_path):
    graph = "g (float[4,4] x) => (float[4,4] y) {{ s = Sin(x) m = ReduceMax<axes=[1], keepdims={}>(s) y = Sub(s, m) }}"
    save_pair(tmp_path, parse(graph.format(0)), parse(graph.format(1)), x=noise(4, 4))
    assert cli(*PAIR, "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ops(tmp_path / "out/original.onnx") == ["ReduceMax"]
    assert disagree(tmp_path / "out")


INSIDE = "p = Cos(a) q = Softmax<axis=AXIS>(p) o = Exp(q)"
HOLDERS = {
    "If": f"""b = If(c) <
        then_branch = t () => (float[3,5] o) {{ {INSIDE} }}, else_branch = e () => (float[3,5] n) {{ n = Abs(a) }}>""",
    "Loop": f"""trips = Constant<value = int64 {{3}}>() b = Loop(trips, c, a) <
        body = l (int64 i, bool go, float[3,5] s) => (bool on, float[3,5] next) {{
            on = Identity(go) {INSIDE} next = Add(s, o) }}>""",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_mistake_in_a_body_is_lifted_out(cli, tmp_path, holder):
    graph = f"g (float[3,5] x, bool c) => (float[3,5] y) {{ a = Sin(x) {HOLDERS[holder]} y = Tanh(b) }}"
    save_pair(tmp_path, *(parse(graph.replace("AXIS", axis)) for axis in "01"), x=noise(3, 5), c=np.array(True))
    assert cli(*PAIR, "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ops(tmp_path / "out/original.onnx") == ["Softmax"]
    assert disagree(tmp_path / "out")


def test_a_node_whose_meaning_changed_with_the_opset_is_named(cli, tmp_path):
    graph = "g (float[2,3,5] x) => (float[2,3,5] y) { a = Sin(x) b = Softmax<axis=1>(a) y = Exp(b) }"
    save_pair(tmp_path, parse(graph, opset=13), parse(graph, opset=11), x=noise(2, 3, 5))
    ran = cli("check", *PAIR)
    assert ran.status == 1 and "the Softmax that makes 'b'" in ran.out and "opset 13, and its original 11" in ran.out


def test_a_wrong_operand_is_named_and_no_runtime_is_examined(cli, tmp_path):
    graph = "g (float[3,5] x) => (float[3,5] y) {{ a = Sin(x) b = Cos(x) c = Add(a, b) d = Mul(c, {}) y = Exp(d) }}"
    save_pair(tmp_path, parse(graph.format("a")), parse(graph.format("b")), x=noise(3, 5))
    ran = cli(*PAIR, "-o", "out", "-v")
    assert ops(tmp_path / "out/model.onnx") == ["Mul"] and "where the original reads" in ran.out
    assert (tmp_path / "out/report.html").read_text().count(">Mul</text>") == 2
    for command in ("explain", "versions"):
        refused = cli(command, "out")
        assert refused.status == 2 and "the converter made the difference" in refused.err


def test_scrub_withholds_the_zip_for_a_weight_that_only_the_original_has(cli, tmp_path):
    head = "g (float[4] x) => (float[4] y)"
    original = with_weights(f"{head} {{ s = Sin(x) y = Mul(s, gain) }}", gain=noise(4))
    save_pair(tmp_path, parse(f"{head} {{ s = Sin(x) y = Neg(s) }}"), original, x=noise(4))
    ran = cli(*PAIR, "--scrub", "-o", "out")
    assert ran.status == 2 and not (tmp_path / "out/repro.zip").exists()
    assert "w0 of the original" in [value["name"] for value in report_of(tmp_path / "out")["privacy"]["values"]]


def test_a_stopped_reduction_resumes_but_not_against_another_original(cli, tmp_path):
    converted, original = (plant(hosts.branchy(40, 17), "wrong axis", wrong) for wrong in (True, False))
    save_pair(tmp_path, converted.model, original.model, **original.inputs)
    out = tmp_path / "out"
    cli(*PAIR, "-o", "out", "--time-budget", "0.001")
    assert disagree(out) and not report_of(out)["minimal"]
    assert "resuming" in cli(*PAIR, "-o", "out").out
    assert ops(out / "original.onnx") == ["LogSoftmax"] and report_of(out)["minimal"]
    onnx.save(converted.model, tmp_path / "original.onnx")
    assert cli(*PAIR, "-o", "out").status == 3


NORM = """g ({t}[4,8] secret_input) => ({t}[4,8] secret_output) <{t} two = {{{two}}}> {{
    secret_wide = Add(secret_input, secret_input)
    secret_square = Pow(secret_wide, two)
    secret_mean = ReduceMean<axes=[-1]>(secret_square)
    secret_root = Sqrt(secret_mean)
    secret_output = Div(secret_wide, secret_root)
}}"""


def test_an_overflow_ends_at_its_node_and_replays(cli, tmp_path):
    converted, original = parse(NORM.format(t="float16", two=16384)), parse(NORM.format(t="float", two=2))
    save_pair(tmp_path, converted, original, secret_input=noise(4, 8) * 300)
    ran, out = cli(*PAIR[:-1], "reference", "--scrub", "-o", "out"), tmp_path / "out"
    assert ran.status == 0
    assert (ops(out / "model.onnx"), ops(out / "original.onnx")) == (["Pow"], ["Cast", "Pow"])
    (ours,), (theirs,) = (outputs.values() for outputs in both(out))
    assert np.isinf(ours).all() and np.isfinite(theirs).all()
    assert report_of(out)["cause"]["kind"] == "overflow"
    assert b"secret" not in all_bytes((out / "repro.zip").read_bytes())
    assert run_script(out).returncode == 1
    replayed = cli("check", out / "repro.zip", "--json")
    assert replayed.status == 1 and json.loads(replayed.out)["cause"]["kind"] == "overflow"
    assert "only options are varied" in cli("explain", out).out
    onnx.save(onnx.load(out / "original.onnx"), out / "model.onnx")
    assert run_script(out).returncode == 0 and cli("check", out).status == 0


def test_ordinary_loss_passes(cli, tmp_path):
    converted, original = parse(NORM.format(t="float16", two=16384)), parse(NORM.format(t="float", two=2))
    save_pair(tmp_path, converted, original, secret_input=noise(4, 8))
    assert cli("check", *PAIR).status == 0


@pytest.mark.parametrize(("step", "operands", "kind"), [(2.0, "q, h", "rounding"), (0.03, "h, q", "bug")])
def test_coarse_quantisation_is_told_from_a_mistake_beside_it(cli, tmp_path, step, operands, kind):
    head = "g (float[8,32] x) => (float[8,32] y)"
    converted = parse(
        f"""{head} <float step = {{{step}}}, int8 zero = {{0}}> {{
            s = Sin(x) i = QuantizeLinear(s, step, zero) q = DequantizeLinear(i, step, zero)
            h = Tanh(x) y = Sub({operands})
        }}"""
    )
    save_pair(tmp_path, converted, parse(f"{head} {{ s = Sin(x) h = Tanh(x) y = Sub(s, h) }}"), x=noise(8, 32))
    ran = cli("check", *PAIR, "--json")
    assert ran.status == 1 and json.loads(ran.out)["cause"]["kind"] == kind


@pytest.mark.parametrize(("flipped", "kind"), [(True, "bug"), (False, "rounding")])
def test_a_flipped_kernel_is_told_from_quantisation_by_channel(cli, tmp_path, flipped, kind):
    head, weight = (
        "g (float[1,4,6,6] x) => (float[1,4,6,6] y)",
        noise(4, 4, 3, 3) * np.float32([1, 2, 9, 4])[:, None, None, None],
    )
    steps = np.abs(weight).max(axis=(1, 2, 3)) / (127 if flipped else 3)
    integers = (weight / steps[:, None, None, None]).round().astype(np.int8)[:, :, :: -1 if flipped else 1]
    conv = "s = Sin(x) y = Conv<pads=[1,1,1,1]>(s, w)"
    converted = with_weights(f"{head} {{ w = DequantizeLinear<axis=0>(q, steps) {conv} }}", q=integers, steps=steps)
    save_pair(tmp_path, converted, with_weights(f"{head} {{ {conv} }}", w=weight), x=noise(1, 4, 6, 6))
    assert cli(*PAIR, "--metric", "cosine:0.999999", "-o", "out").status == 0
    assert report_of(tmp_path / "out")["cause"]["kind"] == kind
    (ours,), (theirs,) = (outputs.values() for outputs in both(tmp_path / "out"))
    assert np.linalg.norm(ours - theirs) > 0.05 * np.linalg.norm(theirs)


def test_ports_that_do_not_correspond_are_named(cli, tmp_path):
    converted = parse("g (float[2] x, float[2] extra) => (float[2] logits) { logits = Add(x, extra) }")
    save_pair(tmp_path, converted, parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), x=noise(2))
    ran = cli("check", *PAIR)
    assert ran.status == 2 and all(name in ran.err for name in ("'extra'", "'logits'", "'y'"))
    ran = cli("check", "model.onnx", "--against", "absent.onnx")
    assert ran.status == 2 and "cannot read the model absent.onnx" in ran.err


def test_the_api_takes_and_returns_both_models():
    graph = "g (float[3,5] x) => (float[3,5] y) {{ a = Sin(x) b = Softmax<axis={}>(a) y = Exp(b) }}"
    result = reducer.reduce(parse(graph.format(0)), against=parse(graph.format(1)), runtime="ort-cpu")
    assert ops(result.model) == ops(result.original) == ["Softmax"]
    (ours,), (theirs,) = (evaluate(side, result.inputs).values() for side in (result.model, result.original))
    assert not np.allclose(ours, theirs)


@needs_ort
def test_a_runtime_that_is_wrong_on_a_right_conversion_is_blamed(cli, tmp_path):
    model, inputs = buried(tmp_path, "ort-layernorm-pow4", nodes=20)
    ran = cli("check", model, "--against", model, "--inputs", inputs, "--runtime", "ort-cpu", "--json")
    cause = json.loads(ran.out)["cause"]
    assert cause["kind"] == "bug" and "ONNX Runtime" in cause["summary"]


def test_a_side_findings_command_has_the_original(cli, tmp_path):
    converted, original = (case_of(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Sin", "Cos"))
    feeds = {"x": Store(tmp_path / "store").put(noise(2))}
    case = converted.replace(feeds=feeds, original=original.replace(feeds=feeds))
    finding = SideFinding(Signature.of(Failure(Kind.MISMATCH, Stage.RUN), case, MessageReader()), case)
    [found] = write_side_findings(tmp_path, {"1": finding}, Runtime("ort-cpu"), [])
    assert cli(*shlex.split(found["command"])[1:], "-o", "out").status == 0


def test_a_mistake_before_a_cast_to_floats_is_reduced_to_wrong_values(cli, tmp_path):
    graph = """g (int64[1,4] x) => (float[1,1,4] y) <int64 most = {{27}}, int64[1] axes = {{1}}> {{
        {} row = Unsqueeze({}, axes)  a = Cast<to = 1>(row)  b = Cast<to = 1>(a)  s = Sin(b)  y = Neg(s) }}"""
    good = write(tmp_path, graph.format("", "x"), "good.onnx")
    bad = write(tmp_path, graph.format("low = Min(x, most)", "low"), "bad.onnx")
    np.savez("in.npz", x=[[26, 27, 28, 29]])
    assert cli(bad, "--against", good, "--inputs", "in.npz", "-o", "out").status == 0
    feeds = dict(np.load("out/inputs.npz"))
    [ours], [theirs] = (evaluate(onnx.load(f"out/{side}.onnx"), feeds).values() for side in ("model", "original"))
    assert ours.dtype == theirs.dtype and (ours != theirs).any() and len(ops(tmp_path / "out/model.onnx")) <= 2


def test_a_mask_that_rounds_to_infinity_is_not_named_as_a_loss(cli, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    text = (
        "g (float[4,32] x, float[4,32] mask) => (float[4,32] y) { [lossy] h = MatMul(x, u) [masking] m = Add(h, mask)"
    )
    weights = noise(32, 32) / 6
    weights[0, 0] = 25
    original = with_weights(text + " y = Softmax(m) }", u=weights)
    mask = np.where(np.arange(128).reshape(4, 32) % 32 > 20, np.finfo(np.float32).min, 0).astype(np.float32)
    save_pair(tmp_path, original, original, x=noise(4, 32) * (np.arange(32) > 0), mask=mask)
    quantize_dynamic(tmp_path / "original.onnx", tmp_path / "model.onnx", reduce_range=True)
    evidence = json.loads(cli("check", *PAIR, "--metric", "cosine:0.99999", "--json").out)["cause"]["evidence"]
    assert "'lossy'" in next(line for line in evidence if line.startswith("Converting"))
