"""What TensorRT 10 and 11 and their trtexec do, by their source. TensorRT-RTX shares their parser and their API."""

import json
import os
import subprocess
import sys

import pytest

from reducer.backends.tensorrt import flags, trtexec
from reducer.backends.tensorrt.backend import CLASSIC
from reducer.base.failure import Failure, Kind, Stage
from reducer.cli.arguments import parse, settings_of
from reducer.oracle.signature import Signature
from reducer.session.logs import read_log
from reducer.subjects.runtime import Runtime
from tests.helpers import ENVIRONMENT, case_of, chain, needs_rtx, ops, write

AT = "[03/04/2026-10:11:12] "
PARSER = [
    'ModelImporter.cpp:963: While parsing node number 30 [Pick -> "t31"]:',
    'ModelImporter.cpp:964: --- Begin node ---\ninput: "t30"\noutput: "t31"\nop_type: "Pick"\n',
    "ModelImporter.cpp:965: --- End node ---",
    "ModelImporter.cpp:968: ERROR: onnxOpCheckers.cpp:819 In function checkFallbackPluginImporter:\n"
    '[6] creator && "Plugin not found, are the plugin name, version, and namespace correct?"',
]
SUMMARY = (
    "In node 30 with name: n30 and operator: Pick (checkFallbackPluginImporter): INVALID_NODE: "
    'creator && "Plugin not found, are the plugin name, version, and namespace correct?"'
)
POWERSHELL = (
    "python : {}\nAt line:1 char:1\n+ python build.py *> log\n+ ~~~~~~~~~~~~~~~\n"
    "    + CategoryInfo          : NotSpecified: (:String) [], RemoteException\n"
    "    + FullyQualifiedErrorId : NativeCommandError\n \n{}"
)


def logged(prefix, entries=PARSER):
    return "".join(f"{prefix}{entry}\n" for entry in entries)


LOGS = {
    "trtexec": logged(f"{AT}[E] [TRT] ").encode(),
    "DeepStream": (logged("ERROR: [TRT]: ") + "ERROR: Failed to parse onnx file\n").encode(),
    "no prefix": logged("").encode(),
    "a logger of one's own": logged("2026-03-04 10:11:12 engine ERROR ").encode(),
    "the summary alone": f"Loading...\n{SUMMARY}\n".encode(),
    "PowerShell": POWERSHELL.format(f"[TRT] [E] {PARSER[0]}", logged("[TRT] [E] ", PARSER[1:]))
    .replace("\n", "\r\n")
    .encode("utf-16"),
    "Docker": "".join(json.dumps({"log": f"{line}\n"}) + "\n" for line in logged("[TRT] [E] ").splitlines()).encode(),
}


def reading(tmp_path, text):
    (tmp_path / "log").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_log(tmp_path / "log", None)[1]


@pytest.mark.parametrize("form", LOGS)
def test_a_parsers_error_is_read_in_every_form(form, tmp_path):
    failure = reading(tmp_path, LOGS[form]).failure
    assert failure.stage is Stage.PARSE and "operator: Pick" in failure.message
    assert failure.message.endswith('namespace correct?"')


@needs_rtx
@pytest.mark.parametrize("form", ["trtexec", "the summary alone"])
def test_a_logged_parser_error_is_found_in_a_small_part(form, cli, tmp_path):
    (tmp_path / "log").write_bytes(LOGS[form])
    model = write(tmp_path, chain(60, {30: "com.example.Pick", 5: "Unique"}), domains=', "com.example": 1')
    ran = cli(model, "--from-log", "log", "-o", "out")
    assert ran.status == 0 and "whole model is run" not in ran.out and ops(tmp_path / "out/model.onnx") == ["Pick"]


@pytest.mark.parametrize(
    "text",
    [
        "terminate called after throwing an instance of 'Ort::Exception'\n  what():  {}\nAborted (core dumped)\n",
        "Microsoft.ML.OnnxRuntime.OnnxRuntimeException: [ErrorCode:Fail] {}\n   at Program.Main(String[] args)\n",
        "ai.onnxruntime.OrtException: Error code - ORT_FAIL - message: {}\n\tat Main.main(Main.java:3)\n",
    ],
)
def test_onnx_runtimes_error_is_read_from_other_languages(text, tmp_path):
    message = "Non-zero status code returned while running Gather node. Name:'g' Status Message: out of bounds"
    failure = reading(tmp_path, text.format(message)).failure
    assert (failure.message, failure.stage) == (message, Stage.RUN)


