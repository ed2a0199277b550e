"""Sequences, maps and optionals, from the user's files to the bundle."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import reducer
from tests.helpers import evaluate, needing, needs_ort, noise, ops, parse, run_script, write

ML = ', "ai.onnx.ml": 3'
# ONNX Runtime's optimiser gets a Transpose before a MatMul with a vector wrong.
BUG = """g (seq(float[4,4]) secret, optional(float[4]) maybe, float[4] w) => (seq(float[4]) s) {
    at = Constant<value = int64 {1}>()  x = SequenceAt(secret, at)  o = OptionalGetElement(maybe)  v = Add(o, w)
    t = Transpose(x)  y = MatMul(t, v)  s = SequenceConstruct(w, y) }"""
MAP = """g (map(string, float) m) => (float[1,2] y) {
    d = ai.onnx.ml.DictVectorizer<string_vocabulary = ["p", "q"]>(m)  r = Sqrt(d)  y = Neg(r) }"""


@needs_ort
def test_a_bug_behind_containers_reduces(cli, tmp_path):
    assert cli(write(tmp_path, BUG), "-o", "out").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Transpose", "MatMul"]


@pytest.mark.parametrize("how", ["script", "snippet", "replay"])
def test_a_bundle_feeds_its_sequence(how, failed_bundle, cli):
    if how == "script":
        assert run_script(failed_bundle).returncode == 1
    elif how == "snippet":
        snippet = json.loads((failed_bundle / "report.json").read_text())["snippet"]
        assert "SequenceAt" in subprocess.run([sys.executable, "-c", snippet], capture_output=True, text=True).stderr
    else:
        assert cli("check", failed_bundle / "repro.zip").status == 1
        with zipfile.ZipFile(failed_bundle / "repro.zip") as archive:
            assert not any(b"secret" in archive.read(name) for name in archive.namelist())


@pytest.fixture(scope="module")
def failed_bundle(tmp_path_factory):
    """The position is out of range."""
    model = parse("g (seq(float[2]) secret, int64 at) => (float[2] y) { x = SequenceAt(secret, at)  y = Abs(x) }")
    out = tmp_path_factory.mktemp("sequence") / "out"
    reducer.reduce(model, inputs={"secret": [noise(2), noise(2)], "at": 7}, runtime="ort-cpu", output=out)
    return out


def test_a_map_is_fed_and_a_predicate_gets_it_as_a_dict(cli, tmp_path):
    (tmp_path / "in.json").write_text('{"m": {"q": -1, "p": 4}}')
    model = write(tmp_path, MAP, domains=ML)
    assert cli("check", model).status == 0
    assert cli("check", model, "--inputs", "in.json", "--against", "none").status == 1

    def gives_nan(candidate, inputs):
        return "DictVectorizer" in ops(candidate) and any(
            np.isnan(y).any() for y in evaluate(candidate, inputs).values()
        )

    reducer.reduce(model, inputs=tmp_path / "in.json", predicate=gives_nan, output=tmp_path / "out")
    assert ops(onnx.load(tmp_path / "out/model.onnx")) == ["DictVectorizer", "Sqrt"]


def test_a_wrong_item_of_a_sequence_shows_in_the_script(cli, tmp_path):
    model = write(
        tmp_path,
        "g (seq(float[2]) q) => (seq(float[2]) s) { s = SequenceMap<body = b (float[2] i) => (float[2] o)"
        " { o = Sqrt(i) }>(q) }",
    )
    np.savez(tmp_path / "in.npz", q=np.float32([[1, 2], [3, -4]]))
    assert cli(model, "--inputs", "in.npz", "--against", "none", "-o", "out").status == 0
    assert run_script(tmp_path / "out").returncode == 1


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"z": [1]}, "no value for the input 'q'"),
        ({"q[0]": [1, 2], "q[2]": [1, 2]}, "without gaps"),
        ({"q": 1}, "is a sequence"),
        ({"q[0]": [1, 2, 3]}, "'q[0]' is declared as [2]"),
    ],
)
def test_a_bad_sequence_is_named(cli, tmp_path, arrays, said):
    np.savez(tmp_path / "in.npz", **arrays)
    ran = cli(
        "check", write(tmp_path, "g (seq(float[2]) q) => (int64 n) { n = SequenceLength(q) }"), "--inputs", "in.npz"
    )
    assert ran.status == 2 and said in ran.err, ran


def test_the_items_of_an_optional_sequence_shrink_with_their_declaration(cli, tmp_path):
    model = write(tmp_path, "g (optional(seq(float[5])) o) => (seq(float[5]) s) { s = OptionalGetElement(o) }")
    assert cli(model, "-o", "out", "--check", *needing("OptionalGetElement")).status == 0
    items = list(np.load(tmp_path / "out/inputs.npz").values())
    small = onnx.load(tmp_path / "out/model.onnx")
    [result] = evaluate(small, {small.graph.input[0].name: items}).values()
    assert {item.shape for item in result} == {(1,)}
