"""What "Verified" means, the repairs of exports, and the last resort."""

import json
import runpy

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from corpus.shipping import task_named
from tests.helpers import evaluate, needs_openvino, needs_ort, needs_rtx, noise, parse, write

TWICE = """g (float[4,4] x, float[4,4] z, float[4] w, float[4] mask) => (float[4] y) <float one = {1}> {
    t = Transpose(x)  a = MatMul(t, w)  u = Transpose(z)  b = MatMul(u, w)
    inverse = Sub(one, mask)  am = Mul(a, mask)  bm = Mul(b, inverse)  y = Add(am, bm) }"""
BRANCHES = """g (float[4,4] x, float[4,4] z, float[4] w, int64 step) => (float[4] y) <int64 zero = {0}> {
    first = Equal(step, zero)
    y = If(first) <then_branch = a () => (float[4] o) { t = Transpose(x)  o = MatMul(t, w) },
                   else_branch = b () => (float[4] p) { u = Transpose(z)  p = MatMul(u, w) }> }"""
X, Z, W = noise(4, 4), noise(8, 4)[4:], noise(12)[8:]


def optimised(path, feeds):
    import onnxruntime as ort

    return ort.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)


def worked_on(cli, model, *flags):
    ran = cli("workaround", model, "-o", "out", "--json", *flags)
    assert ran.status == 0, ran
    return json.loads(ran.out), model.parent / "out/workaround.onnx"


@needs_ort
@pytest.mark.parametrize("given", [[1, 0], [1]], ids=["both samples given", "one given"])
def test_a_second_place_that_one_sample_hides_is_mended_too(given, cli, tmp_path):
    samples = {level: {"x": X, "z": Z, "w": W, "mask": np.full(4, level, np.float32)} for level in (1, 0)}
    for level in given:
        np.savez(tmp_path / f"{level}.npz", **samples[level])
    found, path = worked_on(cli, write(tmp_path, TWICE), *(f"--inputs={level}.npz" for level in given))
    assert found["verified"] and found["proof"]["given"] == len(given) and found["proof"]["fresh"] == 2
    for level, expected in ((1, X.T @ W), (0, Z.T @ W)):
        np.testing.assert_allclose(optimised(path, samples[level])[0], expected, atol=1e-5)


@needs_ort
def test_a_branch_that_no_input_took_is_mended_too(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=X, z=Z, w=W, step=0)
    _, path = worked_on(cli, write(tmp_path, BRANCHES), "--inputs", "in.npz")
    np.testing.assert_allclose(optimised(path, {"x": X, "z": Z, "w": W, "step": np.array(5)})[0], Z.T @ W, atol=1e-5)


@needs_ort
def test_a_model_that_the_checker_rejects_comes_back_valid(cli, tmp_path):
    text = "g (float[4,4] x, float[4] w) => (float[4] y) { y = MatMul(t, w)  t = Transpose(x) }"
    found, path = worked_on(cli, write(tmp_path, text))
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(optimised(path, {"x": X, "w": W})[0], X.T @ W, atol=1e-5)
    assert found["verified"]


@needs_ort
def test_one_input_alone_is_not_called_verified(cli, tmp_path):
    text = "g (int64[1,1] s) => (float[4] y) <int64[1] k = {1}, float[2,2] x = {1,2,3,4}> {"
    np.savez(tmp_path / "in.npz", s=[[4]])
    ran = cli(
        "workaround", write(tmp_path, f"{text} t = Reshape(s, k)  y = Reshape(x, t) }}", opset=21), "--inputs=in.npz"
    )
    assert ran.status == 0 and "Not verified" in ran.out and "Verified" not in ran.out


@needs_ort
def test_constants_of_the_wrong_type_and_rank_are_repaired(cli, tmp_path):
    text = """g (float[1,2,3,3] x) => (float[1,2,3,3] y) <double two = {2}, float[2] slope = {0.5, -1}, int64 one = {1}>
    { h = Div(x, two)  p = PRelu(h, slope)  y = Add(p, one) }"""
    _, path = worked_on(cli, write(tmp_path, text))
    half = noise(1, 2, 3, 3) / 2
    expected = np.where(half < 0, half * np.reshape([0.5, -1], (2, 1, 1)), half) + 1
    np.testing.assert_allclose(optimised(path, {"x": 2 * half})[0], expected, atol=1e-6)


