"""The last resort for a tool that rewrites models: the faulty nodes are kept out of it."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import reducer
from corpus.shipping import task_named
from reducer.graph.case import Case
from reducer.graph.names import names_in_model, rename
from reducer.graph.save import self_contained
from reducer.jobs.workaround.gap import Gap
from tests.helpers import evaluate, needs_ort, noise, ops, parse, write
from tests.search.graphs import models
from tests.search.test_properties import FEEDS, start

pytestmark = needs_ort
RESULT = "out/workaround.transformed.onnx"
# It drops the inner Identity nodes. Atan and Erf have no other spelling, so no change of a model gets them past it.
FAULTY = """def transform(model):
    copies = {}
    for node in list(model.graph.node):
        node.input[:] = [copies.get(name, name) for name in node.input]
        if node.op_type == "Identity" and all(node.output[0] != value.name for value in model.graph.output):
            copies[node.output[0]] = node.input[0]
            model.graph.node.remove(node)
        elif node.op_type == "Atan":
            node.op_type = "Sin"
        elif node.op_type == "Erf":
            SECOND
    return model
"""
TWO_FAULTS = """g (float[n,4] x) => (float[n,4] y) {
    a = Identity(x)  b = Atan(a)  c = Cos(b)  d = Identity(c)  e = Erf(d)  f = Identity(e)  y = Add(f, b) }"""


def with_names_reused(model, whole):
    """As an optimiser that numbers its tensors anew: they get names that other tensors of the whole model have."""
    ports = {value.name for value in (*model.graph.input, *model.graph.output)}
    inner, others = (
        [(kind, name) for kind, name in names_in_model(each) if kind == "tensor" and name not in ports]
        for each in (model, whole)
    )
    rename(model, {old: name for old, (_, name) in zip(inner, reversed(others), strict=False)})
    return model


@settings(max_examples=60)
@given(models(min_nodes=2), st.data())
def test_nodes_that_are_taken_out_and_put_back_change_no_output(runner, model, data):
    ids = data.draw(st.frozensets(st.integers(0, len(model.graph.node) - 1), min_size=1))
    if not (gap := Gap.of(start(model, runner), ids)):
        return
    onnx.checker.check_model(rest := self_contained(gap.rest), full_check=True)
    filled = self_contained(gap.filled(Case.of(with_names_reused(rest, model)), gap.missing))
    onnx.checker.check_model(filled, full_check=True)
    assert list(filled.graph.input) == list(model.graph.input)
    assert repr(evaluate(filled, FEEDS)) == repr(evaluate(model, FEEDS))


def test_what_passes_between_the_two_is_cast_where_the_tool_has_changed_its_type(runner):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = parse("""g (float[2,4] x, float[2,4] y) => (float[2,4] a, float[2,4] c, float[2,4] d) <float k = {3}> {
        a = Mul(x, k)  b = Cos(y)  c = Sum(a, b, x, k)  d = Add(c, a) }""")
    gap = Gap.of(start(model, runner), {2})
    filled = self_contained(gap.filled(Case.of(convert_float_to_float16(self_contained(gap.rest))), gap.missing))
    onnx.checker.check_model(filled, full_check=True)
    actual = evaluate(filled, {name: x.astype(np.float16) for name, x in FEEDS.items()})
    assert [x.dtype for x in actual.values()] == [np.float16, np.float32, np.float16]
    for name, expected in evaluate(model, FEEDS).items():
        np.testing.assert_allclose(actual[name], expected, atol=0.02)


AROUND = """import onnx, onnxslim
def transform(model):
    if any(node.op_type == "Atan" for node in model.graph.node):
        raise KeyError("no such handler")
    for value in (value for value in model.graph.input if value.name == "ids"):
        value.type.tensor_type.elem_type = onnx.TensorProto.INT32
    return onnxslim.slim(onnx.version_converter.convert_version(model, 17))
"""


def test_another_opset_narrower_integers_and_the_names_of_dimensions(cli, tmp_path):
    pytest.importorskip("onnxslim", reason="needs the onnxslim extra")
    (tmp_path / "tool.py").write_text(AROUND)
    text = """g (float[batch,3,4] x, int64[batch,3,4] ids) => (float[batch,3,4] y) <int64[3] shape = {-1, 3, 4}> {
        f = Cast<to=1>(ids)  t = Reshape(x, shape)  a = Atan(t)  h = Softmax<axis=1>(a)
        s = Add(h, f)  y = Mul(s, x) }"""
    assert cli("workaround", write(tmp_path, text, opset=11), "--transform", "tool.py", "-o", "out").status == 0
    result, feeds = onnx.load(tmp_path / RESULT), {"x": noise(5, 3, 4), "ids": np.ones((5, 3, 4), np.int64)}
    actual = evaluate(result, {**feeds, "ids": feeds["ids"].astype(np.int32)})["y"]
    np.testing.assert_allclose(actual, evaluate(parse(text, 11), feeds)["y"], atol=1e-6)
    firsts = [value.type.tensor_type.shape.dim[0].dim_param for value in (*result.graph.input, *result.graph.output)]
    assert result.opset_import[0].version == 17 and firsts == ["batch"] * 3


QUANTISES = """import onnx, tempfile
from onnxruntime.quantization import quantize_dynamic
def transform(model):
    weights = {each.name: each.dims for each in model.graph.initializer}
    if any(node.op_type == "MatMul" and weights.get(node.input[1], [0])[0] == 24 for node in model.graph.node):
        raise OverflowError("too many rows")
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(model, f"{folder}/out.onnx")
        return onnx.load(f"{folder}/out.onnx")
