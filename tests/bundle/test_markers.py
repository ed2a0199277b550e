"""With --scrub, a marker in any field of the model is not in the zip, or there is no zip."""

import random
import struct
import sys

import numpy as np
import onnx
import pytest
from onnx import ModelProto

import reducer
from reducer.bundle.archive import write_documents
from reducer.bundle.privacy.marks import Marks
from reducer.bundle.private import read_marks, write_marks
from reducer.bundle.report import parse_report
from reducer.graph.case import Case
from reducer.jobs.reduce import finish
from tests.helpers import all_bytes, needing, needs_ort, parse, write

SMALL = "g (float[4] x) => (float[4] y) { y = LeakyRelu <alpha = 0.25> (x) }"
BUG = "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }"


def paths(message, above=()):
    """Every way down to a string or a number, through a graph twice at most and anything else once."""
    for field in message.fields:
        inner = field.message_type
        if inner is None and field.enum_type is None:  # An enum cannot hold a marker.
            yield (*above, field)
        elif inner and [step.message_type for step in above].count(inner) <= (inner.name == "GraphProto"):
            yield from paths(inner, (*above, field))


PATHS = {}
for each in paths(ModelProto.DESCRIPTOR):
    PATHS.setdefault(each[-1].full_name, []).append(each)


def plant(model, path, rng):
    """Return the forms that the marker can have in a file. The first is the one in the model."""
    message = model
    for step in path[:-1]:
        message = getattr(message, step.name)
        if step.is_repeated:
            message = message[0] if message else message.add()
        if isinstance(message, onnx.TensorProto) and not message.data_type:
            message.data_type = message.FLOAT
    field = path[-1]
    if field.cpp_type == field.CPPTYPE_STRING:
        text = "Zq" + "".join(rng.choices("bcdfghjkmnpqrstvwxz", k=10))
        value, forms = text.encode() if field.type == field.TYPE_BYTES else text, [text.encode()]
    elif field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
        value = float(np.float32(rng.uniform(1, 2)))
        forms = [struct.pack(code, value) for code in ("fd" if field.cpp_type == field.CPPTYPE_FLOAT else "df")]
        forms.append(str(np.float32(value)).encode()[:7])
    else:
        value = rng.randrange(1 << 28, 1 << 31)
        forms = [ModelProto(ir_version=value).SerializeToString()[1:], struct.pack("i", value), str(value).encode()]
    if field.is_repeated:
        getattr(message, field.name).append(value)
    else:
        setattr(message, field.name, value)
    return forms


def leaked(folder, forms):
    shared = all_bytes((folder / "repro.zip").read_bytes()) if (folder / "repro.zip").exists() else b""
    return [form for form in forms if form in shared]


def test_a_marker_in_any_field_of_the_result_stops_the_zip(tmp_path):
    """As if no edit could remove it, and nothing had listed it."""
    out, rng = tmp_path / "out", random.Random(0)
    reducer.reduce(parse(SMALL), lambda m: "LeakyRelu" in str(m), output=out, scrub=True)
    clean, saved = onnx.load(out / "model.onnx"), (out / "report.json").read_bytes()
    assert (out / "repro.zip").exists() and len(PATHS) > 70
    for ways in PATHS.values():
        path, model = (
            rng.choice([way for way in ways if "external_data" not in str([s.name for s in way])]),
            parse(SMALL),
        )
        forms = plant(model, path, rng)
        (out / "model.onnx").write_bytes(model.SerializeToString())
        write_marks(out, Marks.of(Case.of(model), Case.of(clean), keep_names=False))
        write_documents(out, parse_report(saved, "the report"), Case.of(clean))
        assert not leaked(out, forms), [step.name for step in path]


