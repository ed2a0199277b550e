"""trtexec's flags: read, carried through a reduction, and written again."""

import json
import shlex
import struct

import numpy as np
import pytest

from reducer.backends.tensorrt import flags, trtexec
from reducer.backends.tensorrt.backend import CLASSIC
from reducer.base.errors import ReducerError
from reducer.edits.anonymise import Anonymise
from reducer.edits.cut import Cut
from reducer.graph.facts import Candidate
from reducer.inputs.shapes import parse_shapes
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import Trace
from tests.helpers import case_of, needs_rtx, noise, write

GRAPH = """g (float[4] a, float[4] b, int64[4] k) => (float[4] y, int64[4] j) {
    ["/up/Abs"] t = Abs(a)  ["/up/Add+1"] u = Add(t, b)  y = Neg(u)  j = Neg(k) }"""
LINE = (
    "trtexec --onnx=m.onnx --best --noTF32 --precisionConstraints=obey "
    "--layerPrecisions=*:fp16,/up/*:fp32,/up/Abs:int8 "
    "--layerOutputTypes=node_of_y:fp32 --inputIOFormats=fp32:chw,fp16:chw+hwc8,int32:chw --outputIOFormats=fp16:chw "
    "--tacticSources=-CUDNN,+CUBLAS --sparsity=enable --memPoolSize=workspace:2G --calib=calib --verbose --iterations=5"
)


@pytest.fixture
def bound(runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scales = {"a": 0.5, "u": 0.25, "(Unnamed Layer* 3) [Constant]_output": 1}
    lines = ["TRT-8601-EntropyCalibration2", *(f"{name}: {struct.pack('>f', s).hex()}" for name, s in scales.items())]
    (tmp_path / "calib").write_bytes("\r\n".join(lines).encode())
    runtime, case = Runtime.parse(str(Runtime("trt", flags.read_line(LINE).accepted().options))), case_of(GRAPH)
    feeds = {name: runner.store.put(array) for name, array in {"a": noise(4), "b": noise(4), "k": np.arange(4)}.items()}
    case = case.replace(feeds=feeds, options=CLASSIC.bound_options(runtime.options, case))
    return Candidate(case, Trace(runner, case))


def emitted(case, release="8.6.0"):
    case, found = case.replace(options=CLASSIC.current_options(case)), {"tensorrt": release}
    words = shlex.split(trtexec.command("trtexec", case, ["plugins"], found, []))
    return dict(word.partition("=")[::2] for word in words), trtexec.attachments(case, found)


def test_a_line_comes_out_as_it_went_in(bound):
    words, files = emitted(bound.case)
    assert words["--layerPrecisions"] == "*:fp16,/up/Abs:int8,/up/Add+1:fp32"
    assert (
        words["--inputIOFormats"] == "fp32:chw,fp16:chw+hwc8,int32:chw"
        and words["--outputIOFormats"] == "fp16:chw,fp16:chw"
    )
    assert words["--tacticSources"] == "-CUDNN,+CUBLAS" and words["--memPoolSize"] == "workspace:2048"
    assert {"--best", "--noTF32", "--sparsity", "--precisionConstraints"} <= words.keys()
    assert files[words["--calib"]].decode().split("\n")[:3] == [
        "TRT-8600-EntropyCalibration2",
        "a: 3f000000",
        "u: 3e800000",
    ]


def test_settings_follow_nodes_and_tensors_through_cuts_and_renaming(bound):
    case = Anonymise.apply([Anonymise()], Cut.apply([Cut(frozenset([0, 3]))], bound)).case
    add, neg = (node.proto for node in case.nodes)
    words, files = emitted(case)
    assert (
        words["--layerPrecisions"] == f"*:fp16,{add.name}:fp32"
        and words["--layerOutputTypes"] == f"node_of_{neg.output[0]}:fp32"
    )
    assert words["--inputIOFormats"] == "fp32:chw,fp16:chw+hwc8" and list(case.inputs) == list(add.input)
    assert files[words["--calib"]].decode().split()[1:] == [f"{add.output[0]}:", "3e800000"]
    assert "up" not in str(Runtime("trt").for_case(case).portable).replace("output", "")


def test_release_8_gets_int32_files_and_its_own_flag_for_plugins(bound):
    (old, old_files), (new, new_files) = emitted(bound.case, "8.5.1.7"), emitted(bound.case, "10.3.0")
    assert "--plugins" in old and "--staticPlugins" in new
    assert old_files["inputs/2.bin"] == new_files["inputs/2.bin"] == np.arange(4, dtype=np.int32).tobytes()  # As asked.
    plain = bound.case.replace(options={})
    assert [len(emitted(plain, release)[1]["inputs/2.bin"]) for release in ("8.5.1.7", "10.3.0")] == [16, 32]
    assert old_files["inputs/1.bin"] == noise(4).astype(np.float16).tobytes()


@pytest.mark.parametrize(
    "flag",
    [
        "--useDLACore=0",
        "--profile=1",
        "--minShapes=a:1 --minShapes=a:2",
        "--layerPrecisions=a:fp16 --layerPrecisions=b:fp16",
        "$MORE_FLAGS",
        "--sparsity=force",
        "--memPoolSize=dlaSRAM:1",
        "--refit",
        "--someNewFlag",
    ],
)
def test_a_flag_that_changes_the_build_and_cannot_be_honoured_is_refused(flag, cli, tmp_path):
    ran = cli("check", "--from-trtexec", f"trtexec --onnx={write(tmp_path, GRAPH)} {flag}")
    assert ran.status == 2 and "cannot build as trtexec does" in ran.err and flag.split("=")[0] in ran.err


@pytest.mark.parametrize(
    "line",
    [
        "docker run --rm --gpus all --name trtexec image /opt/bin/trtexec --onnx=m.onnx --fp16 --shapes='x:0':2",
        "trtexec --onnx=m.onnx \\\n\xa0\xa0--fp16 --shapes=\\'x:0\\':2 # the nightly build",
        "CUDA_VISIBLE_DEVICES=0 $TRTEXEC --onnx=m.onnx --fp16 --shapes=x:0:2 &> trtexec.log &",
        '& "C:\\Program Files\\trtexec.exe" --onnx=m.onnx `\r\n --fp16 --shapes=x:0:2 | tee log',
        "&&&& RUNNING TensorRT.trtexec [TensorRT v100300] [b26] # trtexec --onnx=m.onnx --fp16 --shapes=x:0:2",
    ],
)
def test_a_line_is_read_as_people_paste_it(line):
    found = flags.read_line(line).accepted()
    assert (found.program, found.options) == ("$TRTEXEC" if "$" in line else "trtexec", {"fp16": ""})
    assert found.settings == {"model": "m.onnx", "shapes": "x:0:2"}


def test_a_switch_with_a_value_is_on_as_in_trtexec_and_says_so():
    found = flags.read_line("trtexec --fp16=false")
    assert found.options == {"fp16": ""} and "--fp16=false" in found.notes[0]


def test_int8_without_ranges_is_not_left_for_the_provider_to_fail_on():
    provider = Runtime("ort-trt").backend
    with pytest.raises(ReducerError, match="trt_int8_calibration_table_name"):
        provider.bound_options({"int8": ""}, case_of(GRAPH))
    options = {"int8": "", "ep.trt_int8_calibration_table_name": "table"}
    assert provider.bound_options(options, case_of(GRAPH)) == options


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("layers=nobody:fp32", "no such node"),
        ("input-formats=fp16/chw+fp16/chw", "has 2 formats"),
        ("calib=gone", "cannot read"),
        (f"calib={__file__}", "not a calibration cache"),
    ],
)
def test_a_setting_that_does_not_fit_the_model_is_named(settings, message):
    with pytest.raises(ReducerError, match=message):
        CLASSIC.bound_options(Runtime.parse(f"trt:{settings}").options, case_of(GRAPH))


