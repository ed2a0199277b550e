"""--from-log, with logs that the runtimes and Polygraphy really write."""

import json
import os
import subprocess
import sys

import onnx
import pytest

import reducer
from corpus import judge
from corpus.known import CASES, Known, count_nodes
from reducer.session.logs import with_log
from reducer.session.settings import Settings
from tests.helpers import buried, chain, needs_ort, needs_rtx, write

POLYGRAPHY = [sys.executable, "-c", "import sys; from polygraphy.tools._main import main; sys.exit(main())"]

BY_ORT = """import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": numpy.ones((1, int(sys.argv[2])), "float32")})"""
FIXED_AT_EXPORT = "g (float[batch,n] x) => (float[1,16] y) <int64[2] s = {1,16}> { t = Sin(x)  y = Reshape(t, s) }"


def log_of(command, path):
    with path.open("wb") as file:
        subprocess.run(command, stdout=file, stderr=file, env={**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": "1"})
    return path


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        pytest.param("trt-conv1d-scalar-add", "api", marks=needs_rtx),
        pytest.param("trt-deconv-bf16", "polygraphy", marks=needs_rtx),
        pytest.param("trt-if-squeeze-rank", "polygraphy", marks=needs_rtx),
        pytest.param("trt-loop-no-condition", "api", marks=needs_rtx),
        pytest.param("ort-reshape-feeds-shape", "api", marks=needs_ort),
    ],
)
def test_the_whole_model_is_never_built(name, tool, cli, tmp_path):
    model, inputs = buried(tmp_path, name)
    by_api = [sys.executable, judge.__file__, "--run", name, model, inputs]
    log = log_of(
        by_api if tool == "api" else [*POLYGRAPHY, "convert", model, "-o", tmp_path / "m.engine"], tmp_path / "log"
    )
    ran = cli(model, "--inputs", inputs, "--from-log", log, "-o", "out", "-v", "--json")
    assert ran.status == 0 and "the original |" not in ran.err, ran.err
    assert json.loads(ran.out)["original"]["nodes"] > 300
    assert count_nodes(onnx.load(tmp_path / "out/model.onnx").graph) <= Known.named(name).facts["nodes"]
    assert judge.shows(name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_rtx
def test_a_log_of_trtexec_gives_the_model_and_the_flags(cli, tmp_path):
    """There is no trtexec to be had here, so TensorRT's entries get its prefixes, and Windows' line ends."""
    name = "trt-einsum-ellipsis-dynamic"
    model, inputs = buried(tmp_path, name)
    entries = judge.outcome(name, model, inputs).replace("[TRT] [E] ", "[E] Error[4]: ")
    x = next(value.name for value in onnx.load(model).graph.input if value.name != "input")
    line = "TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=model.onnx "
    line += f"--minShapes={x}:1 --optShapes={x}:4 --maxShapes={x}:8 --saveEngine=m.plan"
    text = f"&&&& RUNNING {line}\n[12/25/2026-10:00:00] [I] === Model Options ===\n{entries}\n&&&& FAILED {line}\n"
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    ran = cli("--from-log", "log", "-o", "out", "-v")
    assert ran.status == 0 and "the original |" not in ran.out and "--saveEngine=m.plan" in ran.out, ran
    assert judge.shows(name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_rtx
@pytest.mark.parametrize(
    ("name", "flags", "prefix"),
    [
        ("trt-workspace-intermediate", "--pool-limit workspace:64M", "2026-12-26T11:05:{:02}.1234567Z "),
        ("trt-hardmax-dynamic", "--trt-min-shapes {0}:{1} --trt-opt-shapes {0}:{2} --trt-max-shapes {0}:{3}", ""),
        ("trt-if-squeeze-rank", "", "#12 {}.456 "),
    ],
    ids=["a workspace, from CI", "a profile", "several lines, from Docker"],
)
def test_a_log_of_polygraphy_gives_its_settings_whatever_stands_before_its_lines(name, flags, prefix, cli, tmp_path):
    model, inputs = buried(tmp_path, name, nodes=40)
    last = onnx.load(model).graph.input[-1]
    dims = last.type.tensor_type.shape.dim
    bounds = (str([dim.dim_value or size for dim in dims]).replace(" ", "") for size in (1, 4, 8))
    words = flags.format(last.name, *bounds).split()
    log = log_of([*POLYGRAPHY, "convert", model, "-o", tmp_path / "m.engine", *words], tmp_path / "log")
    lines = [line for line in log.read_text().splitlines() if not line.startswith("[!] Invalid Engine")]
    lines += ["[W] a warning"] * bool(prefix)
    log.write_text("".join(f"{prefix.format(at)}{line}\n" for at, line in enumerate([*lines, "the build failed"])))
    ran = cli(model, "--inputs", inputs, "--from-log", log, "-o", "out", "-v", "--time-budget", "3")
    assert ran.status == 0 and "the whole model is run" not in ran.out, ran
    assert judge.shows(name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_rtx
def test_polygraphys_other_formats_and_its_tactic_sources_are_read(cli, tmp_path):
    name = "trt-if-squeeze-rank"
    model, inputs = buried(tmp_path, name, nodes=40)
    flags = ["--log-format", "timestamp", "line-info", "--tactic-sources", "--builder-optimization-level", "2"]
    log = log_of([*POLYGRAPHY, "run", model, "--trt", *flags], tmp_path / "log")
    runtime = with_log(Settings(from_log=log))[0].runtime
    assert "level=2" in runtime and "tactics=-EDGE_MASK_CONVOLUTIONS-JIT_CONVOLUTIONS" in runtime
    ran = cli(model, "--inputs", inputs, "--from-log", log, "-o", "out", "--time-budget", "3")
    assert ran.status == 0 and "the whole model is run" not in ran.out, ran
    assert judge.shows(name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_rtx
def test_a_setting_of_polygraphy_that_cannot_be_honoured_is_refused_until_a_line_replaces_it(cli, tmp_path):
    model, _ = buried(tmp_path, "trt-if-squeeze-rank", nodes=10)
    log = log_of([*POLYGRAPHY, "convert", model, "-o", tmp_path / "m.engine", "--refittable"], tmp_path / "log")
    refused = cli("check", model, "--from-log", log)
    assert refused.status == 2 and "REFIT" in refused.err and "--from-trtexec" in refused.err
    assert cli("check", "--from-log", log, "--from-trtexec", f"trtexec --onnx={model}").status == 1


@needs_rtx
def test_a_log_that_ends_in_a_crash_gives_the_runtime(cli, tmp_path):
    model, inputs = buried(tmp_path, "trt-tile-scalar-segv", nodes=10)
    log = log_of([*POLYGRAPHY, "convert", model, "-o", tmp_path / "m.engine"], tmp_path / "log")
    ran = cli("check", model, "--inputs", inputs, "--from-log", log)
    assert ran.status == 1 and "SIGSEGV" in ran.out, ran


@needs_ort
def test_an_exception_from_ci_is_found_whatever_the_program_printed_after_it(cli, tmp_path):
    name = "ort-reshape-feeds-shape"
    model, inputs = buried(tmp_path, name, nodes=40)
    log = log_of([sys.executable, judge.__file__, "--run", name, model, inputs], tmp_path / "log")
    lines = [*log.read_text().strip().splitlines(), "cleaning up", "Error: Process completed with exit code 1."]
    log.write_text("".join(f"2026-12-26T11:05:{at:02}.1234567Z {line}\n" for at, line in enumerate(lines)))
    ran = cli(model, "--inputs", inputs, "--from-log", log, "-o", "out", "--time-budget", "3")
    assert ran.status == 0 and "the whole model is run" not in ran.out, ran
    assert judge.shows(name, tmp_path / "out/model.onnx", tmp_path / "out/inputs.npz")


@needs_ort
def test_a_default_of_polygraphy_that_the_users_runtime_lacks_is_no_error(cli, tmp_path):
    table = "[I] Building engine with configuration:\n    Flags                  | []\n"
    (tmp_path / "log").write_text(f"{table}[E] 10: Error Code 10: Internal Error (no implementation)\n")
    ran = cli("check", write(tmp_path, chain(2)), "--from-log", "log", "--runtime", "ort-cpu")
    assert ran.status == 0 and "tf32" in ran.out, ran


@needs_ort
def test_a_failure_that_no_part_shows_falls_back_to_the_whole_model(tmp_path):
    (tmp_path / "log").write_text("onnxruntime.Fail: [ONNXRuntimeError] : 1 : FAIL : something else entirely\n")
    model, inputs = buried(tmp_path, "ort-rmsnorm-rank1", nodes=60)
    assert len(reducer.reduce(model, inputs=inputs, from_log=tmp_path / "log").model.graph.node) == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the log"),
        (b"all is well", "holds no error"),
    ],
)
def test_a_useless_log_is_named(content, message, cli, tmp_path):
    if content:
        (tmp_path / "log").write_bytes(content)
    ran = cli(write(tmp_path, chain(2)), "--from-log", "log")
    assert ran.status == 2 and message in ran.err


@needs_ort
@pytest.mark.parametrize("tool", ["ort", pytest.param("polygraphy", marks=needs_rtx)])
def test_a_size_fixed_at_export_is_neither_dodged_nor_blamed_on_the_runtime(tool, cli, tmp_path):
    model = write(tmp_path, FIXED_AT_EXPORT)
    command = [sys.executable, "-c", BY_ORT, model, "5"]
    log = log_of(
        command if tool == "ort" else [*POLYGRAPHY, "convert", model, "-o", tmp_path / "m.engine"], tmp_path / "log"
    )
    checked = cli("check", model, "--from-log", log)
    assert checked.status == 1 and "Cause: invalid-model" in checked.out and "= 16" in checked.out, checked
    ran = cli(model, "--from-log", log, "-o", "out")
    assert ran.status == 0 and "Nothing to file" in ran.out, ran


@needs_ort
@needs_rtx
def test_a_reshape_that_no_input_fits_is_no_feature_request(cli, tmp_path):
    graph = "g (float[n,2] x) => (float[3,5] y) <int64[2] s = {3,5}> { y = Reshape(x, s) }"
    ran = cli(write(tmp_path, graph), "--runtime", "trt-rtx", "--shapes", "x:4x2", "-o", "out")
    assert ran.status == 0 and "API Usage Error" in ran.out and "look at these nodes first" in ran.out, ran
    assert "feature request" not in (tmp_path / "out/ISSUE.md").read_text()


@needs_ort
def test_a_size_that_the_error_implies_is_tried(cli, tmp_path):
    graph = """g (float[batch,n] x) => (float[?,?] y) <int64 one = {1}, int64 zero = {0}, int64[1] rows = {40}> {
        s = Shape(x)  n = Gather(s, one)  at = Range(zero, n, one)  table = ConstantOfShape(rows)
        p = Gather(table, at)  y = Add(x, p) }"""
    model = write(tmp_path, graph)
    log = log_of([sys.executable, "-c", BY_ORT, model, "100"], tmp_path / "log")
    assert cli("check", model).status == 0
    ran = cli("check", model, "--from-log", log)
    assert ran.status == 1 and "n = 40, and not with 41" in ran.out, ran


@needs_ort
def test_another_models_log_is_pointed_out(cli, tmp_path):
    log = log_of([sys.executable, "-c", BY_ORT, write(tmp_path, FIXED_AT_EXPORT), "5"], tmp_path / "log")
    healthy = cli("check", write(tmp_path, chain(2)), "--from-log", log)
    assert healthy.status == 0 and "does not fail here as the log says" in healthy.out, healthy
    other = cli(write(tmp_path, "g (int16[2] x) => (int16[2] y) { y = Sin(x) }"), "--from-log", log, "-o", "out")
    assert other.status == 0 and "fails here, but not as the log says" in other.out, other


@needs_ort
def test_until_parse_loads_the_model_on_a_runtime_without_a_parser(cli, tmp_path):
    assert cli("check", write(tmp_path, chain(2)), "--until", "parse").status == 0
    mixed = "g (float[2] x, float16[2] h) => (float[2] y) { y = Div(x, h) }"
    ran = cli("check", write(tmp_path, mixed), "--until", "parse")
    assert (
        ran.status == 1 and "run: onnx-reduce workaround" in ran.out and "--until" not in ran.out.partition("Next:")[2]
    ), ran


@needs_rtx
def test_check_until_a_stage(cli):
    build_error, parse_error = (
        CASES / name / "model.onnxtxt" for name in ("trt-conv1d-scalar-add", "trt-loop-no-condition")
    )
    statuses = [
        cli("check", model, "--runtime", "trt-rtx", "--until", stage).status
        for model in (CASES / "ort-divmul-drops-rank/model.onnxtxt", build_error, parse_error)
        for stage in ("parse", "build")
    ]
    assert statuses == [0, 0, 0, 1, 1, 1]
