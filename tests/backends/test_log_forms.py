"""Logs in the forms of programs that cannot run here: trtexec, TensorRT 8 and 10, and ONNX Runtime's provider."""

import os
import re

import pytest

from reducer.base.errors import ReducerError
from reducer.base.failure import Stage
from reducer.cli.arguments import parse, settings_of
from reducer.session.logs import read_log, with_log
from reducer.session.settings import Settings
from reducer.subjects.runtime import Runtime

CAUSE = "[optimizer.cpp::computeCosts::3869] Error Code 10: Internal Error (No implementation for node Conv_7.)"
AFTER = "[builder.cpp::buildSerializedNetwork::751] Error Code 2: Internal Error (Assertion engine != nullptr failed. )"
AT = "[12/25/2026-10:00:00] "
ERROR = f"{AT}[E] Error[10]: {CAUSE}\n{AT}[E] Error[2]: {AFTER}\n"
PROVIDER = (
    "2026-12-25 10:00:00.1 [E:onnxruntime:Default, tensorrt_execution_provider.h:84 {}] [2026-12-25 10:00:00   ERROR] "
)


def run(flags, body="", end="FAILED"):
    line = f"TensorRT.trtexec [TensorRT v8601] # trtexec {flags}\n"
    return f"&&&& RUNNING {line}{AT}[I] === Model Options ===\n{body}" + (f"&&&& {end} {line}" if end else "")


def table(flags="", capability="DEFAULT", sources="CUBLAS, CUBLAS_LT, CUDNN", more=""):
    rows = f"    Flags | [TF32{flags}]\n    Engine Capability | EngineCapability.{capability}\n"
    return f"[I] Building engine with configuration:\n{rows}    Tactic Sources | [{sources}]\n{more}"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "log").write_text(text)
        return tmp_path / "log"

    return save


@pytest.fixture
def read(saved):
    return lambda text: read_log(saved(text), None)[1]


@pytest.mark.parametrize(
    "text",
    [
        run("--onnx=a.onnx", end="PASSED") + run("--onnx=b.onnx --fp16", ERROR) + "make: *** Error 1\n",
        run("--onnx=b.onnx --fp16", ERROR) + run("--onnx=a.onnx --useDLACore=0", ERROR, "PASSED"),
        run("--onnx=a.onnx", end="") + run("--onnx=b.onnx --fp16", ERROR, end=""),
        "+ trtexec --onnx=b.onnx \\\n" + run("--onnx=b.onnx --fp16", ERROR),
        f"$ trtexec --help\n$ ./trtexec --onnx=b.onnx \\\n    --fp16\n{ERROR}",
    ],
    ids=["after one that passed", "before one that passed", "after a crash", "echoed first", "only echoed"],
)
def test_the_flags_are_those_of_the_run_that_failed(text, read):
    found = read(text)
    assert (found.settings, found.options, found.refused) == ({"model": "b.onnx"}, {"fp16": ""}, [])
    assert found.failure.message == CAUSE and found.failure.stage is Stage.BUILD


def test_a_logged_command_has_no_quotes_around_its_spaces(read):
    found = read(run("--onnx=C:\\Bob's models\\m 2.onnx --fp16", ERROR))
    assert found.settings["model"] == "C:\\Bob's models\\m 2.onnx"


def test_the_cause_is_found_in_the_middle_of_a_long_log(read):
    noise = f"{AT}[E] Error[9]: Skipping tactic 0x0 due to exception\n" * 2000
    assert read(run("--onnx=m.onnx", noise + ERROR + noise)).failure.message == CAUSE


def test_a_log_that_is_cut_off_in_an_entry_has_no_failure(read):
    assert read(run("--onnx=m.onnx", f"{AT}[E] Error[4]: ", end="")).failure is None


def test_polygraphys_settings_are_those_of_the_build_that_failed(read):
    old_profile = "[I]     Configuring with profiles: [Profile().add('x:0', min=[1, 3], opt=[2, 3], max=[4, 3])]\n"
    found = read(f"{table()}{old_profile}{table(', FP16')}[E] 10: {CAUSE}\n{table(', INT8')}")
    assert found.options == {"fp16": ""} and found.settings["max_shapes"] == "'x:0':4x3"