def test_memory_that_one_tactic_lacked_does_not_hide_the_error(tmp_path):
    short = f"{AT}[E] Error[2]: [virtualMemoryBuffer.cpp::resizePhysical::145] Error Code 2: OutOfMemory ()\n"
    skipped = f"{AT}[W] [TRT] Requested amount of GPU memory could not be allocated.\n{AT}[W] [TRT] Skipping tactic 3\n"
    real = f"{AT}[E] Error[2]: [graph.cpp::check::9] Error Code 2: Internal Error (Assertion n > 0 failed.)\n"
    assert "Assertion n > 0" in reading(tmp_path, 2 * short + skipped + real).failure.message
    assert "OutOfMemory" in reading(tmp_path, short + real).failure.message


def test_the_place_that_newer_releases_append_counts_only_where_both_have_one():
    case = case_of(chain(1))
    old, new, other = (
        Failure(Kind.ERROR, Stage.BUILD, message=f"Error Code 2: Internal Error (Assertion false failed.{place})")
        for place in (" ", " In costs at /_src/optimizer.cpp:41", " In fuse at /_src/fuser.cpp:9")
    )
    assert Signature.of(old, case, CLASSIC.messages).matches(new, case)
    assert not Signature.of(new, case, CLASSIC.messages).matches(other, case)


@needs_rtx
def test_a_trtexec_line_without_shapes_gets_ones(cli, tmp_path):
    write(tmp_path, "g (float[n,3,h,w] x) => (float[n,3,a,b] y) { y = MaxPool <kernel_shape = [3,3]> (x) }")
    ran = cli("check", "--from-trtexec", "trtexec --onnx=model.onnx", "--until", "build")
    assert ran.status == 1 and "x:1x3x1x1" in ran.out
    assert cli("check", "--from-trtexec", "trtexec --onnx=model.onnx --shapes=x:1x3x4x4", "--until=build").status == 0


def test_a_log_gives_the_shapes_that_trtexec_chose(tmp_path):
    line = "[W] Dynamic dimensions required for input: x:0, but no shapes were provided."
    line += " Automatically overriding shape to: 1x3"
    (tmp_path / "log").write_text(
        f"&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=m.onnx\n{AT}{line}\n"
    )
    assert settings_of(parse(["m.onnx", "--from-log", str(tmp_path / "log")]), print).shapes == "'x:0':1x3,*=1"


@pytest.mark.parametrize(
    ("line", "size", "remarked"),
    [
        ("trtexec --memPoolSize=workspace:1024MiB", 1024, True),
        ("trtexec --memPoolSize=workspace:2GB", 2, True),
        ("trtexec --memPoolSize=workspace:1.5G", 3 << 29, False),
        ("trtexec --memPoolSize=workspace:64", 64 << 20, False),
        ("&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --memPoolSize=workspace:64MiB", 64 << 20, False),
    ],
)
def test_only_the_last_letter_of_a_unit_counts(line, size, remarked):
    from reducer.subjects.backend import Workload

    found = flags.read_line(line).accepted()
    runtime = Runtime.parse(str(Runtime("trt", found.options)))
    assert CLASSIC.task(runtime, Workload())["workspace"] == size and bool(found.remarks) == remarked


def test_the_types_of_layers_need_constraints_and_sources_have_two_spellings():
    def runtime(*words):
        return settings_of(parse(["m.onnx", "--runtime", "trt", *words]), print).runtime

    assert (
        runtime("--from-trtexec", "trtexec --layerPrecisions=a:fp32 --tacticSources=-cublasLt")
        == "trt:tactics=-CUBLAS_LT"
    )
    assert "layers=a:fp32" in runtime(
        "--from-trtexec", "trtexec --layerPrecisions=a:fp32", "--precisionConstraints=obey"
    )
    assert "--precisionConstraints=prefer" in trtexec.layer_flags({"layers": "a:fp32"})


