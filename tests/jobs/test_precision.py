"""`workaround` keeps the fewest nodes precise. Real converters make the models, and plain runs judge the results."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import pytest

from benchmarks.precision_gpu import cosine
from tests.backends.conftest import stand_in  # noqa: F401
from tests.helpers import all_bytes, evaluate, needs_ort, noise, parse

pytestmark = [needs_ort, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

# Two mean squares, far apart, leave the range of fp16. The second is also read by a node that need not be kept.
NORMS = """g (float[4,16] x) => (float[4,16] y) <float k = {200}> {
    [scale1] a = Mul(x, k)  [square1] b = Mul(a, a)  [mean1] c = ReduceSum(b, axes)  [root1] d = Sqrt(c)
    [norm1] e = Div(a, d)  [tanh] f = Tanh(e)  [sin] g = Sin(f)  [cos] h = Cos(g)  [mix] i = Mul(g, h)
    [scale2] j = Mul(i, k)  [again] l = Mul(j, eight)  [square2] m = Mul(l, l)  [cast] n = Cast<to=1>(m)
    [mean2] o = ReduceSum(n, axes)  [share] p = Div(n, o)  [sign] q = Sign(m)  [out] y = Mul(p, q) }""".replace(
    "{200}", "{200}, float eight = {16}, int64[1] axes = {1}"
)
NEEDED = {"square1", "mean1", "root1", "square2", "mean2", "share"}


def halved(model, blocked=()):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    copy = onnx.ModelProto.FromString(model.SerializeToString())
    half = convert_float_to_float16(copy, keep_io_types=True, node_block_list=list(blocked))
    OnnxModel(half).topological_sort()
    OnnxModel(half).remove_cascaded_cast_nodes()
    return half


def in_true_fp16(model, feed):
    return cosine(onnx.reference.ReferenceEvaluator(model).run(None, feed)[0], evaluate(parse(NORMS), feed)["y"])


@pytest.fixture
def mend(cli):
    def mend(model, original, feeds, *flags, status=0):
        onnx.save(model, "model.onnx")
        if original:
            onnx.save(original, "original.onnx")
            flags = (*flags, "--against", "original.onnx")
        for at, feed in enumerate(feeds):
            np.savez(f"{at}.npz", **feed)
            flags = (*flags, "--inputs", f"{at}.npz")
        ran = cli("workaround", "model.onnx", "-o", "out", "--json", "-j1", *flags)
        assert ran.status == status, ran
        return json.loads(ran.out), " ".join(ran.err.split())

    return mend


@pytest.mark.parametrize("with_original", [True, False])
def test_overflows_far_apart_are_mended_by_nodes_of_which_none_can_go(mend, with_original):
    original, feed = parse(NORMS), {"x": noise(4, 16)}
    assert not in_true_fp16(halved(original), feed) > 0.9
    found, _ = mend(halved(original), with_original and original, [feed], "--runtime", "reference")
    assert found["cause"]["kind"] == "overflow"
    assert {node.split()[1] for node in found["model"]["nodes"]} == NEEDED
    onnx.checker.check_model("out/workaround.onnx", full_check=True)
    assert in_true_fp16(onnx.load("out/workaround.onnx"), feed) >= 0.999
    names = found["precision"]["converter"]["names"]
    assert in_true_fp16(halved(original, names), feed) >= 0.999
    assert not any(in_true_fp16(halved(original, set(names) - {name}), feed) >= 0.999 for name in NEEDED)


def test_a_sample_that_was_held_back_and_overflows_is_taken_in(mend):
    feeds = [{"x": noise(4, 16) / 20}, {"x": noise(4, 16)}]
    found, printed = mend(halved(parse(NORMS)), None, feeds, "--runtime", "reference", "--rtol", "0.05")
    assert found["precision"]["taken_in"] == 1 and found["precision"]["unseen"] is None and "Caution" in printed
    assert all(in_true_fp16(onnx.load("out/workaround.onnx"), feed) >= 0.999 for feed in feeds)


def test_a_model_that_meets_the_metric_needs_nothing(mend):
    graph = "g (float[4,16] x) => (float[4,16] y) { y = Tanh(x) }"
    mend(halved(parse(graph)), None, [{"x": noise(4, 16)}], "--runtime", "reference", status=3)


def with_outliers():
    """Eight products. In two of them one row of weights is so large that the others are lost, and it is never used."""
    steps = " ".join(f"[product{i}] p{i} = MatMul(t{i}, w{i})  [sum{i}] t{i + 1} = Add(t{i}, p{i})" for i in range(8))
    model, rng = parse(f"g (float[8,32] t0) => (float[8,32] t8) {{ {steps} }}"), np.random.default_rng(0)
    for i in range(8):
        weight = rng.standard_normal((32, 32)).astype(np.float32) / 12
        weight[:, 0], weight[0, 1:] = 0, 30 * (i in (1, 6))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return model, [{"t0": rng.standard_normal((8, 32), np.float32) * np.arange(32).astype(bool)} for _ in range(9)]


def quantised(model, feeds, static, excluded=()):
    from onnxruntime import quantization

    onnx.save(model, "source.onnx")
    if static:
        rest = iter(feeds)
        reader = type("Reader", (), {"get_next": lambda _: next(rest, None)})()
        quantization.quantize_static("source.onnx", "q.onnx", reader, nodes_to_exclude=list(excluded))
    else:
        quantization.quantize_dynamic("source.onnx", "q.onnx", reduce_range=True, nodes_to_exclude=list(excluded))
    return onnx.load("q.onnx")


@pytest.mark.parametrize("static", [False, True])
def test_a_quantised_model_gets_its_worst_products_back(mend, static):
    original, feeds = with_outliers()

    def worst(model):
        return min(cosine(evaluate(model, feed)["t8"], evaluate(original, feed)["t8"]) for feed in feeds)

    model = quantised(original, feeds, static)
    assert worst(model) < 0.95
    found, _ = mend(model, original, feeds[:6], "--runtime", "ort-cpu", "--metric", "cosine:0.99")
    precision = found["precision"]
    assert precision["converter"]["names"] == ["product1", "product6"] and precision["unseen"]["samples"] == 2
    assert found["cause"]["kind"] != "overflow" and precision["bytes_after"] > precision["bytes_before"]
    onnx.checker.check_model("out/workaround.onnx", full_check=True)
    assert worst(onnx.load("out/workaround.onnx")) >= 0.99
    assert worst(quantised(original, feeds, static, precision["converter"]["names"])) >= 0.99


def test_a_builder_is_told_which_layers_to_keep(mend, cli, stand_in):  # noqa: F811
    graph = NORMS.replace("[cast] n = Cast<to=1>(m)", "").replace("(n, ", "(m, ")
    found, printed = mend(parse(graph), None, [{"x": noise(4, 16)}], "--runtime", "trt", "--fp16", "--trim")
    options = found["setting"]["options"]
    assert found["model"] is None and not Path("out/workaround.onnx").exists()
    assert set(options["layers"].replace(":fp32", "").split("+")) == NEEDED
    assert set(options["layer-outputs"].replace(":fp32", "").split("+")) == NEEDED - {"root1", "share"}
    flags = printed[printed.index("--precisionConstraints=obey") :].split()[:3]
    words = ["check", "model.onnx", "--inputs", "0.npz", "--runtime", "trt", "--fp16", "--metric", "cosine:0.999"]
    assert cli(*words).status == 1 and cli(*words, *flags).status == 0


def test_the_plots_join_a_bundles_page_and_no_name_reaches_its_zip(mend, cli):
    model, feeds = halved(parse(NORMS.replace("square1", "secret_layer"))), [{"x": noise(4, 16)}]
    mend(model, None, feeds, "--runtime", "reference")
    assert "already holds" in mend(model, None, feeds, "--runtime", "reference")[1]
    assert not Path("out/repro.zip").exists()
    assert cli("model.onnx", "--inputs", "0.npz", "--runtime", "reference", "-o", "out").status == 0
    mend(model, None, feeds, "--runtime", "reference")
    page = Path("out/report.html").read_text()
    assert page.count("</html>") == 1 and all(text in page for text in ("Reduced graph", "secret_layer", "<polyline"))
    for _ in range(2):
        assert zipfile.is_zipfile("out/repro.zip")
        assert b"secret_layer" not in all_bytes(Path("out/repro.zip").read_bytes())
        assert cli("explain", "out").status == 0


def test_a_reduction_that_was_stopped_is_no_obstacle(mend, cli):
    model, feeds = halved(parse(NORMS)), [{"x": noise(4, 16)}]
    onnx.save(model, "model.onnx")
    np.savez("0.npz", **feeds[0])
    assert cli("model.onnx", "--inputs", "0.npz", "--runtime", "reference", "-o", "out").status == 0
    report = json.loads(Path("out/report.json").read_text())
    del report["cause"]
    Path("out/report.json").write_text(json.dumps({**report, "status": "unfinished"}))
    assert mend(model, None, feeds, "--runtime", "reference")[0]["cause"]["kind"] == "overflow"


@pytest.mark.parametrize("with_original", [True, False])
def test_an_output_that_fp16_cannot_hold_is_declared_wide(mend, with_original):
    text = """g (T[4,8] x) => (T[4,8] y, T[4,8] z) {
        [abs] a = Abs(x)  [square] s = Mul(a, a)  [neg] y = Neg(s)  z = Tanh(y) }"""
    x = (noise(4, 8) * 300).astype(np.float16)
    original = with_original and parse(text.replace("T[", "float["))
    found, printed = mend(parse(text.replace("T[", "float16[")), original, [{"x": x}], "--runtime", "reference")
    onnx.checker.check_model("out/workaround.onnx", full_check=True)
    y, z = onnx.reference.ReferenceEvaluator("out/workaround.onnx").run(None, {"x": x})
    assert y.dtype == np.float32 and z.dtype == np.float16 and np.allclose(y, -(x.astype(np.float32) ** 2))
    assert found["model"]["nodes"] == ["Mul square", "Neg neg"] and "float32 the outputs beyond float16: y" in printed


def with_infinity(nodes):
    model = parse(f"g (float16[4,8] x, float16[4,8] keep) => (float16[4,8] y) {{ {nodes} }}")
    for name, value in (("lowest", -np.inf), ("one", 1)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, np.float16), name))
    return model, {"x": noise(4, 8).astype(np.float16), "keep": np.tri(4, 8, dtype=np.float16)}


def test_a_mask_of_infinity_becomes_finite(mend):
    model, feed = with_infinity("a = Sub(one, keep)  b = Mul(a, lowest)  c = Add(x, b)  y = Softmax(c)")
    found, _ = mend(model, None, [feed], "--runtime", "reference")
    [y] = onnx.reference.ReferenceEvaluator("out/workaround.onnx").run(None, feed)
    weights = np.exp(feed["x"].astype(np.float32)) * feed["keep"]
    assert np.allclose(y, weights / weights.sum(1, keepdims=True), atol=2e-3) and "lowest" in found["model"]["change"]


def test_a_constant_whose_lost_value_matters_is_not_guessed(mend):
    model, feed = with_infinity("a = Mul(keep, lowest)  b = Abs(a)  c = Add(b, one)  y = Log(c)")
    found, _ = mend(model, None, [feed], "--runtime", "ort-cpu", "--metric", "psnr:40", status=1)
    assert not found["model"]


def channels_last(size, wrong, converted):
    """The conversion moves the channels of the middle stretch, and keeps its names. Its `wrong` nodes lose a slope."""
    slope = {name: 0.9 if converted and name in wrong else 0.1 for name in ("first", "second", "last")}
    into, back = ("moved = Transpose<perm=[0,2,3,1]>(c)", "g = Transpose<perm=[0,3,1,2]>(f)")
    middle = "d = Tanh({}) e = Softmax<axis={}>(d) f = Sin(e)"
    stretch = f"{into} {middle.format('moved', 3)} {back}" if converted else middle.format("c", 1)
    return parse(f"""g (float[1,4,{size},{size}] x) => (float[1,4,{size},{size}] y) {{
        [first] a = LeakyRelu<alpha={slope["first"]}>(x)  b = Sin(a)  [second] l = LeakyRelu<alpha={slope["second"]}>(b)
        c = Neg(l)  {stretch}  h = Log({"g" if converted else "f"})  i = Sin(h)
        [last] j = LeakyRelu<alpha={slope["last"]}>(i)  y = Neg(j) }}""")


@pytest.mark.parametrize(("wrong", "size"), [(["last"], 4), (["first", "second", "last"], 5)])
def test_a_stretch_in_another_layout_is_not_put_back(mend, wrong, size):
    """With a size of 4, the shapes do not show the layout."""
    original, feed = channels_last(size, wrong, False), {"x": noise(1, 4, size, size)}
    found, _ = mend(channels_last(size, wrong, True), original, [feed], "--runtime", "ort-cpu")
    assert sorted(found["model"]["nodes"]) == sorted(f"LeakyRelu {name}" for name in wrong)
    got, want = (evaluate(model, feed)["y"] for model in (onnx.load("out/workaround.onnx"), original))
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_fold_that_moves_a_name_is_not_undone(mend):
    graph = "g (float[4,16] x) => (float[4,16] y) <float k = {{{}}}> {{ a = Mul(x, k) {} [last] y = Elu<alpha={}>(c) }}"
    original, feed = parse(graph.format(3, "b = Neg(a) c = Sin(b)", 1.0)), {"x": noise(4, 16)}
    found, _ = mend(parse(graph.format(-3, "c = Sin(a)", 1.1)), original, [feed], "--runtime", "ort-cpu")
    assert found["model"]["nodes"] == ["Elu last"]
    np.testing.assert_allclose(evaluate(onnx.load("out/workaround.onnx"), feed)["y"], evaluate(original, feed)["y"])


@pytest.mark.parametrize("flags", [(), ("--metric", "cosine:0.99")])
def test_swapped_files_are_pointed_out(cli, flags):
    quantised(*with_outliers(), static=False)
    for model, original, swapped in (("source.onnx", "q.onnx", True), ("q.onnx", "source.onnx", False)):
        ran = cli("check", model, "--against", original, "--runtime", "ort-cpu", *flags)
        assert ("may be swapped" in " ".join((ran.out + ran.err).split())) == swapped


def test_an_interrupted_search_writes_its_best_result_and_resumes(mend, cli, monkeypatch):
    from reducer.jobs.workaround.precision.search import Search
    from reducer.jobs.workaround.precision.study import Study

    def interrupted(*_):
        raise KeyboardInterrupt

    model, feed = halved(parse(NORMS)), {"x": noise(4, 16)}
    with monkeypatch.context() as patch:
        patch.setattr(Search, "_shrunk", interrupted)
        patch.setattr(Study, "simulates", False)
        printed = mend(model, None, [feed], "--runtime", "reference", status=130)[1]
    assert "the best result so far" in printed and in_true_fp16(onnx.load("out/workaround.onnx"), feed) >= 0.999
    found, printed = mend(model, None, [feed], "--runtime", "reference")
    assert "resuming" in printed and {node.split()[1] for node in found["model"]["nodes"]} == NEEDED


# The second sum overflows too, but the output gets so little from it that it stays of use.
FAINT = """g (float[4,16] x) => (float[4,16] y) <float k = {200}, float slight = {0.02}, int64[1] axes = {1}> {
    [scale1] a = Mul(x, k)  [square1] b = Mul(a, a)  [sum1] c = ReduceSum(b, axes)  [root1] d = Sqrt(c)
    [norm1] e = Div(a, d)  [wave] f = Cos(x)  [scale2] g = Mul(f, k)  [square2] h = Mul(g, g)
    [sum2] i = ReduceSum(h, axes)  [root2] j = Sqrt(i)  [norm2] l = Div(g, j)  [less] m = Mul(l, slight)
    [out] y = Add(e, m) }"""


def test_an_overflow_that_the_goal_would_excuse_is_mended_too(mend):
    original, feed = parse(FAINT), {"x": noise(4, 16)}
    mend(halved(original), original, [feed], "--runtime", "reference")
    values = onnx.reference.ReferenceEvaluator("out/workaround.onnx").run(None, feed, intermediate=True)
    assert all(np.isfinite(value).all() for value in values.values() if value is not None)


def test_a_failure_that_the_mended_model_has_on_the_cpu_is_mended_too(mend):
    import onnxruntime as ort

    original = parse("""g (float[4,16] x) => (float[4,16] y) <float k = {200}, float one = {1}, int64[1] axes = {1}> {
        [scale] a = Mul(x, k)  [cast] w = Cast<to=1>(a)  [square] b = Mul(w, w)  [sum] c = ReduceSum(b, axes)
        [root] d = Sqrt(c)  [invert] e = Div(one, d)  [norm] f = Mul(w, e)  [out] y = Tanh(f) }""")
    found, said = mend(halved(original), original, [feed := {"x": noise(4, 16)}])
    assert "the changed model fails on ort-cpu" in said and found["verified"]
    expected = evaluate(original, feed)["y"]
    for runner in (ort.InferenceSession, onnx.reference.ReferenceEvaluator):
        np.testing.assert_allclose(runner("out/workaround.onnx").run(None, feed)[0], expected, atol=2e-3)
