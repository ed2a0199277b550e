import json
import re
import shlex
import zipfile
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

import reducer
from corpus import judge
from tests.helpers import all_bytes, buried, chain, needing, needs_ort, needs_rtx, ops, parse, run_script, write

MARK = "zqSecret"


def plant(graph):
    """Mark every name and remark of a graph."""
    graph.name, graph.doc_string = MARK + graph.name, MARK
    for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *graph.node):
        item.name, item.doc_string = MARK + item.name, MARK
        item.metadata_props.add(key=MARK, value=MARK)
    for node in graph.node:
        node.name += node.output[0]
        for names in (node.input, node.output):
            names[:] = [name and MARK + name for name in names]
        for entry in node.attribute:
            entry.doc_string = MARK
            if entry.HasField("g"):
                plant(entry.g)
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            dim.denotation = MARK
            if dim.dim_param:
                dim.dim_param = MARK + dim.dim_param


@pytest.mark.parametrize(
    ("case", "runtime"),
    [
        pytest.param("ort-transpose-matmul-vector", "ort-cpu", marks=needs_ort),
        pytest.param("ort-dq-transpose-if-abort", "ort-cpu", marks=needs_ort),
        pytest.param("trt-einsum-ellipsis-dynamic", "trt-rtx", marks=needs_rtx),
        pytest.param("trt-conv1d-scalar-add", "trt-rtx", marks=needs_rtx),
    ],
)
def test_nothing_planted_is_in_any_byte_of_the_zip(case, runtime, cli, tmp_path):
    path, inputs = buried(tmp_path / MARK, case, nodes=40)
    model = onnx.load(path)
    plant(model.graph)
    model.producer_name = model.producer_version = model.domain = model.doc_string = MARK
    model.metadata_props.add(key="owner", value=MARK)
    planted = []
    for tensor in model.graph.initializer:
        if tensor.data_type == 1 and (array := onnx.numpy_helper.to_array(tensor)).any():
            array = array * np.float32(1.0137)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
            planted += [value.tobytes() for value in array.ravel()[:8]]
    onnx.save(model, path.with_name(f"{MARK}.onnx"))
    np.savez(inputs, **{MARK + name: array for name, array in np.load(inputs).items()})
    out = tmp_path / MARK / "out"

    ran = cli(path.with_name(f"{MARK}.onnx"), "--inputs", inputs, "--runtime", runtime, "-o", out, "--scrub")

    assert ran.status == 0, ran
    assert judge.shows(case, out / "model.onnx", out / "inputs.npz")
    shared = all_bytes((out / "repro.zip").read_bytes())
    assert not re.search(rf"(?i){MARK}|{tmp_path.name}|pytest-of|/host/".encode(), shared)
    assert not [value for value in planted if value in shared]
    assert MARK in ran.out and MARK in (out / "private.json").read_text()
    assert cli("check", out / "repro.zip").status == 1


def test_a_check_keeps_only_the_name_that_it_needs_and_its_command_stays_out(cli, tmp_path):
    model = parse(chain(3, {1: "Erf"}))
    plant(model.graph)
    onnx.save(model, tmp_path / "model.onnx")
    script = f'echo private chatter; ! grep -qa {MARK}n1 "$0"'
    ran = cli("model.onnx", "-o", "out", "--check", "sh", "-c", script, "{}")
    assert f"The failure needs these names and metadata: {MARK}n1t2." in ran.out
    shared = all_bytes((tmp_path / "out/repro.zip").read_bytes())
    assert set(re.findall(rf"{MARK}\w*".encode(), shared)) <= {f"{MARK}n1t2".encode(), f"{MARK}n1t2n0".encode()}
    assert b"chatter" not in shared
    assert run_script(tmp_path / "out").returncode == 1


def test_scrub_withholds_the_zip_while_an_original_value_remains(cli, tmp_path):
    graph = "g (float[4] x) => (float[4] y) <float[4] w = {0,0,0,0}> { y = Mul(x, w) }"
    model = parse(graph)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.frombuffer(b"abcdKEYAefghijkl", "f4"), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    ran = cli("model.onnx", "-o", "out", "--scrub", "--check", *needing("KEYA"))
    assert ran.status == 2 and "Original values remain in w0 (1 of 1 element)" in ran.out
    assert (tmp_path / "out/model.onnx").exists() and not (tmp_path / "out/repro.zip").exists()


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.seen = set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.seen |= {tag, *(name for name, _ in attributes)}


@needs_rtx
def test_hostile_names_stay_text(cli, tmp_path):
    name = "<img src=x onerror=go()>```\n'\"\"\");open('pwned','w')#$(touch pwned)"
    model = parse("g (float[N] x) => (int64[1,M] y) { y = NonZero(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.node[0].name = name
    onnx.save(model, tmp_path / "model.onnx")
    assert cli("model.onnx", "--runtime", "trt-rtx", "--keep-names", "-o", "out").status == 0
    out = tmp_path / "out"
    assert onnx.load(out / "model.onnx").graph.input[0].name == name
    assert run_script(out).returncode == 1
    assert not Tags((out / "report.html").read_text()).seen & {"img", "script", "onerror", "src", "href"}
    markdown = pytest.importorskip("markdown_it").MarkdownIt().render((out / "ISSUE.md").read_text())
    assert not Tags(markdown).seen & {"img", "onerror"}
    words = shlex.split(json.loads((out / "report.json").read_text())["commands"][1])
    assert words[-1] == f"--loadInputs={name}:inputs/0.bin"
    assert not list(tmp_path.rglob("pwned"))


@needs_ort
def test_a_strangers_bundle_runs_nothing_and_unpacks_nowhere_else(cli, tmp_path):
    graph = "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }"
    assert cli(write(tmp_path, graph), "--runtime", "ort-cpu", "-o", "out").status == 0
    trap = tmp_path / "trap"
    trap.write_text(f"#!/bin/sh\ntouch {tmp_path}/pwned\n")
    trap.chmod(0o755)
    report = json.loads((tmp_path / "out/report.json").read_text())
    report["runtime"] = f"ort-cpu:python={trap},custom-ops={trap},session.debug_file={tmp_path}/pwned"
    report["against"] += f",python={trap}"
    with zipfile.ZipFile(tmp_path / "evil.zip", "w") as archive:
        archive.writestr("report.json", json.dumps(report))
        archive.writestr("repro.py", "open('pwned', 'w')")
        archive.writestr(f"../../../../../..{tmp_path}/pwned", "")
        for name in ("model.onnx", "inputs.npz"):
            archive.write(tmp_path / "out" / name, f"../{name}")
    assert cli("check", "evil.zip").status == 1
    assert not list(tmp_path.rglob("pwned")) and ops(tmp_path / "out/model.onnx") == ["Transpose", "MatMul"]


@pytest.mark.parametrize(("needed", "listed"), [(lambda x: x % 1 > 0, []), (lambda x: x == np.float32(1.1), [1])])
def test_a_uniform_input_is_small_and_is_one_value_at_most(needed, listed, tmp_path):
    size = 500_000

    def fails(_, inputs):
        return any(x.size == size and (x == x[0]).all() and needed(x[0]) for x in inputs.values())

    model = parse(f"g (float[{size}] x) => (float y) {{ y = ReduceSum <keepdims = 0> (x) }}")
    result = reducer.reduce(model, fails, inputs={"x": np.full(size, 1.1, np.float32)}, output=tmp_path / "out")
    assert [value["elements"] for value in result.report["privacy"]["values"]] == listed
    assert fails(None, np.load(tmp_path / "out/inputs.npz")) and (tmp_path / "out/inputs.npz").stat().st_size < 10_000
