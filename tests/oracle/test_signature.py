"""The messages here are as the runtimes print them."""

import re
from dataclasses import replace

import pytest

from reducer.backends.ort.backend import CPU, TENSORRT
from reducer.backends.tensorrt.backend import RTX
from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.oracle.signature import Filter, Signature
from reducer.sandbox.reply import Reply, Status
from tests.helpers import case_of

CASE = case_of('g (float[1] input, float[1] "odd name (x)") => (float[1] a) { [Conv] a = Conv(input, bias) }')
MYELIN = "IBuilder::buildSerializedNetwork: Error Code 1: Myelin ({})"
SHAPES = (
    "Error Code 4: API Usage Error (IConditionalOutputLayer {}_OutputLayer: Must have equal ranks. Dimensions are {}."
)
DUMP = "[type.cpp:186: infer_type] Could not infer output types for operation:    {}"
TYPES = (
    "Error during shape inference of\n{}\nError is:\n"
    "Input 0's element type ({}) differs from input 1's element type (float)."
)
RUN = (
    "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running {} node. Name:'{}' Status Message: {}"
)


def error(message, log=""):
    if "ONNXRuntimeError" in message:
        return CPU.messages.failure(Reply(Status.ERROR, Stage.BUILD, "Fail", message, log))
    log += f"\n[12/25/2026-14:54:41] [TRT] [E] {message}\n"
    return RTX.messages.failure(Reply(Status.ERROR, Stage.BUILD, "RuntimeError", "the build failed", log))


def same(first, second):
    return Signature.of(first, CASE, (CPU if first.code == "FAIL" else RTX).messages).matches(second, CASE)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SHAPES.format("node_of_a", "[4] and [1,4]"), SHAPES.format("/up.0/If", "[batch] and []")),
        (SHAPES.format("input", "[4]"), SHAPES.format("odd name (x)", "[2]")),
        (
            MYELIN.format(DUMP.format("29: deconv: y-(bf16[1,1,2,2][]so[3,2,1,0], align=2) | x-(bf16[1]")),
            MYELIN.format(DUMP.format("812: deconv: /a/b-(bf16[9][], mem_prop=0) | w-(bf16[1]), b-(f32[]<entry>")),
        ),
        (TYPES.format("__add429 = add(__resh426, m.1)", "bf16"), TYPES.format("__add7 = add(q, ONNXTRT_cast)", "bf16")),
        (RUN.format("Conv", "Conv", "bad {1,2} at 0x7ffe12"), RUN.format("Conv", "", "bad {} at 0x55aa")),
    ],
)
def test_names_shapes_and_counters_do_not_matter(first, second):
    assert same(error(first), error(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            MYELIN.format("value.h:884: CHECK(is_const()) failed."),
            MYELIN.format("value.h:884: CHECK(is_view()) failed."),
        ),
        (MYELIN.format("host_instr.cpp:1: CHECK(0) failed."), MYELIN.format("kernel.cpp:1: CHECK(0) failed.")),
        (MYELIN.format(DUMP.format("2: deconv: y-(bf16[1]")), MYELIN.format(DUMP.format("2: pool: y-(bf16[1]"))),
        (TYPES.format("t = add(a, b)", "bf16"), TYPES.format("t = add(a, b)", "int64")),
        (RUN.format("Conv", "n", "bad"), RUN.format("Gemm", "n", "bad")),
    ],
)
def test_different_causes_differ(first, second):
    assert not same(error(first), error(second))


def test_the_earliest_message_counts_and_not_the_wrapper():
    def no_implementation(cause):
        log = f"Internal Error: MyelinCheckException: {cause} failed."
        return error(
            "Error Code 10: Internal Error (Could not find any implementation for node {ForeignNode[a...b]}.)", log
        )

    assert same(no_implementation("a.cpp:1: CHECK(one)"), no_implementation("a.cpp:1: CHECK(one)"))
    assert not same(no_implementation("a.cpp:1: CHECK(one)"), no_implementation("a.cpp:1: CHECK(two)"))