def test_a_profile_of_one_shape_gives_way_to_the_users_inputs(saved):
    profile = "[I]     Configuring with profiles: [Profile().add('x', min=[1, 3], opt=[1, 3], max=[1, 3])]\n"
    log = saved(f"{profile}{table()}[E] 10: {CAUSE}\n")
    assert with_log(Settings(from_log=log))[0].shapes == "x:1x3"
    for own in ({"inputs": "x.npz"}, {"opt_shapes": "x:2x3"}):
        assert with_log(Settings(from_log=log, **own))[0].shapes is None


def test_of_several_conversions_the_last_that_failed_is_taken(read):
    failed, built = "[E] 10: {}\n[!] Invalid Engine.\n", f"{table()}[I] Finished engine building in 2 seconds\n"
    first = table() + failed.format(CAUSE.replace("Conv_7", "Add_1"))
    found = read(f"{first}{built}{table(', FP16')}{failed.format(CAUSE)}{built}")
    assert "Conv_7" in found.failure.message and found.failure.stage is Stage.BUILD and found.options == {"fp16": ""}


@pytest.mark.parametrize(
    ("capability", "sources", "tactics"),
    [
        ("DEFAULT", "CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS", None),
        ("DEFAULT", "CUBLAS, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS", "-CUBLAS_LT-CUDNN"),
        ("STANDARD", "EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS", None),
        ("STANDARD", "CUDNN, JIT_CONVOLUTIONS", "-EDGE_MASK_CONVOLUTIONS+CUDNN"),
    ],
)
def test_tactic_sources_are_taken_where_they_differ_from_the_releases_own(capability, sources, tactics, read):
    assert read(table("", capability, sources)).options.get("tactics") == tactics


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (table(more="    DLA | Default Device Type: DeviceType.DLA, Core: 0\n"), "DLA"),
        (table(more="    Optimization Profiles | 2 profile(s)\n"), "Profiles"),
        (table(capability="SAFETY"), "SAFETY"),
        (run("--onnx=m.onnx --useDLACore=0", ERROR), "--useDLACore=0"),
        (run("--onnx=m.onnx --fp\n16 --int8", ERROR), "wrapped"),
    ],
)
def test_a_build_that_cannot_be_repeated_is_refused(text, named, saved):
    with pytest.raises(ReducerError, match=named):
        with_log(Settings(from_log=saved(text)))


@pytest.mark.parametrize("function", ["log", "onnxruntime::TensorrtLogger::log"], ids=["Linux", "Windows"])
def test_the_providers_log_gives_tensorrts_error_and_a_typed_flag_keeps_the_provider(function, saved):
    log = saved(f"{PROVIDER.format(function)}10: {CAUSE}\n{PROVIDER.format(function)}2: {AFTER}\n")
    assert read_log(log, None)[1].failure.message == CAUSE
    assert settings_of(parse(["m.onnx", "--from-log", str(log), "--fp16"]), print).runtime == "ort-trt:fp16"


def test_what_python_adds_on_falling_back_is_no_part_of_the_message(read):
    error = "[ONNXRuntimeError] : 1 : FAIL : CUDNN failure 3 when using ['CUDAExecutionProvider']"
    text = f"*** EP Error ***\nEP Error {error}\nFalling back to ['CPUExecutionProvider'] and retrying.\n***\n"
    assert read(text).failure.message == "CUDNN failure 3"


@pytest.mark.parametrize(
    ("entry", "final"),
    [
        (f"10: {CAUSE}", True),
        ("IBuilder::buildSerializedNetwork: Error Code 10: Internal Error (No implementation)", True),
        ("[virtualMemoryBuffer.cpp::resize::1] Error Code 2: Internal Error (Requested amount of GPU memory)", False),
    ],
)
def test_an_internal_error_behind_the_provider_is_final_unless_the_build_goes_on(entry, final):
    assert bool(re.search(Runtime("ort-trt").backend.messages.final_log, PROVIDER.format("log") + entry)) == final


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "log")
    with pytest.raises(ReducerError, match="pipe"):
        read_log(tmp_path / "log", None)