NORMALISES = """g (float[4,8] x, int64[4,8] i) => (float[4,8] y, float[4,8] z) <float k = {SCALE}> {
    [cast] f = Cast<to=1>(i)  [add] z = Add(f, x)  [scale] b = Mul(x, k)
    [square] s = Mul(b, b)  [mean] r = ReduceMean(s)  [root] q = Sqrt(r)  [divide] y = Div(b, q) }"""


@needs_ort
@pytest.mark.parametrize(
    ("scale", "declares", "flags"),
    [
        (3, True, []),
        (3, False, []),
        (300, True, []),
        (300, True, ["--fail-regex", "Type"]),
        (300, False, ["--against", "model.onnx"]),
    ],
)
def test_a_converters_forgotten_cast_is_repaired_and_so_is_an_overflow_behind_it(scale, declares, flags, cli, tmp_path):
    float16 = pytest.importorskip("onnxconverter_common.float16", reason="needs the fp16 extra")
    model = onnx.load(write(tmp_path, NORMALISES.replace("SCALE", str(scale))))
    feeds = {"x": noise(4, 8), "i": np.ones((4, 8), np.int64)}
    expected = evaluate(model, feeds)
    onnx.save(float16.convert_float_to_float16(model, disable_shape_infer=not declares), tmp_path / "half.onnx")
    found, path = worked_on(cli, tmp_path / "half.onnx", *flags)
    assert found["verified"] and found["model"]["steps"][0]["nodes"] == ["Cast cast"]
    actual = ReferenceEvaluator(onnx.load(path)).run(None, {**feeds, "x": feeds["x"].astype(np.float16)})
    assert [x.dtype for x in actual] == [np.float16] * 2
    np.testing.assert_allclose(actual, list(expected.values()), atol=0.01)


@needs_ort
def test_a_cast_stays_wide_for_a_reader_that_is_valid(cli, tmp_path):
    text = """g (int64[4] i, float16[4] x) => (float16[4] y, float[4] n) <float k = {1000}> {
        f = Cast<to=1>(i)  y = Min(f, x)  n = Div(f, k) }"""
    _, path = worked_on(cli, write(tmp_path, text))
    feeds = {"i": np.array([2999, 70000, 100000, 30999]), "x": W.astype(np.float16)}
    np.testing.assert_allclose(optimised(path, feeds)[1], feeds["i"] / 1000, 1e-6)


@needs_ort
def test_computed_floats_of_two_widths_meet_in_the_wider(cli, tmp_path):
    text = "g (float[4] x, double[4] d) => (bool[4] y) { a = Sin(x)  b = Neg(d)  y = Less(a, b) }"
    _, path = worked_on(cli, write(tmp_path, text))
    assert optimised(path, {"x": 0 * W, "d": np.array([1, -1, 1e-60, -1e-60])})[0].tolist() == [False, True] * 2


@needs_ort
def test_a_repaired_conversion_that_departs_from_its_original_is_not_verified(cli, tmp_path):
    write(tmp_path, "g (float[4] x) => (float[4] y) <float k = {2}> { y = Mul(x, k) }", "original.onnx")
    model = write(tmp_path, "g (float[4] x) => (float[4] y) <double k = {3}> { y = Mul(x, k) }")
    found, _ = worked_on(cli, model, "--against", "original.onnx")
    assert not found["verified"] and "wrong values" in found["proof"]["fails"]


@needs_ort
def test_a_frozen_dimension_is_freed_in_every_reshape(cli, tmp_path):
    text = """g (float[2,seq,8] x) => (float[2,seq,8] y)
    <int64[4] heads = {2,6,2,4}, int64[2] rows = {24,4}, int64[3] back = {2,6,8}>
    { h = Reshape(x, heads)  r = Reshape(h, rows)  s = Softmax(r)  y = Reshape(s, back) }"""
    _, path = worked_on(cli, write(tmp_path, text))
    powers = np.exp(x := noise(2, 11, 8)).reshape(-1, 4)
    np.testing.assert_allclose(optimised(path, {"x": x})[0], (powers / powers.sum(1)[:, None]).reshape(x.shape), 1e-5)


@needs_ort
def test_training_mode_is_switched_off(cli, tmp_path):
    text = "g (float[64] x) => (float[64] y) <float p = {0.5}, bool on = {1}> { d = Dropout(x, p, on)  y = Tanh(d) }"
    np.savez(tmp_path / "in.npz", x=(x := noise(64)))
    np.savez(tmp_path / "expected.npz", y=np.tanh(x))
    for flags in ([], ["--expected", "expected.npz"]):
        _, path = worked_on(cli, write(tmp_path, text), "--inputs", "in.npz", *flags)
        np.testing.assert_allclose(optimised(path, {"x": 2 * x})[0], np.tanh(2 * x), atol=1e-6)