def test_crashes_differ_by_signal_stage_and_place():
    crash = Failure(Kind.CRASH, Stage.BUILD, "SIGSEGV", 11, frames=("lib.so(+0x1)", "lib.so(+0x2)", "lib.so(+0x3)"))
    assert same(crash, replace(crash, frames=("lib.so(+0x1)", "lib.so(+0x2)", "lib.so(+0x9)")))
    for change in ({"frames": ("lib.so(+0x7)", "lib.so(+0x2)")}, {"code": "SIGABRT"}, {"stage": Stage.RUN}):
        assert not same(crash, replace(crash, **change))


def test_a_mismatch_may_not_fade_into_noise():
    plain = Failure(
        Kind.MISMATCH, Stage.RUN, "values", difference=Difference("y", error=3.0, severity=900, fraction=0.9)
    )

    def weaker(**change):
        return replace(plain, difference=replace(plain.difference, **change))

    assert same(plain, weaker(error=0.1, severity=20, fraction=0.001))
    assert not same(plain, weaker(severity=1.5))
    assert not same(plain, weaker(error=1e-4))
    assert not same(plain, weaker(stepped=True, fraction=0.001))


def test_filters_narrow():
    crash = Failure(Kind.CRASH, Stage.RUN, "SIGSEGV", 11, log="about to launch")
    assert all(Filter(codes=[code]).admits(crash) for code in (11, -11, 139))
    assert Filter(Kind.CRASH, [re.compile("launch")]).admits(crash)
    assert not any(f.admits(crash) for f in (Filter(Kind.ERROR), Filter(codes=[6]), Filter(patterns=[re.compile("x")])))


def test_fused_names_are_masked_and_an_assertions_text_is_kept():
    lacking = "Error Code 10: Internal Error (Could not find any implementation for node {}.)"
    assert same(
        error(lacking.format("PWN(PWN(a, (Unnamed Layer* 3) [Shuffle]), b)")), error(lacking.format("PWN(Relu)"))
    )
    plugin, other = (
        error(f'Assertion failed: creator && "{text}"') for text in ("Plugin not found", "No such version")
    )
    assert not same(plugin, other) and "Plugin not found" in str(Signature.of(plugin, CASE, RTX.messages))


def test_a_skipped_tactic_is_never_the_message():
    skipped = "[12/25/2026-14:54:41] [TRT] [E] 9: Skipping tactic 0x0 due to exception"
    assert error("Error Code 10: the cause", skipped).message == "Error Code 10: the cause"


def test_the_cause_in_the_log_counts_and_not_what_the_parser_made_of_it():
    log = "[12/25/2026-14:54:41] [TRT] [E] [concat.cpp::f::110] Error Code 4: Internal Error (dimensions mismatched)\n"
    reply = Reply(
        Status.ERROR, Stage.PARSE, "RuntimeError", "In node 7 (parseGraph): INVALID_NODE: std::bad_alloc", log
    )
    assert "dimensions mismatched" in RTX.messages.failure(reply).message


def test_build_failures_of_the_tensorrt_provider_are_told_apart():
    def failure(cause, number):
        log = "2024-09-09 10:58:29.08 [E:onnxruntime:Default, tensorrt_execution_provider.h:58 log] "
        log += f"[2024-09-09 02:58:29   ERROR] 2: {cause}"
        message = f"[ONNXRuntimeError] : 11 : EP_FAIL : TensorRT EP could not build engine for TRTKernel_{number}"
        return TENSORRT.messages.failure(Reply(Status.ERROR, Stage.BUILD, "EPFail", message, log))

    one, two = (f"[a.cpp::f::1] Error Code 2: OutOfMemory ({text})" for text in ("no memory", "no scratch"))
    signature = Signature.of(failure(one, 1), CASE, TENSORRT.messages)
    assert signature.matches(failure(one, 2), CASE) and not signature.matches(failure(two, 1), CASE)