def test_a_star_in_shapes_stands_for_any_text():
    case = case_of("g (float[N] past_0, float[N] past_1, float[N] x) => (float[N] y) { y = Abs(x) }")
    assert parse_shapes("past_1:5,past_*:2,*:9", case) == {"past_0": (2,), "past_1": (5,), "x": (9,)}


@needs_rtx
def test_the_runtime_says_which_inputs_are_shape_tensors_and_needless_settings_go(cli, tmp_path):
    graph = "g (float[4,4] x, int64[2] s) => (float[A,B] y) { t = Reshape(x, s)  y = Hardmax(t) }"
    np.savez(tmp_path / "in.npz", x=noise(4, 4), s=[2, 8])
    profile = ["--minShapes=s:1x1", "--optShapes=s:2x8", "--maxShapes=s:16x16"]
    ran = cli(
        write(tmp_path, graph),
        "--inputs",
        "in.npz",
        "--runtime",
        "trt-rtx",
        "--sparsity=enable",
        *profile,
        "--time-budget",
        "0.001",
        "--json",
    )
    assert "--minShapes=x1:1x1" in json.loads(ran.out)["commands"][1], ran
    assert (
        json.loads(
            cli("model.onnx", "--inputs", "in.npz", "--runtime", "trt-rtx", "--sparsity=enable", *profile, "--json").out
        )["runtime"]
        == "trt-rtx"
    )
