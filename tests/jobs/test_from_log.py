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
from reducer.jobs.common.logs import with_log
from reducer.jobs.common.settings import Settings
from tests.helpers import buried, chain, needs_ort, needs_rtx, write

POLYGRAPHY = [sys.executable, "-c", "import sys; from polygraphy.tools._main import main; sys.exit(main())"]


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
    assert refused.status == 2 and "REFIT" in refused.err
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
        ("[TRT] [E] x".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_useless_log_is_named(content, message, cli, tmp_path):
    if content:
        (tmp_path / "log").write_bytes(content)
    ran = cli(write(tmp_path, chain(2)), "--from-log", "log")
    assert ran.status == 2 and message in ran.err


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