@needs_rtx
def test_a_release_with_fixed_types_takes_layouts_alone(cli, tmp_path):
    model = write(tmp_path, "g (float[1,4,2,2] x) => (float[1,4,2,2] y) { y = Relu(x) }")
    check = ["check", model, "--runtime", "trt-rtx", "--until", "build"]
    assert cli(*check, "--inputIOFormats=chw").status == 0
    assert "give only a layout" in cli(*check, "--inputIOFormats=fp16:chw").err
    case = case_of(chain(1)).replace(options={"input-formats": "*:chw"})
    lines = [trtexec.command("trtexec", case, [], {"tensorrt": release}, []) for release in ("11.0.0", "10.3.0")]
    assert "--inputIOFormats=chw" in lines[0] and "--inputIOFormats=fp32:chw" in lines[1]


def test_the_provider_is_not_asked_to_remove_a_tactic_source():
    provider, case = Runtime("ort-trt").backend, case_of(chain(1))
    assert not [each for each in (*provider.variations(case), *provider.cheaper_options({}, {})) if "tactics" in each]
    assert provider.bound_options({"tactics": "-CUDNN+CUBLAS"}, case) == {"tactics": "+CUBLAS"}


def in_driver(code, **variables):
    """The driver is a worker's module, so it is loaded in a process of its own."""
    start = """import json, os, numpy as np
from types import SimpleNamespace as Bag
from reducer.sandbox.worker import modules, task
from reducer.subjects.backend import Workload
from reducer.subjects.runtime import Runtime
settings = Runtime("trt").backend.task(Runtime("trt"), Workload())
driver = modules.load("backends.tensorrt.driver", task=task.Task(settings))
"""
    environment = {**ENVIRONMENT, "PYTHONPATH": os.pathsep.join([ENVIRONMENT["PYTHONPATH"], os.environ["PYTHONPATH"]])}
    done = subprocess.run(
        [sys.executable, "-c", start + code], env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_no_buffer_is_left_on_the_device(stand_in, tmp_path):
    code = f"""from polygraphy.cuda import cuda
driver.start(task.Task(settings))
for _ in range(10):
    driver.run({str(write(tmp_path, chain(2)))!r}, {{"t0": np.ones(4, np.float32)}}, task.Task(settings))
print(len(cuda.G_CUDA.blocks))"""
    assert in_driver(code) == 0


def test_best_follows_the_gpu_and_four_bit_types_are_packed(stand_in):
    code = """driver.trt.BuilderFlag = Bag(FP16=1, BF16=2, INT8=3)
engine = Bag(num_io_tensors=1, get_tensor_name=lambda at: "x", get_tensor_dtype=lambda name: Bag(name="INT4"))
fed, asked = [], task.Task({})
def infer(feeds, **_):
    fed.extend(feeds["x"].array.tolist())
    return {"y": feeds["x"]}
y = driver.infer_bytes(Bag(engine=engine, infer=infer), {"x": np.uint8([1, 15, 7])}, asked)["y"]
print(json.dumps([[driver.best_flags(gpu) for gpu in [(7, 5), (9, 0), (10, 3)]], fed, y.tolist(), asked.declared]))"""
    best, fed, back, declared = in_driver(code)
    assert best == [["FP16", "INT8"], ["FP16", "BF16", "INT8"], ["FP16", "BF16"]]
    assert (fed, back, declared) == ([0xF1, 0x07], [1, 15, 7], {"y": [22, 4]})


def test_the_wheel_for_cuda_13_is_found_where_polygraphy_finds_no_runtime(stand_in, tmp_path):
    (folder := tmp_path / "packages/nvidia/cu13/lib").mkdir(parents=True)
    (folder / "libcudart.so.13").touch()
    code = f"""from polygraphy import cuda, util
cuda.wrapper = lambda: 1 / 0
driver.find_cuda_runtime([{str(tmp_path / "packages")!r}])
print(json.dumps(util.find_in_dirs("libcudart.so*", cuda.cuda._find_cuda_lib_dirs()[:1])))"""
    assert in_driver(code, LD_LIBRARY_PATH="") == [str(folder / "libcudart.so.13")]
    assert "nvidia-cuda-runtime-cu12" in CLASSIC.companions