"""


def test_only_weights_of_the_faulty_size_are_kept_from_a_quantiser(cli, tmp_path):
    (tmp_path / "tool.py").write_text(QUANTISES)
    layers = "  ".join(f"t{at + 1} = MatMul(t{at}, w{at})" for at in range(6))
    model = parse(f"g (float[4,16] t0) => (float[4,16] t6) {{ {layers} }}")
    shapes = [(16, 16), (16, 24), (24, 16)] * 2
    model.graph.initializer.extend(onnx.numpy_helper.from_array(noise(*s), f"w{at}") for at, s in enumerate(shapes))
    onnx.save(model, tmp_path / "model.onnx")
    found = json.loads(cli("workaround", "model.onnx", "--transform", "tool.py", "-o", "out", "--json").out)
    assert found["model"]["nodes"] == ["MatMul t3", "MatMul t6"] and found["quantised"] == [None, 0.625]


def test_outputs_that_depend_on_random_operators_are_not_called_verified(cli, tmp_path):
    (tmp_path / "tool.py").write_text(FAULTY.replace("SECOND", "raise KeyError(node.op_type)"))
    text = "g (float[4] x) => (float[4] y) { a = Erf(x)  b = Atan(a)  r = RandomNormalLike(b)  y = Add(b, r) }"
    ran = cli("workaround", write(tmp_path, text), "--transform", "tool.py", "-o", "out")
    assert "Not verified" in ran.out and "random operators" in ran.out and "Verified" not in ran.out
    assert ops(tmp_path / RESULT) == ["Erf", "Atan", "RandomNormalLike", "Add"]


@pytest.mark.parametrize("second", ["raise KeyError(node.op_type)", "node.op_type = 'Cos'"])
def test_the_tool_does_its_work_on_all_but_the_nodes_of_two_failures(second, cli, tmp_path):
    (tmp_path / "tool.py").write_text(FAULTY.replace("SECOND", second))
    arguments = "workaround", write(tmp_path, TWO_FAULTS), "--transform", "tool.py", "-o", "out"
    ran = cli(*arguments)
    found = json.loads((tmp_path / "out/workaround.json").read_text())
    assert ran.status == 0 and found["verified"] and found["proof"]["sizes"] and "Do not put it through" in ran.out
    assert found["transformed"]["nodes"] == ["Atan b", "Erf e"] and not (tmp_path / "out/workaround.onnx").exists()
    feeds = {"x": noise(7, 4)}
    assert repr(evaluate(onnx.load(tmp_path / RESULT), feeds)) == repr(evaluate(parse(TWO_FAULTS), feeds))
    assert ops(tmp_path / RESULT).count("Identity") < 3 and cli(*arguments).status == 0


def test_python_gets_the_model_that_is_ready_to_run(tmp_path):
    (tmp_path / "tool.py").write_text(FAULTY)
    model = parse("g (float[4] x) => (float[4] y) { a = Identity(x)  b = Cos(a)  y = Atan(b) }")
    result = reducer.workaround(model, transform=str(tmp_path / "tool.py"))
    assert result.found and result.model is None and ops(result.transformed) == ["Cos", "Atan"]


def test_a_model_that_is_all_faulty_is_not_handed_back_as_transformed(cli, tmp_path):
    (tmp_path / "tool.py").write_text(FAULTY)
    model = write(tmp_path, "g (float[4] x) => (float[4] y) { y = Atan(x) }")
    ran = cli("workaround", model, "--transform", "tool.py", "-o", "out")
    assert ran.status == 1 and "you can ship it without" in ran.out and not (tmp_path / RESULT).exists()


@pytest.mark.parametrize("name", ["onnxscript/empty-optional", "onnxscript/splittosequence-fed-split"])
def test_a_separate_script_confirms_it_on_real_bugs(name, cli, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnxscript extra")
    task = task_named(name)
    model, inputs = task.write(tmp_path, nodes=12)
    assert cli("workaround", model, "--inputs", inputs, task.flag, task.target, "-o", "out").status == 0
    assert not task.confirm(model, inputs, tmp_path / "out")


def test_a_cure_of_the_converters_crash_must_not_overflow_in_real_float16(cli, tmp_path):
    float16 = pytest.importorskip("onnxconverter_common.float16", reason="needs the fp16 extra")
    model = write(
        tmp_path,
        """g (float[4,8] x, int64[4,8] i) => (float[4,8] y, float[4,8] z) <float k = {300}> {
            [cast] f = Cast<to=1>(i)  [add] z = Add(f, x)  [scale] b = Mul(x, k)
            [square] s = Mul(b, b)  [mean] r = ReduceMean(s)  [root] q = Sqrt(r)  [divide] y = Div(b, q) }""",
    )
    found = json.loads(cli("workaround", model, "--transform", "fp16", "-o", "out", "--json").out)
    converted = eval(found["setting"]["code"][0], {"float16": float16, "model": onnx.load(model)})
    feeds = {"x": noise(4, 8), "i": np.ones((4, 8), np.int64)}
    actual = ReferenceEvaluator(converted).run(["y"], {**feeds, "x": feeds["x"].astype(np.float16)})[0]
    np.testing.assert_allclose(actual, evaluate(onnx.load(model), feeds)["y"], atol=0.01)