@needs_ort
def test_a_mask_that_ruins_the_quantisers_scale_is_made_mild(cli, tmp_path):
    onnx.save(task_named("quant-mask-float-min").model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", scores=noise(4, 8), v=noise(8, 8)[4:], mask=[[1, 1, 1, 1, 1, 0, 0, 0]])
    found, path = worked_on(cli, tmp_path / "model.onnx", "--inputs", "in.npz", "--transform", "quantize-static")
    assert not task_named("quant-mask-float-min").confirm(tmp_path / "model.onnx", tmp_path / "in.npz", path.parent)
    assert "Max(x, x)" not in json.dumps(found["model"])


@pytest.mark.parametrize(
    ("name", "last_resort"),
    [
        pytest.param("ov-mod-large-int", False, marks=needs_openvino),
        pytest.param("ov-uint8-mul-saturates", False, marks=needs_openvino),
        pytest.param("ov-int64-div", True, marks=needs_openvino),
        pytest.param("ort-mvn-no-epsilon", False, marks=needs_ort),
        pytest.param("onnxruntime/splittosequence-keepdims", True, marks=needs_ort),
        pytest.param("trt-deconv-bf16", False, marks=needs_rtx),
    ],
)
def test_a_separate_script_confirms_it_on_new_inputs(name, last_resort, cli, tmp_path):
    task = task_named(name)
    model, inputs = task.write(tmp_path, nodes=12)
    found, _ = worked_on(cli, model, "--inputs", inputs, task.flag, task.target)
    assert found["verified"] and ("parts" in found) <= last_resort
    assert not task.confirm(model, inputs, tmp_path / "out")


FAULTY = """import onnx, onnxruntime
def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    wrong = any(node.op_type == "Atan" for node in onnx.load(path).graph.node)
    return {spec.name: y + wrong for spec, y in zip(session.get_outputs(), session.run(None, inputs))}
"""


@needs_ort
def test_the_runner_of_the_parts_takes_other_sizes_and_an_edit_of_it_is_kept(cli, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    model = write(tmp_path, "g (float[n,4] x) => (float[n,4] y) { a = Sin(x)  b = Atan(a)  y = Add(b, a) }")
    found, _ = worked_on(cli, model, "--runtime", "faulty.py")
    assert found["parts"]["runtimes"] == ["faulty.py", "ort-cpu:opt=none", "faulty.py"] and found["proof"]["sizes"]
    runner, x = tmp_path / "out/parts/run.py", noise(7, 4)
    actual = runpy.run_path(runner)["load"]()({"x": x})["y"]
    np.testing.assert_allclose(actual, np.arctan(np.sin(x)) + np.sin(x), atol=1e-6)
    runner.write_text(f"# Mine.\n{runner.read_text()}")
    worked_on(cli, model, "--runtime", "faulty.py", "--trim")
    assert any("# Mine." in path.read_text() for path in runner.parent.glob("*.py"))


@needs_openvino
def test_openvino_places_named_nodes_through_hetero(cli, tmp_path):
    """With no second device here, both are the CPU."""
    from reducer.subjects.runtime import Runtime
    from tests.helpers import case_of

    graph, backend = "g (float[4] x) => (float[4] y) { t = Sin(x)  y = Cos(t) }", Runtime("openvino").backend
    case = case_of(graph)
    assert backend.leaving_out(case, [case.nodes[0].proto]) is None
    options = backend.leaving_out(case.replace(options={"device": "GPU"}), [case.nodes[0].proto])
    assert options["on-cpu"] == "t" and "HETERO:GPU,CPU" in backend.option_code(options)[-1]
    assert cli("check", write(tmp_path, graph), "--runtime", "openvino:precision=f32,on-cpu=t").status == 0


@needs_ort
def test_the_quantisers_own_settings_come_before_any_node_in_fp32(cli, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model = parse("g (float[8,64] x) => (float[8,64] y) { h = MatMul(x, w)  y = Mul(h, undo) }")
    scales = np.float32(10) ** np.linspace(
        -2, 1, 64, dtype=np.float32
    )  # One step for all columns loses the small ones.
    weights = {"w": noise(64, 64) * scales, "undo": 1 / scales}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, tmp_path / "fp32.onnx")
    quantize_dynamic(tmp_path / "fp32.onnx", tmp_path / "int8.onnx")
    found, path = worked_on(cli, tmp_path / "int8.onnx", "--against", "fp32.onnx")
    assert "per_channel=True" in found["model"]["change"] and found["quantised"][1] > 0.9
    actual, expected = (evaluate(each, {"x": 3 * noise(8, 64)})["y"] for each in (onnx.load(path), model))
    assert np.linalg.norm(actual - expected) < 0.15 * np.linalg.norm(expected)


@needs_ort
def test_the_whole_model_is_built_only_for_what_has_cured_the_repro(cli, tmp_path):
    noting = (
        f"    print(*(n.op_type for n in onnx.load(path).graph.node), file=open({str(tmp_path / 'seen')!r}, 'a'))\n"
    )
    (tmp_path / "faulty.py").write_text(
        FAULTY.replace("Atan", "Softplus").replace("    wrong =", f"{noting}    wrong =")
    )
    nodes = " ".join(f"t{at + 1} = {'Softplus' if at == 20 else 'Sin'}(t{at})" for at in range(41))
    worked_on(cli, write(tmp_path, f"g (float[4] t0) => (float[4] t41) {{ {nodes} }}"), "--runtime", "faulty.py")
    whole = {line for line in (tmp_path / "seen").read_text().splitlines() if line.count("Sin") == 40}
    assert len({line for line in whole if "Softplus" not in line}) == 1
    assert not any(op in line for line in whole if "Softplus" in line for op in ("Max", "Neg"))


@needs_ort
@pytest.mark.parametrize("runtime", ["ort-cpu", "ort-cpu:opt=none"])
def test_a_frozen_size_that_no_guess_meets_is_read_from_the_error(runtime, cli, tmp_path):
    text = "g (float[n,seq,2,4] x) => (float[n,seq,8] y) <int64[3] s = {1,23,8}> { r = Reshape(x, s)  y = Tanh(r) }"
    found, path = worked_on(cli, write(tmp_path, text), "--runtime", runtime, "--shapes", "n=1,seq=7")
    assert found["cause"]["kind"] == "invalid-model"
    np.testing.assert_allclose(optimised(path, {"x": (x := noise(1, 5, 2, 4))})[0], np.tanh(x).reshape(1, 5, 8), 1e-5)


def test_a_false_declaration_that_a_tool_wrote_is_the_tools_fault(cli, tmp_path):
    pytest.importorskip("onnxslim", reason="needs the onnxslim extra")
    task = task_named("onnxslim/einsum-implicit-order")
    model, inputs = task.write(tmp_path, nodes=12)
    found, _ = worked_on(cli, model, "--inputs", inputs, task.flag, task.target)
    assert found["cause"]["kind"] == "bug" and not task.confirm(model, inputs, tmp_path / "out")


@needs_ort
def test_when_no_cut_works_it_says_that_the_whole_model_runs_elsewhere(cli, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    model = write(tmp_path, "g (float[4] x) => (float[4] y) { y = Atan(x) }")
    ran = cli("workaround", model, "--runtime", "faulty.py", "-o", "out")
    assert "all of it runs on ort-cpu" in " ".join(ran.out.split()) and "in parts" not in ran.out


@needs_ort
def test_it_says_so_if_no_other_size_was_verified(cli, tmp_path):
    text = "g (float[n,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }"
    np.savez(tmp_path / "in.npz", x=X, w=W)
    ran = cli("workaround", write(tmp_path, text), "--inputs=in.npz", "-o", "out")
    assert "Verified" in ran.out and "All had the same shapes" in ran.out


GROUPED = """g (int64[batch,new] input_ids, int64[batch,total] attention_mask,
   float[batch,1,past,width] "past_key_values.0.key", float[batch,1,past,width] "past_key_values.0.value")
  => (float[batch,new,32] y, float[batch,1,total,width] "present.0.key", float[batch,1,total,width] "present.0.value")
<int64[1] axis = {1}, int64 one = {1}, int64[2] rows = {9, 32}> {
    table = Reshape(tied, rows)
    x = com.microsoft.GatherBlockQuantized<block_size = 16>(table, input_ids, scales)
    counts = ReduceSum<keepdims = 0>(attention_mask, axis)  last = Sub(counts, one)  lasts = Cast<to = 6>(last)
    shape = Shape(attention_mask)  length = Gather(shape, one)  all = Cast<to = 6>(length)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
        x, "", "", "past_key_values.0.key", "past_key_values.0.value", lasts, all)
}"""


@needs_ort
@needs_rtx
def test_a_decoder_with_tied_sizes_and_tied_weights_is_rewritten_and_verified_on_other_sizes(cli, tmp_path):
    model, rng = parse(GROUPED, 21, ', "com.microsoft": 1'), np.random.default_rng(0)
    weights = {"tied": rng.integers(0, 256, (9, 4, 8), np.uint8), "scales": np.abs(noise(9, 4)) / 8}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, tmp_path / "model.onnx")

    def step(new, past):
        cache = {f"past_key_values.0.{name}": noise(1, 1, past, 16) for name in ("key", "value")}
        return {"input_ids": rng.integers(0, 9, (1, new)), "attention_mask": np.ones((1, new + past), int), **cache}

    np.savez(tmp_path / "in.npz", **step(3, 4))
    found, path = worked_on(cli, tmp_path / "model.onnx", "--inputs=in.npz", "--runtime", "trt-rtx")
    assert found["verified"] and found["model"] and found["proof"]["sizes"] == 2
    for feeds in (step(1, 11), step(5, 0)):
        for actual, expected in zip(optimised(path, feeds), optimised(tmp_path / "model.onnx", feeds), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


TWO_FAULTS = """import onnx, onnxruntime
def run(path, inputs):
    ops = {node.op_type for node in onnx.load(path).graph.node}
    if "Atan" in ops:
        raise RuntimeError("the kernel has crashed")
    session = onnxruntime.InferenceSession(path)
    return {spec.name: y + ("Softplus" in ops) for spec, y in zip(session.get_outputs(), session.run(None, inputs))}
"""


@needs_ort
def test_a_second_failure_in_a_part_is_mended_and_does_not_send_the_whole_model_away(cli, tmp_path):
    (tmp_path / "faulty.py").write_text(TWO_FAULTS)
    between = "  ".join(f"t{at + 1} = Sin(t{at})" for at in range(6))
    text = f"g (float[4] x) => (float[4] y) {{ t0 = Softplus(x)  {between}  b = Atan(t6)  y = Cos(b) }}"
    found, _ = worked_on(cli, model := write(tmp_path, text), "--runtime", "faulty.py")
    assert found["elsewhere"]["nodes"] == ["Atan b"] and found["parts"]["steps"][0]["nodes"] == ["Softplus t0"]
    actual = runpy.run_path(tmp_path / "out/parts/run.py")["load"]()({"x": W})["y"]
    np.testing.assert_allclose(actual, optimised(model, {"x": W})[0], atol=1e-6)


@needs_ort
def test_an_interrupted_search_hands_over_the_setting_that_it_has_found(cli, tmp_path, monkeypatch):
    import onnxruntime as ort

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("reducer.jobs.workaround.finder.Finder.changes", interrupt)
        ran = cli("workaround", model := write(tmp_path, TWICE), "-o", "out")
    found = json.loads((tmp_path / "out/workaround.json").read_text())
    assert "the best result so far" in ran.out and found["verified"]
    feeds = {"x": X, "z": Z, "w": W, "mask": np.ones(4, np.float32)}
    disabled = found["setting"]["options"]["disable"].split("+")
    session = ort.InferenceSession(tmp_path / "model.onnx", disabled_optimizers=disabled)
    np.testing.assert_allclose(session.run(None, feeds)[0], X.T @ W, atol=1e-5)
    np.testing.assert_allclose(optimised(worked_on(cli, model)[1], feeds)[0], X.T @ W, atol=1e-5)


@needs_ort
@pytest.mark.parametrize(("factor", "verified"), [(2, True), (3, False)])
def test_a_model_in_parts_is_held_to_its_original(factor, verified, cli, tmp_path):
    (tmp_path / "faulty.py").write_text(TWO_FAULTS)
    text = "g (float[4] x) => (float[4] y) <float k = {K}> { a = Mul(x, k)  b = Atan(a)  y = Cos(b) }"
    write(tmp_path, text.replace("K", "2"), "original.onnx")
    model = write(tmp_path, text.replace("K", str(factor)))
    found, _ = worked_on(cli, model, "--runtime", "faulty.py", "--against", "original.onnx")
    actual = runpy.run_path(tmp_path / "out/parts/run.py")["load"]()({"x": W})["y"]
    assert found["verified"] == verified == np.allclose(actual, np.cos(np.arctan(2 * W)), atol=1e-6)
