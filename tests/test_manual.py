"""The commands of the manual, as written there. A small model with the same kind of fault stands in for a large one."""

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

from corpus import browser, hosts, judge
from corpus.bury import bury, save
from corpus.known import Known, count_nodes
from reducer.cli import arguments
from tests.helpers import (
    ENVIRONMENT,
    ROOT,
    buried,
    chain,
    environment_with,
    evaluate,
    needs_browser,
    needs_openvino,
    needs_ort,
    needs_rtx,
    noise,
    ops,
    parse,
    run_script,
    write,
)
from tests.jobs import stale_backend
from tests.jobs.decoders import decoder, write_tokenizer

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
SESSIONS = {
    heading: session
    for text in PAGES.values()
    for heading, body in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", text, re.MULTILINE)
    for session in re.findall(r"```console\n(.*?)```", body, re.DOTALL)
}


def python_file(page, name):
    [text] = re.findall(rf"```python\n(# {name}\n.*?)```", PAGES[ROOT / "docs" / page], re.DOTALL)
    Path(name).write_text(text)


@pytest.fixture
def follow(cli):
    def run(heading, status=0):
        """Run the commands under a heading. They must print the verdict and the cause that the page shows."""
        [session] = [text for title, text in SESSIONS.items() if title.startswith(heading)]
        results = []
        for program, *words in map(shlex.split, re.findall(r"^\$ (.*)", session, re.MULTILINE)):
            if program == "onnx-reduce":
                results.append(cli(*words))
                assert results[-1].status == status, results[-1]
            else:
                results.append(subprocess.run([sys.executable if program == "python" else program, *words]))
        for start in re.findall(r"^(Cause: \S+|(?:Fails|Reduced|Verified|Refused|Generation|Checked):)", session, re.M):
            assert start in results[-1].out, results[-1]
        return results

    return run


def test_every_session_of_the_manual_is_followed_here():
    followed = re.findall(r'"([A-Z][^"]+)"', Path(__file__).read_text())
    assert [heading for heading in SESSIONS if not heading.startswith(tuple(followed))] == []


def test_the_other_commands_of_the_manual_parse():
    blocks = (block for text in PAGES.values() for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    commands = [words[1:] for words in lines if words[:1] == ["onnx-reduce"] and "--" not in words]
    assert len(commands) > 5 and all(arguments.parse(words).command for words in commands)


def test_every_link_leads_to_a_file_and_a_heading():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]
            assert path.exists() and anchor in ["", *anchors], (page.name, target, anchor)


@pytest.mark.parametrize("command", ["", "reduce", "check", "workaround", "explain", "versions", "fuzz"])
def test_help_fits_a_screen_and_has_an_example(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        arguments.parse([*command.split(), "--help"])
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 50 and "\n  onnx-reduce " in text and "--help-all" in text


@needs_ort
def test_the_tutorial(follow, tmp_path):
    python_file("tutorial.md", "make_model.py")
    follow("Ask whose fault", status=1)
    follow("Find a way to ship")
    [ran] = follow("Write the issue")
    follow("Learn what triggers")
    assert len(ran.out[ran.out.index("Reduced:") :].splitlines()) <= 13
    assert shown("ort-transpose-matmul-vector")
    assert "RESULT passes" in judge.outcome("ort-transpose-matmul-vector", tmp_path / "out/workaround.onnx")
    issue = Path("out/ISSUE.md").read_text()
    assert issue.count("= MatMul (") == 1 and "base64" not in issue and "ort-cpu" not in issue.partition("## What")[0]
    assert "same failure" not in issue.partition("<details>")[0] and "| Processor |" in issue


@pytest.fixture
def quantised(tmp_path):
    """The first layer's weights have one huge column, which costs the others their precision."""
    from onnxruntime.quantization import quantize_dynamic

    rng = np.random.default_rng(0)
    model = parse("g (float[4,32] x) => (float[4,32] y) { [a] h = MatMul(x, u) t = Tanh(h) [b] y = MatMul(t, v) }")
    u, v = rng.standard_normal((2, 32, 32)).astype(np.float32) / 6
    u[0, 0] = 25
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (u, v), "uv"))
    onnx.save(model, tmp_path / "fp32.onnx")
    quantize_dynamic(tmp_path / "fp32.onnx", tmp_path / "int8.onnx", reduce_range=True)
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples/0.npz", x=noise(4, 32))
    return {"x": noise(4, 32)}


def cosine(first, second, feeds):
    a, b = (evaluate(onnx.load(path), feeds)["y"].ravel() for path in (first, second))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@needs_ort
def test_lost_accuracy(follow, quantised):
    follow("Check the conversion", status=1)
    follow("Keep the fewest nodes")
    assert cosine("int8.onnx", "fp32.onnx", quantised) < 0.995 <= cosine("out/workaround.onnx", "fp32.onnx", quantised)


