"""The commands of docs/recipes.md, as written there."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from corpus import hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import Known, count_nodes
from tests.helpers import (
    ROOT,
    buried,
    chain,
    environment_with,
    evaluate,
    needs_openvino,
    needs_ort,
    needs_rtx,
    ops,
    run_script,
    write,
)
from tests.jobs import stale_backend

RECIPES = dict(re.findall(r"## (.*)\n\n```sh\n([^`]*)```", (ROOT / "docs/recipes.md").read_text()))


@pytest.fixture
def follow(cli):
    def run(heading):
        [lines] = [text for title, text in RECIPES.items() if title.startswith(heading)]
        results = []
        for program, *words in map(shlex.split, lines.splitlines()):
            results.append(cli(*words) if program == "onnx-reduce" else subprocess.run([program, *words]))
            assert program != "onnx-reduce" or results[-1].status == 0, results[-1]
        return results

    return run


def shown(name):
    return judge.shows(name, Path("out/model.onnx"), Path("out/inputs.npz"))


@needs_ort
def test_unet(follow, tmp_path):
    known = Known.named("ort-rmsnorm-keepdims0")
    _, inputs = save(bury(known, hosts.unet(opset_of(known), channels=8)), tmp_path)
    follow("A large network")
    assert shown(known.name) and "RESULT passes" in judge.outcome(known.name, tmp_path / "out/workaround.onnx", inputs)


@needs_rtx
def test_dynamic(follow, tmp_path):
    model, inputs = buried(tmp_path, "trt-einsum-ellipsis-dynamic")
    [name] = [value.name for value in onnx.load(model).graph.input if value.name != "input"]
    onnx.save(onnx.parser.parse_model(onnx.printer.to_text(onnx.load(model)).replace(f'"{name}"', "x")), model)
    np.load(inputs)[name].tofile("x.dat")
    np.load(inputs)["input"].tofile("input.dat")
    [ran] = follow("It fails with a profile")
    assert "ignored from the trtexec line: --saveEngine=model.plan" in ran.out
    result, report = onnx.load("out/model.onnx"), json.loads(Path("out/report.json").read_text())
    [dynamic] = [value.name for value in result.graph.input if value.type.tensor_type.shape.dim[0].dim_param]
    size = len(np.load("out/inputs.npz")[dynamic])
    assert ops(result) == ["Einsum"] and shown("trt-einsum-ellipsis-dynamic")
    assert (
        f"--minShapes={dynamic}:1 --optShapes={dynamic}:{size} --maxShapes={dynamic}:{2 * size}"
        in report["commands"][1]
    )


@needs_rtx
def test_a_second_failure(follow, tmp_path):
    names = ["trt-conv1d-scalar-add", "trt-loop-growing-concat"]
    host = hosts.branchy(100, 18)
    for name, depth in zip(names, (0.2, 0.8), strict=True):
        bury(Known.named(name), host, depth)
    model, inputs = save(host, tmp_path)
    [first] = [name for name in names if judge.shows(name, model, inputs)]
    follow("A builder error")
    assert [name for name in names if shown(name)] == [first]


@needs_rtx
def test_attention(follow, tmp_path):
    buried(tmp_path, "trt-attention-cast-mask", nodes=20)
    follow("Attention fails")
    rows = json.loads(Path("out/report.json").read_text())["explanation"]["rows"]
    mask = [row["outcome"] for row in rows if "attn_mask" in row["change"] and row["factor"] == "type"]
    casts = [row["outcome"] for row in rows if row["change"].startswith("without Cast")]
    assert any(outcome != "same failure" for outcome in mask) and len(casts) == 4 and "same failure" not in casts
    assert "attn_mask" in Path("out/ISSUE.md").read_text()


@needs_rtx
def test_loop_in_another_environment(follow, tmp_path):
    environment_with(tmp_path / "env", "tensorrt-rtx==1.6.1.120")
    buried(tmp_path, "trt-attention-in-loop", nodes=20, filler=10)
    assert follow("A bug inside a Loop")[1].returncode == 1
    assert count_nodes(onnx.load("out/model.onnx").graph) == 2


@needs_ort
@needs_openvino
def test_openvino(follow, tmp_path):
    name = "ov-attention-compile-segv"
    model, inputs = buried(tmp_path, name, nodes=10)
    if not judge.shows(name, model, inputs):
        pytest.skip("OpenVINO does not crash on this processor")
    follow("OpenVINO crashes")
    assert shown(name) and "RESULT passes" in judge.outcome(name, tmp_path / "out/workaround.onnx", inputs)


@needs_ort
def test_a_module_as_the_runtime(follow, tmp_path):
    buried(tmp_path, "ort-transpose-matmul-vector", nodes=10)
    follow("A runtime that is not")
    assert shown("ort-transpose-matmul-vector") and "What triggers it" in Path("out/ISSUE.md").read_text()


@needs_ort
@pytest.mark.parametrize(
    ("heading", "name"), [("The optimised model", "ort-qdq-avgpool-slow"), ("Loading takes", "ort-fold-memory")]
)
def test_costs(heading, name, follow, tmp_path):
    buried(tmp_path, name)
    follow(heading)
    spare = name.endswith("slow")  # Other tests run beside this one, and their load can decide a single cut.
    assert shown(name) and len(ops(tmp_path / "out/model.onnx")) <= Known.named(name).facts["nodes"] + spare
    assert json.loads(Path("out/report.json").read_text())["cause"]["kind"] == "bug"
    assert run_script(tmp_path / "out").returncode == 1


@needs_ort
def test_a_later_run(follow, tmp_path):
    shutil.copy(stale_backend.__file__, "my_backend.py")
    write(tmp_path, chain(4, {2: "Softsign"}, "n"))
    Path("samples").mkdir()
    for size in (2, 3):
        np.savez(f"samples/{size}.npz", t0=np.ones(size, np.float32))
    follow("The first run works")
    assert ops(tmp_path / "out/model.onnx") == ["Softsign"] and len(np.load("out/earlier.npz")) == 1


@needs_ort
@needs_rtx
def test_from_polygraphy(follow, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    buried(tmp_path, "ort-reshape-feeds-shape", nodes=8)
    follow("Coming from Polygraphy")
    assert ops(tmp_path / "reduced.onnx") == ["Reshape", "Reshape"]


@needs_ort
def test_converter(follow, tmp_path):
    float16 = pytest.importorskip("onnxconverter_common.float16", reason="the converter is not installed")
    model, inputs = buried(tmp_path, "fp16-cast-not-patched")
    follow("The converted model")
    kept = json.loads(Path("out/workaround.json").read_text())["setting"]["options"]["node_block_list"].split("+")
    converted = float16.convert_float_to_float16(onnx.load(model), node_block_list=kept)
    assert shown("fp16-cast-not-patched") and len(kept) < 5
    assert evaluate(converted, {name: x.astype(np.float16) for name, x in np.load(inputs).items()})