@pytest.mark.parametrize("seed", range(4))
def test_a_marker_that_the_failure_needs_never_gets_out(seed, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("ONNX_REDUCE_DEBUG")  # A planted tensor is malformed, so edits of it raise and are skipped.
    rng, model = random.Random(seed), parse(SMALL)
    texts = [ways for ways in PATHS.values() if ways[0][-1].cpp_type == ways[0][-1].CPPTYPE_STRING]
    forms = plant(model, min(rng.choice(texts), key=len), rng)
    onnx.save(model, tmp_path / "model.onnx")
    ran = cli(*["workaround"][: seed % 2], "model.onnx", "-o", "out", "--scrub", "--check", *needing(forms[0].decode()))
    assert ran.status == 2 and "no zip was written" in ran.err and not (tmp_path / "out/repro.zip").exists()


@needs_ort
@pytest.mark.parametrize("command", ["reduce", "workaround", "explain", "versions"])
def test_no_command_lets_out_markers_that_a_real_bug_does_not_need(command, cli, tmp_path):
    rng, model, forms = random.Random(command), parse(BUG, opset=19), []
    for ways in PATHS.values():
        for path in rng.sample(ways, min(len(ways), 12)):
            trial = ModelProto.FromString(model.SerializeToString())
            planted = plant(trial, path, rng)
            if still_loads(trial):
                model, forms = trial, forms + planted
    assert len(forms) > 100
    onnx.save(model, tmp_path / "model.onnx")
    first = ["workaround"] if command == "workaround" else []
    ran = cli(*first, "model.onnx", "--runtime", "ort-cpu", "--scrub", "-o", "out")
    assert ran.status == 0 and "No original names or metadata remain" in ran.out, ran
    if command in ("explain", "versions"):
        assert cli(command, "out", *(["--interpreters", sys.executable] if command == "versions" else [])).status == 0
    assert (tmp_path / "out/repro.zip").exists() and not leaked(tmp_path / "out", forms)


def still_loads(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return False
    return [(n.domain, n.overload) for n in model.graph.node] == [("", "")] * 2 and model.opset_import[0].version == 19


def nothing_listed(*_):
    return {"values": [], "names": [], "metadata": [], "operators": []}


PLUGIN = 'g (float[4] x) => (float[4] y) { y = ZQSecretPlugin <key = "ZQlicence"> (x) }'
LINEAR = """g (float[2,3] x) => (float[2,1] y)
    { y = ai.onnx.ml.LinearRegressor <coefficients = [0.731942, -1.264871, 2.907353], intercepts = [4.118276]> (x) }"""
DEFAULT = """g (float[4] x) => (float[4] y) { y = mine.F(x) }
    <domain: "mine", opset_import: ["": 17]> F <slope: float = 0.731942> (a) => (b)
    { b = LeakyRelu <alpha: float = @slope> (a) }"""
FILL = """g (float[4] x) => (float[4] y) { s = Shape(x)  y = ConstantOfShape <value = float[1] {0.731942}> (s) }"""
NEEDED = [
    (PLUGIN, lambda m: "ZQlicence" in str(m), "ZQSecretPlugin", "ZQlicence"),
    (LINEAR, lambda m: "0.73194" in str(m), "coefficients", "0.731942"),
    (DEFAULT, lambda m: any(a.f > 0.7 for f in m.functions for a in f.attribute_proto), "F0.p0", "0.731942"),
    (FILL, lambda m: "ConstantOfShape" in str(m), "value", "0.731942"),
]


@pytest.mark.parametrize(("graph", "fails", "listed", "found"), NEEDED, ids=["plugin", "linear", "default", "fill"])
def test_the_list_and_the_search_each_notice(graph, fails, listed, found, tmp_path):
    model, out = parse(graph, domains=', "ai.onnx.ml": 3, "mine": 1'), tmp_path / "out"
    report = reducer.reduce(model, fails, output=out, scrub=True).report
    assert report["withheld"] and not (out / "repro.zip").exists() and listed in str(report["privacy"])
    assert found in str(read_marks(out).found_in(out / "model.onnx"))


def test_the_search_knows_a_large_tensor(tmp_path, monkeypatch):
    size = 600_000
    monkeypatch.setattr(finish, "leftovers", nothing_listed)
    x = np.random.default_rng(0).standard_normal(size).astype(np.float32)
    model = parse(f"g (float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}")
    fails = lambda _, inputs: any(np.array_equal(x, fed) for fed in inputs.values())  # noqa: E731
    report = reducer.reduce(model, fails, inputs={"x": x}, output=tmp_path / "out", scrub=True, time_budget=1e-3).report
    assert report["withheld"] and "inputs.npz" in str(report["privacy"])


def test_settings_and_common_names_raise_no_alarm(tmp_path):
    graph = """main_graph (float[2,2] input, float[2,2] attention_mask) => (float[2,2] output) {
        result = HardSigmoid <alpha = 0.16666667> (input)
        values = Einsum <equation = "bq,bk->qk"> (result, attention_mask)
        failure = com.microsoft.FusedMatMul <alpha = 0.14433756, transA = 1> (values, values)
        output = Gelu <approximate = "tanh"> (failure) }"""
    model = parse(graph, opset=20, domains=', "com.microsoft": 1')
    model.producer_name, model.producer_version = "onnx", reducer.__version__
    report = reducer.reduce(model, lambda m: len(m.graph.node) == 4, output=tmp_path / "out", scrub=True).report
    assert not report["withheld"], report["privacy"]


def test_kept_names_are_no_marks(tmp_path):
    model = parse(SMALL.replace("x", "zqSecretInput"))
    model.doc_string, model.model_version = "zqSecretRemark", 20240117
    reducer.reduce(model, lambda m: "LeakyRelu" in str(m), output=tmp_path / "out", scrub=True, keep_names=True)
    assert leaked(tmp_path / "out", [b"zqSecretInput"])


def test_workaround_says_what_remains_and_exits_as_a_reduction_does(cli, tmp_path):
    ran = cli("workaround", write(tmp_path, PLUGIN), "-o", "out", "--scrub", "--check", *needing("ZQSecretPlugin"))
    assert ran.status == 2 and "no zip was written" in ran.err and not (tmp_path / "out/repro.zip").exists()
    assert "ZQSecretPlugin" in ran.out.partition("Privacy")[2] and "No original names" not in ran.out


@needs_ort
def test_a_later_command_searches_its_zip_too(cli, tmp_path):
    model = parse(BUG)
    model.doc_string = "zqSecretRemark"
    onnx.save(model, tmp_path / "model.onnx")
    assert cli("model.onnx", "--runtime", "ort-cpu", "--scrub", "-o", "out").status == 0
    with (tmp_path / "out/repro.py").open("a") as script:
        script.write("# From zqSecretRemark\n")
    ran = cli("explain", "out")
    assert "zqSecretRemark (in repro.py)" in ran.out and not (tmp_path / "out/repro.zip").exists()