@needs_rtx
def test_refused_nodes(follow, quantised):
    follow("List all that the runtime refuses", status=1)
    follow("Rewrite the refused nodes")
    assert "RESULT passes" in judge.outcome("trt-attention-fp32", Path("out/workaround.onnx"))
    assert cosine("out/workaround.onnx", "int8.onnx", quantised) > 0.9999


@pytest.mark.parametrize(
    ("heading", "script", "status"),
    [("Find the line", "photo_grader", 1), ("Work round a bug", "keyword_spotter", 0)],
)
def test_exports(heading, script, status, follow):
    pytest.importorskip("torch", reason="torch is not installed")
    shutil.copy(ROOT / "corpus/exports" / script / "export.py", ".")
    [ran] = follow(heading, status)
    [line, *_] = json.loads((ROOT / "corpus/exports" / script / "case.json").read_text())["line"]
    assert f"export.py:{line}" in ran.out


def test_a_decoder(follow, tmp_path):
    for name, limit in (("good", None), ("bad", 27)):
        write_tokenizer(tmp_path / name)
        decoder(tmp_path / name / "model.onnx", limit=limit)
    assert "at position 28" in follow("Find the first wrong step", status=1)[0].out
    follow("Reduce that step")
    assert ops(tmp_path / "out/model.onnx") in (["Min"], ["Min", "Gather"])


def test_a_release_gate(follow, tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("minilm", "resnet18", "whisper-encoder"):
        write(tmp_path / "models", chain(3), f"{name}.onnx")
        write(
            tmp_path / "models",
            chain(3, {1: "Neg" if name == "resnet18" else "Tanh"}).replace("float", "float16"),
            f"{name}-fp16.onnx",
        )
    follow("Several models")
    python_file("ci.md", "test_models.py")
    ran = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True, env=ENVIRONMENT)
    assert "1 failed, 2 passed" in ran.stdout and "onnx-reduce models/resnet18-fp16.onnx --against" in ran.stdout


@needs_browser
def test_the_browser(follow, tmp_path):
    Path("node_modules").symlink_to(browser.PACKAGE.parent)
    buried(tmp_path, "web-maxpool-dilations", nodes=20)
    follow("Run it on onnxruntime-web")
    assert ops(tmp_path / "out/model.onnx") == ["MaxPool"] and shown("web-maxpool-dilations")
    assert browser.verdict_of(tmp_path / "out/repro.html") == "FAILS"


def shown(name):
    return judge.shows(name, Path("out/model.onnx"), Path("out/inputs.npz"))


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
    follow("The build fails")
    assert [name for name in names if shown(name)] == [first]


@needs_rtx
def test_attention(follow, tmp_path):
    buried(tmp_path, "trt-attention-cast-mask", nodes=20)
    follow("It depends on the types")
    rows = json.loads(Path("out/report.json").read_text())["explanation"]["rows"]
    mask = [row["outcome"] for row in rows if "attn_mask" in row["change"] and row["factor"] == "type"]
    casts = [row["outcome"] for row in rows if row["change"].startswith("without Cast")]
    assert any(outcome != "same failure" for outcome in mask) and len(casts) == 4 and "same failure" not in casts
    assert "attn_mask" in Path("out/ISSUE.md").read_text()


@needs_rtx
def test_loop_in_another_environment(follow, tmp_path):
    environment_with(tmp_path / "env", "tensorrt-rtx==1.6.1.120")
    buried(tmp_path, "trt-attention-in-loop", nodes=20, filler=10)
    assert follow("You are tied")[1].returncode == 1
    assert count_nodes(onnx.load("out/model.onnx").graph) == 2


@needs_ort
@needs_openvino
def test_openvino(follow, tmp_path):
    name = "ov-attention-compile-segv"
    model, inputs = buried(tmp_path, name, nodes=10)
    if not judge.shows(name, model, inputs):
        pytest.skip("OpenVINO does not crash on this processor")
    follow("The runtime crashes")
    assert shown(name) and "RESULT passes" in judge.outcome(name, tmp_path / "out/workaround.onnx", inputs)


@needs_ort
def test_a_module_as_the_runtime(follow, tmp_path):
    buried(tmp_path, "ort-transpose-matmul-vector", nodes=10)
    follow("Your runtime is not")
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
    follow("You have your own test")
    assert ops(tmp_path / "reduced.onnx") == ["Reshape", "Reshape"]


@needs_ort
def test_converter(follow, tmp_path):
    float16 = pytest.importorskip("onnxconverter_common.float16", reason="the converter is not installed")
    model, inputs = buried(tmp_path, "fp16-cast-not-patched")
    follow("A simplifier or a converter")
    kept = json.loads(Path("out/workaround.json").read_text())["setting"]["options"]["node_block_list"].split("+")
    converted = float16.convert_float_to_float16(onnx.load(model), node_block_list=kept)
    assert shown("fp16-cast-not-patched") and len(kept) < 5
    assert evaluate(converted, {name: x.astype(np.float16) for name, x in np.load(inputs).items()})
